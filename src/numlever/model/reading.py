"""Collects states as the passes go by."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from numlever.model.lanes import Lanes
from numlever.prompts import Prompt


class Reader:
    """The first cell's states, at named positions and given layers."""

    def __init__(self, prompts: Sequence[Prompt], at: Sequence[str], layers: Sequence[int], width: int) -> None:
        places = [[prompt.index(name) for name in at] for prompt in prompts]
        self.places = np.array(places, dtype=np.int64).reshape(len(prompts), len(at))
        self.layers = list(layers)
        self.states = torch.zeros(len(layers), len(at), len(prompts), width)

    def watcher(self, lanes: Lanes) -> "_BatchReader":
        return _BatchReader(self, lanes)


class _BatchReader:
    def __init__(self, reader: Reader, lanes: Lanes) -> None:
        self.reader, self.lanes = reader, np.flatnonzero(lanes.cell == 0)
        self.rows = lanes.row[self.lanes]
        self.places = reader.places[self.rows]

    def wants(self, layer: int, tokens: range) -> bool:
        return layer in self.reader.layers and bool(self._within(tokens).any())

    def __call__(self, layer: int, hidden: Tensor, stream: np.ndarray, tokens: range) -> None:
        if self.wants(layer, tokens):
            lane, position = np.nonzero(self._within(tokens))
            found = hidden[stream[self.lanes[lane]], self.places[lane, position] - tokens.start]
            self.reader.states[self.reader.layers.index(layer), position, self.rows[lane]] = found.float().cpu()

    def _within(self, tokens: range) -> np.ndarray:
        return (self.places >= tokens.start) & (self.places < tokens.stop)
