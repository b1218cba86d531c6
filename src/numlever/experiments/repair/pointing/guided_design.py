"""The parameters of the guided pointer, whose guide says which columns the heads look at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numlever.engine.sites import Site
from numlever.experiments.repair.pointing.aims import GUIDED_SIGNS, Aims, digit_places
from numlever.experiments.repair.pointing.edits import HeadsByLayer
from numlever.experiments.repair.pointing.guide import guided
from numlever.experiments.repair.pointing.heads import Heads
from numlever.methods.rng import stream
from numlever.methods.teacher_forcing import TeacherForcedReading
from numlever.methods.work import Work
from numlever.model import Model
from numlever.runs import Arrays
from numlever.tasks import Prompt

MOST_NUMBERS = 100_000  # The rank keeps the fitted numbers, the guide's included, within this.
LOWEST_RANK = 8
HIGHEST_RANK = 64
# Adam's learning rates. Those of `blank` and `shift` are in units of their site's root-mean-square activation.
RATES = {"look": 3e-2, "blank": 4e-2, "down": 1.5e-2, "up": 4.5e-2}
SHIFT_RATE = 3e-2


@dataclass(frozen=True)
class GuidedDesign:
    """The guided pointer's `Design`. Its parameters are the tensors of its edits, and its constants the guide."""

    heads: HeadsByLayer
    rates: Mapping[str, float]
    constants: Arrays
    mixing: float = 0

    @classmethod
    def of(cls, work: Work, heads: Heads, guide: Arrays, prompts: Sequence[Prompt]) -> "GuidedDesign":
        """Returns the design with learning rates that suit the size of the activations on these prompts."""
        layers = heads.numbers
        attention = Site(min(layers), "attention")
        activations = work.get(
            TeacherForcedReading(prompts, [attention, *(Site(layer, "head") for layer in layers)], [])
        )

        def size(site: Site) -> float:
            return float(np.sqrt(np.nanmean(activations[str(site)] ** 2)))

        rates = {"shift": SHIFT_RATE * size(attention)}
        for layer in layers:
            rates |= {f"{name}{layer}": rate for name, rate in RATES.items()}
            rates[f"blank{layer}"] *= size(Site(layer, "head"))
        return cls(layers, rates, guide)

    def first_parameters(self, model: Model, heads: Heads, seed: int) -> Arrays:
        """Returns parameters under which the heads look as was measured, and nothing else acts yet."""
        rng = stream("pointer", seed)
        parameters = {"shift": np.zeros((GUIDED_SIGNS, model.d_model))}
        shapes = {layer: model.parts.shape(Site(layer, "head", tuple(units))) for layer, units in self.heads.items()}
        width = sum(n_heads * d_head for n_heads, d_head in shapes.values())
        spent = sum(array.size for array in self.constants.values()) + parameters["shift"].size + heads.look.size
        rank_in_budget = (MOST_NUMBERS - spent - GUIDED_SIGNS * width) // (2 * width)
        for layer, shape in shapes.items():
            size = int(np.prod(shape))
            rank = min(int(np.clip(rank_in_budget, LOWEST_RANK, HIGHEST_RANK)), size)
            parameters[f"look{layer}"] = heads.look_in(layer)
            parameters[f"blank{layer}"] = np.zeros((GUIDED_SIGNS, *shape))
            parameters[f"down{layer}"] = rng.normal(0, size**-0.5, (size, rank))
            parameters[f"up{layer}"] = np.zeros((rank, size))
        return {name: array.astype(np.float32) for name, array in parameters.items()}

    def aims(self, prompts: Sequence[Prompt], hf: Any) -> Aims:
        true_starts = torch.tensor([len(prompt.answer_ids) - 2 for prompt in prompts])
        _, passes = guided(self.constants, prompts, hf)
        return Aims.guided(digit_places(prompts), true_starts, passes)

    def tensors(self, parameters: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        return parameters
