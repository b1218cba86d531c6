"""Draws the pairs that tell heads which bring the carry from heads which only fetch digits."""

import random
from dataclasses import replace
from itertools import compress
from typing import Any

from numlever.methods.circuits.counterfactuals import DonorSearch, Dropped, is_family, last_failure, teacher_forced
from numlever.methods.circuits.pairs import first_usable, predicts_next_token
from numlever.methods.counterfactual_pairs import CounterfactualPair, CounterfactualPairs
from numlever.methods.dataset import Dataset
from numlever.methods.work import Work
from numlever.tasks import Slot, Task
from numlever.tasks.donors import changes_of, with_inputs

CARRY = "carry"
CHAINED = "chained"  # what the carry's `kind` calls a column whose carry comes from further down
DONORS_ASKED = 4  # For each problem, the model is asked so many donors with the same carry until it has one right.
MOST_REDRAWS = 100  # A problem's digits are drawn anew so many times in search of one such donor.


def is_carry(task: Task, variable: str) -> bool:
    """Returns whether a variable is a carry between columns, and is scored by the digit that it decides."""
    return variable == CARRY and is_family(task, variable) and not task.metric


def chained_pairs(work: Work, data: Dataset, like: CounterfactualPairs, seed: int) -> CounterfactualPairs:
    """Returns as many pairs as `like` has, in which the column below passes a carry on in both problem and donor.

    The two differ only further down. Few problems have such a column, so one digit of a test problem is changed to
    give it one.
    """
    training = {frozenset(problem.inputs.items()) for problem in data.problems if problem.split == "train"}

    def candidate(row: int) -> CounterfactualPair | Dropped:
        rng = random.Random(f"{seed} chained {data.problems[row]}")
        failures = {Dropped.NO_COLUMN}
        columns = range(len(data.prompts[row].columns))
        for column in rng.sample(columns, len(columns)):
            problems = _chained_at(data.task, data.problems[row], column)
            problems = [problem for problem in problems if frozenset(problem.inputs.items()) not in training]
            if not problems:
                continue
            search = DonorSearch(data.of([rng.choice(problems)]), seed)
            for outcome in search.attempts(0, Slot(CARRY, column)):
                if isinstance(outcome, Dropped):
                    failures.add(outcome)
                elif _is_chained(data.task, outcome.donor, column):
                    return replace(outcome, row=row)
        return last_failure(failures)

    return first_usable(work, like, map(candidate, data.rows("test")), len(like))


def _is_chained(task: Task, problem: Any, column: int) -> bool:
    kind = task.variables[CARRY].kind
    return kind is not None and kind(problem, column) == CHAINED


def _chained_at(task: Task, problem: Any, column: int) -> list[Any]:
    """Returns the problems within one digit of this one whose carry into the column is chained."""
    changes = [change for change in [{}, *changes_of(task, problem, [])] if task.allows(problem.inputs | change)]
    nearby = (with_inputs(task, problem, change) for change in changes)
    chained = (other for other in nearby if _is_chained(task, other, column))
    return [other for other in chained if task.value(task.evaluate(other.inputs), Slot(CARRY, column)) is not None]


def same_carry_pairs(work: Work, data: Dataset, pairs: CounterfactualPairs, seed: int) -> dict[int, CounterfactualPair]:
    """Gives each pair's problem a donor with the same carry and other digits, on which the model is right.

    The result is keyed by the pair's index, and lacks the pairs for which no such donor was found.
    """
    matched: dict[int, CounterfactualPair] = {}
    for attempt in range(DONORS_ASKED):
        waiting = [index for index in range(len(pairs)) if index not in matched]
        drawn = {index: _same_carry_pair(data, pairs.items[index], f"{seed} {attempt}") for index in waiting}
        candidates = {index: pair for index, pair in drawn.items() if pair}
        if not candidates:
            break
        is_right = predicts_next_token(work, [pair.donor_prompt for pair in candidates.values()])
        matched |= compress(candidates.items(), is_right)
    return dict(sorted(matched.items()))


def _same_carry_pair(data: Dataset, pair: CounterfactualPair, seed: str) -> CounterfactualPair | None:
    """Returns the pair with a donor that has the same carry, or None if none is found.

    Every digit of the operands is changed, from the pair's column down. The donor's answer must begin as the problem's
    does, and have another token at the pair's step, so that a head which fetches digits has something to change.
    """
    task = data.task
    column = pair.slot.column or 0
    prompt = data.prompts[pair.row]
    step = prompt.columns[column]
    operands = {name: value for name, value in pair.problem.inputs.items() if type(value) is int}
    rng = random.Random(f"{seed} same carry {pair.problem}")
    for _ in range(MOST_REDRAWS):
        change = {name: _other_digits(value, column, rng) for name, value in operands.items()}
        inputs = pair.problem.inputs | change
        if not (all(value in task.inputs[name] for name, value in change.items()) and task.allows(inputs)):
            continue
        if task.value(task.evaluate(inputs), pair.slot) != task.value(pair.values, pair.slot):
            continue
        donor = with_inputs(task, pair.problem, change)
        donor_prompt = data.ask(donor)
        if len(donor_prompt) != len(prompt) or donor_prompt.spans != prompt.spans:
            continue
        if donor_prompt.columns != prompt.columns or donor_prompt.answer_ids[:step] != prompt.answer_ids[:step]:
            continue
        if donor_prompt.answer_ids[step] != prompt.answer_ids[step]:
            return replace(pair, donor=donor, donor_prompt=teacher_forced(donor_prompt, step))
    return None


def _other_digits(number: int, column: int, rng: random.Random) -> int:
    """Returns the number with another digit in that column and in each below it."""
    for lower_column in range(min(column + 1, len(str(number)))):
        place = 10**lower_column
        digit = number // place % 10
        new_digit = (digit + rng.randrange(1, 10)) % 10
        number += (new_digit - digit) * place
    return number
