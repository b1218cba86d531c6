"""Searches the layers and strengths of a steering direction on the validation rows."""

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
Strength = tuple[float, str]  # This is a number and the name of its scale.


@dataclass(frozen=True)
class Trial:
    """One intervention that a search tries: a direction, added at `width` consecutive layers from `layer` on.

    `scale` names the unit of `strength`. It is "absolute", or one of the direction's `scales`.
    """

    direction: Direction
    layer: int
    width: int
    strength: float
    scale: str

    @property
    def setting(self) -> dict[str, Any]:
        """The layers and the strength, as tables and summaries store them."""
        return {"layer": self.layer, "width": self.width, "strength": self.strength, "scale": self.scale}

    @property
    def layers(self) -> range:
        return range(self.layer, self.layer + self.width)

    @property
    def reversed(self) -> "Trial":
        """The same intervention with the opposite sign."""
        return replace(self, strength=-self.strength)

    def size(self, layer: int) -> float:
        """Returns the absolute strength at one layer."""
        unit = 1 if self.scale == "absolute" else self.direction.scales[self.scale][layer]
        return self.strength * unit

    def arm(self, rows: Sequence[int]) -> Arm:
        """Returns the arm, which is the edits that act together in one run, for these rows of the dataset."""
        return tuple(self.direction.edit(layer, self.size(layer)).take(rows) for layer in self.layers)

    def lever(self, name: str, origin: dict[str, Any]) -> Lever:
        """Returns the steering vectors at this strength, to be saved for the model and prompt in `origin`."""
        edits = [edit for edit in self.arm(()) if isinstance(edit, Add)]
        vectors = np.stack([edit.values.numpy() for edit in edits])
        return Lever(name, tuple(self.layers), edits[0].at, vectors, **origin)


def try_out(sweep: Sweep, label: str, trials: Iterable[Trial]) -> dict[Trial, Outcome]:
    """Runs the trials on a sweep's rows, with `label` on the progress bar, and returns the outcome of each."""
    distinct = list(dict.fromkeys(trials))
    outcomes = sweep.outcomes(label, (trial.arm(sweep.rows) for trial in distinct))
    return dict(zip(distinct, outcomes, strict=True))


@dataclass(frozen=True)
class Grid:
    """The strengths and windows that a search may try. A window's start is its first layer."""

    strengths: tuple[Strength, ...]  # Of equally good strengths, the earlier one is taken.
    most_starts: int | None  # The first round tries at most so many starts, or all of them if this is None.
    width: int = 1

    def coarse(self, starts: Sequence[int]) -> list[int]:
        """Returns the starts that the first round tries."""
        return evenly_spread(starts, self.most_starts or len(starts))

    def count(self, layers: int) -> int:
        """Returns the greatest number of trials in a search over so many layers."""
        starts = range(layers - self.width + 1)
        n_coarse = len(self.coarse(starts))
        return n_coarse * len(self.strengths) + min(2, len(starts) - n_coarse)


@dataclass(frozen=True)
class Search:
    """A direction, the grid to try it on, and the score that the search maximises."""

    direction: Direction
    grid: Grid
    score: Callable[[Outcome], float]

    @property
    def starts(self) -> list[int]:
        return self.direction.starts(self.grid.width)

    @property
    def coarse_starts(self) -> list[int]:
        return self.grid.coarse(self.starts)

    def trials(self, starts: Sequence[int]) -> list[Trial]:
        """Returns a trial for every strength at each of these starts."""
        return [
            Trial(self.direction, start, self.grid.width, strength, scale)
            for strength, scale in self.grid.strengths
            for start in starts
        ]

    def refined(self, best: Trial) -> list[Trial]:
        """Returns the first round's trials, and the best of them moved halfway to each neighbouring start."""
        coarse_starts = self.coarse_starts
        halfway = round(len(self.starts) / len(coarse_starts) / 2)
        nearby = [replace(best, layer=start) for start in self.starts if abs(start - best.layer) == halfway]
        return [trial for trial in self.trials(self.starts) if trial.layer in coarse_starts or trial in nearby]


@dataclass(frozen=True)
class SearchResult:
    """The outcomes of one search's trials. Whatever else the same sweep has run is left out."""

    search: Search
    outcomes: dict[Trial, Outcome]

    def score(self, trial: Trial) -> float:
        return self.search.score(self.outcomes[trial])

    def best(self, among: Callable[[Trial], bool] = lambda trial: True) -> Trial:
        """Returns the trial with the highest score, of those that `among` accepts."""
        return max(filter(among, self.outcomes), key=self.score)

    def by_layer(self) -> dict[int, Trial]:
        """Returns the best trial at each start that was tried, in the order of the layers."""
        best_at: dict[int, Trial] = {}
        for trial in sorted(self.outcomes, key=lambda trial: -self.score(trial)):
            best_at.setdefault(trial.layer, trial)
        return dict(sorted(best_at.items()))


def search(sweep: Sweep, searches: Mapping[Key, Search]) -> dict[Key, SearchResult]:
    """Runs several searches together, in two rounds.

    The first tries every strength at a few evenly spread layers. The second tries the best strength near the best
    of those layers.
    """

    def run_round(label: str, trials_by_key: dict[Key, list[Trial]]) -> dict[Key, SearchResult]:
        outcomes = try_out(sweep, label, (trial for trials in trials_by_key.values() for trial in trials))
        return {
            key: SearchResult(searches[key], {trial: outcomes[trial] for trial in trials})
            for key, trials in trials_by_key.items()
        }

    coarse_trials = {key: planned.trials(planned.coarse_starts) for key, planned in searches.items()}
    first_round = run_round("Searching layers and strengths", coarse_trials)
    refined_trials = {key: result.search.refined(result.best()) for key, result in first_round.items()}
    return run_round("Searching nearby layers", refined_trials)
