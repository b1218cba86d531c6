"""Two ways to take lanes through the model: sharing all that they have in common, or computing each by itself."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numlever.engine.cache import RoomyLayer, cache_among, is_roomy, make_roomy
from numlever.engine.chunks import plan_chunks
from numlever.engine.lanes import Lanes
from numlever.engine.network import Network
from numlever.engine.reading import Watcher
from numlever.engine.sites import Site, block_input, with_input
from numlever.engine.transfers import rows_of

# A pass returns each stream's logits at the last token, or None if it stopped early, and the stream of each lane.
PassResult = tuple[Tensor | None, np.ndarray]


class PlainEngine:
    """Runs all of every lane's tokens through every layer at every step. It is slow, but works on any causal model."""

    can_join = False

    def __init__(self, network: Network, lanes: Lanes) -> None:
        self.network = network
        self.lanes = lanes

    def advance(self, live: np.ndarray, length: int, stop_after: int | None, watch: Watcher | None) -> PassResult:
        """Brings the `live` lanes up to `length` tokens."""
        positions = _positions(live, range(length))
        stream = np.arange(len(live))

        def visit(site: Site, hidden: Tensor) -> Tensor:
            if self.lanes.edit_labels(site, live, positions) is not None:
                hidden = hidden.clone()
                self.lanes.edit(site, hidden, live, positions)
            if watch:
                watch(site, hidden, stream, positions)
            return hidden

        ids = torch.from_numpy(self.lanes.tokens[live, :length])
        logits = self.network.forward(ids, visit, None, stop_after, _hooked_sites(self.lanes, watch), use_cache=False)
        return logits, stream


class SharingEngine:
    """Computes each block once for each different history.

    Lanes are one *stream* in a block for as long as their tokens, and the edits below that block, agree.
    So the batch grows on its way up the model: an arm joins it at its first edited layer, by copying the
    stream that it leaves, and each layer's cache has as many rows as that layer has streams.
    """

    def __init__(self, network: Network, lanes: Lanes) -> None:
        self.network = network
        self.lanes = lanes
        self.length = 0
        self.cache: Any = None
        # `cache_rows[layer, lane]` is the row of that layer's cache that holds the lane's keys and values.
        self.cache_rows = np.zeros((len(network.blocks), len(lanes)), dtype=np.int64)
        self.rows_cached = [0] * len(network.blocks)

    @property
    def can_join(self) -> bool:
        """Returns whether this engine's cache can be joined with another's."""
        return is_roomy(self.cache)

    @classmethod
    def joining(cls, parts: Sequence[tuple[Any, np.ndarray]]) -> "SharingEngine":
        """Returns an engine that goes on with some lanes of several engines, which have all reached one length.

        Each of the `parts` is an engine and its live lanes. Only those lanes' rows of the cache are kept.
        """
        first = parts[0][0]
        joined = cls(first.network, first.lanes)
        joined.length = first.length
        joined.cache = copy(first.cache)
        joined.cache.layers = []
        for layer in range(len(first.cache.layers)):
            kept = []
            for engine, live in parts:
                rows, cache_rows = np.unique(engine.cache_rows[layer, live], return_inverse=True)
                joined.cache_rows[layer, live] = joined.rows_cached[layer] + cache_rows
                joined.rows_cached[layer] += len(rows)
                kept.append((engine.cache.layers[layer], rows))
            joined.cache.layers.append(RoomyLayer.joining(kept))
        return joined

    def advance(self, live: np.ndarray, length: int, stop_after: int | None, watch: Watcher | None) -> PassResult:
        """Brings the `live` lanes up to `length` tokens. Lanes that are left out are dropped for good."""
        chunks = [range(self.length, length)]
        last_layer = len(self.network.blocks) - 1 if stop_after is None else stop_after
        if self.length == 0:
            chunks = plan_chunks(self.lanes.widths(live, length, last_layer + 1), self.network.device.type)
        for tokens in chunks[:-1]:
            self._pass(live, tokens, last_layer, watch)
        self.length = length
        return self._pass(live, chunks[-1], stop_after, watch)

    def _pass(self, live: np.ndarray, tokens: range, stop_after: int | None, watch: Watcher | None) -> PassResult:
        """Runs some tokens of the live lanes through the model, and forks a stream wherever its lanes part.

        `stream` holds each live lane's row of the current activations. A leader is the one lane that stands for a
        stream, as an index into `live`.
        """
        ids = self.lanes.tokens[live, tokens.start : tokens.stop]
        positions = _positions(live, tokens)
        token_group = np.unique(ids, axis=0, return_inverse=True)[1].reshape(-1)
        input_leaders, input_stream = _joint_groups(self.cache_rows[0, live], token_group)
        input_rows = len(input_leaders)
        stream = input_stream

        def fork_before_block(layer: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            nonlocal stream
            if self.cache is None:
                self.cache = cache_among(args, kwargs)
                make_roomy(self.cache, int(self.lanes.starts[live[0]]), self.lanes.tokens.shape[1])
            leaders, forked_stream = self._streams_in_block(layer, live, stream, tokens, positions)
            cache_layer = self.cache.layers[layer]
            parents = self.cache_rows[layer, live[leaders]]
            if tokens.start and not _is_identity(parents, self.rows_cached[layer]):
                cache_layer.reorder_cache(torch.from_numpy(parents))
            if isinstance(cache_layer, RoomyLayer):
                is_read = watch is not None and watch.wants(layer, positions)
                cache_layer.ends_pass = layer == stop_after and not is_read
            hidden = _select(block_input(args, kwargs), stream[leaders])
            origins = input_stream[leaders]
            if not _is_identity(origins, input_rows):
                args = (*args[:1], *_repeat_rows(args[1:], input_rows, origins))
                kwargs = {name: _repeat_rows(value, input_rows, origins) for name, value in kwargs.items()}
            # Gemma 4's upper blocks take keys and values from lower ones, so those follow the streams up.
            shared = kwargs.get("shared_kv_states") or {}
            for kind, keys_and_values in list(shared.items()):
                rows_below = self.cache_rows[layer - 1, live[leaders]]
                shared[kind] = tuple(_select(tensor, rows_below) for tensor in keys_and_values)
            stream = forked_stream
            self.cache_rows[layer, live] = stream
            self.rows_cached[layer] = len(leaders)
            return with_input(hidden, args, kwargs)

        def fork_and_edit(site: Site, hidden: Tensor) -> Tensor:
            nonlocal stream
            labels = self.lanes.edit_labels(site, live, positions)
            if labels is not None:
                leaders, forked_stream = _joint_groups(stream, labels)
                hidden = rows_of(hidden, stream[leaders])
                stream = forked_stream
                self.lanes.edit(site, hidden, live[leaders], positions[leaders])
            if watch:
                watch(site, hidden, stream, positions)
            return hidden

        past = self.network.cache_arguments(self.cache if tokens.start else None)
        input_ids = torch.from_numpy(ids[input_leaders])
        inner = _hooked_sites(self.lanes, watch)
        logits = self.network.forward(
            input_ids, fork_and_edit, fork_before_block, stop_after, inner, use_cache=True, **past
        )
        return logits, stream

    def _streams_in_block(
        self, layer: int, live: np.ndarray, stream: np.ndarray, tokens: range, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the leaders of a block's streams and each live lane's stream, given the streams of its input."""
        # Lanes with the same input still differ here if their earlier tokens were edited differently.
        leaders, stream = _joint_groups(self.cache_rows[layer, live], stream)
        # A block holds on to its input, so lanes that are edited inside it must part before it.
        for site in self.lanes.inner:
            if site.layer == layer and (labels := self.lanes.edit_labels(site, live, positions)) is not None:
                leaders, stream = _joint_groups(stream, labels)
        if not tokens.start:
            return leaders, stream
        new_rows = _rows_that_avoid_copies(self.cache_rows[layer, live[leaders]])
        return leaders[np.argsort(new_rows)], new_rows[stream]


def _positions(live: np.ndarray, tokens: range) -> np.ndarray:
    """Returns the position of each token of a pass (lanes, tokens)."""
    return np.tile(np.arange(tokens.start, tokens.stop), (len(live), 1))


def _hooked_sites(lanes: Lanes, watch: Watcher | None) -> list[Site]:
    """Returns the sites that are edited inside a block, and those that are read."""
    return [*lanes.inner, *(watch.reader.sites if watch else ())]


def _joint_groups(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Groups the indices at which both arrays agree. Returns one index of each group, and each index's group."""
    return np.unique(first * (second.max() + 1) + second, return_index=True, return_inverse=True)[1:]


def _rows_that_avoid_copies(parents: np.ndarray) -> np.ndarray:
    """Returns a cache row for each stream, such that as many as possible keep their parent's and need no copy."""
    parent_rows, first_children = np.unique(parents, return_index=True)
    still_exists = parent_rows < len(parents)
    kept_rows = parent_rows[still_exists]
    new_rows = np.full(len(parents), -1)
    new_rows[first_children[still_exists]] = kept_rows
    new_rows[new_rows < 0] = np.setdiff1d(np.arange(len(parents)), kept_rows, assume_unique=True)
    return new_rows


def _is_identity(index: np.ndarray, size: int) -> bool:
    return len(index) == size and bool((index == np.arange(size)).all())


def _select(batch: Tensor, index: np.ndarray) -> Tensor:
    """Returns some rows of a batch, without a copy if they are all of its rows in order."""
    return batch if _is_identity(index, len(batch)) else rows_of(batch, index)


def _repeat_rows(value: Any, size: int, index: np.ndarray) -> Any:
    """Returns a block's argument with the rows `index`, if it has one for each of the model's `size` input rows.

    Masks and position embeddings were made for those rows, before any stream forked.
    """
    if isinstance(value, Tensor) and value.ndim > 1 and len(value) == size:
        return rows_of(value, index)
    if type(value) is tuple:
        return tuple(_repeat_rows(item, size, index) for item in value)
    return value
