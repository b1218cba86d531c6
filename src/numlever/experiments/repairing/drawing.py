"""Fresh training problems: ordinary ones, hard ones, and twins that differ only in a carry.

A column's excess is how far b's digit lies above the one that passes a carry on. Above 0 the column carries, or
borrows; below 0 it does not; at 0 the column to its right decides.
"""

import random

from numlever.experiments.steering.directions import Unavailable
from numlever.problems import OPERATIONS, Problem, split_of

TRIES = 1000
BRINK = (-1, 0, 0, 1, 1)  # excesses: column sums of 8, 9 and 10


def another(like: Problem, split_by: str, hardness: float, rng: random.Random) -> Problem:
    """Of the same length and operation, with the share `hardness` of its columns on the brink of a carry."""
    passes_on = OPERATIONS[like.op].passes_on
    for _ in range(TRIES):
        a, b = (rng.randrange(10 ** (like.digits - 1), 10**like.digits) for _ in "ab")
        for place in (10**column for column in range(like.digits)):
            if passes_on and rng.random() < hardness:
                digit = passes_on(a // place % 10) + rng.choice(BRINK)
                if digit in range(1 if b < 10 * place else 0, 10):
                    b += (digit - b // place % 10) * place
        if _may_be_fitted(like.op, a, b, split_by):
            return Problem(a, b, like.op)
    raise Unavailable(f"there are no {like.digits}-digit training problems")


def twin(problem: Problem, split_by: str, hardness: float, rng: random.Random) -> Problem:
    """The same problem, but that each column which sets off a chain of carries, or else any one, goes the other way.

    A model that cannot yet see down a chain gets a large gradient there, nearly all of it noise. In a pair of twins
    that noise cancels, and what is left points at the deciding column. A problem with no twin gets another.
    """
    passes_on, places = OPERATIONS[problem.op].passes_on, [10**column for column in range(problem.digits - 1)]
    if not passes_on or not places:
        return another(problem, split_by, hardness, rng)
    excess = {place: problem.b // place % 10 - passes_on(problem.a // place % 10) for place in places}
    deciding = [place for place in places if excess[place] and excess.get(10 * place) == 0]
    for _ in range(TRIES):
        a, b = problem.a, problem.b
        for place in deciding or [rng.choice(places)]:
            while True:
                x = rng.randrange(10)
                y = passes_on(x) + rng.choice(BRINK) if rng.random() < hardness else rng.randrange(10)
                if y in range(10) and y != passes_on(x) and (y > passes_on(x)) != (excess[place] > 0):
                    break
            a, b = a + (x - a // place % 10) * place, b + (y - b // place % 10) * place
        if _may_be_fitted(problem.op, a, b, split_by):
            return Problem(a, b, problem.op)
    return another(problem, split_by, hardness, rng)


def _may_be_fitted(op: str, a: int, b: int, split_by: str) -> bool:
    forms = [(a, b), (b, a)] if OPERATIONS[op].commutes else [(a, b)]
    is_training = {split_of(op, *form, by) for form in forms for by in ("problem", split_by)} == {"train"}
    return is_training and (a > b or not OPERATIONS[op].larger_first)
