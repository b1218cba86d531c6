"""The tokens of many texts as a tree, in which each beginning that they share stands once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numlever.engine.attending import AttentionCall, additive
from numlever.engine.transfers import sent

SMALLEST_TILE = 32  # Smaller tiles would spend more on gathering their keys than they save on masked scores.
TILES_IN_A_TEXT = 4  # Tiles grow with the longest text, so each key is gathered only a few times.


@dataclass(frozen=True)
class _Tiles:
    """Some runs of consecutive nodes that attend together, with all that they can see, on one device."""

    numbers: Tensor  # These are the runs' places among all of them.
    queries: Tensor  # (tiles × tile size,)
    keys: Tensor  # (tiles × keys,)
    mask: Tensor


class TokenTree:
    """A prefix tree with a node for each token of different history. Nodes are numbered depth first.

    Args:
        symbols: A positive number for each token (texts, tokens), and 0 after a text's end. Two texts share a node for
            as long as their symbols agree.

    Attributes:
        paths: Each text's nodes (texts, tokens). After its end come arbitrary nodes.
        members: For each node, one of the texts that go through it.
        positions: Each node's position in its texts.
    """

    def __init__(self, symbols: np.ndarray) -> None:
        self.symbols = symbols
        width = symbols.shape[1]
        # The bytes of big-endian numbers sort as the numbers do.
        order = np.argsort(np.ascontiguousarray(symbols, ">u4").view(f"V{4 * width}")[:, 0], kind="stable")
        ordered = symbols[order]
        self._has_left = np.ones(symbols.shape, dtype=bool)  # It is true once a text differs from the one before it.
        self._has_left[1:] = np.logical_or.accumulate(ordered[1:] != ordered[:-1], axis=1)
        self._is_new = self._has_left & (ordered > 0)
        ranks, self.positions = np.nonzero(self._is_new)
        self.members = order[ranks]
        nodes = np.zeros(symbols.shape, dtype=np.int64)
        nodes[self._is_new] = np.arange(len(ranks))
        self.paths = np.empty_like(nodes)
        self.paths[order] = np.maximum.accumulate(nodes, axis=0)
        self._tile_size = min(max(SMALLEST_TILE, width // TILES_IN_A_TEXT), len(ranks))
        self._tiles: dict[tuple[Any, ...], list[_Tiles]] = {}

    def nodes(self, members: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Returns the node of each of these texts at its position."""
        return self.paths[members, positions]

    def forked(self, labels: np.ndarray, begins: np.ndarray) -> "TokenTree":
        """Returns the tree in which texts with different labels part at their position in `begins`.

        The label 0 leaves a text as it is.
        """
        texts = np.flatnonzero(labels)
        symbols = self.symbols.copy()
        pairs = symbols[texts, begins[texts]] * (labels.max() + 1) + labels[texts]
        symbols[texts, begins[texts]] = symbols.max() + 1 + np.unique(pairs, return_inverse=True)[1]
        return TokenTree(symbols)

    @cached_property
    def _subtree_ends(self) -> np.ndarray:
        """For each node, the first later node that does not descend from it."""
        counts = self._is_new.sum(axis=1)
        first_nodes = np.cumsum(counts) - counts
        ends = np.full(self._is_new.shape, len(self.members))
        ends[:-1] = np.where(self._has_left[1:], first_nodes[1:, None], len(self.members))
        return np.minimum.accumulate(ends[::-1], axis=0)[::-1][self._is_new]

    def attend(self, call: AttentionCall) -> Tensor:
        """Returns the heads' outputs (nodes, 1, heads, width), where each node attends to itself and its ancestors."""
        kind = call.queries.device, call.queries.dtype, call.window, call.mask_repeats
        if kind not in self._tiles:
            self._tiles[kind] = self._cut_into_tiles(*kind)
        count = sum(len(tiles.numbers) for tiles in self._tiles[kind])
        outputs = call.values.new_empty(count, self._tile_size, call.queries.shape[1], call.values.shape[3])
        all_queries, all_keys, all_values = (tensor.squeeze(2) for tensor in (call.queries, call.keys, call.values))
        for tiles in self._tiles[kind]:
            by_tile = (len(tiles.numbers), -1)
            queries = all_queries.index_select(0, tiles.queries).unflatten(0, by_tile)
            keys = all_keys.index_select(0, tiles.keys).unflatten(0, by_tile).transpose(1, 2)
            values = all_values.index_select(0, tiles.keys).unflatten(0, by_tile).transpose(1, 2)
            outputs.index_copy_(0, tiles.numbers, call.attend(queries, keys, values, tiles.mask).to(outputs.dtype))
        return outputs.flatten(0, 1)[: len(self.members), None]

    def forget_tiles(self) -> None:
        """Frees the masks, once no later block will use this tree."""
        self._tiles.clear()

    def _cut_into_tiles(
        self, device: torch.device, dtype: torch.dtype, window: int | None, repeats: int
    ) -> list[_Tiles]:
        """Cuts the nodes into tiles, and groups those that have about equally many keys.

        In depth-first order, every ancestor of a tile's nodes lies in the tile or is an ancestor of its first node.
        """
        count = len(self.members)
        size = self._tile_size
        slots = np.arange(-(-count // size) * size).reshape(-1, size)
        nodes = slots.clip(max=count - 1)
        depths = self.positions[nodes[:, 0]]
        classes = (depths - 1).clip(min=0) // size
        result = []
        for depth_class in np.unique(classes):
            numbers = np.flatnonzero(classes == depth_class)
            queries = nodes[numbers]
            deepest = depths[numbers].max()
            keys = np.hstack([self.paths[self.members[queries[:, 0]], :deepest], queries])
            is_real = np.hstack([np.arange(deepest) < depths[numbers, None], slots[numbers] < count])
            key_table = np.stack([keys, self._subtree_ends[keys] * is_real, self.positions[keys]])
            key_nodes, key_ends, key_positions = sent(key_table, device)[:, :, None, None].unbind()
            query_table = np.stack([queries, self.positions[queries]])
            query_nodes, query_positions = sent(query_table, device)[:, :, None, :, None].unbind()
            visible = (key_nodes <= query_nodes) & (query_nodes < key_ends)
            if window:
                visible &= query_positions - key_positions < window
            mask = additive(visible, dtype)[:, :, :, None].expand(-1, -1, -1, repeats, -1).flatten(2, 3)
            result.append(_Tiles(sent(numbers, device), query_nodes.flatten(), key_nodes.flatten(), mask))
        return result
