"""Pairs of prompts that differ in one variable, cut at the step where it decides the next token."""

import secrets
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numlever.errors import NumleverError, unknown
from numlever.methods.circuits.counterfactuals import CounterfactualPair, DonorSearch, Dropped, position_of
from numlever.methods.dataset import Dataset
from numlever.methods.patching import scores_of
from numlever.methods.task_metric import metric_score
from numlever.methods.work import Work
from numlever.runs import digest
from numlever.tasks import Prompt, Task
from numlever.tasks.mechanisms import Mechanism

FEWEST_AT_ONCE = 16


@dataclass(frozen=True)
class CounterfactualPairs:
    items: Sequence[CounterfactualPair]
    at: str  # where components are patched
    metric: Mechanism | None  # the task's own
    tokenizer: Any
    dropped: Mapping[Dropped, int] = field(default_factory=dict)  # the problems that gave no pair, by cause

    def __len__(self) -> int:
        return len(self.items)

    @property
    def prompts(self) -> list[Prompt]:
        return [pair.prompt for pair in self.items]

    @property
    def donors(self) -> list[Prompt]:
        return [pair.donor_prompt for pair in self.items]

    @property
    def contrasts(self) -> int:
        """How many different changes of the inputs the pairs have."""
        return len({pair.contrast for pair in self.items})

    @property
    def problems_tried(self) -> int:
        return len(self) + sum(self.dropped.values())

    @property
    def account(self) -> str:
        """Says how many problems gave a pair, and why the others did not."""
        text = f"{len(self):,} of {self.problems_tried:,} problems gave a pair"
        causes = [f"{count:,} {cause.value}" for cause, count in Counter(self.dropped).most_common()]
        return f"{text} (dropped: {'; '.join(causes)})" if causes else text

    def blocks(self, size: int) -> list["CounterfactualPairs"]:
        return [replace(self, items=self.items[first : first + size]) for first in range(0, len(self), size)]

    def score(self, rows: np.ndarray, logits: Tensor) -> Tensor:
        """Returns the logit of the donor's token less that of the problem's, or the task's metric if it has one."""
        pairs = [self.items[row] for row in rows]
        if self.metric is None:
            tokens = torch.tensor([pair.prompt.answer_ids + pair.donor_prompt.answer_ids for pair in pairs])
            return logits.gather(1, tokens.to(logits.device)).diff()[:, 0]
        scores = [
            metric_score(self.metric, pair.values | {"tokenizer": self.tokenizer}, row_logits)
            for pair, row_logits in zip(pairs, logits, strict=True)
        ]
        if logits.requires_grad and not any(score.requires_grad for score in scores):
            raise NumleverError("A circuit needs the gradient of the task's metric. Give a tensor, not a float.")
        return torch.stack(scores)

    def key(self) -> str:
        """Identifies the pairs and their score. A user's metric may depend on anything, so its key never recurs."""
        if self.metric:
            return secrets.token_hex(16)
        prompts = self.prompts + self.donors
        return digest([(prompt.ids, prompt.answer_ids, prompt.index(self.at)) for prompt in prompts])


def subjects_of(task: Task, given: Sequence[str] | None = None) -> dict[str, list[str]]:
    """Returns the variables under each name that gets a circuit. A task without any has one for its answer."""
    groups = {
        group: names for group, names in task.groups.items() if len({task.variables[name].at for name in names}) == 1
    }
    grouped = {name for names in groups.values() for name in names}
    usual = groups | {name: [name] for name in task.variables if name not in grouped}
    known = usual | {name: [name] for name in [*task.variables, "answer"]}
    for name in set(given or ()) - set(known):
        raise unknown("--variable", name, known)
    return {name: known[name] for name in given or usual or ["answer"]}


def draw_pairs(
    work: Work, data: Dataset, names: Sequence[str], split: str, most: int, seed: int
) -> CounterfactualPairs:
    """Draws one pair for each problem until `most` can be scored. The problems take a family's columns in turn."""
    search = DonorSearch(data, seed)
    candidates = (search.pair(row, names, turn) for turn, row in enumerate(data.rows(split)))
    no_pairs = CounterfactualPairs([], position_of(data.task, names[0]), data.task.mechanism("metric"), data.tokenizer)
    return first_usable(work, no_pairs, candidates, most)


def first_usable(
    work: Work, like: CounterfactualPairs, candidates: Iterator[CounterfactualPair | Dropped], most: int
) -> CounterfactualPairs:
    """Returns the first `most` candidates that can be scored as `like` is, and counts those dropped on the way."""
    kept: list[CounterfactualPair] = []
    dropped: Counter[Dropped] = Counter()
    while len(kept) < most and (block := list(islice(candidates, max(most - len(kept), FEWEST_AT_ONCE)))):
        paired = [candidate for candidate in block if isinstance(candidate, CounterfactualPair)]
        is_usable = iter(_is_usable(work, replace(like, items=paired)) if paired else [])
        for candidate in block:
            if len(kept) == most:
                break
            if isinstance(candidate, Dropped):
                dropped[candidate] += 1
            elif next(is_usable):
                kept.append(candidate)
            else:
                dropped[Dropped.NO_SCORE if like.metric else Dropped.WRONG_TOKEN] += 1
    return replace(like, items=kept, dropped=dropped)


def writes_rightly(work: Work, prompts: Sequence[Prompt]) -> np.ndarray:
    """Returns whether the model's next token after each cut prompt is the right one."""
    fed = [Prompt(prompt.ids) for prompt in prompts]
    chosen = scores_of(work, fed, lambda _, logits: logits.argmax(dim=1), [()], np.ones((1, len(fed)), dtype=bool))
    return chosen[0] == [prompt.answer_ids[0] for prompt in prompts]


def _is_usable(work: Work, pairs: CounterfactualPairs) -> np.ndarray:
    """Both runs of a pair must give the right token, or with a metric, a finite score."""
    prompts = pairs.prompts + pairs.donors
    if pairs.metric is None:
        clean_is_right, donor_is_right = writes_rightly(work, prompts).reshape(2, -1)
        return clean_is_right & donor_is_right
    fed = [Prompt(prompt.ids) for prompt in prompts]
    wanted = np.ones((1, len(fed)), dtype=bool)
    scores = scores_of(work, fed, lambda rows, logits: pairs.score(rows % len(pairs), logits), [()], wanted)
    return np.isfinite(scores).reshape(2, -1).all(axis=0)
