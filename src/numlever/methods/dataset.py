"""Problems as a model is asked them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from numlever.errors import Unavailable
from numlever.tasks import SPLITS, Answer, Prompt, Slot, Task, Wording, interleave
from numlever.tasks.builtin.arithmetic import Arithmetic
from numlever.tasks.mechanisms import Values
from numlever.tasks.prompts import templates


@dataclass(frozen=True, eq=False)
class Dataset:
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
        return np.array([problem.digits for problem in self.problems])

    @cached_property
    def hidden(self) -> list[str]:
        """The operands that the template leaves out."""
        is_templated = isinstance(self.task, Arithmetic) and not all(problem.question for problem in self.problems)
        return templates.hidden(self.wording.template or self.task.template) if is_templated else []

    @property
    def is_numeric(self) -> bool:
        return not isinstance(self.answers[0], str)

    @cached_property
    def digit_tokens(self) -> list[int] | None:
        return digit_tokens(self.tokenizer, self.prompts, self.answers)

    @cached_property
    def column_positions(self) -> list[str]:
        """The step that writes each column. Where that is one step in every answer it goes by the step's name, so
        that its activations are stored and factorised once."""
        backs: dict[int, set[int]] = defaultdict(set)
        for prompt in self.prompts:
            for column, step in enumerate(prompt.columns):
                backs[column].add(step - len(prompt.answer_ids))
        return [f"answer.step[{min(own)}]" if len(own) == 1 else f"answer.column[{k}]" for k, own in backs.items()]

    def position(self, slot: Slot) -> str:
        return self.task.position(slot) if slot.column is None else self.column_positions[slot.column]

    def rows(self, split: str, most: int | None = None) -> list[int]:
        """A cap takes from every length, even if a file is sorted by length."""
        return interleave(self.problems, np.flatnonzero(self.splits == split).tolist())[:most]

    def of(self, problems: Sequence[Any], **wording: Any) -> "Dataset":
        """Other problems, asked in the same way but for these changes."""
        return replace(self, problems=problems, wording=replace(self.wording, **wording))

    def of_another_operation(self, problems: Sequence[Any]) -> "Dataset":
        """In the nearest wording that asks for theirs."""
        return replace(self, problems=problems, wording=self.wording.for_any_operation())

    def ask(self, problem: Any) -> Prompt:
        return self.wording.prompts([problem], self.tokenizer)[0]

    def take(self, rows: Sequence[int]) -> "Dataset":
        return self.of([self.problems[row] for row in rows])

    @property
    def split_fault(self) -> str | None:
        """Why nothing can be fitted, chosen and tested, if nothing can."""
        counts = {split: int((self.splits == split).sum()) for split in SPLITS}
        empty = next((split for split, count in counts.items() if not count), None)
        sizes = ", ".join(f"{count:,} {split}" for split, count in counts.items())
        return f"the {empty} split is empty (the problems are {sizes})" if empty else None

    def require_splits(self) -> None:
        if self.split_fault:
            raise Unavailable(self.split_fault)


def digit_tokens(tokenizer: Any, prompts: Sequence[Prompt], answers: Sequence[Answer]) -> list[int] | None:
    """The tokens of 0 to 9, if these answers are integers that are written with one of them for each digit."""
    tokens = [tokenizer(f"={digit}", add_special_tokens=False)["input_ids"][-1] for digit in range(10)]
    for prompt, answer in zip(prompts, answers, strict=True):
        if not isinstance(answer, int) or [*prompt.answer_ids[answer < 0 :]] != [
            tokens[int(d)] for d in f"{abs(answer)}"
        ]:
            return None
    return tokens if len(set(tokens)) == 10 else None
