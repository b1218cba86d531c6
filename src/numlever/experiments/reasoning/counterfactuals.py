"""Picks, in a solution, a used result to change and an unused number as its control, and new values for both."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

from numlever.engine.token_text import Continuations
from numlever.experiments.reasoning.problems.answers import as_number
from numlever.experiments.reasoning.problems.word_problem import Number
from numlever.experiments.reasoning.solutions import Solution
from numlever.experiments.reasoning.working import Working
from numlever.tasks.text.numbers import WrittenNumber

TRIES = 200  # So many values are drawn for a number before it is given up.


@dataclass(frozen=True)
class Change:
    """A number of a solution, written with another value in as many tokens.

    Attributes:
        number: The number as it stands in the solution.
        text: What is written in its place.
        tokens: The indices of its tokens in the solution's trace.
        ids: The tokens that take their place.
    """

    number: WrittenNumber
    text: str
    tokens: tuple[int, ...]
    ids: tuple[int, ...]

    def in_ids(self, ids: tuple[int, ...]) -> tuple[int, ...]:
        """Returns the trace's tokens, or its first ones, with the change made."""
        return ids[: self.tokens[0]] + self.ids + ids[self.tokens[-1] + 1 :]

    def in_text(self, text: str) -> str:
        """Returns the solution's text, or its beginning, with the change made."""
        start, end = self.number.span
        return text[:start] + self.text + text[end:]


@dataclass(frozen=True)
class Counterfactual:
    """Two changes of one step, after either of which the model writes the rest of the solution again.

    Both make the step false. They differ only in whether later steps use the number that is changed.

    Attributes:
        solution: The solution.
        step: The index of the step.
        result: The change of its result.
        control: The change of one of its operands, which no later step uses. The result stays as it was.
        expected: The answer that the solution's own later steps give with the changed result.
    """

    solution: Solution
    step: int
    result: Change
    control: Change
    expected: Number

    @property
    def ids(self) -> tuple[int, ...]:
        """The unchanged tokens that the model is fed. They end one token after the result, which closes that number."""
        return self.solution.trace.ids[: self.result.tokens[-1] + 2]

    @property
    def text(self) -> str:
        """The beginning of the solution that those tokens hold."""
        return self.solution.text_of(self.solution.trace.prompt_length, len(self.ids))


def draw_counterfactual(solution: Solution, continuations: Continuations, seed: int) -> Counterfactual | None:
    """Returns the changes of a random step among those that allow both, or None if no step does."""
    working = solution.working
    rng = random.Random(f"{seed} {working.question} {working.text}")
    steps = list(working.changeable_steps())
    rng.shuffle(steps)
    for step in steps:
        changed_results = _changed_results(solution, step, continuations, rng)
        controls = (
            change
            for operand in working.unused_operands(step)
            for value in _values_like(operand, working, rng)
            if (change := _rewritten(solution, operand, value, continuations))
        )
        for (result, expected), control in islice(zip(changed_results, controls, strict=False), 1):
            return Counterfactual(solution, step, result, control, expected)
    return None


def _changed_results(
    solution: Solution, step: int, continuations: Continuations, rng: random.Random
) -> Iterator[tuple[Change, Number]]:
    """Yields changes of a step's result, each with the answer that follows from it.

    Later results keep their sign and need no more decimals, so that the solution's plan still makes sense. The new
    answer stands nowhere in the text, so that it cannot be copied.
    """
    working = solution.working
    number = working.numbers.get(working.steps[step].result_span)
    if number is None or number.in_words or working.answer_step is None:
        return
    for value in _values_like(number, working, rng):
        results = working.results_if(step, value)
        if results is None or not all(_is_alike(working, index, new) for index, new in results.items()):
            continue
        answer = results[working.answer_step]
        if answer not in working.values | {value} and (change := _rewritten(solution, number, value, continuations)):
            yield change, as_number(answer)


def _values_like(number: WrittenNumber, working: Working, rng: random.Random) -> Iterator[Fraction]:
    """Yields random values that the text lacks, with the number's sign, length and final zeros.

    Calculating with them is then about as hard: 4,500 may become 7,200, but not 7,283.
    """
    significant_digits = re.sub(r"\D", "", number.text).strip("0")
    if not significant_digits or not significant_digits.isascii():
        return
    unit = number.value / int(significant_digits)
    for _ in range(TRIES):
        digits = rng.randrange(10 ** (len(significant_digits) - 1), 10 ** len(significant_digits))
        if digits % 10 and digits * unit not in working.values:
            yield digits * unit


def _is_alike(working: Working, index: int, new: Fraction) -> bool:
    """Returns whether a step's new result has the sign of its old one, and can be written with as many decimals."""
    step = working.steps[index]
    written = working.numbers.get(step.result_span)
    places = written.places if written else 0
    return new * step.result > 0 and (new * 10**places).denominator == 1


def _rewritten(
    solution: Solution, number: WrittenNumber, value: Fraction, continuations: Continuations
) -> Change | None:
    """Returns the change of a number to a value, or None if that would take another number of tokens."""
    tokens = solution.tokens_of(number.span)
    trace = solution.trace
    text = number.rewritten(value)
    # The number's first and last token may hold other characters too, such as a space.
    start = len(solution.text_of(trace.prompt_length, tokens[0]))
    end = start + len(solution.text_of(tokens[0], tokens[-1] + 1))
    ids = continuations.ids(trace.reply[start : number.span[0]] + text + trace.reply[number.span[1] : end])
    return Change(number, text, tokens, ids) if len(ids) == len(tokens) else None
