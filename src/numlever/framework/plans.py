"""The default sizes that the plans of several experiments share."""

from collections.abc import Sequence
from typing import Any, Protocol

from numlever.framework.part import Part
from numlever.framework.step import Step
from numlever.settings import RunSettings

INTERVENTION_DIGITS = 4  # As in Zhu et al., whose model is mostly right at that length.
ZHANG_DIGITS = 5  # As in Zhang's post.
SEARCH_ROWS = {"quick": 40, "full": None}


class SearchSettings(RunSettings, Protocol):
    """The settings of an experiment that chooses edits on validation problems, and then tests them."""

    @property
    def layers(self) -> tuple[int, ...] | None: ...

    @property
    def test_rows(self) -> int | None: ...

    @property
    def search_rows(self) -> int | None: ...


def searching_part(
    settings: SearchSettings, problems: Sequence[Any], steps: Sequence[Step], usual_rows: int | None = None
) -> Part:
    """Returns a part with the user's caps on its rows.

    Without `--search-rows`, the search takes the smaller of `--test-rows` and its usual number of rows.
    """
    usual_rows = usual_rows or SEARCH_ROWS[settings.problems.size]
    caps = [cap for cap in (settings.test_rows, usual_rows) if cap]
    search_rows = settings.search_rows or min(caps, default=None)
    return Part(problems, steps, settings.layers, search_rows=search_rows, test_rows=settings.test_rows)
