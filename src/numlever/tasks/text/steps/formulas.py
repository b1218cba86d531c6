"""Evaluates an expression exactly. No text is run as code, and no value may grow without bound."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from numlever.tasks.text.steps.tokens import Token, TokenKind

MOST_BITS = 14_000  # An expression with a larger value on the way is not evaluated.
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "of": 2, "negate": 4, "^": 5}
_BAR_PRECEDENCE = 3
# Where a percentage is added or subtracted, it may be one of the value before it.
_RELATIVE: dict[tuple[int | str, int | str], int | str] = {("%", "+"): "raise by", ("%", "-"): "lower by"}


@dataclass(frozen=True)
class Formula:
    """An expression without its operands, in postfix order.

    Attributes:
        program: Each item is an operand's index or an operation.
        scale: The value is multiplied by this, which is 100 where the result is written as a percentage.
    """

    program: tuple[int | str, ...]
    scale: int = 1

    def evaluate(self, operands: Sequence[Fraction]) -> Fraction | None:
        """Returns the exact value, or None if it is undefined, not rational or too large."""
        stack: list[Fraction] = []
        for item in self.program:
            if isinstance(item, int):
                stack.append(operands[item])
            elif item == "negate":
                stack[-1] = -stack[-1]
            elif item == "%":
                stack[-1] /= 100
            else:
                right = stack.pop()
                value = _operate(item, stack.pop(), right)
                if value is None or _bits(value) > MOST_BITS:
                    return None
                stack.append(value)
        return stack[0] * self.scale


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _operate(operation: str, left: Fraction, right: Fraction) -> Fraction | None:
    match operation:
        case "+":
            return left + right
        case "-":
            return left - right
        case "raise by":
            return left * (1 + right)
        case "lower by":
            return left * (1 - right)
        case "/":
            return left / right if right else None
        case "^":
            is_defined = right.denominator == 1 and (left != 0 or right > 0)
            return left ** int(right) if is_defined and abs(right) * _bits(left) <= 2 * MOST_BITS else None
    return left * right


def formulas_of(terms: Sequence[Token], gives_percentage: bool) -> list[Formula]:
    """Returns the formulas that a well-formed expression may stand for, the usual one first.

    "6 / 3/4" may divide by a fraction, and "50 + 10%" may add a tenth of 50. In "20 + 30 = 50%" and ".25 * 100 = 25%"
    the percent sign is a mere unit.
    """
    programs = dict.fromkeys([_postfix(terms, bars_bind=True), _postfix(terms, bars_bind=False)])
    formulas = []
    for program in programs:
        formulas.append(Formula(program, 100 if gives_percentage else 1))
        only_percentages = program.count("%") == sum(isinstance(item, int) for item in program)
        if gives_percentage or (only_percentages and not {"*", "/", "of"} & set(program)):
            formulas.append(Formula(tuple(item for item in program if item != "%")))
        if "%" in program and not only_percentages:
            formulas.append(Formula((program[0], *(_RELATIVE.get(pair, pair[1]) for pair in pairwise(program)))))
    return list(dict.fromkeys(formulas))


def _postfix(terms: Sequence[Token], bars_bind: bool) -> tuple[int | str, ...]:
    """Orders an expression by Dijkstra's shunting yard, which needs no recursion however deep the brackets are."""
    program: list[int | str] = []
    waiting: list[tuple[str, int]] = []  # These are operations and open brackets, each with its precedence.
    operand_count = 0
    previous_kind = TokenKind.OPEN
    for term in terms:
        if term.kind is TokenKind.NUMBER:
            program.append(operand_count)
            operand_count += 1
        elif term.kind is TokenKind.PERCENT:
            program.append("%")
        elif term.kind is TokenKind.OPEN:
            waiting.append(("(", 0))
        elif term.kind is TokenKind.CLOSE:
            while (operation := waiting.pop()[0]) != "(":
                program.append(operation)
        elif previous_kind in (TokenKind.OPEN, TokenKind.OPERATOR):
            waiting.append(("negate", _PRECEDENCE["negate"]))
        else:
            precedence = _BAR_PRECEDENCE if term.is_bar and bars_bind else _PRECEDENCE[term.text]
            while waiting and term.text != "^" and waiting[-1][1] >= precedence:
                program.append(waiting.pop()[0])
            waiting.append((term.text, precedence))
        previous_kind = term.kind
    return (*program, *(operation for operation, _ in reversed(waiting)))
