"""Measures how much of the gap the top components restore together, against their number."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from numlever.methods.circuits.component_patching import Patch, PatchScores, Scores, patch_each
from numlever.methods.circuits.components import Ranked
from numlever.methods.circuits.controls import RANDOM_DRAWS, mean_restored, random_sets
from numlever.methods.counterfactual_pairs import CounterfactualPairs
from numlever.methods.stats.intervals import bootstrap
from numlever.methods.work import Work
from numlever.metrics import UNMEASURED, Estimate

ENOUGH_RESTORED = 0.9
CURVE_SIZES = (1, 2, 3, 5, 10, 30, 100, 300, 1000, 10_000)
EVERY_SIZE_BELOW = {"head": 12, "mlp": 12, "neuron": 32}  # The top components are tried at each smaller size.
SIZES_IN_A_ROUND = 24  # The search for the least size that is enough tries so many at once.
CONTROL_CURVES = ("random", "all but top", "all but random")

CurvePoint = tuple[str, str, int]  # a kind of component, a curve ("top" or a control), and a number of components


@dataclass(frozen=True)
class Faithfulness:
    """One variable's faithfulness curves: what patching restores, against the number of components patched."""

    kinds: dict[str, Ranked]
    seed: int
    points: dict[CurvePoint, PatchScores]  # each with one patch, or with one for each random draw

    @classmethod
    def search(cls, work: Work, pairs: CounterfactualPairs, kinds: dict[str, Ranked], seed: int) -> "Faithfulness":
        """Finds the least size that is enough, and measures no control."""
        first_points: dict[CurvePoint, int] = {}
        for kind, ranked in kinds.items():
            sizes = {*range(1, EVERY_SIZE_BELOW[kind]), *CURVE_SIZES, len(ranked)}
            first_points |= {(kind, "top", size): 1 for size in sorted(sizes) if size <= len(ranked)}
        result = cls(kinds, seed, {})._with_points(work, pairs, first_points)
        while untried := {(kind, "top", size): 1 for kind in kinds for size in result._next_sizes(kind)}:
            result = result._with_points(work, pairs, untried)
        return result

    @classmethod
    def measure(
        cls, work: Work, pairs: CounterfactualPairs, kinds: dict[str, Ranked], seed: int, control_curves: bool = True
    ) -> "Faithfulness":
        """Finds the least size that is enough, and measures its controls, the random one in several draws.

        With `control_curves`, the controls are also measured at all `CURVE_SIZES`, in one draw each.
        """
        result = cls.search(work, pairs, kinds, seed)
        draws: dict[CurvePoint, int] = {}
        if control_curves:
            points = product(kinds, CONTROL_CURVES, CURVE_SIZES)
            draws = {(kind, curve, size): 1 for kind, curve, size in points if size < len(kinds[kind])}
        for kind, size in result.least_sizes.items():
            draws |= {(kind, "random", size): RANDOM_DRAWS, (kind, "all but top", size): 1}
        return result._with_points(work, pairs, draws)

    def patches(self, kind: str, curve: str, size: int, draws: int = RANDOM_DRAWS) -> list[Patch]:
        """Returns a point's one patch, or for a random curve, one for each draw that can be made."""
        ranked = self.kinds[kind]
        masks = random_sets(ranked, size, self.seed, draws) if "random" in curve else [np.arange(len(ranked)) < size]
        return [ranked.patch(~mask if "all but" in curve else mask) for mask in masks]

    def restored(self, kind: str, curve: str, size: int) -> Estimate:
        """Returns the share of the gap that is restored at a point of a curve."""
        patched = self.points.get((kind, curve, size))
        return mean_restored(patched) if patched else UNMEASURED

    def least_size(self, kind: str) -> int | None:
        """Returns the fewest top components that restore 90% of the gap, or None if even all of them do not."""
        sizes, shares = self._top_curve(kind)
        return next((size for size, share in zip(sizes, shares[0], strict=True) if share >= ENOUGH_RESTORED), None)

    @property
    def least_sizes(self) -> dict[str, int]:
        """The least size of each kind that has one."""
        return {kind: size for kind in self.kinds if (size := self.least_size(kind))}

    def least_size_estimate(self, kind: str) -> Estimate:
        """Returns the least size with an interval, which resamples the pairs and ends on sizes that were tried."""
        least = self.least_size(kind)
        if least is None:
            return UNMEASURED

        def least_sizes_under(weights: np.ndarray) -> np.ndarray:
            sizes, shares = self._top_curve(kind, weights)
            return np.where(shares >= ENOUGH_RESTORED, sizes, sizes[-1]).min(axis=1).astype(float)

        size = bootstrap(least_sizes_under, len(self.points[kind, "top", least].clean))
        return replace(size, value=least, low=int(size.low or least), high=int(np.ceil(size.high or least)))

    def _top_curve(self, kind: str, weights: np.ndarray | None = None) -> tuple[list[int], np.ndarray]:
        """Returns the sizes that were tried, and the shares (weightings, sizes) of the gap that they account for.

        Each row of `weights` is one weighting of the pairs. By default there is one, in which all count alike.
        """
        sizes = sorted(size for point_kind, curve, size in self.points if (point_kind, curve) == (kind, "top"))
        runs = [self.points[kind, "top", size] for size in sizes]
        return sizes, restored_under(runs, np.ones((1, len(runs[0].clean))) if weights is None else weights)

    def _next_sizes(self, kind: str) -> list[int]:
        """Returns sizes that lie between the least that is enough so far and the next smaller one that was tried."""
        least = self.least_size(kind)
        if not least:
            return []
        tried_sizes, _ = self._top_curve(kind)
        below = max((size for size in tried_sizes if size < least), default=0)
        return sorted({int(size) for size in np.linspace(below, least, SIZES_IN_A_ROUND + 2)} - {below, least})

    def _with_points(self, work: Work, pairs: CounterfactualPairs, points: Mapping[CurvePoint, int]) -> "Faithfulness":
        """Returns a copy that has these points too, each in so many draws, from one round of patching."""
        patches: list[Patch] = []
        slices: dict[CurvePoint, slice] = {}
        for point, draws in points.items():
            point_patches = self.patches(*point, draws)
            if point_patches:
                slices[point] = slice(len(patches), len(patches) + len(point_patches))
                patches += point_patches
        if not patches:
            return self
        patched = patch_each(work, pairs, patches)
        return replace(self, points=self.points | {point: patched.take(part) for point, part in slices.items()})


def restored_under(runs: Sequence[Scores], weights: np.ndarray) -> np.ndarray:
    """Returns the share of the gap (weightings, runs) that each run's one patch restores, under weightings of pairs."""
    shifts = np.array([patched.scores[0] - patched.clean for patched in runs]).T
    gaps = np.array([patched.donor - patched.clean for patched in runs]).T
    is_scored = ~np.isnan(shifts + gaps)  # A patch can make a task's metric NaN.
    with np.errstate(divide="ignore", invalid="ignore"):
        return weights @ np.where(is_scored, shifts, 0) / (weights @ np.where(is_scored, gaps, 0))
