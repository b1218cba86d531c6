"""h + (h·A)·B + c at every token of several layers, behind the gate: a very small fine-tune."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from numlever.engine import Arm, LowRank
from numlever.experiments.repair.descent import Descent
from numlever.experiments.repair.repair import FitOptions
from numlever.methods.rng import stream
from numlever.model import Model
from numlever.runs import Arrays

MOST_PARAMETERS = 0.002  # as a share of the model's
HIGHEST_RANK = 64


class LowRankDescent(Descent):
    def first(self, model: Model, layers: int, fitting: FitOptions, seed: int) -> Arrays:
        width = model.d_model
        rank = fitting.rank or rank_for(sum(weight.numel() for weight in model.hf.parameters()), width, layers)
        down = stream("lowrank", seed).standard_normal((layers, width, rank), dtype=np.float32) / width**0.5
        return super().first(model, layers, fitting, seed) | {"down": down, "up": np.zeros_like(down.mT, order="C")}

    def scales(self, units: np.ndarray) -> Arrays:
        return super().scales(units) | {"down": 1 / units[:, None, None], "up": units[:, None, None]}

    def edits(self, layers: Sequence[int], tensors: Mapping[str, torch.Tensor]) -> Arm:
        own = zip(layers, tensors["down"], tensors["up"], tensors["shift"], strict=True)
        return tuple(LowRank(layer, down, up, shift, at=self.at) for layer, down, up, shift in own)


def rank_for(hf_parameters: int, width: int, layers: int) -> int:
    """The highest that keeps the edits and the gate within their share of the model's parameters."""
    left = MOST_PARAMETERS * hf_parameters - (width + 1) - layers * width
    return max(min(int(left // (2 * layers * width)), HIGHEST_RANK), 1)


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
