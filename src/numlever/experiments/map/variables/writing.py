"""Writes a new value by adding the difference of class means, and searches for the layer at which that works."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from numlever.engine.sites import Site
from numlever.experiments.map.pushes import noise_like
from numlever.experiments.map.variables.cases import Case, come_true, seed_of
from numlever.experiments.map.variables.reading import VariableProbes
from numlever.methods.clean_run import origin
from numlever.methods.dataset import Dataset
from numlever.methods.lever import Lever
from numlever.methods.rng import stream
from numlever.methods.stats import mean_rate
from numlever.methods.work import Work
from numlever.metrics import Estimate
from numlever.tasks import COLUMNS, Slot

ARMS = ("steerable", "random")
STRENGTHS = (1.0, 2.0, 4.0)
FINALISTS = 2  # So many layers get a closer look.
CLOSER_LOOK = 4  # A closer look takes so many times the search's cases.


class MeanShift(NamedTuple):
    """An intervention that adds `strength` times the new value's mean activation minus the old value's."""

    variable: str
    arm: str  # This is "steerable", or "random" for a Gaussian vector of the same norm.
    layer: int
    strength: float

    @property
    def randomised(self) -> "MeanShift":
        """The random control at the same layer and strength."""
        return self._replace(arm="random")


class LayerSearch(NamedTuple):
    """The intervention that a search chose, and the best one at each layer."""

    best: MeanShift
    by_layer: list[MeanShift]


class Writer:
    """Writes new values into cases, and remembers whether each then gives the counterfactual answer."""

    def __init__(self, work: Work, readings: VariableProbes, seed: int) -> None:
        self.work = work
        self.readings = readings
        self.data = readings.data
        self.seed = seed
        self._hits: dict[tuple[MeanShift, Case], bool] = {}

    def hits(self, label: str, wanted: Mapping[MeanShift, Sequence[Case]]) -> dict[MeanShift, np.ndarray]:
        """Returns whether each intervention works on each of its cases. Those that are new run in one pass."""
        new = [(shift, case) for shift, cases in wanted.items() for case in cases if (shift, case) not in self._hits]
        pushes = [
            case.push(self.work, self.data, shift.layer, partial(self.vector, shift, case)) for shift, case in new
        ]
        new_hits = come_true(self.work, self.data, label, [case for _, case in new], pushes)
        self._hits.update(zip(new, new_hits, strict=True))
        return {
            shift: np.array([self._hits[shift, case] for case in cases], dtype=bool) for shift, cases in wanted.items()
        }

    def rate(self, shift: MeanShift, cases: Sequence[Case]) -> Estimate:
        """Returns the share of the cases on which an intervention works, as a mean over their slots."""
        hits = self.hits("Steering", {shift: cases})[shift]
        return mean_rate(hits, [case.slot for case in cases], [case.row for case in cases])

    def vector(self, shift: MeanShift, case: Case) -> np.ndarray:
        """Returns what an intervention adds to the residual stream in one case."""
        means = self.readings.means(case.slot, shift.layer)
        vector = shift.strength * (means[case.new] - means[case.old])
        if shift.arm == "random":
            return noise_like(vector, stream("random edits", *seed_of(self.data, case.row, case.slot, self.seed), 1))
        return vector

    def search(self, cases: Mapping[str, list[Case]], n_cases: int) -> dict[tuple[str, str], LayerSearch]:
        """Searches the layers and strengths for each variable and arm.

        A lever may work at one layer alone, so every layer is tried, on `n_cases`. The best then get a closer look.
        """
        layers = self.readings.clean_run.layers
        keys = [(variable, arm) for variable in cases for arm in ARMS]

        def at_layer(key: tuple[str, str], layer: int) -> list[MeanShift]:
            return [MeanShift(*key, layer, strength) for strength in STRENGTHS]

        def try_on(label: str, shifts: list[MeanShift], count: int) -> dict[MeanShift, np.ndarray]:
            return self.hits(label, {shift: cases[shift.variable][:count] for shift in shifts})

        everywhere = [shift for key in keys for layer in layers for shift in at_layer(key, layer)]
        hits = try_on("Searching every layer for levers", everywhere, n_cases)
        curves = {key: [_best_first(at_layer(key, layer), hits)[0] for layer in layers] for key in keys}

        finalists = {
            key: [shift for leader in _best_first(curve, hits)[:FINALISTS] for shift in at_layer(key, leader.layer)]
            for key, curve in curves.items()
        }
        all_finalists = [shift for shifts in finalists.values() for shift in shifts]
        hits = try_on("Searching the best layers", all_finalists, CLOSER_LOOK * n_cases)
        searches = {}
        for key, curve in curves.items():
            best = _best_first(finalists[key], hits)[0]
            searches[key] = LayerSearch(best, [best if shift.layer == best.layer else shift for shift in curve])
        return searches

    def levers(self, shift: MeanShift) -> list[Lever]:
        """Returns the class means at an intervention's layer and strength, as levers that can be saved."""
        means = {slot: self.readings.means(slot, shift.layer) for slot in self.readings.slots(shift.variable)}
        return [lever.scaled(shift.strength) for lever in levers_of(self.work, self.data, Site(shift.layer), means)]


def levers_of(
    work: Work,
    data: Dataset,
    site: Site,
    means: Mapping[Slot, Mapping[Any, np.ndarray]],
    bases: Mapping[Slot, np.ndarray] | None = None,
) -> Iterator[Lever]:
    """Yields a lever for each variable that these slots belong to. With `bases`, it writes within those subspaces."""
    shape = work.model.parts.shape(site)
    belongs_to = origin(work, data)
    for name in dict.fromkeys(slot.name for slot in means):
        slots = [slot for slot in means if slot.name == name]
        at = data.task.variables[name].at
        n_columns = (slots[-1].column or 0) + 1
        values = tuple(dict.fromkeys(value for slot in slots for value in means[slot]))
        are_digits = at == COLUMNS and set(values) <= set(range(10))
        if are_digits:
            values = tuple(range(10))

        vectors = np.full((n_columns, len(values), prod(shape)), np.nan, np.float32)
        for slot in slots:
            for value, mean in means[slot].items():
                vectors[slot.column or 0, values.index(value)] = bases[slot] @ (mean @ bases[slot]) if bases else mean
        basis = None
        if bases:
            missing = np.nan * bases[slots[0]]
            every_slot = [Slot(name, column if at == COLUMNS else None) for column in range(n_columns)]
            basis = np.stack([bases.get(slot, missing) for slot in every_slot])
        yield Lever(
            name,
            (site.layer,),
            at,
            vectors,
            **belongs_to,
            values=None if are_digits else values,
            joins_digits=at == COLUMNS and not data.digit_tokens,
            heads=shape[0] if site.part == "head" else 0,
            basis=basis,
        )


def _best_first(shifts: Sequence[MeanShift], hits: Mapping[MeanShift, np.ndarray]) -> list[MeanShift]:
    """Sorts by hits. Ties go to the gentlest edit, or the strongest where none works, and then to the latest layer."""

    def rank(shift: MeanShift) -> tuple[int, float, int]:
        strength = shift.strength if hits[shift].any() else -shift.strength
        return -hits[shift].sum(), strength, -shift.layer

    return sorted(shifts, key=rank)
