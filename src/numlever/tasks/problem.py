"""An arithmetic problem, and the split that it belongs to."""

import hashlib
import operator
from dataclasses import dataclass, replace
from typing import Any

from numlever.errors import NumleverError, unknown
from numlever.tasks.operations import OPERATIONS

SPLITS = ("train", "val", "test")


def digit_count(number: int) -> int:
    """Returns the number of digits of an integer, without its sign."""
    return len(str(abs(number)))


def split_of(op: str, a: int, b: int, by: str = "problem") -> str:
    """Returns a problem's split. A hash decides it, so no seed or sample size ever moves a problem to another split.

    With `by` "a" or "b" only that operand's value is hashed, so test values never occur in training.
    """
    if by == "problem":
        first, second = sorted((a, b)) if OPERATIONS[op].commutes else (a, b)
        key = f"{op} {first} {second}"
    else:
        key = str(a if by == "a" else b)
    return hashed_split(key)


def hashed_split(key: str) -> str:
    """Returns "train", "val" or "test" from the hash of a key, in the ratio 80/10/10."""
    tenth = int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]) % 10
    return {8: "val", 9: "test"}.get(tenth, "train")


def carries_of(op: str, a: int, b: int, columns: int) -> tuple[int, ...] | None:
    """Returns the carry (or borrow) into each column and into one more, or None for an operation without carries."""
    operation = OPERATIONS[op]
    if not operation.passes_on:
        return None
    place_values = (10**column for column in range(columns + 1))
    return tuple(abs(operation.apply(a % place, b % place) // place) for place in place_values)


@dataclass(frozen=True)
class Problem:
    """An arithmetic problem: two integers and an operation.

    Args:
        a: The first operand.
        b: The second operand.
        op: "add", "sub" or "mul".
        split: "train", "val" or "test". By default, a hash of the problem decides.
        question: A template with `{a}` and `{b}` that this problem uses in place of the run's template.

    Raises:
        NumleverError: If an operand is not an integer, or the operation or the split is unknown.

    Example:
        problem = numlever.Problem(47, 38, "add")
        print(problem.answer)  # 85
        print(problem.carries)  # (0, 1, 0)
    """

    a: int
    b: int
    op: str = "add"
    split: str = ""
    question: str | None = None

    def __post_init__(self) -> None:
        for name in ("a", "b"):
            value = getattr(self, name)
            if isinstance(value, bool) or not hasattr(value, "__index__"):
                raise NumleverError(f"Operand {name} is {value!r}. Give an integer.")
            object.__setattr__(self, name, operator.index(value))  # NumPy's integers would overflow.
        if self.op not in OPERATIONS:
            raise unknown("operation", self.op, OPERATIONS)
        if not self.split:
            object.__setattr__(self, "split", split_of(self.op, self.a, self.b))
        elif self.split not in SPLITS:
            raise unknown("split", self.split, SPLITS)

    def __str__(self) -> str:
        return f"{self.a} {OPERATIONS[self.op].symbol} {self.b}"

    def in_split(self, split: str) -> "Problem":
        """Returns a copy of this problem in the given split: "train", "val" or "test"."""
        return replace(self, split=split)

    @property
    def inputs(self) -> dict[str, Any]:
        """The operands and the operation, by name."""
        return {"a": self.a, "op": self.op, "b": self.b}

    @property
    def written(self) -> str:
        """The answer as it follows the prompt."""
        return str(self.answer)

    @property
    def answer(self) -> int:
        """The correct answer."""
        return OPERATIONS[self.op].apply(self.a, self.b)

    @property
    def digits(self) -> int:
        """The number of digits in the longer operand."""
        return max(digit_count(self.a), digit_count(self.b))

    @property
    def carries(self) -> tuple[int, ...] | None:
        """The carry (or borrow) into each column, from the units to one past the longer operand.

        It is None unless this is a sum or a difference with no negative number in it.
        """
        if min(self.a, self.b, self.answer) < 0:
            return None
        return carries_of(self.op, self.a, self.b, self.digits)
