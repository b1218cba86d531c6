"""Two-operand arithmetic as a task. Its problems are `Problem`s, which files can give too."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from numlever.errors import unknown
from numlever.tasks import limits
from numlever.tasks.columns import Digits, digits_of, number_of
from numlever.tasks.operations import OPERATIONS
from numlever.tasks.problem import Problem, carries_of, digit_count, split_of
from numlever.tasks.prompts import template_checks, templates
from numlever.tasks.sampling import draw_problems
from numlever.tasks.task import COLUMNS, Spans, Task, Variable

OPERANDS = ("a", "b")


class Arithmetic(Task):
    """It has named templates, and its problems are drawn by length, with `draw_problems`."""

    @property
    def shown(self) -> list[str]:
        return list(OPERANDS)

    def problem(self, **inputs: Any) -> Problem:
        return Problem(**inputs)

    def split_of(self, problem: Problem, by: str = "problem") -> str:
        if by not in ("problem", *OPERANDS):
            raise unknown("--split-by", by, ("problem", *OPERANDS))
        return split_of(problem.op, problem.a, problem.b, by)

    def examples_for(self, problem: Problem, count: int, seed: int) -> list[Problem]:
        """Of the problem's own operation and length. Two are spare, for the problem itself in either order."""
        pool = _example_pool(problem.op, problem.digits, count + 2, seed)
        return [shot for shot in pool if {shot.a, shot.b} != {problem.a, problem.b}][:count]

    def resolve(self, template: str) -> str:
        return templates.resolve(template)

    def fill(self, template: str, problem: Problem) -> tuple[str, Spans]:
        if not problem.question:
            template_checks.require_operation(template, problem)
        return templates.fill(template, problem)

    def prefilled(self, prefill: str, problem: Problem) -> str:
        template_checks.require_operation(prefill, problem, "prefill")
        return templates.prefilled(prefill, problem)

    def doubts(self, template: str, prefill: str, problems: Sequence[Problem]) -> list[str]:
        for problem in {(each.op, not each.question): each for each in problems}.values():
            self.fill(template, problem)
            self.prefilled(prefill, problem)
        return list(template_checks.doubts(template, prefill, {each.op for each in problems if not each.question}))


@cache
def _example_pool(op: str, length: int, count: int, seed: int) -> list[Problem]:
    return draw_problems(op, [length], {"train": count}, seed)


def _columns(operand: int, a: int, op: str, b: int) -> Digits | None:
    """A calculation with a negative number in it has no columns."""
    return digits_of(operand) if min(a, b, OPERATIONS[op].apply(a, b)) >= 0 else None


def _carry(op: str, a_digit: Digits | None, b_digit: Digits | None) -> Digits | None:
    if a_digit is None or b_digit is None:
        return None
    return carries_of(op, number_of(a_digit), number_of(b_digit), max(len(a_digit), len(b_digit)))


def _answer_digit(op: str, a_digit: Digits | None, b_digit: Digits | None, carry: Digits | None) -> Digits | None:
    """A carry other than the one that the digits give counts in its own column, and runs on from there."""
    if a_digit is None or b_digit is None:
        return None
    apply, pairs = OPERATIONS[op].apply, zip(carry or (), _carry(op, a_digit, b_digit) or (), strict=True)
    extra = sum((given - due) * 10**column for column, (given, due) in enumerate(pairs))
    answer = apply(number_of(a_digit), number_of(b_digit))
    answer = apply(answer, extra) if extra else answer
    return digits_of(answer) if answer >= 0 else None


def _answer(a: int, op: str, b: int, a_digit: Digits | None, answer_digit: Digits | None) -> int | None:
    """None if a changed digit or carry takes a calculation in columns below zero."""
    if a_digit is None:
        return OPERATIONS[op].apply(a, b)
    return None if answer_digit is None else number_of(answer_digit)


def carry_kind(problem: Problem, column: int) -> str:
    """A chained carry depends on more than the column below: that sums to 9, or its digits cancel."""
    passes_on = OPERATIONS[problem.op].passes_on
    if column < 2 or passes_on is None:
        return "direct"
    a, b = (number // 10 ** (column - 1) % 10 for number in (problem.a, problem.b))
    return "chained" if passes_on(a) == b else "direct"


def all_nines(a: int) -> dict[str, int]:
    """The paper's donor."""
    return {"a": (10 ** digit_count(a) - 1) * (-1 if a < 0 else 1)}


VARIABLES = {
    "a_digit": Variable(lambda a, op, b: _columns(a, a, op, b), COLUMNS, group="operand_digit"),
    "b_digit": Variable(lambda a, op, b: _columns(b, a, op, b), COLUMNS, group="operand_digit"),
    "carry": Variable(_carry, COLUMNS, kind=carry_kind),
    "answer_digit": Variable(_answer_digit, COLUMNS),
}

TASK = Arithmetic(
    "arithmetic",
    "question",
    {"a": range(10**limits.DIGITS), "op": list(OPERATIONS), "b": range(10**limits.DIGITS)},
    variables=VARIABLES,
    answer=_answer,
    donor=all_nines,
)
