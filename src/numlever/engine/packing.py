"""Runs a batch as one row that holds each shared prefix once, for steps of fitting."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# In these families, tokens meet only in attention, under the mask that is given.
FAMILIES = ("llama", "mistral", "qwen2", "qwen3")


def can_pack(hf: Any, width: int) -> bool:
    """Returns whether a model gives the same results for packed rows of up to `width` tokens as for separate ones."""
    config = hf.config
    if config.model_type not in FAMILIES or config._attn_implementation not in ("sdpa", "eager"):
        return False
    window = getattr(config, "sliding_window", None)
    return not window or width < window


class Packed:
    """Several rows of tokens as one row `ids`, with each token's position in its original row in `positions`.

    `places[row, position]` is the index of an original token in the packed row.
    """

    def __init__(self, rows: Sequence[Sequence[int]]) -> None:
        place_of: dict[tuple[int, int], int] = {}  # A key is the previous token's place and this token's id.
        self.places = torch.zeros(len(rows), max(map(len, rows)), dtype=torch.long)
        for row, tokens in enumerate(rows):
            place = -1
            for position, token in enumerate(tokens):
                place = place_of.setdefault((place, token), len(place_of))
                self.places[row, position] = place
        self.attends = torch.eye(len(place_of), dtype=torch.bool)  # Each token attends to itself and its prefix.
        for (previous, _), place in place_of.items():
            if previous >= 0:
                self.attends[place] |= self.attends[previous]
        self.ids = torch.tensor([[token for _, token in place_of]])
        self.positions = self.attends.sum(dim=1)[None] - 1

    def mask(self, dtype: torch.dtype) -> Tensor:
        """Returns the mask (1, 1, tokens, tokens) that is added to the attention scores."""
        mask = torch.zeros(self.attends.shape, dtype=dtype)
        return mask.masked_fill(~self.attends, torch.finfo(dtype).min)[None, None]
