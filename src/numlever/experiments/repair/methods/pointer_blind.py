"""The blind pointer. It knows where the digits stand and which token the model wrote first, and nothing of the
operands' values. All that it fits is linear, so the model's MLPs work out the carries and add each column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from numlever.errors import Unavailable
from numlever.experiments.repair.pointing.aims import Aims, digit_places
from numlever.experiments.repair.pointing.blind_design import blind_design
from numlever.experiments.repair.pointing.fitting import POINTER_BATCH, fit
from numlever.experiments.repair.pointing.method import SHORT_PROBLEMS, Pointing, find_heads, unfitted_control, up_to
from numlever.experiments.repair.repair import FitOptions, Fitted, Repair
from numlever.experiments.repair.training_data import TrainingData
from numlever.tasks import Prompt

MEASURED_BATCHES = 5  # The heads' outputs are centred and whitened on so many.
EQUAL_WEIGHT = 24  # At six digits, about seven training sums in ten then have operands of one length.


@dataclass(frozen=True, kw_only=True)
class BlindPointer(Pointing):
    def fit(self, training: TrainingData, options: FitOptions) -> Fitted:
        if {problem.op for problem in training.train} != {"add"}:
            raise Unavailable("it works on sums alone, as only there do positions tell which column comes first")
        heads, short = find_heads(training, options)
        assert short.digit_tokens is not None
        one = short.digit_tokens[1]
        training = up_to(training, options.digits, EQUAL_WEIGHT)
        hardness = self.hardness_of(options)
        measured = training.data.of(training.batch(MEASURED_BATCHES * POINTER_BATCH, "blind pointer", hardness)).prompts
        design, first = blind_design(training.work, heads, measured, one)
        result = fit(f"Fitting {self.name}", training, design, first, options.steps or self.steps, hardness)
        repair = self.saved(training, options, design.heads, result.tensors, token_of_one=one)
        controls = {"pointer_unfitted": unfitted_control(training.work.model, heads, short)}
        return Fitted(repair, result.losses, controls=controls)

    def aims(self, repair: Repair, hf: Any, prompts: Sequence[Prompt], first_tokens: np.ndarray | None) -> Aims:
        begins_with_one = np.zeros(len(prompts), dtype=bool)
        if first_tokens is not None:
            begins_with_one = first_tokens == repair.settings["token_of_one"]
        return Aims.blind(digit_places(prompts), torch.from_numpy(begins_with_one))

    def passes(self, options: FitOptions) -> float:
        return 2 * SHORT_PROBLEMS + POINTER_BATCH * (MEASURED_BATCHES + 0.45 * (options.steps or self.steps))


METHOD = BlindPointer(name="pointer_blind", steps=288, hardness=0.15, lengths=(2, 10, 20, 30), needs_first_tokens=True)
