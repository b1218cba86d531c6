"""How much of the gap the top components restore together, on pairs that the ranking never saw."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from numlever.experiments.circuit.controls import DRAWS, mean_restored, random_sets
from numlever.methods.circuits.components import Patch, PatchScores, Ranked, patch_each
from numlever.methods.circuits.pairs import CounterfactualPairs
from numlever.methods.stats.intervals import bootstrap
from numlever.methods.work import Work
from numlever.metrics import UNMEASURED, Estimate

ENOUGH = 0.9
SIZES = (1, 2, 3, 5, 10, 30, 100, 300, 1000, 10_000)  # of every curve
EVERY_SIZE = {"head": 12, "mlp": 12, "neuron": 32}  # the top components are tried at each size up to these
AT_ONCE = 24  # sizes in a round of the search for the least that is enough
CURVES = ("top", "random", "all but top", "all but random")
Point = tuple[str, str, int]  # a kind, a curve and a size


@dataclass(frozen=True)
class Faithfulness:
    kinds: dict[str, Ranked]
    seed: int
    points: dict[Point, PatchScores]  # each with one patch, or with one for each random draw

    @classmethod
    def of(
        cls, work: Work, pairs: CounterfactualPairs, kinds: dict[str, Ranked], seed: int, curves: bool = True
    ) -> "Faithfulness":
        """Finds the least size that is enough, and measures its controls, the random one in several draws.

        With `curves`, the controls are also measured at all `SIZES`, in one draw each.
        """
        first_points: list[Point] = []
        for kind, ranked in kinds.items():
            sizes = [size for size in SIZES if size < len(ranked)]
            small_sizes = range(1, min(EVERY_SIZE[kind], len(ranked)))
            first_points += [(kind, "top", size) for size in (*small_sizes, *sizes, len(ranked))]
            first_points += [(kind, curve, size) for curve in CURVES[1:] for size in sizes if curves]
        result = cls(kinds, seed, {})._with(work, pairs, first_points)
        while between := [(kind, "top", size) for kind in kinds for size in result._untried(kind)]:
            result = result._with(work, pairs, between)
        least_sizes = {kind: size for kind in kinds if (size := result.least(kind))}
        controls = [(kind, curve, size) for kind, size in least_sizes.items() for curve in ("random", "all but top")]
        return result._with(work, pairs, controls, DRAWS)

    def patches(self, kind: str, curve: str, size: int, draws: int = DRAWS) -> list[Patch]:
        """Returns a point's one patch, or for a random curve, one for each draw that can be made."""
        ranked = self.kinds[kind]
        masks = random_sets(ranked, size, self.seed, draws) if "random" in curve else [np.arange(len(ranked)) < size]
        return [ranked.patch(~mask if "all but" in curve else mask) for mask in masks]

    def restored(self, kind: str, curve: str, size: int) -> Estimate:
        patched = self.points.get((kind, curve, size))
        return mean_restored(patched) if patched else UNMEASURED

    def least(self, kind: str) -> int | None:
        """The least size that restores enough, if any does."""
        sizes, shares = self._shares(kind, None)
        return next((size for size, share in zip(sizes, shares[0], strict=True) if share >= ENOUGH), None)

    def least_estimate(self, kind: str) -> Estimate:
        """Returns that size with an interval, which resamples the pairs and ends on sizes that were tried."""
        if (least := self.least(kind)) is None:
            return UNMEASURED

        def resampled(weights: np.ndarray) -> np.ndarray:
            sizes, shares = self._shares(kind, weights)
            return np.where(shares >= ENOUGH, sizes, sizes[-1]).min(axis=1).astype(float)

        size = bootstrap(resampled, len(self.points[kind, "top", least].clean))
        return replace(size, value=least, low=int(size.low or least), high=int(np.ceil(size.high or least)))

    def _shares(self, kind: str, weights: np.ndarray | None) -> tuple[list[int], np.ndarray]:
        """Returns the sizes of the top curve, and what each restores under each weighting of the pairs."""
        sizes = sorted(point[2] for point in self.points if point[:2] == (kind, "top"))
        runs = [self.points[kind, "top", size] for size in sizes]
        shifts = np.array([patched.scores[0] - patched.clean for patched in runs]).T
        gaps = np.array([patched.donor - patched.clean for patched in runs]).T
        is_scored = ~np.isnan(shifts + gaps)  # a patch can make a task's metric NaN
        weights = np.ones((1, len(gaps))) if weights is None else weights
        with np.errstate(divide="ignore", invalid="ignore"):
            return sizes, weights @ np.where(is_scored, shifts, 0) / (weights @ np.where(is_scored, gaps, 0))

    def _untried(self, kind: str) -> list[int]:
        if not (least := self.least(kind)):
            return []
        below = max((size for size in self._shares(kind, None)[0] if size < least), default=0)
        return sorted({int(size) for size in np.linspace(below, least, AT_ONCE + 2)} - {below, least})

    def _with(self, work: Work, pairs: CounterfactualPairs, points: Iterable[Point], draws: int = 1) -> "Faithfulness":
        """Returns a copy that has these points too, all measured in one round of patching."""
        patches: list[Patch] = []
        places: dict[Point, slice] = {}
        for point in dict.fromkeys(points):
            new_patches = self.patches(*point, draws)
            if len(new_patches) > (len(self.points[point].scores) if point in self.points else 0):
                places[point] = slice(len(patches), len(patches) + len(new_patches))
                patches += new_patches
        if not patches:
            return self
        patched = patch_each(work, pairs, patches)
        return replace(self, points=self.points | {point: patched.take(place) for point, place in places.items()})
