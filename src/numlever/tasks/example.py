"""One problem of any task other than arithmetic."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numlever.errors import unknown
from numlever.tasks.answers.rule import Answer, bare
from numlever.tasks.mechanisms import Values
from numlever.tasks.problem import SPLITS, digit_count

if TYPE_CHECKING:
    from numlever.tasks.task import Task


@dataclass(frozen=True)
class Example:
    """One problem of a task. Its inputs and variables are attributes."""

    task: "Task"
    given: tuple[tuple[str, Any], ...]
    split: str = ""
    question = None  # Unlike a `Problem`, it always uses the run's template.

    def __post_init__(self) -> None:
        if not self.split:
            object.__setattr__(self, "split", self.task.split_of(self))

    def __getattr__(self, name: str) -> Any:
        if "task" not in vars(self) or name not in self.task.names:
            raise AttributeError(f"A problem of this task has no {name!r}.")
        return self.values[name]

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.given)

    def in_split(self, split: str) -> "Example":
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        return self if split == self.split else Example(self.task, self.given, split)

    @property
    def inputs(self) -> Values:
        return dict(self.given)

    @cached_property
    def values(self) -> Values:
        return self.task.evaluate(self.inputs)

    @property
    def answer(self) -> Answer:
        return bare(self.values["answer"])

    @property
    def written(self) -> str:
        """The answer as it follows the prompt."""
        return str(self.values["answer"])

    @property
    def digits(self) -> int:
        """The number of digits in its longest integer input, or 0 if it has none."""
        return max((digit_count(value) for _, value in self.given if type(value) is int), default=0)
