"""What heads look at and neurons respond to while the model writes right answers, and the logit lens."""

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

OFFSETS = (-2, -1, 0, 1, 2)  # of an input's column from the one that is written; -1 is the column below
FAINT = 0.02


@dataclass(frozen=True)
class Watch:
    """Teacher-forced. Gives each site's activations (rows, steps, width) under its name; and `top` and `chance`
    (layers, rows, steps), which say whether a layer's output, taken through the head, gives the right token, and how
    likely it makes it. Steps past an answer's end are NaN."""

    prompts: Sequence[Prompt]
    sites: Sequence[Site]
    layers: Sequence[int]  # the last block's is the model's own choice
    at: str = "last"  # the answer's steps; any other position stands in for each of them
    arm: Arm = ()

    def key(self, context: str) -> str:
        rows = [(prompt.ids, prompt.answer_ids, prompt.index(self.at)) for prompt in self.prompts]
        return digest("watch", context, rows, list(map(str, self.sites)), list(self.layers), name_of_arm(self.arm))

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        prompts, steps = self.prompts, np.arange(max(len(prompt.answer_ids) for prompt in self.prompts))
        exists = steps < np.array([[len(prompt.answer_ids)] for prompt in prompts])
        places = np.where(exists, steps + [[len(prompt) - 1] for prompt in prompts], -1)
        places = np.hstack([places, [[prompt.index(self.at)] for prompt in prompts]])
        reader = model.reading(prompts, places, [*self.sites, *map(Site, self.layers)], [self.arm])
        shown = steps if self.at == "last" else np.full_like(steps, -1)
        found = {str(site): reader.shaped(site)[0, shown].transpose(0, 1).numpy() for site in self.sites}
        tokens = torch.tensor([token for prompt in prompts for token in prompt.answer_ids])
        top, chance = np.full((2, len(self.layers), *exists.shape), np.nan, dtype=np.float32)

        def judged(cases: np.ndarray, logits: torch.Tensor) -> torch.Tensor:
            right = tokens[cases, None].to(logits.device)
            return torch.hstack([logits.argmax(1, keepdim=True) == right, logits.softmax(1).gather(1, right)])

        for number, layer in enumerate(self.layers):
            outputs = reader.shaped(Site(layer))[0, steps].transpose(0, 1)[torch.from_numpy(exists)]
            top[number][exists], chance[number][exists] = model.unembed(outputs, judged).T.numpy()
        return found | {"top": top, "chance": chance}


def targets(prompts: Sequence[Prompt], steps: int, by_column: bool) -> Iterator[tuple[str, int | None, np.ndarray]]:
    """Yields, for each input and column offset, marks (rows, steps, tokens) on what a head might look at.

    Unless `by_column`, the input is one target, for the first step alone. The first token is never marked: it is an
    attention sink, which heads look at whatever stands there.
    """
    width = max(len(prompt) + len(prompt.answer_ids) for prompt in prompts)
    for name in dict.fromkeys(name for prompt in prompts for name, _ in prompt.spans):
        for offset in OFFSETS if by_column else [None]:
            marks = np.zeros((len(prompts), steps, width), dtype=bool)
            for row, prompt in enumerate(prompts):
                digits = prompt.tokens(name)[::-1]
                if offset is None:
                    marks[row, 0, list(digits)] = True
                    continue
                for column, step in enumerate(prompt.columns):
                    if 0 <= column + offset < len(digits):
                        marks[row, step, digits[column + offset]] = True
            marks[..., 0] = False
            yield name, offset, marks


def sink_marks(prompts: Sequence[Prompt], steps: int, by_column: bool) -> np.ndarray:
    """Returns marks on the first token, at the steps at which `targets` marks the inputs."""
    width = max(len(prompt) + len(prompt.answer_ids) for prompt in prompts)
    marks = np.zeros((len(prompts), steps, width), dtype=bool)
    marks[:, : steps if by_column else 1, 0] = True
    return marks


def weight_on(pattern: np.ndarray, marks: np.ndarray, counts: np.ndarray) -> Estimate:
    """A head's mean weight on the marked tokens, over the steps (rows, steps) that count and have a mark."""
    weights = (np.nan_to_num(pattern) * marks[..., : pattern.shape[-1]]).sum(axis=-1)
    return mean_by_row(weights, counts & marks.any(axis=-1))


def mean_by_row(values: np.ndarray, counts: np.ndarray) -> Estimate:
    """The mean of the `values` (rows, steps) that count. Its interval resamples whole rows."""
    sums, totals = (each[counts.any(axis=1)].sum(axis=1) for each in (np.where(counts, values, 0), counts))
    return bootstrap(lambda weights: weights @ sums / (weights @ totals), len(sums))


def pointed(arm: Arm) -> list[Site]:
    """The heads whose attention weights an arm edits by number, one by one."""
    sites = (edit.site for edit in arm if edit.site.part == "pattern" and edit.site.units is not None)
    return [site._replace(units=int(unit)) for site in sites for unit in np.atleast_1d(site.units)]


def looks(seen: Arrays, heads: Sequence[Site], row: int) -> Iterator[dict[str, Any]]:
    """The weights worth showing of a row that was watched."""
    for site in heads:
        weights = np.nan_to_num(seen[str(site)][row])
        for step, index in np.argwhere(np.abs(weights) >= FAINT).tolist():
            yield {
                "site": str(site._replace(part="head")),
                "step": step,
                "index": index,
                "weight": float(weights[step, index]),
            }
