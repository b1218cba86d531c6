"""Attention weights, which no module gives out: they are caught at the torch call that makes them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention, softmax
from torch.overrides import TorchFunctionMode

from numlever.errors import NumleverError

See = Callable[[Tensor], Tensor]  # is shown weights (rows, tokens, heads, keys), and gives those that go on
_viewers: WeakKeyDictionary[nn.Module, list[See]] = WeakKeyDictionary()  # of each attention module, oldest first


@contextmanager
def with_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """accelerate puts a `forward` of its own on instances, so that is what is restored."""
    own = vars(module).get("forward")
    module.forward = forward
    try:
        yield
    finally:
        if own:
            module.forward = own
        else:
            del module.forward


@contextmanager
def showing_pattern(attention: nn.Module, heads: int, see: See) -> Iterator[None]:
    """Shows `see` the module's attention weights. Several viewers share one catch, and act one after the other."""
    viewers = _viewers.setdefault(attention, [])
    viewers.append(see)
    try:
        with _catching(attention, heads, viewers) if len(viewers) == 1 else nullcontext():
            yield
    finally:
        viewers.remove(see)


@contextmanager
def _catching(attention: nn.Module, heads: int, viewers: list[See]) -> Iterator[None]:
    inner = attention.forward

    def by_head(old: Tensor) -> Tensor:
        """For a single token, transformers may pass the heads that share keys as one head's queries."""
        unpacked = old.transpose(1, 2).reshape(len(old), heads, -1, old.shape[-1]).transpose(1, 2)
        new = unpacked
        for see in viewers:
            new = see(new)
        if new is unpacked:
            return old
        return new.transpose(1, 2).reshape(old.transpose(1, 2).shape).transpose(1, 2)

    def forward(*args: Any, **kwargs: Any) -> Any:
        with _Catching(by_head) as catching:
            output = inner(*args, **kwargs)
        if catching.caught != 1:
            raise NumleverError(
                f"{type(attention).__name__} does not show its attention weights. If it has some, load the model with "
                "attn_implementation='sdpa' or 'eager'."
            )
        return output

    with with_forward(attention, forward):
        yield


class _Catching(TorchFunctionMode):
    def __init__(self, see: See) -> None:
        super().__init__()
        self.see, self.caught = see, 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is scaled_dot_product_attention:
            self.caught += 1
            return self._attend(result, *args, **(kwargs or {}))
        if func in (softmax, torch.softmax, Tensor.softmax) and result.ndim == 4:
            self.caught += 1
            return self.see(result.transpose(1, 2)).transpose(1, 2)
        return result

    def _attend(
        self,
        output: Tensor,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        """Only the change is added to the kernel's `output`, so heads that are left alone keep every bit."""
        exact, group = torch.promote_types(query.dtype, torch.float32), query.shape[1] // key.shape[1]
        scores = query.to(exact) @ key.to(exact).repeat_interleave(group, dim=1).mT
        scores = scores * (query.shape[-1] ** -0.5 if scale is None else scale)
        if is_causal:
            attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            scores = scores.masked_fill(~attn_mask, torch.finfo(exact).min)
        elif attn_mask is not None:
            scores = scores + attn_mask
        old = scores.softmax(dim=-1).transpose(1, 2)
        if (new := self.see(old)) is old:
            return output
        change = (new - old).transpose(1, 2) @ value.to(exact).repeat_interleave(group, dim=1)
        return (output + change).to(output.dtype)
