"""What the guided and the blind pointer share: their heads, their training problems, their gate and their attaching."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import torch

from numlever.engine import Arm
from numlever.engine.attaching import Plan, greedy_plan
from numlever.engine.loading import tokenizer_for
from numlever.engine.sites import Site
from numlever.errors import NumleverError, Unavailable
from numlever.experiments.repair.continuing import record_of_fit
from numlever.experiments.repair.pointing.aims import Aims, digit_places
from numlever.experiments.repair.pointing.blind_design import measured_looking
from numlever.experiments.repair.pointing.edits import HeadsByLayer, pointing
from numlever.experiments.repair.pointing.heads import Heads
from numlever.experiments.repair.pointing.operands import with_operands
from numlever.experiments.repair.repair import ActivationReader, ControlRung, FitOptions, Method, Repair
from numlever.experiments.repair.training_data import TrainingData
from numlever.methods.clean_run import origin
from numlever.methods.dataset import Dataset
from numlever.model import Model
from numlever.runs import Arrays
from numlever.settings import LoadingSettings
from numlever.tasks import OPERATIONS, Problem, Prompt, draw_problems

SHORT = 3  # The heads are sought at so many digits, where the model is mostly right.
SHORT_PROBLEMS = 400
GATED_LENGTHS = (1, 2, 3, 5, 8, 13, 21, 34)


@dataclass(frozen=True, kw_only=True)
class Pointing(Method):
    """A repair that tells some heads where to look at each step of the answer."""

    gated: bool = True
    edits_inside: bool = True
    not_fixed: str | None = "it changes where heads look, by each prompt's digits, and a control vector is fixed"
    hardness: float  # By default, this share of the training columns is put on the brink of a carry.
    needs_first_tokens: bool = False

    def aims(self, repair: Repair, hf: Any, prompts: Sequence[Prompt], first_tokens: np.ndarray | None) -> Aims:
        """Returns where the heads look, for prompts whose operands are named."""
        raise TypeError("Pointing is abstract.")

    def gated_on(self, training: TrainingData) -> TrainingData:
        """Returns problems of many lengths, since a gate that knew only short ones would stay off for long ones."""
        shapes = [(a, b) for a, b in product(GATED_LENGTHS, repeat=2) for _ in range(4 if a == b else 1)]
        return _of_lengths(training, shapes)

    def edits(self, layers: Sequence[int], tensors: Mapping[str, torch.Tensor]) -> Arm:
        raise NumleverError("A pointer's edits depend on where each prompt's digits stand. Use its attach.")

    def attachable(self, repair: Repair, hf: Any, tokenizer: Any) -> Plan:
        return _PointerPlan(self, repair, hf, tokenizer_for(hf, tokenizer, LoadingSettings()))

    def arm(self, repair: Repair, model: Model, data: Dataset, read: ActivationReader | None = None) -> Arm:
        return greedy_plan(model, _PointerPlan(self, repair, model.hf), data.prompts)[0]

    def reaches(self, repair: Repair, data: Dataset) -> np.ndarray:
        return np.array([min(problem.a, problem.b) >= 0 for problem in data.problems])

    def hardness_of(self, options: FitOptions) -> float:
        return self.hardness if options.hardness is None else options.hardness

    def saved(
        self, training: TrainingData, options: FitOptions, heads: HeadsByLayer, arrays: Arrays, **more: Any
    ) -> Repair:
        """Returns the repair that holds a finished fit. `more` joins its settings."""
        settings = {
            "steps": options.steps or self.steps,
            "hardness": self.hardness_of(options),
            "fit_digits": options.digits,
            **record_of_fit(training),
            "heads": [list(units) for units in heads.values()],
            **more,
        }
        return Repair(self.name, tuple(heads), arrays, settings, **origin(training.work, training.data))


@dataclass(frozen=True)
class _PointerPlan:
    """With a `tokenizer` it serves plain text, in which the operands must first be found."""

    method: Pointing
    repair: Repair
    hf: Any
    tokenizer: Any = None

    @property
    def sites(self) -> Iterator[Site]:
        yield from (Site(layer, part) for layer in self.repair.layers for part in ("pattern", "head"))
        yield Site(self.repair.layers[0], "attention")

    @property
    def needs_first_tokens(self) -> bool:
        return self.method.needs_first_tokens

    def __call__(self, prompts: Sequence[Prompt], first_tokens: np.ndarray | None = None) -> tuple[Arm, np.ndarray]:
        if self.tokenizer is not None:
            prompts = [with_operands(prompt, self.tokenizer) for prompt in prompts]
        has_operands = np.array([bool(prompt.spans) for prompt in prompts])
        if not has_operands.any():
            return (), has_operands
        heads = dict(zip(self.repair.layers, self.repair.settings["heads"], strict=True))
        tensors = {name: torch.tensor(array) for name, array in self.repair.arrays.items()}
        return pointing(heads, tensors, self.method.aims(self.repair, self.hf, prompts, first_tokens)), has_operands


def find_heads(training: TrainingData, options: FitOptions) -> tuple[Heads, Dataset]:
    """Returns the heads to point, and the short problems on which they were found."""
    op, *other_ops = {problem.op for problem in training.train}
    if other_ops or not OPERATIONS[op].passes_on:
        raise Unavailable("it works column by column, on sums alone or on differences alone")
    short = training.data.of(short_problems(op, min(SHORT, options.digits), training.seed, training.split_by))
    if not short.digit_tokens or not all(prompt.splits_digits for prompt in short.prompts):
        raise Unavailable("this tokenizer joins digits, so no token stands for one column")
    if not training.work.model.parts.having("attention"):
        raise Unavailable("this model has no attention site")
    return Heads.of(training.work, short, list(training.clean_run.layers), training.seed), short


def short_problems(op: str, digits: int, seed: int, split_by: str) -> list[Problem]:
    return draw_problems(op, [digits], {"train": min(SHORT_PROBLEMS, 3 * 10**digits)}, seed, split_by)


def up_to(training: TrainingData, digits: int, equal_weight: int = 4) -> TrainingData:
    """Returns training data with operands of every two lengths, long ones most often.

    Two equal lengths come `equal_weight` times as often as two unequal ones.
    """
    shapes = list(product(range(1, digits + 1), range(1, digits + 1)))
    weighted = [(a, b) for a, b in shapes for _ in range(max(a, b) ** 2 // 4 * (equal_weight if a == b else 1))]
    return _of_lengths(training, weighted or shapes)


def _of_lengths(training: TrainingData, shapes: list[tuple[int, int]]) -> TrainingData:
    op = training.train[0].op
    like = [Problem(10 ** (a - 1), 10 ** (b - 1), op) for a, b in shapes if a >= b or not OPERATIONS[op].larger_first]
    return replace(training, like=like)


def unfitted_control(model: Model, heads: Heads, short: Dataset) -> ControlRung:
    """Returns the rung on which the heads get their measured weights at the right positions, and nothing is fitted."""
    assert short.digit_tokens is not None
    one = short.digit_tokens[1]

    def arms(data: Dataset) -> list[Arm]:
        places = digit_places(data.prompts)
        first_step = measured_looking(heads, Aims.blind(places, torch.zeros(len(data), dtype=torch.bool)))
        first_tokens = model.last_logits(data.prompts, [first_step], lambda _, logits: logits.argmax(dim=-1))[0]
        is_sum = torch.tensor([problem.op == "add" for problem in data.problems])
        return [measured_looking(heads, Aims.blind(places, is_sum & (first_tokens == one)))]

    return ControlRung(arms, by_length=True)
