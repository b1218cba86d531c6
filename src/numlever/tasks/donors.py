"""The other problem whose activations are patched into a problem's run."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, zip_longest
from typing import Any

from numlever.errors import NumleverError, unknown
from numlever.tasks.builtin.arithmetic import Arithmetic, all_nines
from numlever.tasks.lookup import task_of
from numlever.tasks.mechanisms import Mechanism, Values, parameters_of
from numlever.tasks.problem import digit_count
from numlever.tasks.prompts.prompt import Prompt
from numlever.tasks.task import Task

POOL = 100  # problems whose inputs are tried
MOST_TRIED = 1000  # values of one token, from the largest down

Donors = Callable[[int], Any]  # from a problem's row to its donor, or to None if it has none
Ask = Callable[[Any], Prompt]  # tokenises a problem


def donors_for(task: Task, problems: Sequence[Any], given: Any, seed: int, ask: Ask | None = None) -> Donors:
    """Returns the function that gives a problem's donor from its row.

    `given` names a variable or an input in which donors differ, or is a function, or one donor for each problem.
    Without it, the task's own donor is taken, or else the nearest problem with another answer. With `ask`, every
    donor has its problem's token layout, and a donor that is sought has as many tokens if any has.
    """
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
        names = task.groups.get(given, [given])
        if given not in (known := list(dict.fromkeys([*task.shown, *task.groups, *task.variables, "answer"]))):
            raise unknown("--donor", given, known)
        return lambda row: best(row, nearest(task, problems[row], names, problems[:POOL], seed))
    donor_of = _given(task, problems, given)
    if given is all_nines and ask:
        return lambda row: best(row, [donor_of(row)]) or _most_nines(problems[row], ask)
    return lambda row: best(row, [donor_of(row)])


def same_layout(problem: Any, donor: Any, ask: Ask) -> bool:
    """Whether integers of one length are cut into tokens at the same digits. If " 756" is two tokens and " 999" is one,
    a patch of the first makes a number of five digits."""
    own, theirs = ask(problem), ask(donor)
    pairs = ((tokens, theirs.tokens(name)) for name, tokens in own.spans if type(getattr(problem, name)) is int)
    return all(len({a - b for a, b in zip(*pair, strict=True)}) == 1 for pair in pairs if len(pair[0]) == len(pair[1]))


def _most_nines(problem: Any, ask: Ask) -> Any:
    """Each token of a in turn takes the largest digits that leave the layout as it is."""
    donor, place, sign = problem, digit_count(problem.a), -1 if problem.a < 0 else 1
    for _, digits in groupby(ask(problem).tokens("a")):
        place -= (width := len(list(digits)))
        gains = range(10**width - 1 - abs(problem.a) // 10**place % 10**width, 0, -1)[:MOST_TRIED]
        larger = (replace(donor, a=donor.a + sign * gain * 10**place) for gain in gains)
        donor = next((each for each in larger if same_layout(problem, each, ask)), donor)
    return donor


def _given(task: Task, problems: Sequence[Any], given: Any) -> Donors:
    if not callable(given):
        if not isinstance(given, Sequence) or len(given) != len(problems):
            raise NumleverError(f"Give a donor for each of the {len(problems):,} problems, a function or a variable.")
        return lambda row: _as_problem(task, problems[row], given[row])
    parameters = [each.name for each in parameters_of("donor", given)]
    if len(parameters) == 1 and parameters[0] not in (*task.names, "answer"):  # a function of the whole problem
        whole = Mechanism("donor", given, ())
        return lambda row: _as_problem(task, problems[row], whole(problems[row].inputs, problems[row]))
    named = Mechanism.of("donor", given, [*task.names, "answer"])
    return lambda row: _as_problem(task, problems[row], named(task.evaluate(problems[row].inputs)))


def _as_problem(task: Task, problem: Any, donor: Any) -> Any:
    """A donor is a problem, the inputs that change, or None."""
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
    """Yields problems with one input changed, in which `names` and the answer differ. In the first, least else does."""
    base_values = task.evaluate(problem.inputs)
    changes = list(changes_of(task, problem, pool))
    random.Random(f"{seed} {problem}").shuffle(changes)
    candidates = []
    for change in changes:
        if task.allows(inputs := problem.inputs | change):
            values = task.evaluate(inputs)
            if values["answer"] != base_values["answer"] and any(values[name] != base_values[name] for name in names):
                ((name, new_value),) = change.items()
                resized = type(new_value) is int and len(str(new_value)) != len(str(base_values[name]))
                variables = sum(distance(values[variable], base_values[variable]) for variable in task.variables)
                candidates.append(((resized, variables, _digits_changed(base_values[name], new_value)), change))
    candidates.sort(key=lambda candidate: candidate[0])
    return (with_inputs(task, problem, change) for _, change in candidates)


def _digits_changed(old_value: Any, new_value: Any) -> int:
    """A word counts as one change, since its spelling says nothing of how near another word is."""
    return 1 if isinstance(old_value, str) else distance(tuple(str(old_value)), tuple(str(new_value)))


def changes_of(task: Task, problem: Any, pool: Sequence[Any]) -> Iterator[Values]:
    """Yields changes of one input: to its value in a problem of the `pool`, or in one digit of an integer."""
    # Arithmetic's donors keep their operation. Another task's input may show only through a variable.
    names = task.shown if isinstance(task, Arithmetic) else dict.fromkeys([*task.shown, *task.inputs])
    for name in (name for name in names if name in task.inputs):
        old_value = problem.inputs[name]
        options = [other.inputs[name] for other in pool]
        if type(old_value) is int:
            places = [10**column for column in range(digit_count(old_value))]
            nearby = (old_value + (digit - old_value // place % 10) * place for place in places for digit in range(10))
            options += [new for new in nearby if new in task.inputs[name] and len(str(new)) == len(str(old_value))]
        yield from ({name: new_value} for new_value in dict.fromkeys(options) if new_value != old_value)


def distance(first: Any, second: Any) -> int:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return sum(one != other for one, other in zip_longest(first, second))
    return int(first != second)
