"""Word problems as a task, so that templates, few-shot examples and chat frames work as for any other."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from numlever.errors import NumleverError
from numlever.experiments.reasoning.problems.answers import NEXT_QUESTION, read_reply
from numlever.experiments.reasoning.problems.stories import draw_stories
from numlever.experiments.reasoning.problems.word_problem import WordProblem, WorkedExample
from numlever.experiments.reasoning.settings import BASE_TEMPLATE
from numlever.tasks import AnswerRule, Task
from numlever.tasks.answers.rule import Stop
from numlever.tasks.task import Spans

EXAMPLE_STEPS = (2, 3)
EXAMPLE_DIGITS = (2,)
# A base model has no end of turn. Its solution ends with the line that declares the answer, or at the next question.
SOLUTION_ENDS = re.compile(r"(?i:answer is|####)[^\n\d]{0,20}\d[^\n]*\n|" + NEXT_QUESTION.pattern)


class WordProblems(Task):
    """Problems whose only input is the text of their question. Their answers are given, and not computed."""

    def __post_init__(self) -> None:
        """Checks nothing, as the checks of a task concern a user's inputs and variables."""

    def problem(self, **inputs: Any) -> WordProblem:
        return WordProblem(**inputs)

    def resolve(self, template: str) -> Any:
        pieces = self._pieces(template, "template")
        if not any(name for _, name, _ in pieces):
            raise NumleverError(f"The template {template!r} has no {{question}}. Give one such as {BASE_TEMPLATE!r}.")
        return pieces

    def fill(self, template: str, problem: WordProblem) -> tuple[str, Spans]:
        """Returns the prompt and the place of the question's first character. The solution brings its own space."""
        text, spans = super().fill(template, problem)
        return text.rstrip(" "), {"question": spans["question"][:1]}

    def examples_for(self, problem: WordProblem, count: int, seed: int) -> list[WorkedExample]:
        """Returns built-in problems with their solutions. All problems get the same, so their work is shared."""
        return [example for example in _examples(count + 1, seed) if example.question != problem.question][:count]

    def rule(
        self, problems: Sequence[Any], name: str = "final", chat: bool = False, parse: Any = None, stop: Stop = None
    ) -> AnswerRule:
        """Returns the rule that reads the answer of a whole solution. A chat model ends its turn by itself."""
        ending = stop or (None if chat else SOLUTION_ENDS)
        return AnswerRule.of([0.0], parse or read_reply, ending, final=True, chat=chat, problem=self.problem)


@cache
def _examples(count: int, seed: int) -> list[WorkedExample]:
    stories = draw_stories(count, EXAMPLE_STEPS, EXAMPLE_DIGITS, seed, purpose="examples")
    return [WorkedExample(story.question, story.answer, story.solutions) for story in stories]


TASK = WordProblems("word problems", BASE_TEMPLATE, {"question": ()}, answer=WordProblem)
