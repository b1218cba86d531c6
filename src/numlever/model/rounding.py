"""Frozen linear layers in 8-bit integers, for steps of fitting. No reported figure is computed this way."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from scipy.linalg import hadamard
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from numlever.model.matmul import SMALLEST_WEIGHT, VOCABULARY_SIZED

BLOCK = 64
# Its own inverse. It spreads a state's few huge coordinates over a block, so that they do not set the rounding step.
_ROTATION = torch.tensor(hadamard(BLOCK) / BLOCK**0.5, dtype=torch.float32)

Rounded = tuple[Tensor, Tensor]  # integers, and each row's step


def fastest_fitting(hf: torch.nn.Module) -> AbstractContextManager[Any]:
    """Rounding pays only with the processor's 8-bit dot product, which is over three times as fast as float32."""
    has_dot_product = getattr(torch.cpu, "_is_vnni_supported", bool)
    in_memory = all(weight.is_cpu for weight in hf.parameters())  # an offloaded weight is a new one in each pass
    return RoundedLinears() if in_memory and has_dot_product() else nullcontext()


def _rotated(rows: Tensor) -> Tensor:
    return (rows.reshape(-1, BLOCK) @ _ROTATION).view(rows.shape)


def _rounded(scratch: Tensor) -> Rounded:
    """Overwrites its argument."""
    step = torch.maximum(scratch.amax(dim=1, keepdim=True), -scratch.amin(dim=1, keepdim=True)).clamp(min=1e-30) / 127
    return scratch.div_(step).round_().to(torch.int8), step


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, given: Rounded, weight: Rounded) -> Tensor:
        context.weight = weight
        return torch._int_mm(given[0], weight[0].T).float().mul_(given[1]).mul_(weight[1].T)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        whole, step = _rounded(gradient * context.weight[1].T)
        return _rotated(torch._int_mm(whole, context.weight[0]).float().mul_(step)), None, None


class RoundedLinears(TorchFunctionMode):
    """Holds a rounded copy of each weight that it meets: a quarter of the model's memory. The head stays exact."""

    def __init__(self) -> None:
        super().__init__()
        self._weights: dict[Tensor, Rounded] = {}
        self._latest: tuple[Tensor, Rounded] | None = None  # several layers in a row read one input

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return (self._linear if func is linear else func)(*args, **(kwargs or {}))

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if not (
            type(weight) is torch.nn.Parameter
            and not weight.requires_grad
            and weight.is_cpu
            and input.dtype == weight.dtype == torch.float32
            and weight.numel() >= SMALLEST_WEIGHT
            and len(weight) < VOCABULARY_SIZED
            and weight.shape[1] % BLOCK == 0
        ):
            return linear(input, weight, bias)
        if weight not in self._weights:
            self._weights[weight] = _rounded(_rotated(weight))
        rows = input.reshape(-1, input.shape[-1])
        if self._latest is None or self._latest[0] is not input:
            self._latest = input, _rounded(_rotated(rows.detach()))
        product = _Product.apply(rows, self._latest[1], self._weights[weight]).view(*input.shape[:-1], -1)
        return product if bias is None else product + bias
