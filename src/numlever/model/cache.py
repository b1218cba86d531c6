"""An attention cache that copies less than transformers' own."""

from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

SPARE_TOKENS = 4


class RoomyLayer(DynamicLayer):
    """Keeps room for a few more tokens, so that a step writes only its own.

    `DynamicLayer` copies all that it holds to add a token, and again to change its rows. Here the two are
    one copy, and a step that keeps its rows makes none.
    """

    _layer_type = None

    def __init__(self) -> None:
        super().__init__()
        self._buffers: list[Tensor] = []
        self._rows: Tensor | None = None  # a change of rows that waits for the next update

    def reorder_cache(self, beam_idx: Any) -> None:
        self._rows = beam_idx if self._rows is None else self._rows[beam_idx]

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        end = start + key_states.shape[2]
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        if not self._buffers or self._rows is not None or end > self._buffers[0].shape[2]:
            old = self._buffers
            self._buffers = [
                new.new_empty(len(new), new.shape[1], end + SPARE_TOKENS, new.shape[3])
                for new in (key_states, value_states)
            ]
            for source, buffer in zip(old, self._buffers, strict=False):
                if self._rows is None:
                    buffer[:, :, :start] = source[:, :, :start]
                else:
                    torch.index_select(source[:, :, :start], 0, self._rows.to(source.device), out=buffer[:, :, :start])
            self._rows = None
        for buffer, new in zip(self._buffers, (key_states, value_states), strict=True):
            buffer[:, :, start:end] = new
        keys, values = (buffer[:, :, :end] for buffer in self._buffers)
        self.keys, self.values = keys, values
        return keys, values


def make_roomy(cache: Any) -> None:
    """Swaps the plain attention layers of an empty cache. Sliding and recurrent ones stay the model's own."""
    cache.layers[:] = [RoomyLayer() if type(layer) is DynamicLayer else layer for layer in cache.layers]
