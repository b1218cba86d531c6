"""A low-rank edit, h + (h·A)·B + c, at every token of several layers and behind the gate: a very small fine-tune."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from numlever.engine import Arm, LowRank
from numlever.experiments.repair.descent import Descent
from numlever.experiments.repair.repair import FitOptions
from numlever.methods.rng import stream
from numlever.model import Model
from numlever.runs import Arrays

MOST_PARAMETERS = 0.002  # By default the repair has at most this share of the model's parameters.
HIGHEST_RANK = 64


class LowRankDescent(Descent):
    """Fits `down` (A), `up` (B) and `shift` (c). As in LoRA (Hu et al., 2021), A starts random and B at zero."""

    def initial_parameters(self, model: Model, n_layers: int, options: FitOptions, seed: int) -> Arrays:
        width = model.d_model
        rank = options.rank or rank_for(sum(weight.numel() for weight in model.hf.parameters()), width, n_layers)
        down = stream("lowrank", seed).standard_normal((n_layers, width, rank), dtype=np.float32) / width**0.5
        up = np.zeros_like(down.mT, order="C")
        return super().initial_parameters(model, n_layers, options, seed) | {"down": down, "up": up}

    def scales(self, rms: np.ndarray) -> Arrays:
        return super().scales(rms) | {"down": 1 / rms[:, None, None], "up": rms[:, None, None]}

    def edits(self, layers: Sequence[int], tensors: Mapping[str, torch.Tensor]) -> Arm:
        by_layer = zip(layers, tensors["down"], tensors["up"], tensors["shift"], strict=True)
        return tuple(LowRank(layer, down, up, shift, at=self.at) for layer, down, up, shift in by_layer)


def rank_for(model_parameters: int, width: int, n_layers: int) -> int:
    """Returns the highest rank that keeps the edits and the gate within their share of the model's parameters."""
    gate_parameters = width + 1
    shift_parameters = n_layers * width
    budget = MOST_PARAMETERS * model_parameters - gate_parameters - shift_parameters
    rank = int(budget // (2 * n_layers * width))
    return max(min(rank, HIGHEST_RANK), 1)


METHOD = LowRankDescent(
    name="lowrank",
    gated=True,
    at="all",
    depths=tuple(layer / 32 for layer in (8, 11, 14, 17, 20, 22, 24, 26)),
    steps=1400,
    optimizer=torch.optim.Adam,
    rate=1e-3,
    warm_up=45,
    hardness=0.45,
    siblings=4,
    not_fixed="its edit depends on the state, and a control vector is fixed",
)
