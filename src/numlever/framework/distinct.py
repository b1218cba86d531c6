"""Counts each of the user's problems once, and keeps what was trained on out of the later splits."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from numlever.tasks import OPERATIONS, SPLITS, Problem


def distinct_rows(
    problems: Sequence[Any], has_own_splits: bool, donors: Sequence[Any] | None = None, *, is_reworded: bool = False
) -> tuple[list[int], list[str]]:
    """Returns the rows to keep, and sentences about the others. A problem stays in the earliest split that has it.

    With `donors`, a problem may come again with another donor. `is_reworded` says that the command puts problems into
    other words, as a repair does. Two wordings of one problem could then become one prompt, so they need one split.
    """
    kept: dict[Hashable, int] = {}
    earliest_split: dict[Hashable, str] = {}
    repeats = 0
    leaks = Counter[str]()
    for row in sorted(range(len(problems)), key=lambda row: SPLITS.index(problems[row].split) * has_own_splits):
        problem = problems[row]
        inputs = tuple(problem.inputs.items())
        key = inputs, problem.question, str(donors[row]) if donors else None
        if has_own_splits and earliest_split.setdefault(inputs if is_reworded else key, problem.split) != problem.split:
            leaks[problem.split] += 1
        elif kept.setdefault(key, row) != row:
            repeats += 1
    rows, remarks = sorted(kept.values()), []
    if repeats:
        remarks.append(f"{repeats:,} of {len(problems):,} rows repeat another, and each problem counts once.")
    if leaks:
        counts = " and ".join(f"{count:,} {split}" for split, count in leaks.items())
        remarks.append(f"The splits overlap: {counts} rows are left out, as an earlier split has the same problem.")
        if emptied := [split for split in leaks if all(problems[row].split != split for row in rows)]:
            remarks[-1] += f" That leaves no {' or '.join(emptied)} rows. Give no splits, and a hash will decide them."
    if has_own_splits and (twins := _twins([problems[row] for row in rows])):
        remarks.append(
            f"The splits overlap: {twins:,} validation or test problems are in an earlier split in another form, such "
            "as in other words or another order. They are kept, so figures on them are not held out."
        )
    return rows, remarks


def _twins(problems: Sequence[Any]) -> int:
    """How many lie in a later split than a problem that the hash would have put beside them."""
    earliest: dict[str, str] = {}
    in_order = sorted(problems, key=lambda problem: SPLITS.index(problem.split))
    return sum(earliest.setdefault(_split_key(problem), problem.split) != problem.split for problem in in_order)


def _split_key(problem: Any) -> str:
    if isinstance(problem, Problem):
        pair = problem.a, problem.b
        return f"{problem.op} {sorted(pair) if OPERATIONS[problem.op].commutes else pair}"
    own = problem.task.mechanism("split_key")
    key = own(problem.values) if own else problem.inputs
    return repr(sorted(key, key=repr) if isinstance(key, set | frozenset) else key)
