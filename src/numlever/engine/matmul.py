"""Unembeds only a basis of the activations, where they have low rank, without touching the model."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from numlever.engine.patterns import with_forward

FEW_ROWS = 20  # Up to here a product costs little more than reading the weight.
VOCABULARY_SIZED = 30_000
ROUNDING = 1e-6  # A float32 sum of a thousand products has this relative error anyway.
SAMPLE_ROWS = 48  # This many rows are tested for low rank first, so that an ordinary batch pays next to nothing.
WORTHWHILE = 0.7  # A factored product is used if it takes at most this share of the full product's work.


def factored_unembedding(unembedding: nn.Module | None) -> AbstractContextManager[Any]:
    """Returns a context in which a large float32 unembedding on the processor takes the short cut where it can.

    The choice goes by the activations, never by timing, so that results repeat to the bit.
    """
    if type(unembedding) is not nn.Linear or "forward" in vars(unembedding):
        return nullcontext()
    weight = unembedding.weight
    is_plain = type(weight) is nn.Parameter and weight.is_cpu and weight.dtype == torch.float32
    if not is_plain or len(weight) < VOCABULARY_SIZED:
        return nullcontext()
    return with_forward(unembedding, partial(_unembed, unembedding))


def _unembed(unembedding: nn.Linear, input: Tensor) -> Tensor:
    rows = input.reshape(-1, input.shape[-1]).contiguous()
    if factors := low_rank_factors(rows):
        coefficients, basis = factors
        logits = linear(coefficients, linear(basis, unembedding.weight).T, unembedding.bias)
    else:
        logits = linear(rows, unembedding.weight, unembedding.bias)
    return logits.view(*input.shape[:-1], -1)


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
