"""A key-value cache that copies less than that of transformers."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from numlever.engine.network import PassDone
from numlever.engine.transfers import sent

SPARE_TOKENS = 8
SPARE_ROWS = 0.25
RECURRENT = ("conv_states", "recurrent_states")  # A cache's layer may hold these in place of keys and values.


class RoomyLayer(DynamicLayer):
    """Keeps room for more tokens and rows, so that a step writes only what is new.

    `DynamicLayer` copies all that it holds to add a token, and again to change its rows.
    """

    _layer_type = None

    def __init__(self, tokens: int = 0) -> None:
        super().__init__()
        self.expected_tokens = tokens
        self.ends_pass = False  # It is set when nothing of this block is needed but its keys and values.
        self._buffers: list[Tensor] = []
        self._parents: np.ndarray | None = None  # This change of rows waits for the next update.

    def reorder_cache(self, beam_idx: Any) -> None:
        """Notes which old row each new row continues. The rows are copied at the next update."""
        self._parents = beam_idx.numpy() if self._parents is None else self._parents[beam_idx.numpy()]

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """Appends the new tokens' keys and values, and returns those of all tokens."""
        rows = len(key_states)
        start = self.get_seq_length()
        end = start + key_states.shape[2]
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        parents = np.arange(rows) if self._parents is None else self._parents
        self._parents = None
        moved = np.flatnonzero(parents != np.arange(rows))
        if not self._buffers or rows > len(self._buffers[0]) or end > self._buffers[0].shape[2]:
            old_buffers = self._buffers
            room = max(end, self.expected_tokens) + SPARE_TOKENS
            self._buffers = [
                new.new_empty(rows + int(SPARE_ROWS * rows), new.shape[1], room, new.shape[3])
                for new in (key_states, value_states)
            ]
            for source, buffer in zip(old_buffers, self._buffers, strict=False):
                torch.index_select(source[:, :, :start], 0, sent(parents, source.device), out=buffer[:rows, :, :start])
        elif len(moved):
            targets, sources = sent(np.stack([moved, parents[moved]]), key_states.device).unbind()
            for buffer in self._buffers:
                buffer[targets, :, :start] = buffer[sources, :, :start]
        for buffer, new in zip(self._buffers, (key_states, value_states), strict=True):
            buffer[:rows, :, start:end] = new
        keys, values = (buffer[:rows, :, :end] for buffer in self._buffers)
        self.keys = keys
        self.values = values
        if self.ends_pass:
            raise PassDone
        return keys, values


def cache_among(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Returns the cache among a block's arguments, or None."""
    return next((value for value in (*args, *kwargs.values()) if isinstance(value, Cache)), None)


def only_appends(config: Any) -> bool:
    """Returns whether a model's cache has no recurrent state, which is overwritten in place and so stops gradients."""
    return not any(hasattr(layer, name) for layer in DynamicCache(config=config).layers for name in RECURRENT)


def attention_windows(config: Any) -> list[int | None] | None:
    """Returns each block's sliding window, which is None for full attention, or None if any block has neither."""
    if getattr(config, "attention_chunk_size", None) or getattr(config, "attn_temperature_tuning", False):
        return None  # Llama 4 takes both from a token's index in the cache, and only a long text would show it.
    window = getattr(config, "sliding_window", None) or None
    windows = {"full_attention": None, "sliding_attention": window}
    kinds = getattr(config, "layer_types", None)
    kinds = kinds or ["sliding_attention" if window else "full_attention"] * config.num_hidden_layers
    return [windows[kind] for kind in kinds] if only_appends(config) and windows.keys() >= set(kinds) else None


def make_roomy(cache: Any, tokens: int, max_tokens: int) -> None:
    """Puts a `RoomyLayer` for about `tokens` in place of each layer of an empty cache that would keep all its tokens.

    Recurrent layers, and windows that will slide within `max_tokens`, stay as the model made them.
    """
    for index, layer in enumerate(cache.layers):
        if type(layer) is DynamicLayer or (
            type(layer) is DynamicSlidingWindowLayer and layer.sliding_window > max_tokens
        ):
            cache.layers[index] = RoomyLayer(tokens)
