"""The cases on which a lever is tried: those that the model has right, each with a new value to write."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import torch

from numlever.engine.sites import Site
from numlever.experiments.map.pushes import Push, run_pushes
from numlever.experiments.map.variables.reading import VariableProbes
from numlever.methods.clean_run import final_outputs
from numlever.methods.dataset import Dataset
from numlever.methods.rng import stream
from numlever.methods.stats import Estimate, mean_difference
from numlever.methods.work import Work
from numlever.tasks import Answer, Slot


@dataclass(frozen=True)
class Case:
    """Where each digit is a token, a column's case is judged by that digit. Any other is judged by the whole answer."""

    row: int
    slot: Slot
    step: int  # the answer's tokens that are fed
    old: Any
    new: Any
    answer: Answer  # what the task gives for the new value
    by_digit: bool = True

    def in_column(self, answer: Answer) -> Answer:
        """An answer's digit in its column, if it has a column."""
        return answer if self.slot.column is None else int(answer) // 10**self.slot.column % 10

    def judged(self, answer: Answer) -> Answer:
        """The part of an answer that counts."""
        return self.in_column(answer) if self.by_digit else answer

    def shows(self, wrote: Answer | None, digit: Answer) -> bool:
        """Whether what `wrote` gave has that in the column."""
        return wrote is not None and (wrote if self.by_digit else self.in_column(wrote)) == digit

    def push(self, work: Work, data: Dataset, site: int | Site, vector: Callable[[], np.ndarray] | None) -> Push:
        if self.by_digit:
            return Push(self.row, self.step, site, vector)
        at = "answer.last" if self.step or self.slot.column is not None else data.task.position(self.slot)
        return Push(self.row, self.step, site, vector, max(work.max_tokens - self.step, 1), at)

    def wrote(self, work: Work, data: Dataset, tokens: tuple[int, ...]) -> Answer | None:
        """That part of what the model wrote after a push."""
        if self.by_digit:
            return data.digit_tokens.index(tokens[0]) if data.digit_tokens and tokens[0] in data.digit_tokens else None
        found = work.answer(data.prompts[self.row].answer_ids[: self.step] + tokens, data.prompts[self.row])
        return found if self.begins(work, data, tokens, found) else None

    def begins(self, work: Work, data: Dataset, tokens: tuple[int, ...], answer: Answer | None) -> bool:
        """A column's number must be written at the edited step, so the first token can already rule it out."""
        text = work.stop.text(data.prompts[self.row].answer_ids[: self.step] + tokens[:1]).lstrip(" ")
        return self.slot.column is None or (bool(text) and str(answer).startswith(text))

    def agrees_with_what_is_fed(self, data: Dataset) -> bool:
        """Whether the digits before its step would still be right if the value were the new one."""
        fed = sum(step < self.step for step in data.prompts[self.row].columns)
        return str(self.answer)[:fed] == str(data.answers[self.row])[:fed]

    def is_telling(self, data: Dataset) -> bool:
        """Whether the new value changes what is judged, to something that the model could still write."""
        own = data.answers[self.row]
        if self.slot.column is not None:  # in an answer of another length, a step has another column
            if not (str(self.answer).isdigit() and len(str(self.answer)) == len(str(own))):
                return False
            if not (self.by_digit or self.agrees_with_what_is_fed(data)):
                return False
        return self.answer is not None and self.judged(self.answer) != self.judged(own)

    def with_value(self, data: Dataset, new: Any) -> "Case":
        return replace(self, new=new, answer=data.task.answer_if(data.values[self.row], self.slot, new))


def right_cases(work: Work, readings: VariableProbes, rows: list[int]) -> dict[Slot, list[Case]]:
    """Those that the model has right, in the order of the rows, each with its own value as yet."""
    plain, data, cases = readings.plain, readings.plain.data, {slot: list[Case]() for slot in readings.readings}
    by_digit = {slot for slot in cases if slot.column is not None and data.digit_tokens}
    wrote = _teacher_forced(work, readings, rows) if by_digit else {}
    for row in rows:
        prompt, answer = data.prompts[row], data.answers[row]
        is_bare = plain.answers.tokens[row][: len(prompt.answer_ids)] == prompt.answer_ids
        for slot, own in cases.items():
            if (old := readings.value(slot, row)) not in readings.options(slot):
                continue
            step = max(prompt.index(data.position(slot)) - len(prompt) + 1, 0)
            is_right = plain.correct[row] and (slot.column is None or is_bare)
            if wrote[row][step] == prompt.answer_ids[step] if slot in by_digit else is_right:
                own.append(Case(row, slot, step, old, old, answer, slot in by_digit))
    return cases


def lead_over_commonest(
    readings: VariableProbes, slots: Sequence[Slot], right: Mapping[Slot, Sequence[Case]], rows: Sequence[int]
) -> Estimate:
    """Returns how much more often the model is right than the commonest training answer is, at these slots.

    `right` holds the cases that the model has right among `rows`. Where a digit is judged, the guess is a digit.
    """
    data = readings.plain.data

    def judged_answers(slot: Slot, candidates: Sequence[int]) -> dict[int, Answer]:
        usable = [row for row in candidates if readings.value(slot, row) in readings.options(slot)]
        if slot.column is None or not data.digit_tokens:
            return {row: data.answers[row] for row in usable}
        return {row: int(data.answers[row]) // 10**slot.column % 10 for row in usable}

    cases = []
    model_is_right = []
    guess_is_right = []
    for slot in slots:
        ((guess, _),) = Counter(judged_answers(slot, data.rows("train")).values()).most_common(1)
        right_rows = {case.row for case in right[slot]}
        for row, answer in judged_answers(slot, rows).items():
            cases.append((slot, row))
            model_is_right.append(row in right_rows)
            guess_is_right.append(answer == guess)
    return mean_difference(model_is_right, guess_is_right, [slot for slot, _ in cases], [row for _, row in cases])


def draw_cases(readings: VariableProbes, right: dict[Slot, list[Case]], seed: int) -> dict[Slot, list[Case]]:
    """With a new value for each. It is seeded by its problem, so no other row affects it."""
    data, cases = readings.plain.data, {slot: list[Case]() for slot in right}
    for slot, own in right.items():
        for case in own:
            tried = (case.with_value(data, new) for new in readings.options(slot))
            if options := [each for each in tried if each.is_telling(data)]:
                rng = stream("new values", *seed_of(data, case.row, slot, seed))
                cases[slot].append(options[rng.integers(len(options))])
    return cases


def _teacher_forced(work: Work, readings: VariableProbes, rows: list[int]) -> dict[int, np.ndarray]:
    """The token that the model chooses at each step of each row."""
    outputs = final_outputs(work, readings.plain, rows)
    chosen = np.split(work.model.choices(torch.cat(outputs)), np.cumsum([len(each) for each in outputs])[:-1])
    return dict(zip(rows, chosen, strict=True))


def come_true(work: Work, data: Dataset, label: str, cases: Sequence[Case], pushes: Sequence[Push]) -> list[bool]:
    """Whether each push gives what its case wants. Of a column's number, only a right first token is followed up."""
    left = list(range(len(cases)))
    if joined := [k for k in left if cases[k].slot.column is not None and not cases[k].by_digit]:
        firsts = run_pushes(work, label, data.prompts, [replace(pushes[k], tokens=1) for k in joined])
        lost = {
            k for k, own in zip(joined, firsts, strict=True) if not cases[k].begins(work, data, own, cases[k].answer)
        }
        left = [k for k in left if k not in lost]
    written = dict(zip(left, run_pushes(work, label, data.prompts, [pushes[k] for k in left]), strict=True))
    return [k in written and c.wrote(work, data, written[k]) == c.judged(c.answer) for k, c in enumerate(cases)]


def seed_of(data: Dataset, row: int, slot: Slot, seed: int) -> tuple[int, ...]:
    return seed, *data.task.seed_of(data.problems[row]), slot.column or 0, list(data.task.variables).index(slot.name)


def spread(lists: list[list[Case]]) -> list[Case]:
    """All the cases, ordered so that the first few cover every slot and come from different problems."""
    starts = (index * len(own) // len(lists) for index, own in enumerate(lists))
    turned = [own[start:] + own[:start] for own, start in zip(lists, starts, strict=True)]
    return [case for turn in zip_longest(*turned) for case in turn if case is not None]
