"""Takes over a model's attention, so that its blocks can run on single tokens while numlever keeps their keys."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from numlever.errors import NumleverError

IMPLEMENTATION = "numlever"  # transformers knows no mask for this name, and so builds none.
KERNELS = ("sdpa", "eager")  # These take any mask.


@dataclass
class AttentionCall:
    """What a block asks of its attention: the tensors (tokens, heads, 1, width), with their positions applied.

    Attributes:
        module: The attention module.
        kernel: The implementation that the model was loaded with, one of `KERNELS`.
        options: The module's further arguments, such as its scaling, soft cap or sliding window.
    """

    module: nn.Module
    kernel: str
    queries: Tensor
    keys: Tensor
    values: Tensor
    options: dict[str, Any]

    @property
    def window(self) -> int | None:
        """The number of tokens that a query sees, its own included, or None if it sees all earlier ones."""
        return self.options.get("sliding_window") or None

    @property
    def mask_repeats(self) -> int:
        """How many rows each query has in the mask of `attend`."""
        return self.queries.shape[1] // self.keys.shape[1] if self.kernel == "sdpa" else 1

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        """Returns the heads' outputs (groups, queries, heads, width), where each group has its own keys.

        Args:
            queries: The queries (groups, queries, heads, width).
            keys: The keys (groups, key heads, keys, width).
            values: The values, laid out like the keys.
            mask: What is added to the scores (groups, 1, queries × `mask_repeats`, keys).
        """
        if self.kernel == "eager":
            return self._eagerly(queries.transpose(1, 2), keys, values, mask)
        # The heads that share keys become further queries of one head. Given a mask, SDPA would copy the keys for them.
        groups, count, heads, width = queries.shape
        key_heads = keys.shape[1]
        folded = queries.reshape(groups, count, key_heads, -1).transpose(1, 2).reshape(groups, key_heads, -1, width)
        outputs = scaled_dot_product_attention(folded, keys, values, mask, scale=self.options.get("scaling"))
        return outputs.reshape(groups, key_heads, count, -1).transpose(1, 2).reshape(groups, count, heads, -1)

    def attend_each(self, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        """Does the same with each of the call's tokens as a group. The mask (tokens, 1, 1, keys) may be None."""
        if self.kernel == "eager":
            return self._eagerly(self.queries, keys, values, mask)
        tokens, heads, _, width = self.queries.shape
        folded = self.queries.reshape(tokens, keys.shape[1], -1, width)
        outputs = scaled_dot_product_attention(folded, keys, values, mask, scale=self.options.get("scaling"))
        return outputs.reshape(tokens, 1, heads, -1)

    def _eagerly(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        """Calls the function that stands beside the attention module, which knows its soft cap and its sinks."""
        eager = sys.modules[type(self.module).__module__].eager_attention_forward
        return eager(self.module, queries, keys, values, mask, **self.options)[0]


Attend = Callable[[AttentionCall], Tensor]  # It returns the heads' outputs (tokens, 1, heads, width).
_current: ContextVar[tuple[str, Attend]] = ContextVar("attention")


@contextmanager
def attending(config: Any, attend: Attend) -> Iterator[None]:
    """Sends every attention call of the model with this configuration to `attend`. Each row must be one token."""
    # It is registered on each use, since importing numlever again would put another copy's function in its place.
    AttentionInterface.register(IMPLEMENTATION, _attention)
    kernel = config._attn_implementation
    reset_token = _current.set((kernel, attend))
    try:
        config._attn_implementation = IMPLEMENTATION
        yield
    finally:
        config._attn_implementation = kernel
        _current.reset(reset_token)


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns the mask that is added to attention scores, given which keys are visible."""
    return torch.full_like(visible, torch.finfo(dtype).min, dtype=dtype).masked_fill_(visible, 0)


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None = None, **options: Any
) -> tuple[Tensor, None]:
    """The function that transformers calls."""
    if (current := _current.get(None)) is None:
        raise NumleverError("This model is in use by numlever in another thread. Wait for that call to end.")
    if attention_mask is not None or query.shape[2] != 1 or key.shape[2] != 1:
        raise NumleverError(f"{type(module).__name__} makes its own mask or keys.")
    kernel, attend = current
    return attend(AttentionCall(module, kernel, query, key, value, options)), None
