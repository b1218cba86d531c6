"""Sums of three to five operands, in which a carry can exceed 1."""

from collections.abc import Callable, Sequence
from functools import cache
from inspect import Parameter, Signature
from typing import Any

from numlever.errors import NumleverError
from numlever.tasks.columns import Digits, digits_of, number_of
from numlever.tasks.task import Task
from numlever.tasks.variables import COLUMNS, Variable


class Sums(Task):
    """A sum of several operands. Its inputs are the operands, so each column has a carry potential."""


def potential(operands: Sequence[int], column: int) -> float:
    """Returns the carry potential of Wen et al., whose whole part is the carry.

    It is the sum of the columns to the right, in units of this column.
    """
    return sum(operand % 10**column for operand in operands) / 10**column


def _carry(*operands: Digits) -> Digits:
    """Returns the carry into each column, and into one more."""
    carries = [0]
    for column in zip(*operands, strict=True):
        carries.append((sum(column) + carries[-1]) // 10)
    return tuple(carries)


def _answer_digit(carry: Digits, *operands: Digits) -> Digits:
    """A carry other than the one that the digits give counts in its own column, and runs on from there."""
    pairs = enumerate(zip(carry, _carry(*operands), strict=True))
    return digits_of(sum(map(number_of, operands)) + sum((given - due) * 10**column for column, (given, due) in pairs))


def _of(names: Sequence[str], function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function` with parameters called `names`, from which a task tells what it depends on."""

    def named(**values: Any) -> Any:
        return function(*(values[name] for name in names))

    named.__signature__ = Signature([Parameter(name, Parameter.KEYWORD_ONLY) for name in names])  # type: ignore[attr-defined]
    return named


@cache
def _sums(operands: int, length: int) -> Sums:
    """Returns the task of adding `operands` numbers of `length` digits each."""
    names = list("abcde"[:operands])
    families = [f"{name}_digit" for name in names]
    variables = {
        f"{operand}_digit": Variable(_of([operand], digits_of), COLUMNS, group="operand_digit") for operand in names
    }
    variables["carry"] = Variable(_of(families, _carry), COLUMNS)
    variables["answer_digit"] = Variable(_of(["carry", *families], _answer_digit), COLUMNS)
    return Sums(
        "sums",
        f"Question: What is {' + '.join(f'{{{name}}}' for name in names)}?\nAnswer: ",
        dict.fromkeys(names, range(10 ** (length - 1), 10**length)),
        variables=variables,
        answer=lambda answer_digit: number_of(answer_digit),
        split_key=_of(names, lambda *values: sorted(values)),
    )


def TASK(operands: int = 3, digits: Sequence[int] = (3,)) -> Sums:
    """Returns the task that `--operands` and `--digits` describe."""
    if len(digits) > 1:
        raise NumleverError("The operands of sums have one length. Give --digits a single number.")
    return _sums(operands, digits[0])
