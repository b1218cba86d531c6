"""The carry out of the units of a two-digit sum, at MIB's two positions (arXiv 2504.13151) and at its own step."""

from numlever.tasks.task import Task
from numlever.tasks.variables import COLUMNS, Variable


def carry_of(a: int, b: int) -> int:
    return (a % 10 + b % 10) // 10


# Each position hands the carry on to the next, so setting it at any of them moves the answer by ten.
TASK = Task(
    name="mib",
    template="Q: How much is {a} plus {b}? A: ",
    inputs={"a": range(10, 100), "b": range(10, 100)},
    variables={
        "carry_at_b": Variable(carry_of, "b.last"),
        "carry_at_last": Variable(lambda carry_at_b: carry_at_b, "last"),
        "carry_at_tens": Variable(lambda carry_at_last: (0, carry_at_last), COLUMNS),
    },
    answer=lambda a, b, carry_at_tens: a + b + 10 * (carry_at_tens[1] - carry_of(a, b)),
    split_key=lambda a, b: {a, b},
)
