"""Reads attention patterns, neurons and the logit lens while the model is teacher-forced with the right answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from numlever.engine import Arm, StopRule
from numlever.engine.edits import name_of_arm
from numlever.engine.sites import Site
from numlever.methods.stats.intervals import bootstrap
from numlever.metrics import Estimate
from numlever.model import Model
from numlever.runs import Arrays, digest
from numlever.tasks import Prompt

COLUMN_OFFSETS = (-2, -1, 0, 1, 2)  # an input's column less the column that is written; -1 is the column below
LEAST_WEIGHT_SHOWN = 0.02


@dataclass(frozen=True)
class TeacherForcedReading:
    """A unit of work that reads sites and the logit lens at each step of the teacher-forced right answers.

    Its result has each site's activations (rows, steps, width) under the site's name, and two arrays of the logit lens
    (layers, rows, steps): `top` says whether the right token leads, and `chance` is that token's probability.
    Steps past the end of an answer are NaN.
    """

    prompts: Sequence[Prompt]
    sites: Sequence[Site]
    layers: Sequence[int]  # for the logit lens, which at the last layer gives the model's own output
    at: str = "last"  # "last" reads the sites at each step; any other position is read in place of every step
    arm: Arm = ()

    def key(self, context: str) -> str:
        rows = [(prompt.ids, prompt.answer_ids, prompt.index(self.at)) for prompt in self.prompts]
        read = list(map(str, self.sites)), list(self.layers), self.at == "last"
        return digest("watch", context, rows, read, name_of_arm(self.arm))

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        prompts = self.prompts
        steps = np.arange(max(len(prompt.answer_ids) for prompt in prompts))
        has_step = steps < np.array([[len(prompt.answer_ids)] for prompt in prompts])
        step_positions = np.where(has_step, steps + [[len(prompt) - 1] for prompt in prompts], -1)
        positions = np.hstack([step_positions, [[prompt.index(self.at)] for prompt in prompts]])
        reader = model.reading(prompts, positions, [*self.sites, *map(Site, self.layers)], [self.arm])
        shown = steps if self.at == "last" else np.full_like(steps, -1)
        activations = {str(site): reader.shaped(site)[0, shown].transpose(0, 1).numpy() for site in self.sites}

        right_tokens = torch.tensor([token for prompt in prompts for token in prompt.answer_ids])

        def lead_and_probability(indices: np.ndarray, logits: torch.Tensor) -> torch.Tensor:
            tokens = right_tokens[indices, None].to(logits.device)
            return torch.hstack([logits.argmax(1, keepdim=True) == tokens, logits.softmax(1).gather(1, tokens)])

        leads = np.full((len(self.layers), *has_step.shape), np.nan, dtype=np.float32)
        probabilities = np.full_like(leads, np.nan)
        for index, layer in enumerate(self.layers):
            residual = reader.shaped(Site(layer))[0, steps].transpose(0, 1)[torch.from_numpy(has_step)]
            lens = model.unembed(residual, lead_and_probability).numpy()
            leads[index][has_step] = lens[:, 0]
            probabilities[index][has_step] = lens[:, 1]
        return activations | {"top": leads, "chance": probabilities}


def targets(prompts: Sequence[Prompt], steps: int, by_column: bool) -> Iterator[tuple[str, int | None, np.ndarray]]:
    """Yields an input's name, a column offset, and a mask (rows, steps, tokens) of the digits at that offset.

    Unless `by_column`, the offset is None and the mask covers the whole input, at the first step alone. The first token
    is never marked: it is an attention sink, to which heads attend whatever stands there.
    """
    for name in dict.fromkeys(name for prompt in prompts for name, _ in prompt.spans):
        for offset in COLUMN_OFFSETS if by_column else [None]:
            marks = _no_marks(prompts, steps)
            for row, prompt in enumerate(prompts):
                token_of_column = prompt.tokens(name)[::-1]
                if offset is None:
                    marks[row, 0, list(token_of_column)] = True
                    continue
                for column, step in enumerate(prompt.columns):
                    if 0 <= column + offset < len(token_of_column):
                        marks[row, step, token_of_column[column + offset]] = True
            marks[..., 0] = False
            yield name, offset, marks


def sink_marks(prompts: Sequence[Prompt], steps: int, by_column: bool) -> np.ndarray:
    """Returns a mask (rows, steps, tokens) of the first token, at the steps at which `targets` marks the inputs."""
    marks = _no_marks(prompts, steps)
    marked_steps = steps if by_column else 1
    marks[:, :marked_steps, 0] = True
    return marks


def _no_marks(prompts: Sequence[Prompt], steps: int) -> np.ndarray:
    tokens = max(len(prompt) + len(prompt.answer_ids) for prompt in prompts)
    return np.zeros((len(prompts), steps, tokens), dtype=bool)


def weight_on(pattern: np.ndarray, marks: np.ndarray, is_counted: np.ndarray) -> Estimate:
    """Returns a head's mean attention to the marked tokens, over the steps that have a mark and are counted."""
    weights = (np.nan_to_num(pattern) * marks[..., : pattern.shape[-1]]).sum(axis=-1)
    return mean_by_row(weights, is_counted & marks.any(axis=-1))


def mean_by_row(values: np.ndarray, is_counted: np.ndarray) -> Estimate:
    """Returns the mean of the counted `values` (rows, steps), with an interval that resamples whole rows."""
    rows = is_counted.any(axis=1)
    sums = np.where(is_counted, values, 0)[rows].sum(axis=1)
    counts = is_counted[rows].sum(axis=1)
    return bootstrap(lambda weights: weights @ sums / (weights @ counts), len(sums))


def pointed(arm: Arm) -> list[Site]:
    """Returns the pattern site of each single head whose attention pattern the arm edits by the head's number."""
    sites = (edit.site for edit in arm if edit.site.part == "pattern" and edit.site.units is not None)
    return [site._replace(units=int(unit)) for site in sites for unit in np.atleast_1d(site.units)]


def looks(watched: Arrays, heads: Sequence[Site], row: int) -> Iterator[dict[str, Any]]:
    """Yields a table row for each attention weight of one problem's reading that is large enough to show."""
    for site in heads:
        weights = np.nan_to_num(watched[str(site)][row])
        for step, index in np.argwhere(np.abs(weights) >= LEAST_WEIGHT_SHOWN).tolist():
            yield {
                "site": str(site._replace(part="head")),
                "step": step,
                "index": index,
                "weight": float(weights[step, index]),
            }
