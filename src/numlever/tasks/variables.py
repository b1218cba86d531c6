"""The intermediate variables of a task's causal model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

COLUMNS = "column"


@dataclass(frozen=True)
class Variable:
    """An intermediate variable of a task's causal model, with the token position at which to look for it.

    A plain function in `Task(variables=...)` stands for `Variable(function)`.

    Args:
        function: Computes the value from the inputs and variables that its parameters name. It returns a number, a
            string, or None to leave that problem out.
        at: The position at which the variable is probed and intervened on, such as "last" or "b.last". With "column"
            it is a family: `function` returns a tuple with one value for each digit of the answer, from the units
            up, and each value belongs to the generation step that writes its digit.
        group: A name under which the map treats several variables as one.
        kind: For a family, a function of a problem and a column that labels the case in the table by column.

    Example:
        a_wins = numlever.Variable(lambda a, b: a > b, at="b.last")
    """

    function: Callable[..., Any]
    at: str = "last"
    group: str | None = None
    kind: Callable[[Any, int], str] | None = None


class Slot(NamedTuple):
    """Names a variable, or with `column` one member of a family of variables."""

    name: str
    column: int | None = None
