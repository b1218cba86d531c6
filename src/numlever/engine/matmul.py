"""Sends float32 linear layers to the processor's fastest kernel, without touching the model."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear
from torch.overrides import TorchFunctionMode

SMALLEST_WEIGHT = 2**17  # Below this many entries, choosing a kernel costs more than it saves.
FEW_ROWS = 20
MANY_ROWS = 200  # With AVX2, torch's default kernel is the fastest from here on.
VOCABULARY_SIZED = 30_000
ROUNDING = 1e-6  # A float32 sum of a thousand products has this relative error anyway.
SAMPLE_ROWS = 48  # This many rows are tested for low rank first, so that an ordinary batch pays next to nothing.
WORTHWHILE = 0.7  # A factored product is used if it takes at most this share of the full product's work.


def fastest_matmul(device: torch.device) -> AbstractContextManager[Any]:
    """Returns a context in which linear layers use the fastest kernel for this device.

    The choice goes by shape and instruction set, never by timing, so that results repeat to the bit.
    """
    capability = torch.backends.cpu.get_cpu_capability()
    if device.type != "cpu" or not torch.backends.mkldnn.is_available() or not capability.startswith("AVX"):
        return nullcontext()
    return LinearKernels(wide=capability == "AVX512")


class LinearKernels(TorchFunctionMode):
    """Chooses a kernel for each large float32 linear layer. `wide` says that the processor has AVX-512."""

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
        if len(weight) >= VOCABULARY_SIZED and (factors := low_rank_factors(rows)):
            coefficients, basis = factors
            product = coefficients @ self.product(basis, weight)
        else:
            product = self.product(rows, weight)
        if bias is not None:
            product += bias
        return product.view(*input.shape[:-1], -1)

    def product(self, rows: Tensor, weight: Tensor) -> Tensor:
        """Returns `rows @ weight.T`, through oneDNN where that is faster.

        For a few rows, the weight is passed as the image of a 1×1 convolution, which reads it without a copy.
        """
        if len(rows) <= FEW_ROWS:
            return conv2d(weight[None, :, None].permute(0, 3, 1, 2), rows[:, :, None, None])[0, :, :, 0].contiguous()
        if self.wide or len(rows) <= MANY_ROWS or len(weight) >= VOCABULARY_SIZED:
            return linear(rows.to_mkldnn(), weight).to_dense()
        return rows @ weight.T


def low_rank_factors(rows: Tensor) -> tuple[Tensor, Tensor] | None:
    """Returns coefficients and a small basis whose product is `rows` to within float32 rounding, or None.

    In a sweep of strengths after the last block, the unembedding's inputs are all mixtures of a few activations and a
    few added vectors, so it need only be applied to a basis.
    """
    if not FEW_ROWS < len(rows) <= rows.shape[1] + SAMPLE_ROWS or not rows.isfinite().all():
        return None
    unit = torch.nn.functional.normalize(rows.double(), dim=1)
    sample = unit[:SAMPLE_ROWS]
    if torch.linalg.eigvalsh(sample @ sample.T)[len(sample) // 4] > ROUNDING**2:
        return None
    # No row reaches further along a direction that is dropped than the root of its eigenvalue.
    eigenvalues, mixtures = torch.linalg.eigh(unit @ unit.T)
    mixtures = mixtures[:, eigenvalues > ROUNDING**2]
    if not 0 < mixtures.shape[1] * (1 / len(rows) + 1 / rows.shape[1]) <= WORTHWHILE:
        return None
    basis = torch.linalg.qr(unit.T @ mixtures).Q
    return (rows.double() @ basis).float(), basis.T.float().contiguous()
