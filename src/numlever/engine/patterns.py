"""Catches attention weights, which no module gives out, at the torch call that makes them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention, softmax
from torch.overrides import TorchFunctionMode

from numlever.errors import NumleverError

# A hook is shown attention weights (rows, tokens, heads, keys), and returns those that go on.
PatternHook = Callable[[Tensor], Tensor]
_pattern_hooks: WeakKeyDictionary[nn.Module, list[PatternHook]] = WeakKeyDictionary()  # The oldest hook comes first.


@contextmanager
def with_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Replaces a module's `forward` inside the block. One that accelerate has put on the instance is restored."""
    instance_forward = vars(module).get("forward")
    module.forward = forward
    try:
        yield
    finally:
        if instance_forward:
            module.forward = instance_forward
        else:
            del module.forward


@contextmanager
def showing_pattern(attention: nn.Module, heads: int, hook: PatternHook) -> Iterator[None]:
    """Shows `hook` the module's attention weights. Several hooks share one catch, and act one after the other."""
    hooks = _pattern_hooks.setdefault(attention, [])
    hooks.append(hook)
    try:
        with _catching(attention, heads, hooks) if len(hooks) == 1 else nullcontext():
            yield
    finally:
        hooks.remove(hook)


@contextmanager
def _catching(attention: nn.Module, heads: int, hooks: list[PatternHook]) -> Iterator[None]:
    """Runs the attention module under a catcher that passes its weights through the hooks."""
    original_forward = attention.forward

    def by_head(old: Tensor) -> Tensor:
        """Runs the hooks. For one token, transformers may pack the heads that share keys as one head's queries."""
        unpacked = old.transpose(1, 2).reshape(len(old), heads, -1, old.shape[-1]).transpose(1, 2)
        new = unpacked
        for hook in hooks:
            new = hook(new)
        if new is unpacked:
            return old
        return new.transpose(1, 2).reshape(old.transpose(1, 2).shape).transpose(1, 2)

    def forward(*args: Any, **kwargs: Any) -> Any:
        with _PatternCatcher(by_head) as catcher:
            output = original_forward(*args, **kwargs)
        if catcher.caught != 1:
            raise NumleverError(
                f"{type(attention).__name__} does not show its attention weights. If it has some, load the model with "
                "attn_implementation='sdpa' or 'eager'."
            )
        return output

    with with_forward(attention, forward):
        yield


class _PatternCatcher(TorchFunctionMode):
    """Shows a hook the attention weights of each softmax or SDPA call, and counts those calls.

    gpt-oss appends a column to its scores, for a learnt sink that is no token. The hook is not shown its weight.
    """

    def __init__(self, hook: PatternHook) -> None:
        super().__init__()
        self.hook = hook
        self.caught = 0
        self.shape_with_sink: torch.Size | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is scaled_dot_product_attention:
            self.caught += 1
            return self._attend(result, *args, **(kwargs or {}))
        if func in (softmax, torch.softmax, Tensor.softmax) and result.ndim == 4:
            self.caught += 1
            if result.shape != self.shape_with_sink:
                return self.hook(result.transpose(1, 2)).transpose(1, 2)
            on_tokens = self.hook(result[..., :-1].transpose(1, 2)).transpose(1, 2)
            return torch.cat([on_tokens, result[..., -1:]], dim=-1)
        if func is torch.cat and args and args[0][-1].shape[-1] == 1 < result.shape[-1]:
            self.shape_with_sink = result.shape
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
        """Returns SDPA's `output` as it would be with the hook's attention weights.

        Only the change is added to the kernel's output, so heads that are left alone keep every bit.
        """
        precision = torch.promote_types(query.dtype, torch.float32)
        heads_per_key = query.shape[1] // key.shape[1]
        scores = query.to(precision) @ key.to(precision).repeat_interleave(heads_per_key, dim=1).mT
        scores = scores * (query.shape[-1] ** -0.5 if scale is None else scale)
        if is_causal:
            attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            scores = scores.masked_fill(~attn_mask, torch.finfo(precision).min)
        elif attn_mask is not None:
            scores = scores + attn_mask
        old = scores.softmax(dim=-1).transpose(1, 2)
        if (new := self.hook(old)) is old:
            return output
        change = (new - old).transpose(1, 2) @ value.to(precision).repeat_interleave(heads_per_key, dim=1)
        return (output + change).to(output.dtype)
