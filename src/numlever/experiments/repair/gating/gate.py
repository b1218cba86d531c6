"""Fits and tests the gate, the linear classifier that keeps a repair off text that asks for no calculation."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from numlever.engine import Gate
from numlever.experiments.repair.gating import other_text
from numlever.experiments.repair.gating.frames import framed_pair, with_ending
from numlever.experiments.repair.gating.logistic import fit_logistic
from numlever.experiments.repair.gating.other_text import Kinds, other_prompts
from numlever.experiments.repair.training_data import TrainingData
from numlever.tasks import OPERATIONS, Problem, Prompt
from numlever.tasks.prompts.templates import fill, other_template

# These are the numbers of prompts for each purpose: to fit the weights, to choose the threshold, and to test.
EACH_KIND = {"fit": 120, "choose": 30, "test": 100}
CALCULATIONS = {"fit": 240, "choose": 60}
JUMBLES = {"fit": 1000, "choose": 200}  # Without them, a gate for many wordings fires on a tenth of other text.
FRAMES = {"fit": 1000, "choose": 200}  # Without them, it stays off for a wording that ends in a new word.
RUNS = {"fit": 500, "choose": 100}  # Without them, it fires where a code or a list calls for a number.
SCRAPS = {"fit": 500, "choose": 100}  # Without them, it fires on web addresses and markup.
IN_A_WORDING = 4  # So many problems in a row share a wording.
TAIL = 0.01  # The threshold ignores this share of outlying scores.


class GateRecipe(NamedTuple):
    """How a gate is fitted.

    Attributes:
        fitted: The kinds of other text that it is fitted on.
        unseen: The kinds on which it is only tested.
        penalty: The strength of the L2 penalty on its weights.
        threshold: Where the threshold lies between the top of other text's scores (0) and the problems' `quantile` (1).
        quantile: The quantile of the problems' scores that the threshold never exceeds.
    """

    fitted: Kinds
    unseen: Kinds
    penalty: float
    threshold: float
    quantile: float


# One wording is a tight cluster, so its gate can be strict and miss no problem. Many wordings overlap other text, so
# their gate gives up the oddest of them.
RECIPES = {
    "same": GateRecipe(other_text.FITTED, other_text.UNSEEN, penalty=1.0, threshold=0.8, quantile=TAIL),
    "many": GateRecipe(
        other_text.FITTED | other_text.ALSO_FITTED,
        other_text.UNSEEN | other_text.ALSO_UNSEEN,
        penalty=10.0,
        threshold=0.5,
        quantile=0.5,
    ),
}


@dataclass(frozen=True)
class Gating:
    """Fits and tests gates, on the `share` of the usual numbers of prompts."""

    training: TrainingData
    share: float = 1

    @property
    def recipe(self) -> GateRecipe:
        return RECIPES[self.training.wordings]

    def fit(self, layer: int) -> np.ndarray:
        """Returns the gate's weights, with the bias last. The threshold is set on prompts that the fit has not seen."""
        weights = fit_logistic(*self._examples(layer, "fit"), self.recipe.penalty)
        activations, should_fire = self._examples(layer, "choose")
        scores = activations @ weights[:-1] + weights[-1]
        other_text_score = np.quantile(scores[~should_fire], 1 - TAIL)
        problem_score = np.quantile(scores[should_fire], self.recipe.quantile)
        threshold = other_text_score + self.recipe.threshold * (problem_score - other_text_score)
        weights[-1] -= min(threshold, problem_score)
        return weights.astype(np.float32)

    def false_firings(self, gate: Gate) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns, for new texts that ask for no calculation, their kinds, their patterns and where the gate fires."""
        seen = {text for purpose in CALCULATIONS for text in self._other_texts(self.recipe.fitted, purpose)}
        drawn = self._other_texts(self.recipe.fitted | self.recipe.unseen, "test")
        texts = {text: kind_and_pattern for text, kind_and_pattern in drawn.items() if text not in seen}
        activations = self._read(self._prompts(texts), gate.layer)
        fired = gate.fires(torch.from_numpy(activations)).numpy()
        kinds, patterns = np.array(list(texts.values())).T
        return kinds, patterns, fired

    def _examples(self, layer: int, purpose: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the activations of some prompts, and whether the gate should fire on each."""
        data = self.training.data
        problems = []
        for index in range(self._count(CALCULATIONS, purpose) // IN_A_WORDING):
            problems += self.training.batch(IN_A_WORDING, f"gate {purpose} {index}")
        repaired_ops = {problem.op for problem in data.problems}
        other_ops = [op for op in OPERATIONS if op not in repaired_ops]

        positives = data.of(problems).prompts
        negatives = self._with_other_operations(problems, other_ops, positives)
        negatives += self._prompts(self._other_texts(self.recipe.fitted, purpose))
        if self.training.wordings == "many":
            pairs = self._framed(problems, other_ops, purpose)
            positives = positives + self._prompts(asking for asking, _ in pairs)
            negatives += self._prompts(self._random_texts(purpose))
            negatives += self._prompts(not_asking for _, not_asking in pairs)
        prompts = positives + negatives
        return self._read(prompts, layer), np.arange(len(prompts)) < len(positives)

    def _with_other_operations(
        self, problems: list[Problem], other_ops: list[str], positives: list[Prompt]
    ) -> list[Prompt]:
        """Returns half of the problems in the same wording, but with operations that the repair is not meant for."""
        half = problems[: len(problems) // 2]
        changed = [replace(problem, op=op) for problem, op in zip(half, itertools.cycle(other_ops))]
        prompts = self.training.data.of_another_operation(changed).prompts
        positive_ids = {prompt.ids for prompt in positives}  # A template may not show its operation.
        return [prompt for prompt in prompts if prompt.ids not in positive_ids]

    def _random_texts(self, purpose: str) -> list[str]:
        """Returns jumbles of words and numbers, the same ended as requests, runs of numbers, and scraps of markup."""
        seed = f"{self.training.seed} {purpose}"
        jumbles = other_text.jumbles(self._count(JUMBLES, purpose), seed)
        return [
            *jumbles,
            *(with_ending(text, seed=text) for text in jumbles),
            *other_text.runs_of_numbers(self._count(RUNS, purpose), seed),
            *other_text.scraps(self._count(SCRAPS, purpose), seed),
        ]

    def _framed(self, problems: list[Problem], other_ops: list[str], purpose: str) -> list[tuple[str, str]]:
        """Returns pairs of texts, of which only the first asks for a problem. None is in a tested wording."""
        tested_templates = (self.training.template, other_template(self.training.template))
        pairs = []
        for index, problem in zip(range(self._count(FRAMES, purpose)), itertools.cycle(problems)):
            asking, not_asking = framed_pair(problem, other_ops, f"{self.training.seed} {purpose} {index}")
            unworded = replace(problem, question=None)
            if all(asking.strip() != fill(template, unworded)[0].strip() for template in tested_templates):
                pairs.append((asking, not_asking))
        return pairs

    def _count(self, usual: dict[str, int], purpose: str) -> int:
        return round(usual[purpose] * self.share)

    def _other_texts(self, kinds: Kinds, purpose: str) -> dict[str, tuple[str, str]]:
        return other_prompts(kinds, self._count(EACH_KIND, purpose), f"{self.training.seed} {purpose}")

    def _prompts(self, texts: Iterable[str]) -> list[Prompt]:
        data = self.training.data
        return [data.wording.other(text, data.tokenizer) for text in texts]

    def _read(self, prompts: list[Prompt], layer: int) -> np.ndarray:
        return self.training.work.read("Reading for the gate", prompts, ["last"], [layer]).gather(layer, "last")


def prompts_read(wordings: str) -> int:
    """Returns about how many prompts are read to fit and test one gate."""
    recipe = RECIPES[wordings]
    count = len(recipe.fitted) * sum(EACH_KIND.values())
    count += len(recipe.unseen) * EACH_KIND["test"]
    count += 2 * sum(CALCULATIONS.values())
    if wordings == "many":
        count += 2 * (sum(JUMBLES.values()) + sum(FRAMES.values()))
        count += sum(RUNS.values()) + sum(SCRAPS.values())
    return count
