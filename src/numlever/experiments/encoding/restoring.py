"""What the model does when an operand's activation is replaced by that of another value, real or fitted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, cycle, islice
from typing import Any, Self

import numpy as np
import torch

from numlever.engine import Arm
from numlever.methods.clean_run import step_positions
from numlever.methods.dataset import Dataset
from numlever.methods.rng import stream
from numlever.methods.stats.intervals import bootstrap
from numlever.methods.work import Work
from numlever.metrics import Estimate
from numlever.tasks.donors import donors_for

TRIES = 6  # problems that are looked at for each pair that is wanted, at most


@dataclass(frozen=True, eq=False)
class OperandPairs:
    """Problems, and for each a donor that has another answer, and another value in the operand's tokens."""

    bases: Dataset
    donors: Dataset
    operand: str
    dropped: Counter[str] = field(default_factory=Counter)  # how many problems gave no pair, by the reason

    @classmethod
    def drawn(cls, data: Dataset, split: str, operand: str, values: Sequence[int], most: int, seed: int) -> Self:
        """Pairs the first `most` problems of a split with donors. The values take turns as the donor's."""
        bases = data.take(data.rows(split, most))
        order = stream(f"{split} donors", seed).permutation(len(values))
        changes = [{operand: values[turn]} for turn in islice(cycle(order), len(bases))]
        allowed = [row for row, problem in enumerate(bases.problems) if data.task.allows(problem.inputs | changes[row])]
        donors = list(map(donors_for(data.task, bases.problems, changes, seed), allowed))
        dropped = Counter({"the task does not allow the donor": len(bases) - len(allowed)})
        pairs = cls(bases.take(allowed), data.of(donors), operand, dropped)

        prompts = zip(pairs.bases.prompts, pairs.donors.prompts, strict=True)
        is_aligned = [base.tokens(operand) == donor.tokens(operand) for base, donor in prompts]
        pairs = pairs.where(is_aligned, f"the donor's {operand} is cut into other tokens")
        answers = zip(pairs.bases.answers, pairs.donors.answers, strict=True)
        return pairs.where([base != donor for base, donor in answers], "the donor has the same answer")

    def __len__(self) -> int:
        return len(self.bases)

    def take(self, rows: Sequence[int]) -> Self:
        return replace(self, bases=self.bases.take(rows), donors=self.donors.take(rows))

    def where(self, is_kept: Sequence[bool], reason: str) -> Self:
        """Returns the pairs that are kept, and counts the others as dropped for that reason."""
        rows = [row for row, keep in enumerate(is_kept) if keep]
        return replace(self.take(rows), dropped=self.dropped + Counter({reason: len(is_kept) - len(rows)}))

    @cached_property
    def numbers(self) -> list[int]:
        """What is to be written into each problem."""
        return [donor.inputs[self.operand] for donor in self.donors.problems]

    def answered(self, work: Work, most: int) -> Self:
        """Returns the first `most` pairs in which the model gets both the problem and its donor right."""
        is_right: list[bool] = []
        while sum(is_right) < most and len(is_right) < len(self):
            batch = range(len(is_right), min(len(is_right) + 2 * (most - sum(is_right)), len(self)))
            rows = list(batch)
            for side in (self.bases, self.donors):
                asked = side.take(rows)
                (answers,) = work.generate("Answering problems and donors", asked.prompts, [()])
                rows = list(compress(rows, answers.right(asked.answers)))
            is_right += [row in rows for row in batch]
        pairs = self.where(is_right, "the model gets the problem or its donor wrong")
        return pairs.take(range(min(most, len(pairs))))

    def gains(self, work: Work, arms: Sequence[Arm]) -> np.ndarray:
        """(arms, pairs): the rise in the logit of the donor's answer, summed over its teacher-forced tokens."""
        both = zip(self.bases.prompts, self.donors.prompts, strict=True)
        prompts, top = [replace(own, answer_ids=donor.answer_ids) for own, donor in both], work.model.n_layers - 1
        steps, arms = step_positions(prompts)[:-1], [(), *arms]
        read = work.read("Patching codes", prompts, steps, [top], arms)
        outputs = torch.from_numpy(np.array([[read.gather(top, at, arm=k) for at in steps] for k in range(len(arms))]))
        row, step, token = np.array(
            [(k, step, own) for k, p in enumerate(prompts) for step, own in enumerate(p.answer_ids, -len(p.answer_ids))]
        ).T
        tokens, column = np.unique(token, return_inverse=True)
        logits = work.model.unembed(outputs[:, step, row].flatten(end_dim=1), torch.from_numpy(tokens)).numpy()
        logits = logits.reshape(len(arms), len(row), -1)[:, np.arange(len(row)), column]
        return (logits[1:] - logits[0]) @ np.eye(len(prompts))[row]

    def share(self, gains: Any, whole: Any = 1) -> Estimate:
        """The mean of `gains` over that of `whole`. A fit errs alike wherever it writes one value, so the values are
        resampled, each with all its pairs."""
        members = np.array([[written == number for written in self.numbers] for number in dict.fromkeys(self.numbers)])
        above, below = (members @ np.broadcast_to(term, len(self)).astype(float) for term in (gains, whole))
        return replace(bootstrap(lambda weights: weights @ above / (weights @ below), len(members)), n=len(self))
