"""Chooses the problems and the steps of `numlever patch`."""

from dataclasses import replace
from typing import Any

from numlever.experiments.patch.step import ROWS, PatchStep
from numlever.framework.part import Part
from numlever.framework.plans import INTERVENTION_DIGITS
from numlever.framework.problems import ProblemSource
from numlever.settings.groups import (
    PatchSettings,
)


def plan_patch(settings: PatchSettings, source: ProblemSource) -> list[Part]:
    return [patch_part(settings, source, is_capped=not settings.n and source.given is None)]


def patch_part(settings: PatchSettings, source: ProblemSource, *, is_capped: bool, **sizes: Any) -> Part:
    settings = replace(settings, test_rows=settings.test_rows or (ROWS[settings.size] if is_capped else None))
    problems = source.choose(settings, INTERVENTION_DIGITS)
    return Part(problems, settings.layers, standalone=[PatchStep(settings, **sizes)])
