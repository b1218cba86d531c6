"""Searching a direction's layers and strengths on validation rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from numlever.engine import Add, Arm
from numlever.methods.directions import Direction
from numlever.methods.lever import Lever
from numlever.methods.outcomes import Outcome
from numlever.methods.sweep import Sweep
from numlever.tasks import evenly_spread

Key = TypeVar("Key")
Strength = tuple[float, str]  # a number and its scale
Objective = Callable[[Outcome], float]


@dataclass(frozen=True)
class Trial:
    """A direction on `width` layers from `layer` on. `scale` names the unit of `strength`: see `Direction.scales`."""

    direction: Direction
    layer: int
    width: int
    strength: float
    scale: str

    @property
    def setting(self) -> dict[str, Any]:
        return {"layer": self.layer, "width": self.width, "strength": self.strength, "scale": self.scale}

    @property
    def layers(self) -> range:
        return range(self.layer, self.layer + self.width)

    @property
    def reversed(self) -> "Trial":
        return replace(self, strength=-self.strength)

    def size(self, layer: int) -> float:
        return self.strength * (1 if self.scale == "absolute" else self.direction.scales[self.scale][layer])

    def arm(self, rows: Sequence[int]) -> Arm:
        return tuple(self.direction.edit(layer, self.size(layer)).take(rows) for layer in self.layers)

    def lever(self, name: str, origin: dict[str, Any]) -> Lever:
        """Its vectors, at its strength."""
        edits = [edit for edit in self.arm(()) if isinstance(edit, Add)]
        return Lever(name, tuple(self.layers), edits[0].at, np.stack([e.values.numpy() for e in edits]), **origin)


def try_out(sweep: Sweep, label: str, trials: Iterable[Trial]) -> dict[Trial, Outcome]:
    distinct = list(dict.fromkeys(trials))
    return dict(zip(distinct, sweep.outcomes(label, (trial.arm(sweep.rows) for trial in distinct)), strict=True))


@dataclass(frozen=True)
class Grid:
    """What a search may try. Of equally good strengths, the earlier one is taken."""

    strengths: tuple[Strength, ...]
    most_starts: int | None  # layers in the first round; None for all
    width: int = 1

    def coarse(self, starts: Sequence[int]) -> list[int]:
        return evenly_spread(starts, self.most_starts or len(starts))

    def count(self, layers: int) -> int:
        """The most trials in a search over so many layers."""
        starts = range(layers - self.width + 1)
        first = len(self.coarse(starts))
        return first * len(self.strengths) + min(2, len(starts) - first)


@dataclass(frozen=True)
class Search:
    direction: Direction
    grid: Grid
    merit: Objective

    @property
    def starts(self) -> list[int]:
        return self.direction.starts(self.grid.width)

    def trials(self, starts: Sequence[int]) -> list[Trial]:
        return [Trial(self.direction, k, self.grid.width, *each) for each in self.grid.strengths for k in starts]


@dataclass(frozen=True)
class Searched:
    search: Search
    outcomes: dict[Trial, Outcome]  # of its own trials, whatever else the sweep has run

    def best(self, among: Callable[[Trial], bool] = lambda trial: True) -> Trial:
        return max(filter(among, self.outcomes), key=lambda trial: self.search.merit(self.outcomes[trial]))

    def by_layer(self) -> dict[int, Trial]:
        """The best at each layer that was tried."""
        ranked = sorted(self.outcomes, key=lambda trial: -self.search.merit(self.outcomes[trial]))
        return dict(sorted({trial.layer: trial for trial in reversed(ranked)}.items()))


def search(sweep: Sweep, searches: Mapping[Key, Search]) -> dict[Key, Searched]:
    """Every strength on a coarse set of layers, then the best strength halfway to the best one's neighbours."""

    def run(label: str, wanted: dict[Key, list[Trial]]) -> dict[Key, Searched]:
        outcomes = try_out(sweep, label, (trial for trials in wanted.values() for trial in trials))
        return {key: Searched(searches[key], {trial: outcomes[trial] for trial in own}) for key, own in wanted.items()}

    coarse = {key: each.grid.coarse(each.starts) for key, each in searches.items()}
    first = run("Searching layers and strengths", {key: searches[key].trials(own) for key, own in coarse.items()})
    wanted = {}
    for key, each in searches.items():
        best, reach = first[key].best(), round(len(each.starts) / len(coarse[key]) / 2)
        finer = [replace(best, layer=start) for start in each.starts if abs(start - best.layer) == reach]
        wanted[key] = [trial for trial in each.trials(each.starts) if trial.layer in coarse[key] or trial in finer]
    return run("Searching nearby layers", wanted)
