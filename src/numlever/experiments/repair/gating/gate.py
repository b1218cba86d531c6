"""The gate that keeps a repair off other text, and what a repair does to that text."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from numlever.engine import Arm, Gate
from numlever.engine.attaching import Plan
from numlever.engine.gradients import text_loss
from numlever.experiments.repair.gating import other_text
from numlever.experiments.repair.gating.frames import framed_pair, with_ending
from numlever.experiments.repair.gating.logistic import fit_logistic
from numlever.experiments.repair.gating.other_text import Kinds, other_prompts
from numlever.experiments.repair.training_data import TrainingData
from numlever.methods.stats.intervals import bootstrap
from numlever.metrics import Estimate
from numlever.model import Model
from numlever.tasks import OPERATIONS, Problem, Prompt
from numlever.tasks.prompts.templates import fill, other_template

EACH_KIND = {"fit": 120, "choose": 30, "test": 100}
CALCULATIONS = {"fit": 240, "choose": 60}
JUMBLES = {"fit": 1000, "choose": 200}  # without them, a gate for many wordings fires on a tenth of other text
FRAMES = {"fit": 1000, "choose": 200}  # without them, it stays off for a wording that ends in a new word
RUNS = {"fit": 500, "choose": 100}  # without them, it fires where a code or a list calls for a number
SCRAPS = {"fit": 500, "choose": 100}  # without them, it fires on web addresses and markup
IN_A_WORDING = 4
TAIL = 0.01


class Recipe(NamedTuple):
    fitted: Kinds  # of other text
    unseen: Kinds  # on which it is only tested
    penalty: float
    threshold: float  # where it lies between the top of other text (0) and this quantile of the problems (1)
    quantile: float


# One wording is a tight cluster, so its gate can be strict and miss none. Many overlap other text, and the oddest of
# them give way.
RECIPES = {
    "same": Recipe(other_text.FITTED, other_text.UNSEEN, 1.0, 0.8, TAIL),
    "many": Recipe(
        other_text.FITTED | other_text.ALSO_FITTED, other_text.UNSEEN | other_text.ALSO_UNSEEN, 10.0, 0.5, 0.5
    ),
}


@dataclass(frozen=True)
class Gating:
    """Fits and tests gates, on the `share` of the usual numbers of prompts."""

    material: TrainingData
    share: float = 1

    @property
    def recipe(self) -> Recipe:
        return RECIPES[self.material.wordings]

    def fit(self, layer: int) -> np.ndarray:
        """Its weights, with the bias last. The threshold is set on prompts that the fit has not seen."""
        weights = fit_logistic(*self._examples(layer, "fit"), self.recipe.penalty)
        activations, wanted = self._examples(layer, "choose")
        scores = activations @ weights[:-1] + weights[-1]
        off, on = np.quantile(scores[~wanted], 1 - TAIL), np.quantile(scores[wanted], self.recipe.quantile)
        weights[-1] -= min(off + self.recipe.threshold * (on - off), on)
        return weights.astype(np.float32)

    def false_firings(self, gate: Gate) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The kind and pattern of some new texts that ask for no calculation, and whether the gate fires on each."""
        met = {text for purpose in CALCULATIONS for text in self._other_texts(self.recipe.fitted, purpose)}
        drawn = self._other_texts(self.recipe.fitted | self.recipe.unseen, "test")
        texts = {text: origin for text, origin in drawn.items() if text not in met}
        fired = gate.fires(torch.from_numpy(self._read(self._prompts(texts), gate.layer))).numpy()
        kinds, patterns = np.array(list(texts.values())).T
        return kinds, patterns, fired

    def _examples(self, layer: int, purpose: str) -> tuple[np.ndarray, np.ndarray]:
        """Activations, and whether the gate should fire. The same wording with another operation should not."""
        material, data, seed = self.material, self.material.data, f"{self.material.seed} {purpose}"
        batches = range(self._count(CALCULATIONS, purpose) // IN_A_WORDING)
        own = [problem for k in batches for problem in material.batch(IN_A_WORDING, f"gate {purpose} {k}")]
        rivals = [op for op in OPERATIONS if op not in {problem.op for problem in data.problems}]
        others = [replace(p, op=rivals[k % len(rivals)]) for k, p in enumerate(own[: len(own) // 2]) if rivals]
        wanted = data.of(own).prompts
        seen = {prompt.ids for prompt in wanted}  # a template may not show its operation
        unwanted = [prompt for prompt in data.of_another_operation(others).prompts if prompt.ids not in seen]
        texts = list(self._other_texts(self.recipe.fitted, purpose))
        if material.wordings == "many":
            jumbled = other_text.jumbles(self._count(JUMBLES, purpose), seed)
            texts += [*jumbled, *(with_ending(text, text) for text in jumbled)]
            texts += other_text.runs_of_numbers(self._count(RUNS, purpose), seed)
            texts += other_text.scraps(self._count(SCRAPS, purpose), seed)
            pairs = self._framed(own, rivals, purpose)
            wanted, texts = wanted + self._prompts(pair[0] for pair in pairs), texts + [pair[1] for pair in pairs]
        prompts = wanted + unwanted + self._prompts(texts)
        return self._read(prompts, layer), np.arange(len(prompts)) < len(wanted)

    def _framed(self, problems: list[Problem], rivals: list[str], purpose: str) -> list[tuple[str, str]]:
        """Texts that ask for the problems, in none of the tested wordings, each with its pair, which does not."""
        templates, pairs = (self.material.template, other_template(self.material.template)), []
        for index, problem in zip(range(self._count(FRAMES, purpose)), itertools.cycle(problems)):
            pair = framed_pair(problem, rivals, f"{self.material.seed} {purpose} {index}")
            if pair[0] not in (fill(each, replace(problem, question=None))[0] for each in templates):
                pairs.append(pair)
        return pairs

    def _count(self, usual: dict[str, int], purpose: str) -> int:
        return round(usual[purpose] * self.share)

    def _other_texts(self, kinds: Kinds, purpose: str) -> dict[str, tuple[str, str]]:
        return other_prompts(kinds, self._count(EACH_KIND, purpose), f"{self.material.seed} {purpose}")

    def _prompts(self, texts: Iterable[str]) -> list[Prompt]:
        return [self.material.data.wording.other(text, self.material.data.tokenizer) for text in texts]

    def _read(self, prompts: list[Prompt], layer: int) -> np.ndarray:
        return self.material.work.read("Reading for the gate", prompts, ["last"], [layer]).gather(layer, "last")


def prompts_read(wordings: str) -> int:
    fitted, unseen = RECIPES[wordings][:2]
    rows = len(fitted) * sum(EACH_KIND.values()) + len(unseen) * EACH_KIND["test"] + 2 * sum(CALCULATIONS.values())
    more = 2 * sum([*JUMBLES.values(), *FRAMES.values()]) + sum([*RUNS.values(), *SCRAPS.values()])
    return rows + (more if wordings == "many" else 0)


def perplexity(model: Model, edits: Arm | Plan, gate: Gate | None) -> Estimate:
    """Of some paragraphs, each after a prompt of its first few tokens. The interval resamples whole paragraphs."""
    texts = {2 * k + 3: model.tokenizer(text)["input_ids"] for k, text in enumerate(other_text.ORDINARY_TEXT)}
    losses = np.array([text_loss(model, ids, given, edits, gate) for given, ids in texts.items()])
    counts = np.array([len(ids) - given for given, ids in texts.items()])
    found = bootstrap(lambda w: np.exp(np.minimum(w @ losses / (w @ counts), math.log(1e30))), len(texts))
    return replace(found, n=int(counts.sum()))
