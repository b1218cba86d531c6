"""Ranks, patches and runs edges on counterfactual pairs, in units of work that are stored."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from numlever.engine import StopRule
from numlever.engine.edges.batch import first_difference
from numlever.engine.edges.graph import EdgeGraph
from numlever.engine.edges.patching import edge_graph, edge_scores
from numlever.engine.edges.ranking import edge_attributions
from numlever.engine.relevance import AttributionMethod
from numlever.errors import Unavailable
from numlever.methods.circuits.component_patching import PAIRS_IN_A_UNIT, Scores
from numlever.methods.circuits.layout import layout_fault, positions_of
from numlever.methods.counterfactual_pairs import CounterfactualPairs
from numlever.methods.work import Work
from numlever.metrics import Estimate
from numlever.model import Model
from numlever.runs import Arrays, digest

EDGE_VERSION = 1  # Raise it whenever a change to the edges' engine could change a stored unit.
MOST_ATTRIBUTIONS = 15_000_000  # If tokens times edges are more, only the last token is told from the others.
NO_TOKEN = -1


@dataclass(frozen=True)
class EdgeRanking:
    """Each edge's attribution at each position, as its mean shift of the score."""

    by_position: np.ndarray  # (positions, edges)
    positions: Sequence[str]  # Without a fixed layout, these are "earlier" and "last".
    tokens: Sequence[int]  # These are the positions' indices, or `NO_TOKEN`.

    @cached_property
    def attribution(self) -> np.ndarray:
        """Each edge's attribution, summed over the positions."""
        return self.by_position.sum(axis=0)

    def as_shares_of(self, gap: Estimate) -> "EdgeRanking":
        """Returns the attributions as shares of the gap between the clean and the donors' scores."""
        return replace(self, by_position=self.by_position / (gap.value or 1))

    def main_position(self, edges: Sequence[int] | np.ndarray) -> dict[str, Any]:
        """Returns the table's columns for the position at which these edges' joint attribution is largest."""
        strengths = np.abs(self.by_position[:, edges].sum(axis=1))
        if not strengths.any():
            return {"token": NO_TOKEN, "position": None, "position_share": np.nan}
        main = int(strengths.argmax())
        share = float(strengths[main] / strengths.sum())
        return {"token": self.tokens[main], "position": self.positions[main], "position_share": share}


def rank_edges(work: Work, graph: EdgeGraph, pairs: CounterfactualPairs, method: AttributionMethod) -> EdgeRanking:
    """Returns the attribution of every edge."""
    tokens = range(min(map(first_difference, pairs.prompts, pairs.donor_prompts)), len(pairs.prompts[0]))
    has_fixed_layout = not layout_fault(pairs.prompts + pairs.donor_prompts)
    is_by_token = has_fixed_layout and len(tokens) * len(graph) <= MOST_ATTRIBUTIONS
    totals = np.zeros((len(tokens) if is_by_token else 2, len(graph)), dtype=np.float32)
    finite_pairs = 0.0
    with work.track("Ranking edges", len(pairs)) as advance:
        for block in pairs.blocks(PAIRS_IN_A_UNIT):
            sums = work.get(_RankEdges(block, graph.layers, method, tokens.start if is_by_token else None))
            totals += sums["totals"]
            finite_pairs += sums["pairs"].item()
            advance(len(block))
    if not finite_pairs:
        raise Unavailable(f"the gradient of the score is NaN or infinite on all {len(pairs)} training pairs")
    if not is_by_token:
        return EdgeRanking(totals / finite_pairs, ["earlier", "last"], [NO_TOKEN, NO_TOKEN])
    names = [position.name for position in positions_of(pairs)]
    return EdgeRanking(totals / finite_pairs, names[tokens.start :], tokens)


def patch_edges(work: Work, graph: EdgeGraph, pairs: CounterfactualPairs, patches: Sequence[np.ndarray]) -> Scores:
    """Patches each array of edges, which all enter one sublayer, from the donor's run into the clean run."""
    scores = _scores(work, "Patching edges", _RunEdges(pairs, graph.layers, [], patches))
    return Scores(clean=scores[0], donor=scores[1], scores=scores[2:])


def run_circuits(work: Work, graph: EdgeGraph, pairs: CounterfactualPairs, circuits: Sequence[np.ndarray]) -> Scores:
    """Runs each mask of edges as a circuit. The share that it restores is its faithfulness.

    A circuit is a patch in the other direction, from the problem's run into the donor's. So in the result, `clean` has
    the donor's scores and `donor` the problem's.
    """
    scores = _scores(work, "Running circuits", _RunEdges(pairs, graph.layers, circuits, []))
    return Scores(clean=scores[1], donor=scores[0], scores=scores[2:])


def _scores(work: Work, label: str, whole: "_RunEdges") -> np.ndarray:
    """Cuts the work into blocks of pairs, and returns the scores (runs, pairs) in the order of `edge_scores`."""
    blocks = []
    with work.track(label, len(whole.pairs)) as advance:
        for block in whole.pairs.blocks(PAIRS_IN_A_UNIT):
            blocks.append(work.get(replace(whole, pairs=block))["scores"])
            advance(len(block))
    return np.hstack(blocks)


@dataclass(frozen=True)
class _RankEdges:
    """A unit of work that sums every edge's attributions over some pairs."""

    pairs: CounterfactualPairs
    layers: range
    method: AttributionMethod
    by_token_from: int | None

    def key(self, context: str) -> str:
        choices = list(self.layers), astuple(self.method), self.by_token_from
        return digest("edge attribution", EDGE_VERSION, context, self.pairs.key(), choices)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        pairs = self.pairs
        graph = edge_graph(model, self.layers)
        sums = edge_attributions(
            model, graph, pairs.prompts, pairs.donor_prompts, pairs.score, self.method, self.by_token_from
        )
        return {"totals": sums.totals.numpy(), "pairs": np.array([sums.pairs])}


@dataclass(frozen=True)
class _RunEdges:
    """A unit of work that scores some pairs under circuits and patches."""

    pairs: CounterfactualPairs
    layers: range
    circuits: Sequence[np.ndarray]
    patches: Sequence[np.ndarray]

    def key(self, context: str) -> str:
        runs = list(self.layers), list(self.circuits), list(self.patches)
        return digest("edge runs", EDGE_VERSION, context, self.pairs.key(), runs)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        pairs = self.pairs
        graph = edge_graph(model, self.layers)
        scores = edge_scores(model, graph, pairs.prompts, pairs.donor_prompts, pairs.score, self.circuits, self.patches)
        return {"scores": scores.numpy()}
