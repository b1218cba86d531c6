"""Chooses the problems and the steps of `numlever patch`."""

from collections.abc import Sequence
from typing import Any

from numlever.experiments.patch.settings import PatchSettings
from numlever.experiments.patch.step import PATCHED_ROWS, PatchStep
from numlever.framework.part import Part
from numlever.framework.plans import INTERVENTION_DIGITS
from numlever.framework.problems import ProblemSource


def plan_patch(settings: PatchSettings, source: ProblemSource) -> list[Part]:
    """Returns the one part of `numlever patch`. It patches all the problems if the user gave them or their number."""
    return [patch_part(settings, source, is_capped=not settings.problems.n and source.given is None)]


def patch_part(settings: PatchSettings, source: ProblemSource, *, is_capped: bool, **sizes: Any) -> Part:
    """Returns the part that patches. `is_capped` limits its rows by default, and `sizes` are fields of `PatchStep`."""
    default_rows = PATCHED_ROWS[settings.problems.size] if is_capped else None
    settings = settings.changed(test_rows=settings.test_rows or default_rows)
    # A listed donor belongs to one row, and patching trains on nothing, so such rows may repeat a prompt.
    lists_donors = isinstance(settings.donor, Sequence) and not isinstance(settings.donor, str)
    problems = source.choose(settings, INTERVENTION_DIGITS, keeps_repeats=lists_donors)
    return Part(problems, [PatchStep(settings, **sizes)], settings.layers)
