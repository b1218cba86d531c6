"""The calculator reads both operands with probes, calculates outside the model, and writes as the oracle does."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from numlever.engine import Arm, writing_tokens
from numlever.errors import NumleverError, Unavailable
from numlever.experiments.repair.repair import ActivationReader, FitOptions, Fitted, Method, Repair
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
    def fit(self, training: TrainingData, options: FitOptions) -> Fitted:
        work = training.work
        run_data = training.data
        batches = [training.batch(ROWS_IN_A_WORDING, f"calculator {k}") for k in range(ROWS // ROWS_IN_A_WORDING)]
        problems = list(dict.fromkeys(problem for batch in batches for problem in batch))
        held_out_rows = run_data.rows("val") + run_data.rows("test", 1)
        data = run_data.of(problems + [run_data.problems[row] for row in held_out_rows])
        layers = [layer for layer in training.clean_run.layers if layer <= training.layer_at(GATE_DEPTH)]
        code = Digits(int(data.lengths.max()))
        targets = [(_operand_target(name, code, data), f"{name}.last") for name in OPERANDS]

        settings: dict[str, Any] = {"closing": training.closing, "strength": training.oracle_strength}
        activations = work.read("Reading operands", data.prompts, [position for _, position in targets], layers)
        arrays = {}
        for name, reading in zip(OPERANDS, scan(work, activations, targets, layers, Ridge()), strict=True):
            arrays[name] = np.vstack([reading.best.weight, reading.best.bias])
            settings[f"{name}_layer"] = reading.best.layer
        settings["places"] = code.places
        if training.wordings != "same":  # The probes are then meant for the tested wording, which the fit never sees.
            problems = [replace(problem, question=None) for problem in problems]
        settings["shapes"] = sorted(set(map(_shape, problems)))
        return Fitted(Repair(self.name, (work.model.n_layers - 1,), arrays, settings, **origin(work, run_data)))

    def edits(self, layers: Sequence[int], tensors: Mapping[str, torch.Tensor]) -> Arm:
        raise NumleverError(
            "The calculator must be told where the operands end, and does its arithmetic outside the model, so "
            "it cannot be attached. Use `numlever ask --repair` or `numlever repair`."
        )

    def reaches(self, repair: Repair, data: Dataset) -> np.ndarray:
        """Returns a mask of the problems with a fitted length, operation and prompt. The probes misread any other."""
        shapes = set(repair.settings["shapes"])
        as_fitted = data.of([], **repair.prompt)  # Its template may be one that cannot ask for another operation.
        return np.array(
            [
                _shape(problem) in shapes
                and min(problem.a, problem.b) >= 0
                and prompt.ids == as_fitted.ask(problem).ids
                for problem, prompt in zip(data.problems, data.prompts, strict=True)
            ]
        )

    def arm(self, repair: Repair, model: Model, data: Dataset, read: ActivationReader) -> Arm:
        """Returns an edit that writes the answer for the operands that the probes read. It never sees the true ones."""
        settings = repair.settings
        operands = []
        for name in OPERANDS:
            weight_and_bias = repair.arrays[name]
            activations = read(f"{name}.last", settings[f"{name}_layer"])
            outputs = activations @ weight_and_bias[:-1] + weight_and_bias[-1]
            operands.append(Digits(settings["places"]).decode(outputs))
        as_read = [replace(problem, a=a, b=b) for problem, a, b in zip(data.problems, *operands, strict=True)]
        tokens = [(*prompt.answer_ids, settings["closing"]) for prompt in data.of(as_read, shots=0).prompts]
        return (writing_tokens(model, tokens, settings["strength"]),)

    def passes(self, options: FitOptions) -> float:
        return ROWS * GATE_DEPTH


def _operand_target(name: str, code: Digits, data: Dataset) -> Target:
    """Returns the probe target for one operand. Negative operands are left out."""
    operands = [getattr(problem, name) for problem in data.problems]
    target = Target(name, code, [value if value >= 0 else None for value in operands], data.lengths, data.splits)
    if fault := target.fault():
        raise Unavailable(f"there is no digit probe for {name}, as {fault}")
    return target


def _shape(problem: Problem) -> str:
    """Returns all that tells a problem's prompt from those of other problems, but for the values of its digits."""
    return re.sub("[0-9]", "0", f"{problem.op} {problem.a} {problem.b} {problem.question or ''}".strip())


METHOD = Calculator(name="calculator", not_fixed="it reads the operands and does its arithmetic outside the model")
