"""The default sizes that several experiments' plans share."""

from collections.abc import Sequence
from typing import Any

from numlever.framework.part import Part, Searcher
from numlever.settings.groups import Searching

INTERVENTION_DIGITS = 4  # the paper's, where its model is mostly right
POST_DIGITS = 5
SEARCH_ROWS = {"quick": 40, "full": None}


def searching_part(
    settings: Searching, problems: Sequence[Any], steps: Sequence[Searcher], usual_rows: int | None = None
) -> Part:
    """`--test-rows` caps the search too, unless that has a cap of its own."""
    caps = filter(None, (settings.test_rows, usual_rows or SEARCH_ROWS[settings.size]))
    search_rows = settings.search_rows or min(caps, default=None)
    return Part(problems, settings.layers, searchers=steps, search_rows=search_rows, test_rows=settings.test_rows)
