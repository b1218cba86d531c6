"""Measures how faithful greedy circuits of each size are, and finds the least size that is faithful enough."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from numlever.engine.edges.graph import EdgeGraph
from numlever.methods.circuits.component_patching import Scores
from numlever.methods.circuits.edge_runs import run_circuits
from numlever.methods.circuits.edge_selection import GreedyCircuits
from numlever.methods.circuits.faithfulness import ENOUGH_RESTORED, restored_under
from numlever.methods.counterfactual_pairs import CounterfactualPairs
from numlever.methods.stats.intervals import bootstrap
from numlever.methods.work import Work
from numlever.metrics import Estimate

PRECISION = 1.1  # The least size that is enough is found to within this factor.
FIRST_ROUND = 500  # The search first tries the round sizes up to this one.
SIZES_IN_A_ROUND = 3


def round_sizes(total: int) -> list[int]:
    """Returns 1, 2, 5, 10, 20 and so on, and last the total."""
    sizes = (digit * 10**power for power in range(len(str(total))) for digit in (1, 2, 5))
    return [*(size for size in sizes if size < total), total]


@dataclass
class EdgeCurve:
    """The scores of greedy circuits on some pairs, by their number of edges."""

    work: Work
    graph: EdgeGraph
    circuits: GreedyCircuits
    pairs: CounterfactualPairs
    points: dict[int, Scores] = field(default_factory=dict)

    def measure(self, sizes: Iterable[float]) -> None:
        """Runs the largest circuit within each size, unless it has been run or is empty."""
        new_sizes = sorted({self.circuits.size_within(size) for size in sizes} - {0, *self.points})
        if not new_sizes:
            return
        scores = run_circuits(self.work, self.graph, self.pairs, list(map(self.circuits.circuit, new_sizes)))
        self.points |= {size: scores.take(slice(index, index + 1)) for index, size in enumerate(new_sizes)}

    def find_least_size(self) -> Estimate:
        """Returns the fewest edges whose faithfulness is 90%, to within `PRECISION`.

        Round sizes are tried from the smallest up, and the step before the first that is enough is then narrowed. The
        interval resamples the pairs, and ends on sizes that were tried.
        """
        ladder = round_sizes(len(self.graph))
        self.measure(size for size in ladder if size <= FIRST_ROUND)
        while self._least_size() not in self.points:
            largest = max(self.points, default=0)
            self.measure([size for size in ladder if self.circuits.size_within(size) > largest][:SIZES_IN_A_ROUND])
        while len(untried := self._untried_below(self._least_size())):
            self.measure(untried[np.linspace(0, len(untried), SIZES_IN_A_ROUND + 2)[1:-1].astype(int)])
        least = self._least_size()
        if least == max(self.points):  # The interval needs a size to end on.
            self.measure([size for size in ladder if size > least][:1])
        size = bootstrap(self._least_sizes, len(self.pairs))
        return replace(size, value=least, low=int(size.low or least), high=int(np.ceil(size.high or least)))

    def distance_from_model(self) -> Estimate:
        """Returns the area between the curve and 1, over the share of all edges: CMD in MIB (arXiv 2504.13151)."""
        shares = np.array([0, *sorted(self.points)]) / len(self.graph)

        def area(weights: np.ndarray) -> np.ndarray:
            distances = [np.ones(len(weights)), *np.abs(1 - self._faithfulness(weights)).T]
            return np.diff(shares) @ np.array([(left + right) / 2 for left, right in pairwise(distances)])

        return bootstrap(area, len(self.pairs))

    def _untried_below(self, least: int) -> np.ndarray:
        """Returns the sizes between `least` and the next smaller one that was tried, if those two are too far apart."""
        below = max((size for size in self.points if size < least), default=0)
        sizes = self.circuits.sizes
        return sizes[(below < sizes) & (sizes < least) & (least > PRECISION * below)]

    def _least_size(self) -> int:
        return int(self._least_sizes(np.ones((1, len(self.pairs))))[0]) if self.points else len(self.graph)

    def _least_sizes(self, weights: np.ndarray) -> np.ndarray:
        """Returns, for each weighting of the pairs, the least size tried that is enough. All the edges always are."""
        is_enough = self._faithfulness(weights) >= ENOUGH_RESTORED
        return np.where(is_enough, sorted(self.points), len(self.graph)).min(axis=1).astype(float)

    def _faithfulness(self, weights: np.ndarray) -> np.ndarray:
        """Returns the faithfulness (weightings, sizes) under each weighting of the pairs."""
        return restored_under([self.points[size] for size in sorted(self.points)], weights)
