"""A problem beside its donor (its counterfactual), and the score that tells their two runs apart.

Activation patching, circuits, the encoding and the map's interchange interventions all work on these pairs. They
differ only in how they choose a problem's donor.
"""

import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from numlever.errors import NumleverError
from numlever.methods.dataset import Dataset
from numlever.methods.task_metric import metric_score
from numlever.runs import digest
from numlever.tasks import Prompt, Slot
from numlever.tasks.mechanisms import Mechanism, Values

WHOLE_ANSWER = Slot("answer", None)


@dataclass(frozen=True)
class CounterfactualPair:
    """A problem, which gives the clean run, and the donor whose activations are patched into that run.

    Each prompt's `answer_ids` are the tokens of its right answer that are still to be written.
    """

    row: int  # the problem's row in its dataset
    slot: Slot  # the variable that the donor was chosen to change
    problem: Any
    donor: Any
    prompt: Prompt
    donor_prompt: Prompt
    values: Values  # the problem's inputs and variables
    forced_steps: int = field(default=0, kw_only=True)  # how many tokens of its answer each prompt ends in

    def __getstate__(self) -> dict[str, Any]:
        """A Ray worker gets no problems, as they hold the user's whole task, which it may be unable to import."""
        return vars(self) | {"problem": None, "donor": None}

    def unforced(self, prompt: Prompt) -> Prompt:
        """Returns one of the two prompts as it was asked, with the tokens that were appended as its answer."""
        length = len(prompt) - self.forced_steps
        return Prompt(prompt.ids[:length], prompt.ids[length:], prompt.spans)

    @property
    def contrast(self) -> frozenset[tuple[str, Any]]:
        """The inputs in which the two differ, with both values. It is the same whichever of them is the donor."""
        return frozenset(self.problem.inputs.items() ^ self.donor.inputs.items())

    @property
    def shared_steps(self) -> int:
        """The number of tokens with which both answers begin."""
        steps = 0
        for token, donor_token in zip(self.prompt.answer_ids, self.donor_prompt.answer_ids, strict=False):
            if token != donor_token:
                break
            steps += 1
        return steps

    @property
    def differing_tokens(self) -> tuple[int, int] | None:
        """The problem's and the donor's token at the first step where the answers differ, or None if there is none."""
        step = self.shared_steps
        if step == min(len(self.prompt.answer_ids), len(self.donor_prompt.answer_ids)):
            return None
        return self.prompt.answer_ids[step], self.donor_prompt.answer_ids[step]


@dataclass(frozen=True)
class CounterfactualPairs:
    """Several pairs, with their score and a count of the problems that gave no pair."""

    items: Sequence[CounterfactualPair]
    at: str = "last"  # the position at which a circuit's components are patched, or "all"
    metric: Mechanism | None = None  # the task's metric, if that is the score
    tokenizer: Any = None  # which the metric may ask for
    dropped: Mapping[str, int] = field(default_factory=dict)  # how many problems gave no pair, by cause
    from_file: bool = False  # whether they are the user's own, which count whatever the model answers

    @classmethod
    def of(cls, data: Dataset, rows: Sequence[int], donors: Sequence[Any], slot: Slot = WHOLE_ANSWER) -> Self:
        """Pairs the problems at `rows` with one donor each. The pairs are scored by their logit difference."""
        donor_prompts = data.of(donors).prompts if donors else []
        items = []
        for row, donor, donor_prompt in zip(rows, donors, donor_prompts, strict=True):
            problem = data.problems[row]
            values = data.task.evaluate(problem.inputs)
            items.append(CounterfactualPair(row, slot, problem, donor, data.prompts[row], donor_prompt, values))
        return cls(items, tokenizer=data.tokenizer)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def prompts(self) -> list[Prompt]:
        return [pair.prompt for pair in self.items]

    @property
    def donor_prompts(self) -> list[Prompt]:
        return [pair.donor_prompt for pair in self.items]

    @property
    def contrasts(self) -> int:
        """The number of different changes of the inputs among the pairs."""
        return len({pair.contrast for pair in self.items})

    @property
    def problems_tried(self) -> int:
        return len(self) + sum(self.dropped.values())

    def blocks(self, size: int) -> list[Self]:
        """Returns the pairs in order, cut into blocks of at most `size`."""
        return [replace(self, items=self.items[first : first + size]) for first in range(0, len(self), size)]

    def where(self, is_kept: Sequence[bool], cause: str) -> Self:
        """Returns the pairs that `is_kept` marks, and counts the others that it covers as dropped for that cause."""
        kept = [pair for pair, keep in zip(self.items, is_kept, strict=False) if keep]
        dropped = Counter(self.dropped) + Counter({cause: len(is_kept) - len(kept)})
        return replace(self, items=kept, dropped=dropped)

    def score(self, indices: np.ndarray, logits: Tensor) -> Tensor:
        """Returns the score of each row of `logits`, which belongs to the pair that `indices` names.

        The score is the task's metric if the pairs have one. Otherwise it is the logit difference: the logit of the
        donor's token less that of the problem's, at the first step where they differ, and NaN if they never do.
        For pairs from a file it is the reverse: the logit of the answer less that of the wrong answer.
        """
        if self.metric is None:
            return self._logit_difference(indices, logits)
        scores = [
            metric_score(self.metric, self.items[index].values | {"tokenizer": self.tokenizer}, row_logits)
            for index, row_logits in zip(indices, logits, strict=True)
        ]
        if logits.requires_grad and not any(score.requires_grad for score in scores):
            raise NumleverError("A circuit needs the gradient of the task's metric. Give a tensor, not a float.")
        return torch.stack(scores)

    def key(self) -> str:
        """Returns a hash of the pairs and their score. A metric may depend on anything, so its hash never recurs."""
        if self.metric:
            return secrets.token_hex(16)
        prompts = self.prompts + self.donor_prompts
        places = self.at if self.at == "all" else [prompt.index(self.at) for prompt in prompts]
        return digest([(prompt.ids, prompt.answer_ids) for prompt in prompts], places, self.from_file)

    def _logit_difference(self, indices: np.ndarray, logits: Tensor) -> Tensor:
        tokens = torch.from_numpy(self._differing_tokens[indices]).to(logits.device)
        differences = logits.gather(1, tokens).diff()[:, 0]
        return differences.where(tokens[:, 0] != tokens[:, 1], torch.nan)

    @cached_property
    def _differing_tokens(self) -> np.ndarray:
        """The tokens (pairs, 2) of which the first one's logit is taken from the second's, or token 0 twice."""
        tokens = np.array([pair.differing_tokens or (0, 0) for pair in self.items], dtype=np.int64)
        return tokens[:, ::-1].copy() if self.from_file else tokens
