"""The keys and values of streams of any lengths, and one decoding step's attention to them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numlever.engine.attending import AttentionCall, additive
from numlever.engine.cache import SPARE_ROWS, SPARE_TOKENS
from numlever.engine.token_tree import TokenTree
from numlever.engine.transfers import sent

SPARE_SHARE = 0.25  # Room for tokens grows by this share, so that a long text is copied only a few times.


class Streams:
    """The nodes of one decoding step: a token for each stream. The neighbouring blocks that agree on them share this.

    Attributes:
        members: For each stream, one of its lanes, as an index into the step's lanes.
        positions: The position of each stream's token.
        stream: Each lane's stream.
        parents: In a block, the row of its cache that each stream continues. The stream's own number is its new row.
    """

    def __init__(
        self, members: np.ndarray, stream: np.ndarray, lane_positions: np.ndarray, parents: np.ndarray | None = None
    ) -> None:
        self.members = members
        self.stream = stream
        self.positions = lane_positions[members]
        self.parents = np.arange(len(members)) if parents is None else parents
        self._on_device: dict[tuple[Any, ...], Any] = {}

    def nodes(self, members: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Returns the stream of each of these lanes. A step has only one position of each."""
        return self.stream[members]

    @cached_property
    def width(self) -> int:
        """The number of tokens in the longest stream."""
        return int(self.positions.max()) + 1

    @cached_property
    def moved(self) -> np.ndarray:
        """The streams that do not continue their own row of the cache."""
        return np.flatnonzero(self.parents != np.arange(len(self.parents)))

    def slots(self, new: Tensor) -> Tensor:
        """Returns the index that scatters these keys or values (streams, heads, 1, width) to their positions."""
        if (kind := (new.device, new.shape)) not in self._on_device:
            self._on_device[kind] = self.indices(new.device)[0].view(-1, 1, 1, 1).expand_as(new)
        return self._on_device[kind]

    def indices(self, device: torch.device) -> tuple[Tensor, ...]:
        """Returns each stream's position, the rows that take over another's keys, and those others."""
        if (device,) not in self._on_device:
            parts = self.positions, self.moved, self.parents[self.moved]
            self._on_device[device,] = sent(np.concatenate(parts), device).split(list(map(len, parts)))
        return self._on_device[device,]

    def mask(self, device: torch.device, dtype: torch.dtype, window: int | None) -> Tensor | None:
        """Returns the mask (streams, 1, 1, width) of the keys that each stream sees, or None if all see all."""
        if (kind := (device, dtype, window)) not in self._on_device:
            window = window or self.width
            mask = None
            if self.positions.min() + 1 < self.width or window < self.width:
                ages = self.indices(device)[0][:, None] - torch.arange(self.width, device=device)
                mask = additive((ages >= 0) & (ages < window), dtype)[:, None, None]
            self._on_device[kind] = mask
        return self._on_device[kind]


@dataclass(frozen=True)
class _Prompts:
    """The keys and values (nodes, heads, width) of some prompts that have not yet taken a step."""

    first_row: int
    tree: TokenTree
    tensors: tuple[Tensor, Tensor]


class StreamCache:
    """One block's keys and values, as (streams, heads, position, width), with room for more streams and tokens.

    A step writes only its own token, and copies only the streams that fork.
    """

    def __init__(self, most_tokens: int) -> None:
        self.window: int | None = None  # This is the sliding window that the block has stated.
        self._most_tokens = most_tokens
        self._buffers: list[Tensor] = []
        self._filled_rows = 0
        self._next_row = 0
        self._waiting: list[_Prompts] = []

    def add(self, tree: TokenTree, call: AttentionCall) -> int:
        """Keeps the keys and values of new prompts. A text that ends at node n has the returned row plus n."""
        self.window = call.window
        # A copy frees the tensor of which these may be views, such as a fused projection's output.
        tensors = call.keys.squeeze(2).contiguous(), call.values.squeeze(2).contiguous()
        self._waiting.append(_Prompts(self._next_row, tree, tensors))
        self._next_row += len(tree.members)
        return self._waiting[-1].first_row

    def attend(self, streams: Streams, call: AttentionCall) -> Tensor:
        """Adds each stream's token, and returns the heads' outputs (streams, 1, heads, width)."""
        count = len(streams.members)
        width = streams.width
        if self._waiting or count > self._buffers[0].shape[0] or width > self._buffers[0].shape[2]:
            self._rebuild(streams, call)
        elif len(streams.moved):
            _, moved, sources = streams.indices(call.keys.device)
            for buffer in self._buffers:
                buffer.index_copy_(0, moved, buffer.index_select(0, sources))
        self._filled_rows = self._next_row = count
        keys = self._buffers[0][:count, :, :width].scatter_(2, streams.slots(call.keys), call.keys)
        values = self._buffers[1][:count, :, :width].scatter_(2, streams.slots(call.values), call.values)
        return call.attend_each(keys, values, streams.mask(keys.device, call.queries.dtype, call.window))

    def _rebuild(self, streams: Streams, call: AttentionCall) -> None:
        """Makes new buffers, in which each stream has its parent's keys and values."""
        count = len(streams.members)
        width = streams.width
        # Most answers of a sweep are short. Those that have outgrown their room may well run on.
        has_outgrown = bool(self._buffers) and width > self._buffers[0].shape[2]
        spare_tokens = max(SPARE_TOKENS * (4 if has_outgrown else 1), int(SPARE_SHARE * width))
        room = min(width + spare_tokens, self._most_tokens)
        device = call.keys.device
        buffers = []
        for new in (call.keys, call.values):
            buffers.append(new.new_empty(count + int(SPARE_ROWS * count), new.shape[1], room, new.shape[3]))
            buffers[-1][:count] = 0  # A mask does not hide NaN, which fresh memory may hold.
        continuing = np.flatnonzero(streams.parents < self._filled_rows)
        if len(continuing):
            targets, sources = sent(np.stack([continuing, streams.parents[continuing]]), device).unbind()
            kept = min(width, self._buffers[0].shape[2])
            for buffer, old in zip(buffers, self._buffers, strict=True):
                buffer[:, :, :kept].index_copy_(0, targets, old[:, :, :kept].index_select(0, sources))
        for prompts in self._waiting:
            last_nodes = streams.parents - prompts.first_row
            starting = np.flatnonzero((last_nodes >= 0) & (last_nodes < len(prompts.tree.members)))
            paths = prompts.tree.paths[prompts.tree.members[last_nodes[starting]], :width]
            targets, nodes = sent(starting, device), sent(paths.reshape(-1), device)
            for buffer, by_node in zip(buffers, prompts.tensors, strict=True):
                gathered = by_node.index_select(0, nodes).view(*paths.shape, *by_node.shape[1:])
                buffer[:, :, : paths.shape[1]].index_copy_(0, targets, gathered.transpose(1, 2))
        self._buffers = buffers
        self._waiting = []
