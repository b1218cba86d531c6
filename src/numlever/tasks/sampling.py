"""Seeded problem sets, with a set number of problems for each length and split."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product, zip_longest
from typing import Any

from numlever.errors import NumleverError
from numlever.tasks.operations import OPERATIONS
from numlever.tasks.problem import Problem, split_of

LONGEST_LISTED = 2  # Up to this many digits all pairs are listed, since a request can use up a split.


def quotas(n: int) -> dict[str, int]:
    """Returns how many of `n` problems go to each split, in the ratio 80/10/10."""
    tenth = round(n / 10)
    return {"train": n - 2 * tenth, "val": tenth, "test": tenth}


def draw_problems(
    op: str, lengths: Sequence[int], wanted: Mapping[str, int], seed: int = 0, split_by: str = "problem"
) -> list[Problem]:
    """Returns distinct problems with operands of equal length, shared evenly among `lengths`.

    `wanted` gives the number of problems for each split.
    """
    shares: list[dict[str, int]] = [dict.fromkeys(wanted, 0) for _ in lengths]
    dealt = (split for split, count in wanted.items() for _ in range(count))
    for turn, split in enumerate(dealt):
        shares[turn % len(lengths)][split] += 1
    drawn: list[Problem] = []
    for length, share in zip(lengths, shares, strict=True):
        drawn += _draw(op, length, share, seed, split_by)
    return [drawn[row] for row in interleave(drawn, range(len(drawn)))]


def _draw(op: str, length: int, wanted: dict[str, int], seed: int, split_by: str) -> list[Problem]:
    """Returns the `wanted` problems whose operands have `length` digits."""
    values = range(10 ** (length - 1), 10**length)
    count = values.stop - values.start
    total = sum(wanted.values())
    larger_first = OPERATIONS[op].larger_first
    available = count * (count - 1) // 2 if larger_first else count**2
    if total > available:
        raise too_few(available, f"{length}-digit problems", total, "raise --digits")
    pairs = _pairs(values, random.Random(f"{seed} {op} {length}"), length <= LONGEST_LISTED)
    problems = (Problem(a, b, op, split_of(op, a, b, split_by)) for a, b in pairs if a > b or not larger_first)
    return fill_quotas(problems, wanted)


def too_few(available: int, what: str, wanted: int, fix: str) -> NumleverError:
    """Returns the error for a request for more problems than exist."""
    return NumleverError(
        f"Only {available:,} different {what} exist, but {wanted:,} were asked for. Lower --n or --shots, or {fix}."
    )


def fill_quotas(problems: Iterable[Any], wanted: Mapping[str, int]) -> list[Any]:
    """Returns the first problems of each split, up to its quota.

    If a split has too few, problems of the other splits make up the total.
    """
    still_wanted = dict(wanted)
    total = sum(wanted.values())
    chosen: list[Any] = []
    spare: list[Any] = []
    for problem in problems:
        if len(chosen) == total:
            break
        if still_wanted.get(problem.split, 0) > 0:
            still_wanted[problem.split] -= 1
            chosen.append(problem)
        elif len(spare) < total:
            spare.append(problem)
    return chosen + spare[: total - len(chosen)]


def _pairs(values: range, rng: random.Random, listed: bool) -> Iterator[tuple[int, int]]:
    """Yields every pair of `values` once, in a random order. With `listed`, it shuffles a list of all of them."""
    if listed:
        pairs = list(product(values, values))
        rng.shuffle(pairs)
        yield from pairs
        return
    seen: set[tuple[int, int]] = set()
    while len(seen) < (values.stop - values.start) ** 2:
        pair = rng.randrange(values.start, values.stop), rng.randrange(values.start, values.stop)
        if pair not in seen:
            seen.add(pair)
            yield pair


def interleave(problems: Sequence[Any], rows: Iterable[int]) -> list[int]:
    """Returns the rows ordered by taking each operand length in turn, so that the first few cover all lengths."""
    by_length = defaultdict(list)
    for row in rows:
        by_length[problems[row].digits].append(row)
    turns = zip_longest(*(by_length[length] for length in sorted(by_length)))
    return [row for turn in turns for row in turn if row is not None]


def subsample(problems: Sequence[Any], n: int, seed: int = 0) -> list[Any]:
    """Returns `n` of the problems in their original order. Each length and split keeps its share."""
    if n > len(problems):
        raise NumleverError(f"--n is {n:,}, but there are only {len(problems):,} problems. Lower or omit it.")
    rng = random.Random(seed)
    order = sorted(range(len(problems)), key=lambda row: (problems[row].split, problems[row].digits, rng.random()))
    return [problems[row] for row in sorted(evenly_spread(order, n))]


def evenly_spread(numbers: Sequence[int], most: int) -> list[int]:
    """Returns the middle number of each of `most` equal stretches, or all numbers if there are no more than that."""
    count = min(most, len(numbers))
    return [numbers[(2 * k + 1) * len(numbers) // (2 * count)] for k in range(count)]
