"""How hard the oracle must push to put a wrong step right: the post's alpha_min, and the exact value."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from numlever.model import Model

SCAN = 2.0 ** np.arange(-8, 7)  # sizes of the push, in units of the output's norm
HALVINGS = 12


def flip_strengths(model: Model, outputs: Tensor, right: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """For outputs of the last block at which `right` loses: alpha_min by the post's formula, and on the real head.

    The exact value is the first strength at which the right token wins, from a doubling scan and then bisection.
    It errs upward, so it does flip the step. Either is NaN where it does not exist.
    """
    logits, wanted = model.unembed(outputs), torch.tensor(right)
    rival, rows = logits.argmax(dim=1), model.unembedding_rows(right)
    gap = logits.gather(1, rival[:, None]) - logits.gather(1, wanted[:, None])
    gain = (rows * (rows - model.unembedding_rows(rival.tolist()))).sum(dim=1)
    formula = torch.where(gain > 0, gap[:, 0] / gain, torch.nan)

    def wins(which: Tensor, strength: Tensor) -> Tensor:
        return torch.from_numpy(model.choices(outputs[which] + strength[:, None] * rows[which])) == wanted[which]

    unit = outputs.norm(dim=1) / rows.norm(dim=1)
    low, high = torch.zeros(len(outputs)), torch.full((len(outputs),), torch.nan)
    for size in SCAN.tolist():
        losing = high.isnan().nonzero()[:, 0]
        won = wins(losing, size * unit[losing])
        high[losing[won]], low[losing[~won]] = size * unit[losing[won]], size * unit[losing[~won]]
    found = (~high.isnan()).nonzero()[:, 0]
    for _ in range(HALVINGS):
        middle = (low[found] + high[found]) / 2
        won = wins(found, middle)
        high[found[won]], low[found[~won]] = middle[won], middle[~won]
    return formula.numpy(), high.numpy()
