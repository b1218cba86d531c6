"""Fresh training problems: ordinary ones, and hard ones."""

import random

from numlever.errors import Unavailable
from numlever.tasks import OPERATIONS, Problem, split_of
from numlever.tasks.problem import digit_count

TRIES = 1000


def another(like: Problem, split_by: str, hardness: float, rng: random.Random, keep_a: bool = False) -> Problem:
    """Of the same lengths and operation, with the share `hardness` of its columns on the brink of a carry.

    Such a column only just carries or only just fails to, counting what it gets from the right: its digit in the
    answer is 0 or 9. With `keep_a` it has the same first operand, unless hardly any second one goes with that.
    """
    passes_on, apply = OPERATIONS[like.op].passes_on, OPERATIONS[like.op].apply
    for tried in range(TRIES):
        a, b = (rng.randrange(10 ** (length - 1), 10**length) for length in map(digit_count, (like.a, like.b)))
        a = like.a if keep_a and tried < TRIES // 2 else a
        for place in (10**column for column in range(like.digits)):
            if not (passes_on and rng.random() < hardness):
                continue
            if place > b:  # it has no digit here, so a's is set
                digit = next(each for each in range(10) if passes_on(each) == 0)
                a += (max(digit, a < 10 * place) - a // place % 10) * place
                continue
            carried = apply(a % place, b % place) not in range(place)
            digit = passes_on(a // place % 10) - carried + rng.randrange(2)
            if digit in range(1 if b < 10 * place else 0, 10):
                b += (digit - b // place % 10) * place
        if _may_be_fitted(like.op, a, b, split_by):
            return Problem(a, b, like.op)
    raise Unavailable(f"there are no {like.digits}-digit training problems")


def _may_be_fitted(op: str, a: int, b: int, split_by: str) -> bool:
    forms = [(a, b), (b, a)] if OPERATIONS[op].commutes else [(a, b)]
    is_training = {split_of(op, *form, by) for form in forms for by in ("problem", split_by)} == {"train"}
    return is_training and (a > b or not OPERATIONS[op].larger_first)


def carry_chains(length: int, count: int, seed: int) -> list[Problem]:
    """Test sums whose units carry, and whose every other column but the top one sums to 9."""
    rng = random.Random(f"{seed} chains")
    found: dict[Problem, None] = {}
    for _ in range(100 * count):
        units, middle = rng.randint(1, 9), [rng.randint(0, 9) for _ in range(length - 2)]
        a = [rng.randint(1, 9), *middle, units]
        b = [rng.randint(1, 9), *(9 - digit for digit in middle), rng.randint(10 - units, 9)]
        problem = Problem(int("".join(map(str, a))), int("".join(map(str, b))))
        if problem.split == "test" and len(found) < count:
            found[problem] = None
    return list(found)
