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
from numlever.tasks.task import Spans, Task
from numlever.tasks.variables import COLUMNS, Variable

OPERANDS = ("a", "b")


class Arithmetic(Task):
    """Two-operand arithmetic. It has named templates, and `draw_problems` draws its problems by length."""

    draws_by_length = True
    has_repairs = True

    @property
    def shown(self) -> list[str]:
        return list(OPERANDS)

    @property
    def changed_by_donors(self) -> list[str]:
        """The operands, since a donor keeps its problem's operation."""
        return list(OPERANDS)

    def hidden_inputs(self, template: str, problems: Sequence[Problem]) -> list[str]:
        """Returns the operands that the template leaves out, or none if every problem has its own question."""
        if all(problem.question for problem in problems):
            return []
        return templates.hidden(template)

    def problem(self, **inputs: Any) -> Problem:
        return Problem(**inputs)

    def split_of(self, problem: Problem, by: str = "problem") -> str:
        if by not in ("problem", *OPERANDS):
            raise unknown("--split-by", by, ("problem", *OPERANDS))
        return split_of(problem.op, problem.a, problem.b, by)

    def examples_for(self, problem: Problem, count: int, seed: int) -> list[Problem]:
        """Returns few-shot examples with the problem's operation and length.

        Two spare ones are drawn, since the problem itself may be among them in either order.
        """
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
        representatives = {(problem.op, not problem.question): problem for problem in problems}
        for problem in representatives.values():
            self.fill(template, problem)
            self.prefilled(prefill, problem)
        templated_ops = {problem.op for problem in problems if not problem.question}
        return list(template_checks.doubts(template, prefill, templated_ops))


@cache
def _example_pool(op: str, length: int, count: int, seed: int) -> list[Problem]:
    return draw_problems(op, [length], {"train": count}, seed)


def _columns(operand: int, a: int, op: str, b: int) -> Digits | None:
    """Returns an operand's digits, or None if the calculation has a negative number and so no columns."""
    return digits_of(operand) if min(a, b, OPERATIONS[op].apply(a, b)) >= 0 else None


def _carry(op: str, a_digit: Digits | None, b_digit: Digits | None) -> Digits | None:
    """Returns the carry into each column that follows from the operands' digits."""
    if a_digit is None or b_digit is None:
        return None
    return carries_of(op, number_of(a_digit), number_of(b_digit), max(len(a_digit), len(b_digit)))


def _answer_digit(op: str, a_digit: Digits | None, b_digit: Digits | None, carry: Digits | None) -> Digits | None:
    """Returns the answer's digits. A carry that was intervened on counts in its column, and propagates from there."""
    if a_digit is None or b_digit is None:
        return None
    apply = OPERATIONS[op].apply
    carries = zip(carry or (), _carry(op, a_digit, b_digit) or (), strict=True)
    change = sum((given - natural) * 10**column for column, (given, natural) in enumerate(carries))
    answer = apply(number_of(a_digit), number_of(b_digit))
    if change:
        answer = apply(answer, change)
    return digits_of(answer) if answer >= 0 else None


def _answer(a: int, op: str, b: int, a_digit: Digits | None, answer_digit: Digits | None) -> int | None:
    """Returns the answer, or None if an intervention on a digit or a carry takes it below zero."""
    if a_digit is None:
        return OPERATIONS[op].apply(a, b)
    return None if answer_digit is None else number_of(answer_digit)


def carry_kind(problem: Problem, column: int) -> str:
    """Returns "chained" if the column to the right would pass a carry through, and otherwise "direct".

    It passes one through where its digits sum to 9, or in a subtraction where they are equal.
    """
    passes_on = OPERATIONS[problem.op].passes_on
    if column < 2 or passes_on is None:
        return "direct"
    a, b = (number // 10 ** (column - 1) % 10 for number in (problem.a, problem.b))
    return "chained" if passes_on(a) == b else "direct"


def all_nines(a: int) -> dict[str, int]:
    """Returns Zhu et al.'s donor, whose first operand is all nines."""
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
