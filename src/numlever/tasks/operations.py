"""The arithmetic operations, and everything that differs between them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Operation:
    """An arithmetic operation on two integers.

    Attributes:
        symbol: Its sign, such as "+".
        apply: Computes its result.
        phrase: The words that complete "What is ...?".
        word: The word that stands between the operands, such as "plus".
        commutes: Whether the order of the operands is irrelevant.
        larger_first: Whether generated problems have a > b.
        passes_on: Given a digit of a, returns the digit of b with which a carry passes through that column.
            It is None for an operation without carries.
    """

    symbol: str
    apply: Callable[[int, int], int]
    phrase: str
    word: str
    commutes: bool
    larger_first: bool = False
    passes_on: Callable[[int], int] | None = None


OPERATIONS = {
    "add": Operation("+", operator.add, "the sum of {a} and {b}", "plus", commutes=True, passes_on=lambda a: 9 - a),
    "sub": Operation(
        "-",
        operator.sub,
        "the result of {a} minus {b}",
        "minus",
        commutes=False,
        larger_first=True,
        passes_on=lambda a: a,
    ),
    "mul": Operation("*", operator.mul, "the product of {a} and {b}", "times", commutes=True),
}


def other_operation(op: str) -> str:
    """Returns the operation on which to test whether a probe or a repair for `op` transfers."""
    return "sub" if op == "add" else "add"
