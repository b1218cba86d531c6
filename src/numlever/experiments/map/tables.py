"""The rows of the map's tables."""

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
    arm: str,
    curve: Mapping[int, Estimate],
    chosen: int | None,
    strengths: Mapping[int, float] | None = None,
) -> Iterator[TableRow]:
    """One line of the map."""
    for layer, estimate in sorted(curve.items()):
        strength = strengths[layer] if strengths else float("nan")
        yield from estimate_rows(
            {arm: estimate}, variable=variable, layer=layer, strength=strength, chosen=layer == chosen
        )


def kind_of(data: Dataset, slot: Slot, row: int) -> str:
    sort = data.task.variables[slot.name].kind
    return sort(data.problems[row], slot.column) if sort and slot.column is not None else "all"


def column_rows(
    data: Dataset, variable: str, arm: str, layer: int, cases: Sequence[tuple[Slot, int]], hits: np.ndarray
) -> Iterator[TableRow]:
    """For a family: each column, and each kind of case within it."""
    groups = defaultdict(list)
    for (slot, row), hit in zip(cases, hits.tolist(), strict=True):
        if slot.column is not None:
            groups[slot.column, kind_of(data, slot, row)].append((hit, slot, row))
    for (column, kind), own in sorted(groups.items()):
        estimate = mean_rate(*zip(*own, strict=True))
        yield from estimate_rows({arm: estimate}, variable=variable, column=column, kind=kind, layer=layer)
