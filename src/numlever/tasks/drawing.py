"""Draws random problems from the values that a task's inputs may take."""

import random
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

from numlever.errors import NumleverError
from numlever.tasks.mechanisms import Values
from numlever.tasks.sampling import fill_quotas, too_few

if TYPE_CHECKING:
    from numlever.tasks.task import Task

MOST_LISTED = 200_000  # Up to this many combinations of inputs are all listed. More are drawn at random.
MOST_MISSES = 100_000  # Drawing gives up after this many draws in a row without a new problem.


def draw_task_problems(task: "Task", wanted: Mapping[str, int], seed: int, split_by: str) -> list[Any]:
    """Returns the `wanted` number of distinct problems for each split, or raises an error that says why it cannot."""
    problems = (task.problem(**inputs) for inputs in _candidates(task, random.Random(f"{seed} {task.name}")))
    problems = (problem.in_split(task.split_of(problem, split_by)) for problem in problems)
    clashes: list[Any] = []
    drawn = fill_quotas(_one_split_for_each_prompt(task, problems, clashes), wanted)
    total = sum(wanted.values())
    if len(drawn) == total:
        return drawn
    if clashes:
        raise NumleverError(
            f"Only {len(drawn):,} problems of {task.name} were found, but {total:,} were asked for: "
            f"{len(clashes):,} more have the prompt of a problem in another split. Lower --n, or split by what "
            "the template shows."
        )
    if prod(task.input_sizes) <= MOST_LISTED:
        raise too_few(len(drawn), f"problems of {task.name}", total, "widen its inputs or `where`")
    raise NumleverError(
        f"The inputs of {task.name} have too many combinations to list, and {MOST_MISSES:,} or more random draws "
        f"found {len(drawn):,} that `where` keeps, of the {total:,} that were asked for. Work out what `where` "
        "demands as a variable instead, narrow the inputs, or give the problems as a list."
    )


def _one_split_for_each_prompt(task: "Task", problems: Iterable[Any], clashes: list[Any]) -> Iterator[Any]:
    """Puts a problem in `clashes`, and does not yield it, if an earlier one of another split has its prompt."""
    split_by_prompt: dict[str, str] = {}
    for problem in problems:
        prompt, _ = task.fill(task.template, problem)
        if split_by_prompt.setdefault(prompt, problem.split) == problem.split:
            yield problem
        else:
            clashes.append(problem)


def random_inputs(task: "Task", rng: random.Random) -> Values:
    """Returns a random value for each input, whether or not `where` keeps them."""
    sized = zip(task.inputs.items(), task.input_sizes, strict=True)
    return {name: options[rng.randrange(size)] for (name, options), size in sized}


def _candidates(task: "Task", rng: random.Random) -> Iterator[Values]:
    """Yields the distinct inputs that `where` keeps, in a random order."""
    if prod(task.input_sizes) <= MOST_LISTED:
        listed = [dict(zip(task.inputs, values, strict=True)) for values in product(*task.inputs.values())]
        rng.shuffle(listed)
        yield from filter(task.allows, listed)
        return
    seen: set[tuple[Any, ...]] = set()
    misses = 0
    while misses < MOST_MISSES and len(seen) < 10 * MOST_LISTED:
        inputs = random_inputs(task, rng)
        misses += 1
        if tuple(inputs.values()) not in seen and task.allows(inputs):
            misses = 0
            yield inputs
        seen.add(tuple(inputs.values()))
