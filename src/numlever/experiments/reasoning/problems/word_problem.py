"""A word problem, with the solutions that came with it."""

from dataclasses import dataclass, field
from typing import Any

from numlever.tasks import Task

Number = int | float


@dataclass(frozen=True)
class WordProblem:
    """A question in words, which may take any number of steps.

    Attributes:
        question: The whole problem, as it is asked.
        answer: The right answer, or None if it is not known.
        solutions: The worked solutions that came with it. A log of several samples gives one question several.
        split: "test", or "train" for a problem that is held out to take means and to choose a layer.
    """

    question: str
    answer: Number | None = None
    solutions: tuple[str, ...] = ()
    split: str = field(default="test", compare=False)

    digits = 0  # Word problems are not grouped by the length of their numbers.

    def __str__(self) -> str:
        return self.question

    @property
    def task(self) -> Task:
        from numlever.experiments.reasoning.problems.task import TASK  # The task's module imports this one.

        return TASK

    @property
    def inputs(self) -> dict[str, Any]:
        return {"question": self.question}

    @property
    def values(self) -> dict[str, Any]:
        """All that the problem holds, from which a run's identity is hashed."""
        return self.inputs | {"answer": self.answer, "solutions": self.solutions}

    @property
    def written(self) -> str:
        """The bare answer as it would follow the prompt."""
        return f" {self.answer}"


class WorkedExample(WordProblem):
    """A problem that is shown with its solution, before the one that is asked."""

    @property
    def written(self) -> str:
        """Its solution as it follows the prompt."""
        return f" {self.solutions[0]}"
