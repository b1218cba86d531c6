"""A set of problems, with the prompts in which one model is asked them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from numlever.errors import Unavailable
from numlever.tasks import SPLITS, Answer, Prompt, Slot, Task, Wording, interleave
from numlever.tasks.mechanisms import Values


@dataclass(frozen=True, eq=False)
class Dataset:
    """Problems of one task in one wording. Each list or array that it gives has an entry for each problem."""

    task: Task
    problems: Sequence[Any]
    wording: Wording
    tokenizer: Any

    def __len__(self) -> int:
        return len(self.problems)

    @cached_property
    def prompts(self) -> list[Prompt]:
        return self.wording.prompts(self.problems, self.tokenizer)

    @cached_property
    def answers(self) -> list[Answer]:
        return [problem.answer for problem in self.problems]

    @cached_property
    def values(self) -> list[Values]:
        """Each problem's inputs and variables."""
        return [self.task.evaluate(problem.inputs) for problem in self.problems]

    @cached_property
    def splits(self) -> np.ndarray:
        return np.array([problem.split for problem in self.problems])

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each problem's number of digits."""
        return np.array([problem.digits for problem in self.problems])

    @cached_property
    def hidden(self) -> list[str]:
        """The operands that the template leaves out."""
        return self.task.hidden_inputs(self.wording.template or self.task.template, self.problems)

    @property
    def is_numeric(self) -> bool:
        """Whether the answers are numbers, and not words."""
        return not isinstance(self.answers[0], str)

    @cached_property
    def digit_tokens(self) -> list[int] | None:
        """The tokens of 0 to 9, or None unless every answer is an integer with one token for each digit."""
        return digit_tokens(self.tokenizer, self.prompts, self.answers)

    @cached_property
    def column_positions(self) -> list[str]:
        """The position of the step that writes each decimal column.

        A column that has the same step in every answer goes by that step's name, so that its activations are stored and
        factorised only once.
        """
        steps_from_end: dict[int, set[int]] = defaultdict(set)
        for prompt in self.prompts:
            for column, step in enumerate(prompt.columns):
                steps_from_end[column].add(step - len(prompt.answer_ids))
        return [
            f"answer.step[{min(steps)}]" if len(steps) == 1 else f"answer.column[{column}]"
            for column, steps in steps_from_end.items()
        ]

    def position(self, slot: Slot) -> str:
        """Returns the token position at which a variable, or one column of it, is read and edited."""
        return self.task.position(slot) if slot.column is None else self.column_positions[slot.column]

    def rows(self, split: str, most: int | None = None) -> list[int]:
        """Returns up to `most` rows of a split. The lengths take turns, even if a file is sorted by length."""
        return interleave(self.problems, np.flatnonzero(self.splits == split).tolist())[:most]

    def of(self, problems: Sequence[Any], **wording: Any) -> "Dataset":
        """Returns a dataset of other problems in the same wording, but for the changes given as keywords."""
        return replace(self, problems=problems, wording=replace(self.wording, **wording))

    def of_another_operation(self, problems: Sequence[Any]) -> "Dataset":
        """Returns a dataset of problems with another operation, in the nearest wording that can ask for it."""
        return replace(self, problems=problems, wording=self.wording.for_any_operation())

    def ask(self, problem: Any) -> Prompt:
        """Returns the prompt for any one problem, in this dataset's wording."""
        return self.wording.prompts([problem], self.tokenizer)[0]

    def take(self, rows: Sequence[int]) -> "Dataset":
        """Returns a dataset of these rows alone."""
        return self.of([self.problems[row] for row in rows])

    @property
    def split_fault(self) -> str | None:
        """A clause that names an empty split, or None if there are problems to train, validate and test on."""
        counts = {split: int((self.splits == split).sum()) for split in SPLITS}
        empty = next((split for split, count in counts.items() if not count), None)
        sizes = ", ".join(f"{count:,} {split}" for split, count in counts.items())
        return f"the {empty} split is empty (the problems are {sizes})" if empty else None

    def require_splits(self) -> None:
        """Raises `Unavailable` if a split is empty."""
        if self.split_fault:
            raise Unavailable(self.split_fault)


def digit_tokens(tokenizer: Any, prompts: Sequence[Prompt], answers: Sequence[Answer]) -> list[int] | None:
    """Returns the tokens of 0 to 9, or None unless every answer is an integer with one of them for each digit."""
    tokens = [tokenizer(f"={digit}", add_special_tokens=False)["input_ids"][-1] for digit in range(10)]
    for prompt, answer in zip(prompts, answers, strict=True):
        if not isinstance(answer, int):
            return None
        unsigned_ids = prompt.answer_ids[1:] if answer < 0 else prompt.answer_ids
        if list(unsigned_ids) != [tokens[int(digit)] for digit in str(abs(answer))]:
            return None
    return tokens if len(set(tokens)) == 10 else None
