"""Makes the rows of the map's tables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from numlever.framework.result import TableRow, estimate_rows
from numlever.methods.dataset import Dataset
from numlever.methods.stats import mean_rate
from numlever.metrics import Estimate
from numlever.tasks import Slot


def curve_rows(
    variable: str,
    metric: str,
    curve: Mapping[int, Estimate],
    chosen: int | None,
    strengths: Mapping[int, float] | None = None,
) -> Iterator[TableRow]:
    """Yields the rows of the table `map` for one metric by layer, in which validation has `chosen` one layer."""
    for layer, estimate in sorted(curve.items()):
        strength = strengths[layer] if strengths else float("nan")
        yield from estimate_rows(
            {metric: estimate}, variable=variable, layer=layer, strength=strength, chosen=layer == chosen
        )


def kind_of(data: Dataset, slot: Slot, row: int) -> str:
    """Returns the kind of a column's case, such as a "chained" carry, or "all" if the variable has no kinds."""
    classify = data.task.variables[slot.name].kind
    return classify(data.problems[row], slot.column) if classify and slot.column is not None else "all"


def column_rows(
    data: Dataset, variable: str, metric: str, layer: int, cases: Sequence[tuple[Slot, int]], hits: np.ndarray
) -> Iterator[TableRow]:
    """Yields the share of `hits` for each column and kind of case. Here a case is a slot and a problem's row."""
    by_column = defaultdict(list)
    for (slot, row), hit in zip(cases, hits.tolist(), strict=True):
        if slot.column is not None:
            by_column[slot.column, kind_of(data, slot, row)].append((hit, slot, row))
    for (column, kind), members in sorted(by_column.items()):
        column_hits, slots, rows = zip(*members, strict=True)
        estimate = mean_rate(column_hits, slots, rows)
        yield from estimate_rows({metric: estimate}, variable=variable, column=column, kind=kind, layer=layer)
