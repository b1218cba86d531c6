"""Everything that differs between operations."""

import operator
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Operation:
    symbol: str
    apply: Callable[[int, int], int]
    phrase: str  # completes "What is ...?"
    word: str  # stands between the operands
    commutes: bool
    larger_first: bool = False  # generated problems have a > b


OPERATIONS = {
    "add": Operation("+", operator.add, "the sum of {a} and {b}", "plus", commutes=True),
    "sub": Operation("-", operator.sub, "the result of {a} minus {b}", "minus", commutes=False, larger_first=True),
    "mul": Operation("*", operator.mul, "the product of {a} and {b}", "times", commutes=True),
}


def other_operation(op: str) -> str:
    """The one on which to see whether a probe or a repair transfers."""
    return "sub" if op == "add" else "add"
