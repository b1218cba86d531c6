"""Draws fresh problems: ordinary ones, ones whose carries are hard to tell, and long chains of carries."""

import random

from numlever.errors import Unavailable
from numlever.tasks import OPERATIONS, Problem, split_of
from numlever.tasks.problem import digit_count

TRIES = 1000


def fresh_problem(like: Problem, split_by: str, hardness: float, rng: random.Random, keep_a: bool = False) -> Problem:
    """Returns a training problem with the lengths and the operation of `like`.

    The share `hardness` of its columns is on the brink of a carry. With `keep_a` it has the same first operand as
    `like`, unless hardly any second operand goes with that.
    """
    can_be_hard = OPERATIONS[like.op].passes_on is not None
    for attempt in range(TRIES):
        a = _random_number(digit_count(like.a), rng)
        b = _random_number(digit_count(like.b), rng)
        if keep_a and attempt < TRIES // 2:
            a = like.a
        for column in range(like.digits):
            if can_be_hard and rng.random() < hardness:
                a, b = _with_hard_column(like.op, a, b, 10**column, rng)
        if _may_be_fitted(like.op, a, b, split_by):
            return Problem(a, b, like.op)
    raise Unavailable(f"there are no {like.digits}-digit training problems")


def _random_number(length: int, rng: random.Random) -> int:
    return rng.randrange(10 ** (length - 1), 10**length)


def _with_hard_column(op: str, a: int, b: int, place: int, rng: random.Random) -> tuple[int, int]:
    """Returns the operands with one digit changed, so that the column of this place value is on the brink of a carry.

    Such a column only just carries or only just fails to, counting what it gets from the right: its digit in the
    answer is 0 or 9. The operands stay as they are if no digit does that.
    """
    operation = OPERATIONS[op]
    passes_on = operation.passes_on
    assert passes_on is not None
    a_digit = a // place % 10
    if place > b:  # The second operand has no digit here, so that of the first is set.
        new_digit = next(digit for digit in range(10) if passes_on(digit) == 0)
        lowest_digit = 1 if a < 10 * place else 0  # A number cannot begin with 0.
        return a + (max(new_digit, lowest_digit) - a_digit) * place, b
    carry_in = operation.apply(a % place, b % place) not in range(place)
    new_digit = passes_on(a_digit) - carry_in + rng.randrange(2)
    lowest_digit = 1 if b < 10 * place else 0
    if new_digit not in range(lowest_digit, 10):
        return a, b
    b_digit = b // place % 10
    return a, b + (new_digit - b_digit) * place


def _may_be_fitted(op: str, a: int, b: int, split_by: str) -> bool:
    """Returns whether a problem is a valid one of the training split, in each order that has the same answer."""
    orders = [(a, b), (b, a)] if OPERATIONS[op].commutes else [(a, b)]
    splits = {split_of(op, *operands, by) for operands in orders for by in ("problem", split_by)}
    return splits == {"train"} and (a > b or not OPERATIONS[op].larger_first)


def carry_chains(length: int, count: int, seed: int, split_by: str = "problem") -> list[Problem]:
    """Returns test sums whose units carry, and in which every other column but the top one adds up to 9."""
    rng = random.Random(f"{seed} chains")
    chains: dict[Problem, None] = {}
    for _ in range(100 * count):
        units = rng.randint(1, 9)
        middle = [rng.randint(0, 9) for _ in range(length - 2)]
        a_digits = [rng.randint(1, 9), *middle, units]
        b_digits = [rng.randint(1, 9), *(9 - digit for digit in middle), rng.randint(10 - units, 9)]
        a, b = (int("".join(map(str, digits))) for digits in (a_digits, b_digits))
        if split_of("add", a, b, split_by) == "test" and len(chains) < count:
            chains[Problem(a, b, split="test")] = None
    return list(chains)
