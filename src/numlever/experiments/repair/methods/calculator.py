"""The calculator: read both operands exactly, calculate outside the model, and write back as the oracle does."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from numlever.engine import Arm, writing_tokens
from numlever.errors import NumleverError, Unavailable
from numlever.experiments.repair.repair import FitOptions, Fitted, Method, Read, Repair
from numlever.experiments.repair.training_data import GATE_DEPTH, TrainingData
from numlever.methods.clean_run import origin
from numlever.methods.dataset import Dataset
from numlever.methods.probes import Digits
from numlever.methods.probes.scan import Ridge, scan
from numlever.methods.probes.targets import Target
from numlever.model import Model
from numlever.tasks import Problem
from numlever.tasks.builtin.arithmetic import OPERANDS

ROWS = 3000
ROWS_IN_A_WORDING = 50


class Calculator(Method):
    def fit(self, material: TrainingData, fitting: FitOptions) -> Fitted:
        work, own = material.work, material.data
        batches = (material.batch(ROWS_IN_A_WORDING, f"calculator {k}") for k in range(ROWS // ROWS_IN_A_WORDING))
        problems = list(dict.fromkeys(problem for batch in batches for problem in batch))
        data = own.of(problems + [own.problems[row] for row in own.rows("val") + own.rows("test", 1)])
        layers = [layer for layer in material.plain.layers if layer <= material.layer_at(GATE_DEPTH)]
        code, wanted = Digits(int(data.lengths.max())), []
        for name in OPERANDS:
            values = [value if (value := getattr(problem, name)) >= 0 else None for problem in data.problems]
            wanted.append((Target(name, code, values, data.lengths, data.splits), f"{name}.last"))
            if fault := wanted[-1][0].fault():
                raise Unavailable(f"there is no digit probe for {name}, as {fault}")
        settings: dict[str, Any] = {"closing": material.closing, "strength": material.oracle_strength}
        read, arrays = work.read("Reading operands", data.prompts, [at for _, at in wanted], layers), {}
        for name, reading in zip(OPERANDS, scan(work, read, wanted, layers, Ridge()), strict=True):
            arrays[name], settings[f"{name}_layer"] = (
                np.vstack([reading.best.weight, reading.best.bias]),
                reading.best.layer,
            )
        settings["places"] = code.places
        # With many wordings, the probes are meant for the run's own, which the fit never sees.
        asked = problems if material.wordings == "same" else [replace(problem, question=None) for problem in problems]
        settings["shapes"] = sorted(set(map(_shape, asked)))
        return Fitted(Repair(self.name, (work.model.n_layers - 1,), arrays, settings, **origin(work, own)))

    def edits(self, layers: Sequence[int], tensors: Mapping[str, torch.Tensor]) -> Arm:
        raise NumleverError(
            "The calculator must be told where the operands end, and does its arithmetic outside the model, so "
            "it cannot be attached. Use `numlever ask --repair` or `numlever repair`."
        )

    def reaches(self, repair: Repair, data: Dataset) -> np.ndarray:
        """Its probes misread any length, operation or prompt that they were not fitted on, so there it stays off."""
        shapes = set(repair.settings["shapes"])
        fitted_prompts = data.of(data.problems, **repair.prompt).prompts
        return np.array(
            [
                _shape(problem) in shapes and min(problem.a, problem.b) >= 0 and prompt.ids == fitted_prompt.ids
                for problem, prompt, fitted_prompt in zip(data.problems, data.prompts, fitted_prompts, strict=True)
            ]
        )

    def arm(self, repair: Repair, model: Model, data: Dataset, read: Read) -> Arm:
        """Writes the answers to the problems as the digit probes read them. The true operands are not looked at."""
        settings, values = repair.settings, []
        for name in OPERANDS:
            weight, found = repair.arrays[name], read(f"{name}.last", settings[f"{name}_layer"])
            values.append(Digits(settings["places"]).decode(found @ weight[:-1] + weight[-1]))
        seen = [replace(problem, a=a, b=b) for problem, a, b in zip(data.problems, *values, strict=True)]
        tokens = [(*prompt.answer_ids, settings["closing"]) for prompt in data.of(seen, shots=0).prompts]
        return (writing_tokens(model, tokens, settings["strength"]),)

    def passes(self, fitting: FitOptions) -> float:
        return ROWS * GATE_DEPTH


def _shape(problem: Problem) -> str:
    """Returns all that tells a problem's prompt from those of other problems, but for the values of its digits."""
    return re.sub("[0-9]", "0", f"{problem.op} {problem.a} {problem.b} {problem.question or ''}".strip())


METHOD = Calculator(name="calculator", not_fixed="it reads the operands and does its arithmetic outside the model")
