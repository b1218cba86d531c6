"""Finds the calculations that a text states, and checks each.

The text passes through `tokens`, `senses` and `chains`, which pairs `expressions` with `results` for `judging`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from numlever.errors import NumleverError
from numlever.tasks.text.steps.chains import JudgedEquation, judged_equations
from numlever.tasks.text.steps.formulas import Formula


@dataclass(frozen=True)
class StatedStep:
    """A calculation that a text states, such as "9 x $2 = $18".

    Attributes:
        expression: What stands before the equals sign, as written.
        operands: Its numbers as written, so that "20%" is 20. "3/4" is two operands, and "2 1/2" is one.
        result: The stated result as written. "3/4" is one number here.
        span: The start of the expression and the end of the result, in characters of the text.
        correct: Whether the result is the expression's value, exactly or rounded to the places shown. It is None where
            that cannot be told.
        operator: "add", "sub", "mul", "div" or "pow" where the expression has only that one, and otherwise "mixed".
        operand_spans: Where each operand stands in the text.
        result_span: Where the result stands.
    """

    expression: str
    operands: tuple[Fraction, ...]
    result: Fraction
    span: tuple[int, int]
    correct: bool | None
    operator: str
    operand_spans: tuple[tuple[int, int], ...]
    result_span: tuple[int, int]
    formula: Formula = field(repr=False)

    def evaluate(self, operands: Sequence[Fraction | int] | None = None) -> Fraction | None:
        """Calculates the expression exactly, with its own operands or with others in their places.

        Args:
            operands: One value for each operand, as it would be written.

        Returns:
            The value as its result would be written, so 25 for "25%". It is None after a division by zero, and for a
            power that is not rational or has thousands of digits.

        Example:
            (step,) = numlever.find_steps("20% of 50 = 10")
            step.evaluate([30, 50])  # 15
        """
        if operands is None:
            operands = self.operands
        if len(operands) != len(self.operands):
            raise NumleverError(
                f"{self.expression!r} has {len(self.operands)} operands, but {len(operands)} were given."
            )
        return self.formula.evaluate([Fraction(operand) for operand in operands])


def find_steps(text: str) -> list[StatedStep]:
    """Finds each calculation that a text states, and checks its result.

    It reads plain text, Markdown and LaTeX, with units, currency, percentages and fractions. It never runs the text as
    code, and its time is linear in the text's length.

    Args:
        text: Any text, such as a worked solution.

    Returns:
        The steps, in order. A chain such as "2 * (3 + 4) = 2 * 7 = 14" has a step for each expression. An equation
        with an unknown is no step.

    Example:
        steps = numlever.find_steps("She has 16 - 3 - 4 = 9 eggs, and makes 9 x $2 = $19.")
        [(step.expression, step.correct) for step in steps]  # [("16 - 3 - 4", True), ("9 x $2", False)]
    """
    if not isinstance(text, str):
        raise NumleverError(f"find_steps takes one text, such as '3 + 4 = 7', and not a {type(text).__name__}.")
    return [_as_step(judged) for judged in judged_equations(text)]


def _as_step(judged: JudgedEquation) -> StatedStep:
    equation = judged.equation
    expression = equation.expression
    written = equation.text[expression.start : expression.end]
    unclosed = written.count("{") - written.count("}")
    if unclosed > 0 and equation.text.startswith("}" * unclosed, expression.end):
        written += "}" * unclosed
    operator, *other_operators = expression.operators
    return StatedStep(
        expression=written,
        operands=tuple(equation.operands),
        result=equation.result.value,
        span=(expression.start, equation.result.span[1]),
        correct=judged.correct,
        operator="mixed" if other_operators else operator,
        operand_spans=tuple((operand.start, operand.end) for operand in expression.operands),
        result_span=equation.result.span,
        formula=judged.formula,
    )
