"""Grows a circuit of edges greedily from the logits (Hanna et al., arXiv 2403.17806), and draws its controls."""

import heapq
from dataclasses import dataclass
from typing import Self

import numpy as np

from numlever.engine.edges.graph import EdgeGraph
from numlever.methods.matching import layer_matched


@dataclass(frozen=True)
class GreedyCircuits:
    """Nested circuits, in each of which every edge lies on a path from the embedding to the logits."""

    ranks: np.ndarray  # A circuit of n edges has those whose rank is at most n.
    sizes: np.ndarray  # These are the numbers of edges that the circuits have, from 0 to all.

    @classmethod
    def of(cls, graph: EdgeGraph, strength: np.ndarray) -> Self:
        """Adds edges in greedy order, and prunes each circuit of those that the embedding does not reach yet."""
        added_at = np.argsort(_greedy_order(graph, strength))
        joined_at = added_at.copy()
        reached_at = np.full(len(graph.sender_names) + 1, len(graph))
        reached_at[0] = 0
        for edges in graph.edges_by_depth:
            joined_at[edges] = np.maximum(added_at[edges], reached_at[graph.senders[edges]])
            np.minimum.at(reached_at, graph.owners[edges], joined_at[edges])
        ranks = np.argsort(np.lexsort((added_at, joined_at))) + 1
        return cls(ranks, np.unique(np.bincount(joined_at + 1).cumsum()))

    def size_within(self, most: float) -> int:
        """Returns the size of the largest circuit that has at most so many edges."""
        return int(self.sizes[np.searchsorted(self.sizes, most, side="right") - 1])

    def circuit(self, most: int) -> np.ndarray:
        """Returns the mask of the largest circuit that has at most so many edges."""
        return self.ranks <= self.size_within(most)


def _greedy_order(graph: EdgeGraph, strength: np.ndarray) -> list[int]:
    """Returns all edges in the order of greedy selection: the strongest whose receiver is in the circuit comes next."""
    by_strength = np.argsort(-strength, kind="stable")
    senders = graph.senders[by_strength].tolist()
    owners = graph.owners[by_strength]
    # Edges go by their place in `by_strength`, and each component's incoming ones wait until it joins the circuit.
    waiting = dict(enumerate(np.split(np.argsort(owners, kind="stable"), np.bincount(owners).cumsum()[:-1])))
    candidates = waiting.pop(len(graph.sender_names)).tolist()
    order = []
    while candidates:
        place = heapq.heappop(candidates)
        order.append(place)
        if senders[place] in waiting:
            for incoming in waiting.pop(senders[place]).tolist():
                heapq.heappush(candidates, incoming)
    return by_strength[order].tolist()


def random_edges(graph: EdgeGraph, circuit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns as many random edges between each two sublayers as the circuit has there."""
    depths = graph.depths[graph.senders]
    return np.concatenate([layer_matched(depths[edges], circuit[edges], rng) for edges in graph.edges_by_depth])


def on_other_heads(graph: EdgeGraph, circuit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns the circuit with each head exchanged for a random one of its layer, so that it is as well connected."""
    is_member = np.isin(np.arange(len(graph.sender_names)), graph.senders[circuit])
    is_drawn = layer_matched(graph.depths[:-1], is_member, rng)
    shifts = np.zeros(len(graph.depths), dtype=int)
    for sublayer in graph.sublayers:
        senders = np.array(sublayer.senders)
        members = senders[is_member[senders]]
        shifts[members] = rng.permutation(senders[is_drawn[senders]]) - members
    senders = graph.senders[circuit]
    moved = graph.index(senders + shifts[senders], graph.receivers[circuit] + shifts[graph.owners[circuit]])
    return np.isin(np.arange(len(graph)), moved)
