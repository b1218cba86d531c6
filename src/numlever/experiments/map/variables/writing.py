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
FINALISTS = 2  # layers that get a closer look
CLOSER_LOOK = 4  # times as many cases


class Setting(NamedTuple):
    variable: str
    arm: str
    layer: int
    strength: float


class Curve(NamedTuple):
    best: Setting
    by_layer: list[Setting]  # each layer's best strength


class Writer:
    """Whether each case comes out as the task says under each setting. Nothing is tried twice."""

    def __init__(self, work: Work, readings: VariableProbes, seed: int) -> None:
        self.work, self.readings, self.data, self.seed = work, readings, readings.plain.data, seed
        self._hits: dict[tuple[Setting, Case], bool] = {}

    def hits(self, label: str, wanted: Mapping[Setting, Sequence[Case]]) -> dict[Setting, np.ndarray]:
        work, data = self.work, self.data
        new = [(each, case) for each, cases in wanted.items() for case in cases if (each, case) not in self._hits]
        pushes = [case.push(work, data, each.layer, partial(self.vector, each, case)) for each, case in new]
        self._hits |= zip(new, come_true(work, data, label, [case for _, case in new], pushes), strict=True)
        return {each: np.array([self._hits[each, case] for case in own], dtype=bool) for each, own in wanted.items()}

    def rate(self, setting: Setting, cases: Sequence[Case]) -> Estimate:
        hits = self.hits("Steering", {setting: cases})[setting]
        return mean_rate(hits, [case.slot for case in cases], [case.row for case in cases])

    def vector(self, setting: Setting, case: Case) -> np.ndarray:
        means = self.readings.means(case.slot, setting.layer)
        vector = setting.strength * (means[case.new] - means[case.old])
        if setting.arm == "random":
            return noise_like(vector, stream("random edits", *seed_of(self.data, case.row, case.slot, self.seed), 1))
        return vector

    def search(self, cases: Mapping[str, list[Case]], few: int) -> dict[tuple[str, str], Curve]:
        """For each variable and arm. A lever may work at one layer alone, so every layer is tried, on `few` cases.
        The best get a closer look."""
        keys, layers = [(variable, arm) for variable in cases for arm in ARMS], self.readings.plain.layers
        grids = {key: [[Setting(*key, layer, each) for each in STRENGTHS] for layer in layers] for key in keys}
        everything = {s: cases[s.variable][:few] for grid in grids.values() for own in grid for s in own}
        hits = self.hits("Searching every layer for levers", everything)
        curves = {key: [_ranked(own, hits)[0] for own in grid] for key, grid in grids.items()}
        finalists = {
            key: [s._replace(strength=each) for s in _ranked(curve, hits)[:FINALISTS] for each in STRENGTHS]
            for key, curve in curves.items()
        }
        closer = {s: cases[s.variable][: CLOSER_LOOK * few] for own in finalists.values() for s in own}
        hits = self.hits("Searching the best layers", closer)
        chosen = {key: _ranked(own, hits)[0] for key, own in finalists.items()}
        return {
            key: Curve(best, [best if s.layer == best.layer else s for s in curves[key]])
            for key, best in chosen.items()
        }

    def levers(self, setting: Setting) -> list[Lever]:
        """Its class means, at the setting's layer and strength."""
        means = {slot: self.readings.means(slot, setting.layer) for slot in self.readings.slots(setting.variable)}
        return [each.scaled(setting.strength) for each in levers_of(self.work, self.data, Site(setting.layer), means)]


def levers_of(
    work: Work,
    data: Dataset,
    site: Site,
    means: Mapping[Slot, Mapping[Any, np.ndarray]],
    bases: Mapping[Slot, np.ndarray] | None = None,
) -> Iterator[Lever]:
    """One for each variable that these slots belong to. With `bases`, it writes within those subspaces alone."""
    shape, about = work.model.parts.shape(site), origin(work, data)
    for name in dict.fromkeys(slot.name for slot in means):
        slots, at = [slot for slot in means if slot.name == name], data.task.variables[name].at
        values = tuple(dict.fromkeys(value for slot in slots for value in means[slot]))
        are_digits, columns = at == COLUMNS and set(values) <= set(range(10)), (slots[-1].column or 0) + 1
        values = tuple(range(10)) if are_digits else values
        vectors, basis = np.full((columns, len(values), prod(shape)), np.nan, np.float32), None
        for slot in slots:
            for value, mean in means[slot].items():
                vectors[slot.column or 0, values.index(value)] = bases[slot] @ (mean @ bases[slot]) if bases else mean
        if bases:
            basis = np.stack(
                [bases.get(Slot(name, k if at == COLUMNS else None), np.nan * bases[slots[0]]) for k in range(columns)]
            )
        more: dict[str, Any] = {"values": None if are_digits else values}
        more["joins_digits"] = at == COLUMNS and not data.digit_tokens
        heads = shape[0] if site.part == "head" else 0
        yield Lever(name, (site.layer,), at, vectors, **about | more, heads=heads, basis=basis)


def _ranked(settings: Sequence[Setting], hits: Mapping[Setting, np.ndarray]) -> list[Setting]:
    """Best first. Ties go to the gentlest edit, but to the strongest where none does anything."""
    return sorted(settings, key=lambda s: (-hits[s].sum(), s.strength if hits[s].any() else -s.strength, -s.layer))
