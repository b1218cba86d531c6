"""Places a circuit's components by layer and position, so that few edges cross each other or pass behind a box."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

# Horizontal measures are shares of the width, and vertical ones are points.
NODE_WIDTH = 0.135
NODE_HEIGHT = 14
SLOT_WIDTH = 0.142  # This is a node with the gap beside it.
CLEARANCE = 0.095  # An edge that passes nearer than this to a node's middle may be drawn behind it.
ROW_HEIGHT = 28
PLACES_IN_A_SLOT = 4  # A node is tried at so many places along each slot's width.
STARTS = 12
MOST_SWEEPS = 8
# What the layout minimises, in units of one crossing of two edges.
BEHIND_A_BOX_COST = 12
SLANT_COST = 2  # for an edge that crosses the whole width between two neighbouring rows

_LOGITS_LAYER = 10**9


class Node(NamedTuple):
    """A component at one token. Nodes sort from the embedding up to the logits."""

    layer: int
    is_mlp: bool
    token: int
    label: str

    @property
    def level(self) -> tuple[int, bool]:
        """What the nodes of one row have in common."""
        return self.layer, self.is_mlp


class Link(NamedTuple):
    """An edge between two nodes."""

    sender: Node
    receiver: Node
    port: str  # the input of the receiver: "query", "key", "value", "mlp" or "logits"
    attribution: float


def links_of(edges: pd.DataFrame) -> list[Link]:
    """Returns the rows of the table `edges` as links, whose tokens are the column `token`.

    An edge acts at one token, where its sender writes and its receiver reads. A key or a value is read from there by a
    head that writes later, so such an edge ends at the token where that head's strongest edge from then on begins.
    """
    strongest_first = edges.loc[edges["attribution"].abs().sort_values(ascending=False).index]
    writing_tokens = defaultdict(list)
    for edge in strongest_first.itertuples():
        writing_tokens[_node(edge.sender, 0).label].append(edge.token)
    links = []
    for edge in edges.itertuples():
        receiver = _node(edge.receiver, edge.token)
        port = re.sub(r"[^a-z]", "", edge.receiver)
        if port in ("key", "value"):
            later_tokens = (token for token in writing_tokens[receiver.label] if token >= edge.token)
            receiver = receiver._replace(token=next(later_tokens, edge.token))
        links.append(Link(_node(edge.sender, edge.token), receiver, port, edge.attribution))
    return links


def _node(site: str, token: int) -> Node:
    """Returns the node of a sender or a receiver. A head is one node with its query, key and value."""
    if site in ("embed", "logits"):
        return Node(-1 if site == "embed" else _LOGITS_LAYER, False, token, site)
    layer, part = site.split(".")
    if part == "mlp":
        return Node(int(layer), True, token, f"MLP {layer}")
    unit = re.search(r"\d+", part)
    return Node(int(layer), False, token, f"{layer}.{unit[0]}" if unit else f"attn {layer}")


@dataclass(frozen=True)
class Placement:
    """Where the nodes stand.

    Attributes:
        bands: The left and the right edge of each token's band.
        centres: The x and the y of each node's middle. The lowest row is at 0.
    """

    bands: dict[int, tuple[float, float]]
    centres: dict[Node, tuple[float, float]]


def nodes_of(links: Sequence[Link]) -> list[Node]:
    """Returns the nodes that the links join, from the lowest up."""
    return sorted({node for link in links for node in (link.sender, link.receiver)})


def fits(links: Sequence[Link], most_rows: int) -> bool:
    """Returns whether the links' nodes fit into the width, and into so many rows."""
    nodes = nodes_of(links)
    return sum(_slots(nodes).values()) * SLOT_WIDTH <= 1 and len({node.level for node in nodes}) <= most_rows


def _slots(nodes: Sequence[Node]) -> dict[int, int]:
    """Returns, for each token from the left, the most nodes that stand side by side there."""
    counts = Counter((node.token, node.level) for node in nodes)
    slots: dict[int, int] = {}
    for (token, _), count in sorted(counts.items()):
        slots[token] = max(slots.get(token, 0), count)
    return slots


def _bands(nodes: Sequence[Node]) -> dict[int, tuple[float, float]]:
    """Gives each token the room that it needs, and shares out the rest by the tokens' numbers of nodes."""
    slots = _slots(nodes)
    spare = 1 - sum(slots.values()) * SLOT_WIDTH
    node_counts = Counter(node.token for node in nodes)
    widths = [count * SLOT_WIDTH + spare * node_counts[token] / len(nodes) for token, count in slots.items()]
    edges = np.cumsum([0, *widths]).tolist()
    return {token: (edges[index], edges[index + 1]) for index, token in enumerate(slots)}


def lay_out(links: Sequence[Link]) -> Placement:
    """Returns the best layout that a seeded local search finds for links that `fits` accepts."""
    nodes = nodes_of(links)
    bands = _bands(nodes)
    levels = list(dict.fromkeys(node.level for node in nodes))
    ys = np.array([ROW_HEIGHT * levels.index(node.level) for node in nodes], dtype=float)
    senders = np.array([nodes.index(link.sender) for link in links])
    receivers = np.array([nodes.index(link.receiver) for link in links])
    search = _Search(nodes, bands, ys, senders, receivers)
    xs = min((search.improved(search.start(seed)) for seed in range(STARTS)), key=lambda xs: search.costs(xs[None])[0])
    return Placement(bands, {node: (float(x), float(y)) for node, x, y in zip(nodes, xs, ys, strict=True)})


@dataclass(frozen=True)
class _Search:
    """Moves one node at a time along its row. `senders` and `receivers` index the nodes at the ends of each link."""

    nodes: Sequence[Node]
    bands: dict[int, tuple[float, float]]
    ys: np.ndarray
    senders: np.ndarray
    receivers: np.ndarray

    def _neighbours(self, index: int) -> np.ndarray:
        """Returns the indices of the nodes that share a node's row and band, its own among them."""
        return np.flatnonzero([node[:3] == self.nodes[index][:3] for node in self.nodes])

    def start(self, seed: int) -> np.ndarray:
        """Returns each node's x, drawn at random within its band, where it leaves room for its neighbours."""
        shares = np.random.default_rng(seed).random(len(self.nodes))
        xs = np.zeros(len(self.nodes))
        for index, node in enumerate(self.nodes):
            neighbours = self._neighbours(index)
            left, right = self.bands[node.token]
            spare = right - left - SLOT_WIDTH * len(neighbours)
            place = np.count_nonzero(shares[neighbours] < shares[index])
            xs[index] = left + SLOT_WIDTH * (place + 0.5) + spare * shares[index]
        return xs

    def improved(self, xs: np.ndarray) -> np.ndarray:
        """Returns the places after sweeps in which each node makes its best move."""
        for _ in range(MOST_SWEEPS):
            before = xs
            for index in range(len(self.nodes)):
                moves = self._moves(xs, index)
                xs = moves[self.costs(moves).argmin()]
            if np.array_equal(before, xs):
                break
        return xs

    def _moves(self, xs: np.ndarray, index: int) -> np.ndarray:
        """Returns the layouts (moves, nodes) in which one node stays, swaps with a neighbour, or takes a free place."""
        others = [other for other in self._neighbours(index) if other != index]
        left, right = self.bands[self.nodes[index].token]
        count = int((right - left - SLOT_WIDTH) / SLOT_WIDTH * PLACES_IN_A_SLOT) + 2
        places = np.linspace(left + SLOT_WIDTH / 2, right - SLOT_WIDTH / 2, count)
        is_free = (np.abs(places[:, None] - xs[others]) >= SLOT_WIDTH - 1e-9).all(axis=1)
        new_xs = [xs[index], *xs[others], *places[is_free]]
        moves = np.tile(xs, (len(new_xs), 1))
        moves[:, index] = new_xs
        moves[np.arange(1, len(others) + 1), others] = xs[index]
        return moves

    def costs(self, layouts: np.ndarray) -> np.ndarray:
        """Returns the cost of each of the layouts (layouts, nodes)."""
        bottoms = self.ys[self.senders] + NODE_HEIGHT / 2
        tops = self.ys[self.receivers] - NODE_HEIGHT / 2
        starts = layouts[:, self.senders]
        shifts = layouts[:, self.receivers] - starts

        def x_at(heights: np.ndarray) -> np.ndarray:
            """Returns each link's x (layouts, links, k) at the heights (links, k)."""
            return starts[..., None] + shifts[..., None] * (heights - bottoms[:, None]) / (tops - bottoms)[:, None]

        # Two links cross if they change sides between the lowest and the highest point that they have in common.
        lowest = np.maximum.outer(bottoms, bottoms)
        highest = np.minimum.outer(tops, tops)
        gaps_below, gaps_above = (x_at(ends) - x_at(ends).transpose(0, 2, 1) for ends in (lowest, highest))
        crossings = ((gaps_below * gaps_above < -1e-9) & (lowest < highest)).sum(axis=(1, 2)) / 2

        sides = [x_at(self.ys[None] + offset) - layouts[:, None] for offset in (-NODE_HEIGHT / 2, NODE_HEIGHT / 2)]
        touches = (np.minimum(*sides) < CLEARANCE) & (np.maximum(*sides) > -CLEARANCE)
        passes_row = (bottoms[:, None] < self.ys) & (self.ys < tops[:, None])
        behind_boxes = (touches & passes_row).sum(axis=(1, 2))
        slants = (np.abs(shifts) * (ROW_HEIGHT - NODE_HEIGHT) / (tops - bottoms)).sum(axis=1)
        return crossings + BEHIND_A_BOX_COST * behind_boxes + SLANT_COST * slants
