"""Finds a problem's donor: a counterfactual with as many tokens, and another value of one variable."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import combinations, islice
from typing import Any

from numlever.methods.counterfactual_pairs import CounterfactualPair
from numlever.methods.dataset import Dataset
from numlever.tasks import SPLITS, Prompt, Slot, Task
from numlever.tasks.builtin.arithmetic import all_nines
from numlever.tasks.donors import POOL, changes_of, distance, donors_for, with_inputs
from numlever.tasks.mechanisms import Values
from numlever.tasks.task import COLUMNS

MOST_DOUBLE_CHANGES = 1000  # Changes of two inputs at once are tried where no single change will do.


class Dropped(StrEnum):
    """The reasons why a problem gives no pair, in the order in which they are checked.

    Each value is written to follow a count of problems.
    """

    NO_VALUE = "where the problem has no value for it"
    NO_COLUMN = "with no column through which a carry could be chained"
    NO_TASK_DONOR = "for which the task gives no donor"
    SAME_VALUE = "where the task's donor leaves it unchanged (--variable answer takes that donor as it is)"
    NO_DONOR = "with no donor whose answer differs through this variable alone"
    REPEATED = "with the contents of an earlier row"
    IN_EARLIER_SPLIT = "with a prompt that an earlier split has"
    IS_EXAMPLE = "where the problem or its donor is one of the solved examples"
    SAME_PROMPT = "whose donor has the same prompt"
    OTHER_TOKENS = "whose donor has another number of tokens, or has them in other places"
    SAME_ANSWER = "whose donor has the same answer, which leaves no logit difference to score without a metric"
    OTHER_STEP = "whose donor's answer first differs in another column"
    WRONG_TOKEN = "where the model gets the problem's token or the donor's wrong"
    NO_SCORE = "where the task's metric is NaN or infinite for the problem or its donor"


def last_failure(failures: set[Dropped]) -> Dropped:
    """Returns the failure of the donor that passed most checks."""
    return max(failures, key=list(Dropped).index)


def is_family(task: Task, name: str) -> bool:
    """Returns whether a variable has a value for each column of the answer."""
    return name in task.variables and task.variables[name].at == COLUMNS


def position_of(task: Task, name: str) -> str:
    """Returns a variable's position in the prompt, or else "last" for the step that it decides."""
    at = task.variables[name].at if name in task.variables else "last"
    return "last" if at == COLUMNS or at.startswith("answer") else at


def teacher_forced(prompt: Prompt, step: int) -> Prompt:
    """Returns the prompt extended by its answer's tokens before that step, with the next token as its whole answer."""
    return Prompt(prompt.ids + prompt.answer_ids[:step], prompt.answer_ids[step : step + 1], prompt.spans)


def forced_pair(pair: CounterfactualPair, step: int) -> CounterfactualPair:
    """Returns the pair with both prompts teacher-forced up to the step that is scored."""
    donor_prompt = teacher_forced(pair.donor_prompt, step)
    return replace(pair, prompt=teacher_forced(pair.prompt, step), donor_prompt=donor_prompt, forced_steps=step)


@dataclass(frozen=True)
class DonorSearch:
    """Pairs the problems of a dataset with donors. A task that defines its donor never gets another.

    The prompts of each pair are teacher-forced up to the step that is scored.
    """

    data: Dataset
    seed: int

    def pair(self, row: int, names: Sequence[str], turn: int) -> CounterfactualPair | Dropped:
        """Returns a problem's pair, or the last check that any of its donors failed.

        `turn` decides which of the variables, and of a family's columns, is tried first.
        """
        task = self.data.task
        columns = range(len(self.data.prompts[row].columns)) if is_family(task, names[0]) else [None]
        slots = [Slot(name, column) for column in columns for name in names]
        slots = [slot for slot in slots if task.value(self.data.values[row], slot) is not None]
        failures = {Dropped.NO_VALUE}
        for shift in range(len(slots)):
            slot = slots[(turn + shift) % len(slots)]
            for outcome in self.attempts(row, slot):
                if isinstance(outcome, CounterfactualPair):
                    return outcome
                failures.add(outcome)
        return last_failure(failures)

    def attempts(self, row: int, slot: Slot) -> Iterator[CounterfactualPair | Dropped]:
        """Yields a pair, or the reason why there is none, for each possible donor from the nearest on."""
        # Arithmetic's all nines is a donor for the whole answer, and none for a single column.
        task_donor = self.data.task.donor
        if task_donor and not (task_donor is all_nines and slot.column is not None):
            yield self._with_task_donor(row, slot)
            return
        is_training = self.data.problems[row].split == "train"
        for donor in self._nearest_donors(row, slot):
            if not (is_training and frozenset(donor.inputs.items()) in self._test_inputs):
                yield self._aligned(row, slot, donor)
        yield Dropped.NO_DONOR

    @cached_property
    def _test_inputs(self) -> set[frozenset[tuple[str, Any]]]:
        """The test problems' inputs. As donors in training, they could show the ranking a test pair in reverse."""
        return {frozenset(problem.inputs.items()) for problem in self.data.problems if problem.split == "test"}

    def _with_task_donor(self, row: int, slot: Slot) -> CounterfactualPair | Dropped:
        """Returns the pair with the donor that the task defines, or the reason why that donor will not do."""
        task = self.data.task
        ask = self.data.ask if task.donor is all_nines else None
        donor = donors_for(task, self.data.problems, None, self.seed, ask)(row)
        if donor is None:
            return Dropped.NO_TASK_DONOR
        if slot.name != "answer":
            donor_values = task.evaluate(donor.inputs)
            if task.value(donor_values, slot) == task.value(self.data.values[row], slot):
                return Dropped.SAME_VALUE
            if not self._explains(row, slot, donor_values):
                return Dropped.NO_DONOR
        return self._aligned(row, slot, donor)

    def _aligned(self, row: int, slot: Slot, donor: Any) -> CounterfactualPair | Dropped:
        """Returns the pair, teacher-forced up to the step that is scored, or the reason why it cannot be patched."""
        data = self.data
        prompt = data.prompts[row]
        if data.wording.examples_for(donor) != data.wording.examples_for(data.problems[row]):
            return Dropped.IS_EXAMPLE
        donor_prompt = data.ask(donor)
        if donor_prompt.ids == prompt.ids:
            return Dropped.SAME_PROMPT
        at = position_of(data.task, slot.name)
        if len(donor_prompt) != len(prompt) or donor_prompt.find(at) != prompt.find(at):
            return Dropped.OTHER_TOKENS
        if slot.column is not None and not _same_digit_tokens(data.values[row], prompt, donor_prompt):
            return Dropped.OTHER_TOKENS
        pair = CounterfactualPair(row, slot, data.problems[row], donor, prompt, donor_prompt, data.values[row])
        step = 0
        if not data.task.metric:
            if pair.differing_tokens is None:
                return Dropped.SAME_ANSWER
            step = pair.shared_steps
            if slot.column is not None and step != prompt.columns[slot.column]:
                return Dropped.OTHER_STEP
        return forced_pair(pair, step)

    def _nearest_donors(self, row: int, slot: Slot) -> Iterator[Any]:
        """Yields the donors whose answer differs through this variable alone, those that change least else first."""
        task = self.data.task
        problem = self.data.problems[row]
        clean_values = self.data.values[row]

        def variables_changed(values: Values) -> int:
            return sum(distance(values[name], clean_values[name]) for name in task.variables)

        for changes in self._changes(row, slot):
            candidates = (problem.inputs | change for change in changes)
            evaluated = (task.evaluate(inputs) for inputs in candidates if task.allows(inputs))
            fitting = [values for values in evaluated if self._explains(row, slot, values)]
            for values in sorted(fitting, key=variables_changed):
                yield with_inputs(task, problem, {name: values[name] for name in problem.inputs})

    def _changes(self, row: int, slot: Slot) -> Iterator[list[Values]]:
        """Yields the changes of one input, and then ever larger changes to fall back on."""
        data = self.data
        problem = data.problems[row]

        def shuffled(changes: Iterable[Values]) -> list[Values]:
            listed = list(changes)
            random.Random(f"{self.seed} {problem}").shuffle(listed)
            return listed

        yield shuffled(changes_of(data.task, problem, data.problems[:POOL] if slot.column is None else []))
        columns = data.prompts[row].columns
        # Where the digit below a carry is scored too, only two changes can alter the carry and leave that digit.
        if slot.column is None or columns.count(columns[slot.column]) > 1:
            in_one_digit = shuffled(changes_of(data.task, problem, []))
            doubles = (one | other for one, other in combinations(in_one_digit, 2) if one.keys() != other.keys())
            yield list(islice(doubles, MOST_DOUBLE_CHANGES))
        if slot.column is None:
            # The task's `where` may tie inputs together. A problem of another split would leak into this one.
            yield shuffled(other.inputs for other in self._pools[problem.split])

    @cached_property
    def _pools(self) -> dict[str, Sequence[Any]]:
        """The first problems of each split."""
        return {split: self.data.take(self.data.rows(split, POOL)).problems for split in SPLITS}

    def _explains(self, row: int, slot: Slot, donor_values: Values) -> bool:
        """Returns whether the donor has another value of the variable, from which alone its next token follows."""
        task = self.data.task
        clean_values = self.data.values[row]
        new_value = task.value(donor_values, slot)
        if new_value is None or new_value == task.value(clean_values, slot):
            return False
        if slot.name == "answer" or task.metric:
            return True
        expected = str(task.answer_if(clean_values, slot, new_value))
        donor_answer = str(task.answer_if(donor_values, slot, new_value))
        if slot.column is None:
            return expected == donor_answer
        if not len(expected) == len(donor_answer) == len(str(self.data.answers[row])):
            return False
        columns = self.data.prompts[row].columns
        token_end = len(expected) - columns.index(columns[slot.column])
        return expected[:token_end] == donor_answer[:token_end]


def _same_digit_tokens(values: Values, prompt: Prompt, donor_prompt: Prompt) -> bool:
    """Returns whether every digit of an integer stands in the same token of both prompts."""
    return all(tokens == donor_prompt.tokens(name) for name, tokens in prompt.spans if type(values[name]) is int)
