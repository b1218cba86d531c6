"""Chooses donors. A donor is the counterfactual problem whose activations are patched into a problem's run."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, zip_longest
from typing import Any

from numlever.errors import NumleverError, unknown
from numlever.tasks.builtin.arithmetic import all_nines
from numlever.tasks.lookup import task_of
from numlever.tasks.mechanisms import Mechanism, Values, parameters_of
from numlever.tasks.problem import digit_count
from numlever.tasks.prompts.prompt import Prompt
from numlever.tasks.task import Task

POOL = 100  # The search for a donor tries the inputs of this many problems.
MOST_TRIED = 1000  # `_most_nines` tries this many values of one token, from the largest down.

Donors = Callable[[int], Any]  # It takes a problem's row, and returns its donor or None.
Ask = Callable[[Any], Prompt]  # It tokenises a problem.


def donors_for(task: Task, problems: Sequence[Any], given: Any, seed: int, ask: Ask | None = None) -> Donors:
    """Returns the function that gives a problem's donor from its row.

    `given` names a variable or an input in which donors differ, or is a function, or one donor for each problem.
    Without it, the task's `donor` is used, or else the nearest problem with another answer. With `ask`, every
    donor has its problem's token layout, and the search prefers one that also has the same number of tokens.
    """
    ask = ask and cache(ask)  # A problem is compared with many candidates.
    given = next(option for option in (given, task.donor, "answer") if option is not None)

    def best(row: int, candidates: Iterable[Any]) -> Any:
        if not ask:
            return next(iter(candidates), None)
        problem = problems[row]
        nearest_fitting = None
        for donor in candidates:
            if donor and same_layout(problem, donor, ask):
                if len(ask(donor)) == len(ask(problem)):
                    return donor
                nearest_fitting = nearest_fitting or donor
        return nearest_fitting

    if isinstance(given, str):
        known = list(dict.fromkeys([*task.shown, *task.groups, *task.variables, "answer"]))
        if given not in known:
            raise unknown("--donor", given, known)
        names = task.groups.get(given, [given])
        return lambda row: best(row, nearest(task, problems[row], names, problems[:POOL], seed))
    donor_of = _explicit_donors(task, problems, given)
    if given is all_nines and ask:
        return lambda row: best(row, [donor_of(row)]) or _most_nines(problems[row], ask)
    return lambda row: best(row, [donor_of(row)])


def same_layout(problem: Any, donor: Any, ask: Ask) -> bool:
    """Returns whether the tokenizer cuts a problem's and its donor's integers of equal length at the same digits.

    If " 756" is two tokens and " 999" is one, patching the first token would make a number of five digits.
    """
    prompt = ask(problem)
    donor_prompt = ask(donor)
    for name, tokens in prompt.spans:
        donor_tokens = donor_prompt.tokens(name)
        if type(getattr(problem, name)) is int and len(tokens) == len(donor_tokens):
            shifts = {token - donor_token for token, donor_token in zip(tokens, donor_tokens, strict=True)}
            if len(shifts) != 1:
                return False
    return True


def _most_nines(problem: Any, ask: Ask) -> Any:
    """Returns the donor in which each token of `a` in turn takes the largest digits that keep the token layout."""
    donor = problem
    column = digit_count(problem.a)
    sign = -1 if problem.a < 0 else 1
    for _, digits in groupby(ask(problem).tokens("a")):
        width = len(list(digits))
        column -= width
        token_value = abs(problem.a) // 10**column % 10**width
        for gain in range(10**width - 1 - token_value, 0, -1)[:MOST_TRIED]:
            candidate = replace(donor, a=donor.a + sign * gain * 10**column)
            if same_layout(problem, candidate, ask):
                donor = candidate
                break
    return donor


def _explicit_donors(task: Task, problems: Sequence[Any], given: Any) -> Donors:
    """Returns the donors that are given as a list, as a function of a problem, or as a function of its values."""
    if not callable(given):
        if not isinstance(given, Sequence) or len(given) != len(problems):
            raise NumleverError(f"Give a donor for each of the {len(problems):,} problems, a function or a variable.")
        return lambda row: _as_problem(task, problems[row], given[row])
    parameters = [parameter.name for parameter in parameters_of("donor", given)]
    if len(parameters) == 1 and parameters[0] not in (*task.names, "answer"):  # It takes the whole problem.
        of_problem = Mechanism("donor", given, ())
        return lambda row: _as_problem(task, problems[row], of_problem(problems[row].inputs, problems[row]))
    of_values = Mechanism.of("donor", given, [*task.names, "answer"])
    return lambda row: _as_problem(task, problems[row], of_values(task.evaluate(problems[row].inputs)))


def _as_problem(task: Task, problem: Any, donor: Any) -> Any:
    """Returns the donor as a problem, or None. It may be given as a problem, or as the inputs that change."""
    if isinstance(donor, Mapping) and set(donor) <= set(task.inputs):
        return with_inputs(task, problem, donor)
    if donor is None or (hasattr(donor, "inputs") and task_of(donor).name == task.name):
        return donor
    raise NumleverError(
        f"The donor of {problem} is {donor!r}. Give a problem, or a dict that changes some of {', '.join(task.inputs)}."
    )


def with_inputs(task: Task, problem: Any, change: Mapping[str, Any]) -> Any:
    """Returns the problem with some inputs changed, in its own wording if it has one."""
    changed = task.problem(**problem.inputs | dict(change))
    return replace(changed, question=problem.question) if problem.question else changed


def nearest(task: Task, problem: Any, names: Sequence[str], pool: Sequence[Any], seed: int) -> Iterator[Any]:
    """Yields the problems that differ from this one in one input, in the answer and in any of `names`.

    The nearest come first: by whether the input keeps its length, then by the variables and the digits that change.
    """
    base_values = task.evaluate(problem.inputs)
    changes = list(changes_of(task, problem, pool))
    random.Random(f"{seed} {problem}").shuffle(changes)
    candidates = []
    for change in changes:
        inputs = problem.inputs | change
        if not task.allows(inputs):
            continue
        values = task.evaluate(inputs)
        if values["answer"] != base_values["answer"] and any(values[name] != base_values[name] for name in names):
            ((name, new_value),) = change.items()
            is_resized = type(new_value) is int and len(str(new_value)) != len(str(base_values[name]))
            variables_changed = sum(distance(values[variable], base_values[variable]) for variable in task.variables)
            remoteness = (is_resized, variables_changed, _digits_changed(base_values[name], new_value))
            candidates.append((remoteness, change))
    candidates.sort(key=lambda candidate: candidate[0])
    return (with_inputs(task, problem, change) for _, change in candidates)


def _digits_changed(old_value: Any, new_value: Any) -> int:
    """Returns how many digits differ.

    A word counts as one change, since spelling says nothing of how near two words are.
    """
    return 1 if isinstance(old_value, str) else distance(tuple(str(old_value)), tuple(str(new_value)))


def changes_of(task: Task, problem: Any, pool: Sequence[Any]) -> Iterator[Values]:
    """Yields changes of one input: to its value in a problem of the `pool`, or in one digit of an integer."""
    for name in task.changed_by_donors:
        old_value = problem.inputs[name]
        options = [other.inputs[name] for other in pool]
        if type(old_value) is int:
            places = [10**column for column in range(digit_count(old_value))]
            nearby = (old_value + (digit - old_value // place % 10) * place for place in places for digit in range(10))
            options += [new for new in nearby if new in task.inputs[name] and len(str(new)) == len(str(old_value))]
        yield from ({name: new_value} for new_value in dict.fromkeys(options) if new_value != old_value)


def distance(first: Any, second: Any) -> int:
    """Returns the number of places in which two tuples differ. For other values it is 1 if they differ, else 0."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        return sum(one != other for one, other in zip_longest(first, second))
    return int(first != second)
