"""Sends float32 linear layers to the processor's fastest kernel, without touching the model."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

SMALLEST_WEIGHT = 2**17  # below this, choosing a kernel costs more than it saves
FEW_ROWS = 20
MANY_ROWS = 200  # with AVX2, torch's own kernel wins from here on
VOCABULARY_SIZED = 30_000


def fastest_matmul(device: torch.device) -> AbstractContextManager[Any]:
    """The choice goes by shape and instruction set, never by timing, so that results repeat to the bit."""
    capability = torch.backends.cpu.get_cpu_capability()
    if device.type != "cpu" or not torch.backends.mkldnn.is_available() or not capability.startswith("AVX"):
        return nullcontext()
    return LinearKernels(wide=capability == "AVX512")


def _onednn(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")


class LinearKernels(TorchFunctionMode):
    def __init__(self, wide: bool) -> None:
        super().__init__()
        self.wide = wide

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is linear:
            return self._linear(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if not (
            type(weight) in (Tensor, torch.nn.Parameter)
            and input.dtype == weight.dtype == torch.float32
            and input.is_cpu
            and input.numel()
            and weight.numel() >= SMALLEST_WEIGHT
            and weight.is_contiguous()
        ):
            return linear(input, weight, bias)
        rows = input.reshape(-1, input.shape[-1]).contiguous()
        if len(rows) <= FEW_ROWS:  # on the left, the weight is read as it lies and not repacked
            product = _onednn(weight, rows).T.contiguous()
        elif self.wide or len(rows) <= MANY_ROWS or len(weight) >= VOCABULARY_SIZED:
            product = _onednn(rows, weight)
        else:
            product = rows @ weight.T
        if bias is not None:
            product += bias
        return product.view(*input.shape[:-1], -1)
