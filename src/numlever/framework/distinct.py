"""Counts each of the user's problems once, and keeps what was trained on out of the later splits."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from numlever.tasks import OPERATIONS, SPLITS, Problem


def distinct_rows(
    problems: Sequence[Any], has_own_splits: bool, donors: Sequence[Any] | None = None, *, is_reworded: bool = False
) -> tuple[list[int], list[str]]:
    """Returns the rows to keep, and sentences about the others. A problem stays in the earliest split that has it.

    Args:
        problems: The user's problems.
        has_own_splits: Whether the problems keep the splits that they came with.
        donors: The donor (the source of the counterfactual run) of each problem. A problem may recur with another.
        is_reworded: Whether the command puts problems into other words, as a repair does. Two wordings of one problem
            could then become one prompt, so they need one split.
    """
    rows_in_order = list(range(len(problems)))
    if has_own_splits:
        rows_in_order.sort(key=lambda row: SPLITS.index(problems[row].split))

    first_row: dict[Hashable, int] = {}
    earliest_split: dict[Hashable, str] = {}
    n_repeats = 0
    leaks_by_split = Counter[str]()
    for row in rows_in_order:
        problem = problems[row]
        inputs = tuple(problem.inputs.items())
        donor = str(donors[row]) if donors else None
        key = (inputs, problem.question, donor)
        leak_key = inputs if is_reworded else key
        earliest_split.setdefault(leak_key, problem.split)
        if has_own_splits and earliest_split[leak_key] != problem.split:
            leaks_by_split[problem.split] += 1
        elif key in first_row:
            n_repeats += 1
        else:
            first_row[key] = row

    kept_rows = sorted(first_row.values())
    kept_problems = [problems[row] for row in kept_rows]
    remarks = []
    if n_repeats:
        remarks.append(f"{n_repeats:,} of {len(problems):,} rows repeat another, and each problem counts once.")
    if leaks_by_split:
        remarks.append(_remark_on_leaks(leaks_by_split, kept_problems))
    if has_own_splits and (n_twins := _count_twins(kept_problems)):
        remarks.append(
            f"The splits overlap: {n_twins:,} validation or test problems are in an earlier split in another form, "
            "such as in other words or another order. They are kept, so figures on them are not held out."
        )
    return kept_rows, remarks


def _remark_on_leaks(leaks_by_split: Counter[str], kept_problems: Sequence[Any]) -> str:
    """Says how many rows of each split were left out because an earlier split has their problem."""
    counts = " and ".join(f"{count:,} {split}" for split, count in leaks_by_split.items())
    remark = f"The splits overlap: {counts} rows are left out, as an earlier split has the same problem."
    kept_splits = {problem.split for problem in kept_problems}
    emptied_splits = [split for split in leaks_by_split if split not in kept_splits]
    if emptied_splits:
        remark += f" That leaves no {' or '.join(emptied_splits)} rows. Give no splits, and a hash will decide them."
    return remark


def _count_twins(problems: Sequence[Any]) -> int:
    """Counts the problems that have a twin in an earlier split, as 3 + 2 is the twin of 2 + 3."""
    earliest_split: dict[str, str] = {}
    n_twins = 0
    for problem in sorted(problems, key=lambda problem: SPLITS.index(problem.split)):
        if earliest_split.setdefault(_split_key(problem), problem.split) != problem.split:
            n_twins += 1
    return n_twins


def _split_key(problem: Any) -> str:
    """Returns a text that is equal for the problems that hashed splits keep together."""
    if isinstance(problem, Problem):
        operands = (problem.a, problem.b)
        return f"{problem.op} {sorted(operands) if OPERATIONS[problem.op].commutes else operands}"
    key_function = problem.task.mechanism("split_key")
    key = key_function(problem.values) if key_function else problem.inputs
    if isinstance(key, set | frozenset):
        key = sorted(key, key=repr)
    return repr(key)
