"""Finds the least strength at which the oracle puts a wrong token right, which Zhang's post calls alpha_min."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from numlever.model import Model

SCAN = 2.0 ** np.arange(-8, 7)  # These are norms of the added vector, in units of the residual stream's norm.
HALVINGS = 12


def flip_strengths(model: Model, outputs: Tensor, right: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Returns alpha_min by the formula in Zhang's post, and its exact value. Either is NaN where it does not exist.

    `outputs` is the residual stream after the last block, at steps where the token in `right` does not win.
    """
    unembedding = model.unembedding_rows(right)
    right_tokens = torch.tensor(right)
    formula = _by_formula(model, outputs, right_tokens, unembedding)
    exact = _by_bisection(model, outputs, right_tokens, unembedding)
    return formula.numpy(), exact.numpy()


def _by_formula(model: Model, outputs: Tensor, right_tokens: Tensor, unembedding: Tensor) -> Tensor:
    """Returns the winner's lead in logits, over what a strength of 1 would close if there were no final norm."""
    logits = model.unembed(outputs)
    winners = logits.argmax(dim=1)
    gap = logits.gather(1, winners[:, None]) - logits.gather(1, right_tokens[:, None])
    gain = (unembedding * (unembedding - model.unembedding_rows(winners.tolist()))).sum(dim=1)
    return torch.where(gain > 0, gap[:, 0] / gain, torch.nan)


def _by_bisection(model: Model, outputs: Tensor, right_tokens: Tensor, unembedding: Tensor) -> Tensor:
    """Returns the first strength at which the right token wins. It errs upward, so it does flip the token."""

    def wins(steps: Tensor, strength: Tensor) -> Tensor:
        steered = outputs[steps] + strength[:, None] * unembedding[steps]
        return torch.from_numpy(model.choices(steered)) == right_tokens[steps]

    unit = outputs.norm(dim=1) / unembedding.norm(dim=1)
    too_weak = torch.zeros(len(outputs))
    enough = torch.full((len(outputs),), torch.nan)
    for size in SCAN.tolist():
        losing = enough.isnan().nonzero()[:, 0]
        strength = size * unit[losing]
        won = wins(losing, strength)
        enough[losing[won]] = strength[won]
        too_weak[losing[~won]] = strength[~won]

    flippable = (~enough.isnan()).nonzero()[:, 0]
    for _ in range(HALVINGS):
        middle = (too_weak[flippable] + enough[flippable]) / 2
        won = wins(flippable, middle)
        enough[flippable[won]] = middle[won]
        too_weak[flippable[~won]] = middle[~won]
    return enough
