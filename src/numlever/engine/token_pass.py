"""Runs the model once with a row for each *node*: one token of one history, which several lanes may share."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from numlever.engine.attending import AttentionCall, attending
from numlever.engine.forking import follow_shared_keys, repeat_rows
from numlever.engine.lanes import Lanes
from numlever.engine.network import Network, PassDone
from numlever.engine.reading import Watcher
from numlever.engine.sites import Site, block_input, with_input
from numlever.engine.transfers import rows_of, sent
from numlever.errors import NumleverError

WORTH_DROPPING = 0.7  # The last block drops tokens if it keeps at most this share. That repeats a quarter of its work.
WIDENING = ("key", "value")  # A hook on these changes the number of cached heads, so it must be there in every pass.


class Nodes(Protocol):
    """The rows of the activations at some point of a pass.

    Attributes:
        members: For each node, one of its lanes, as an index into the pass's lanes.
        positions: Each node's position in that lane's text.
    """

    members: np.ndarray
    positions: np.ndarray

    def nodes(self, members: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Returns the node of each of these lanes at its position."""


class _Selection:
    """Those of some nodes that hold these lanes' tokens at these positions."""

    def __init__(self, source: Nodes, members: np.ndarray, positions: np.ndarray) -> None:
        self._source = source
        self._kept = np.unique(source.nodes(members, positions))
        self.members = source.members[self._kept]
        self.positions = source.positions[self._kept]

    def nodes(self, members: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._kept, self._source.nodes(members, positions))


def _selected(source: Nodes, members: np.ndarray, positions: np.ndarray) -> Nodes:
    selection = _Selection(source, members, positions)
    return source if len(selection.members) == len(source.members) else selection


@dataclass(frozen=True)
class PassPlan:
    """What one pass computes.

    Attributes:
        live: The lanes.
        firsts: Each lane's first position in the pass.
        lengths: Each lane's position after its last one.
        blocks: The nodes of each block that runs. Neighbours that have the same nodes have the same object.
        output: The nodes after the edits of the last block's output.
        edited: The sites at which some token of the pass is edited.
        attend: Computes the attention of a layer.
        unembeds: Whether the pass goes on to the logits of each lane's last token.
    """

    live: np.ndarray
    firsts: np.ndarray
    lengths: np.ndarray
    blocks: Sequence[Nodes]
    output: Nodes
    edited: Collection[Site]
    attend: Callable[[int, AttentionCall], Tensor]
    unembeds: bool


class TokenPass:
    """One call of the model's own forward. It hooks only the sites and blocks at which something happens."""

    def __init__(self, network: Network, lanes: Lanes, plan: PassPlan, watch: Watcher | None) -> None:
        self.network = network
        self.lanes = lanes
        self.plan = plan
        self.watch = watch
        self._top = Site(len(plan.blocks) - 1)
        self._nodes = plan.blocks[0]  # These are the nodes of the activations that the pass has reached.
        self._layers_attended = 0
        self._repeated: dict[int, tuple[Any, Any]] = {}  # It maps an argument's id to it and its rows for `_nodes`.
        self._origins = np.zeros(0, dtype=np.int64)  # This is the input row of each node, once a block has forked.
        self._is_rehearsing = False
        self._top_heads: Tensor | None = None
        self._read = watch.between(plan.firsts, plan.lengths) if watch else None
        self._read_sites = watch.reader.site_indices.keys() if watch and self._read else set()
        self._last_tokens = np.arange(len(plan.live)), plan.lengths - 1
        needed = [self._last_tokens] if plan.unembeds else []
        if self._read and self._top in self._read_sites:
            needed.append((self._read.members, self._read.positions))
        self._needed = np.hstack(needed) if needed else np.array(self._last_tokens)  # After the last block.

    def run(self) -> tuple[Tensor | None, np.ndarray]:
        """Returns the logits of the lanes' last tokens, or None if the plan has none, and each lane's row of them."""
        plan = self.plan
        inputs = plan.blocks[0]
        known_sites = [*self.lanes.inner, *(self.watch.reader.sites if self.watch else ())]
        sites = [*plan.edited, *self._read_sites, *(site for site in known_sites if site.part in WIDENING)]
        layers = {layer for layer, nodes in enumerate(plan.blocks) if nodes is not inputs}
        self._output = _selected(plan.output, *self._needed)
        self._top_input = plan.blocks[-1]
        if self._top.layer and not any(site.is_inner and site.layer == self._top.layer for site in sites):
            needed = self._output if plan.output is self._top_input else _selected(self._top_input, *self._needed)
            if len(needed.members) <= WORTH_DROPPING * len(self._top_input.members):
                self._top_input = needed
                layers.add(self._top.layer)
        if self._output is not plan.blocks[-1] or not plan.unembeds:
            sites.append(self._top)

        tokens = self.lanes.tokens[plan.live[inputs.members], inputs.positions]
        ids, positions = sent(np.stack([tokens, inputs.positions])[:, :, None], self.network.device).unbind()
        with attending(self.network.config, self._attend):
            logits = self.network.call(
                ids, sites, self._visit, layers, self._enter, position_ids=positions, use_cache=False
            )
        if self._layers_attended != len(plan.blocks):
            raise self._irregular()
        return None if logits is None else logits[:, -1], self._nodes.nodes(*self._last_tokens)

    def _irregular(self) -> NumleverError:
        return NumleverError(f"{type(self.network.hf).__name__} does not attend once in each of its blocks.")

    def _attend(self, call: AttentionCall) -> Tensor:
        if self._top_heads is not None:
            heads, self._top_heads = self._top_heads, None
            return heads
        layer = self._layers_attended
        if layer == len(self.plan.blocks):
            raise self._irregular()
        self._layers_attended += 1
        heads = self.plan.attend(layer, call)
        if self._is_rehearsing:
            self._top_heads = rows_of(heads, _index(self._nodes, self._top_input))
            raise PassDone
        return heads

    def _enter(self, layer: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Gives a block its own nodes. The last block's other tokens are dropped once their keys have been used."""
        if self._is_rehearsing:
            return None
        nodes = self.plan.blocks[layer]
        below = self.plan.blocks[layer - 1]
        if nodes is not below:
            follow_shared_keys(kwargs, _index(below, nodes))
        block_args, block_kwargs = self._arguments(nodes, nodes is not below, block_input(args, kwargs), args, kwargs)
        if layer != self._top.layer or self._top_input is nodes:
            return block_args, block_kwargs
        # A block holds on to its input, so it is run twice: as far as its attention, and then for the needed tokens.
        self._is_rehearsing = True
        with suppress(PassDone):
            self.network.blocks[layer](*block_args, **block_kwargs)
        self._is_rehearsing = False
        return self._arguments(self._top_input, True, block_input(block_args, block_kwargs), args, kwargs)

    def _arguments(
        self, nodes: Nodes, is_new: bool, hidden: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns a block's arguments for these nodes. The model made those beside `hidden` for its input rows."""
        hidden = self._moved(hidden, nodes)
        inputs = self.plan.blocks[0]
        if nodes is inputs:
            return with_input(hidden, args, kwargs)
        if is_new:
            self._origins = _index(inputs, nodes)
            self._repeated = {}

        def repeated(value: Any) -> Any:
            if not isinstance(value, Tensor | tuple):
                return value
            if id(value) not in self._repeated:
                self._repeated[id(value)] = value, repeat_rows(value, len(inputs.members), self._origins)
            return self._repeated[id(value)][1]

        kwargs = {name: value if name == "hidden_states" else repeated(value) for name, value in kwargs.items()}
        return with_input(hidden, (*args[:1], *map(repeated, args[1:])), kwargs)

    def _visit(self, site: Site, hidden: Tensor) -> Tensor:
        given = hidden
        if site == self._top:
            hidden = self._moved(hidden, self._output)
        if site in self.plan.edited:
            if site != self._top and not site.is_inner:
                hidden = self._moved(hidden, self.plan.blocks[site.reaches])
            hidden = hidden.clone() if hidden is given else hidden
            self.lanes.edit(site, hidden, self.plan.live[self._nodes.members], self._nodes.positions[:, None])
        if self.watch and self._read and site in self._read_sites:
            rows = self._nodes.nodes(self._read.members, self._read.positions)
            self.watch.pick(site, hidden, self._read, rows, np.zeros_like(rows))
        if site == self._top:
            if not self.plan.unembeds:
                raise PassDone
            hidden = self._moved(hidden, _selected(self._nodes, *self._last_tokens))
        return hidden

    def _moved(self, hidden: Tensor, nodes: Nodes) -> Tensor:
        """Returns the activations with a row for each of these nodes, with which the pass goes on."""
        if nodes is not self._nodes:
            hidden = rows_of(hidden, _index(self._nodes, nodes))
            self._nodes = nodes
        return hidden


def _index(source: Nodes, target: Nodes) -> np.ndarray:
    """Returns the node of `source` from which each node of `target` descends."""
    return source.nodes(target.members, target.positions)
