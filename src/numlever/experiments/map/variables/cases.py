"""The cases on which a lever is tried: those that the model has right, each with a new value to write."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import numpy as np
import torch

from numlever.engine.sites import Site
from numlever.engine.trace import Tracer
from numlever.experiments.map.pushes import Push, run_pushes
from numlever.experiments.map.variables.reading import VariableProbes
from numlever.methods.clean_run import CleanRun, final_outputs
from numlever.methods.dataset import Dataset
from numlever.methods.rng import stream
from numlever.methods.stats import mean_difference
from numlever.methods.work import Work
from numlever.metrics import Estimate
from numlever.tasks import Answer, Slot


@dataclass(frozen=True)
class Case:
    """One variable of one problem, with a new value for it and the counterfactual answer that should follow.

    Attributes:
        row: The problem's row in the dataset.
        slot: The variable, and its column if it has a value for each digit of the answer.
        step: How many tokens of the right answer are teacher-forced before the intervention.
        old: The variable's true value.
        new: The value that is written.
        answer: The answer that the task gives for the new value.
        by_digit: Whether only the column's digit is judged, which needs a token for each digit. Otherwise the whole
            answer is.
    """

    row: int
    slot: Slot
    step: int
    old: Any
    new: Any
    answer: Answer
    by_digit: bool = True

    def in_column(self, answer: Answer) -> Answer:
        """Returns an answer's digit in this case's column."""
        assert self.slot.column is not None
        return int(answer) // 10**self.slot.column % 10

    def judged(self, answer: Answer) -> Answer:
        """Returns the part of an answer by which this case is judged."""
        return self.in_column(answer) if self.by_digit else answer

    def decisive(self, data: Dataset, answer: Answer) -> Answer | tuple[int, ...]:
        """Returns an answer's digit in this case's column, or else its token at the first step that `new` changes."""
        if self.slot.column is not None:
            return self.in_column(answer)
        true_ids = _ids_of(data, data.answers[self.row])
        counterfactual_ids = _ids_of(data, self.answer)
        differs = [true_id != new_id for true_id, new_id in zip_longest(true_ids, counterfactual_ids)]
        step = int(np.argmax(differs))
        return _ids_of(data, answer)[step : step + 1]

    def shows(self, data: Dataset, written: Answer | None, part: Answer | tuple[int, ...]) -> bool:
        """Returns whether `written`, a result of `wrote`, has that decisive part."""
        if written is None:
            return False
        return (written if self.by_digit else self.decisive(data, written)) == part

    def push(self, work: Work, data: Dataset, site: int | Site, vector: Callable[[], np.ndarray] | None) -> Push:
        """Returns the intervention that adds a vector at this case's position, and generates as much as is judged."""
        if self.by_digit:
            return Push(self.row, self.step, site, vector)
        at = "answer.last" if self.step or self.slot.column is not None else data.task.position(self.slot)
        return Push(self.row, self.step, site, vector, max(work.max_tokens - self.step, 1), at)

    def wrote(self, work: Work, data: Dataset, tokens: tuple[int, ...]) -> Answer | None:
        """Returns the judged part of the tokens that the model generated after a push, or None if they lack it."""
        if self.by_digit:
            return data.digit_tokens.index(tokens[0]) if data.digit_tokens and tokens[0] in data.digit_tokens else None
        prompt = data.prompts[self.row]
        answer = work.answer(prompt.answer_ids[: self.step] + tokens, prompt)
        return answer if self.begins(work, data, tokens, answer) else None

    def begins(self, work: Work, data: Dataset, tokens: tuple[int, ...], answer: Answer | None) -> bool:
        """Returns whether the first generated token goes on with `answer`, as it must if the case has a column."""
        text = work.stop.text(data.prompts[self.row].answer_ids[: self.step] + tokens[:1]).lstrip(" ")
        return self.slot.column is None or (bool(text) and str(answer).startswith(text))

    def agrees_with_what_is_fed(self, data: Dataset) -> bool:
        """Returns whether the teacher-forced digits would still be right if the value were the new one."""
        n_fed = sum(step < self.step for step in data.prompts[self.row].columns)
        return str(self.answer)[:n_fed] == str(data.answers[self.row])[:n_fed]

    def is_telling(self, data: Dataset) -> bool:
        """Returns whether the new value changes what is judged, to something that the model could still write."""
        true_answer = data.answers[self.row]
        if self.slot.column is not None:
            if not (str(self.answer).isdigit() and len(str(self.answer)) == len(str(true_answer))):
                return False  # In an answer of another length, this step would write another column.
            if not (self.by_digit or self.agrees_with_what_is_fed(data)):
                return False
        return self.answer is not None and self.judged(self.answer) != self.judged(true_answer)

    def with_value(self, data: Dataset, new: Any) -> "Case":
        """Returns this case with another new value, and the answer that follows from it."""
        return replace(self, new=new, answer=data.task.answer_if(data.values[self.row], self.slot, new))


@lru_cache(maxsize=4096, typed=True)
def _ids_of(data: Dataset, answer: Answer) -> tuple[int, ...]:
    """Returns the tokens of any answer, as they would follow the dataset's prompts."""
    return Tracer(data.tokenizer).reply_ids(data.prompts[0], str(answer))


def right_cases(work: Work, probes: VariableProbes, rows: list[int]) -> dict[Slot, list[Case]]:
    """Returns each slot's cases that the model has right, in the order of the rows. Their new value is the old one."""
    clean_run = probes.clean_run
    data = probes.data
    cases: dict[Slot, list[Case]] = {slot: [] for slot in probes.readings}
    by_digit = {slot for slot in cases if slot.column is not None and data.digit_tokens}
    chosen_tokens = _teacher_forced(work, clean_run, rows) if by_digit else {}
    for row in rows:
        prompt = data.prompts[row]
        is_bare = clean_run.answers.tokens[row][: len(prompt.answer_ids)] == prompt.answer_ids
        for slot, slot_cases in cases.items():
            if not probes.has_known_value(slot, row):
                continue
            step = max(prompt.index(data.position(slot)) - len(prompt) + 1, 0)
            if slot in by_digit:
                is_right = chosen_tokens[row][step] == prompt.answer_ids[step]
            else:
                is_right = clean_run.correct[row] and (slot.column is None or is_bare)
            if is_right:
                value = probes.value(slot, row)
                slot_cases.append(Case(row, slot, step, value, value, data.answers[row], slot in by_digit))
    return cases


def _teacher_forced(work: Work, clean_run: CleanRun, rows: list[int]) -> dict[int, np.ndarray]:
    """Returns, for each row, the token that the model chooses at each teacher-forced step."""
    outputs = final_outputs(work, clean_run, rows)
    row_ends = np.cumsum([len(row_outputs) for row_outputs in outputs])
    chosen_tokens = np.split(work.model.choices(torch.cat(outputs)), row_ends[:-1])
    return dict(zip(rows, chosen_tokens, strict=True))


def lead_over_commonest(
    probes: VariableProbes, slots: Sequence[Slot], right: Mapping[Slot, Sequence[Case]], rows: Sequence[int]
) -> Estimate:
    """Returns how much more often the model is right than the commonest training answer is, at these slots.

    `right` holds the cases that the model has right among `rows`. Where a digit is judged, the guess is a digit.
    """
    data = probes.data

    def judged_answers(slot: Slot, candidates: Sequence[int]) -> dict[int, Answer]:
        usable = [row for row in candidates if probes.has_known_value(slot, row)]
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


def draw_cases(probes: VariableProbes, right: dict[Slot, list[Case]], seed: int) -> dict[Slot, list[Case]]:
    """Gives each case a random new value that changes its answer, and drops the cases that have no such value."""
    data = probes.data
    drawn: dict[Slot, list[Case]] = {slot: [] for slot in right}
    for slot, cases in right.items():
        for case in cases:
            candidates = (case.with_value(data, new) for new in probes.options(slot))
            if telling := [candidate for candidate in candidates if candidate.is_telling(data)]:
                rng = stream("new values", *seed_of(data, case.row, slot, seed))
                drawn[slot].append(telling[rng.integers(len(telling))])
    return drawn


def come_true(work: Work, data: Dataset, label: str, cases: Sequence[Case], pushes: Sequence[Push]) -> list[bool]:
    """Returns whether each push makes the model write its case's counterfactual answer.

    Where a column is judged by the whole number, the number is generated only if its first token is right.
    """
    screened = [index for index, case in enumerate(cases) if case.slot.column is not None and not case.by_digit]
    ruled_out = set()
    if screened:
        first_tokens = run_pushes(work, label, data.prompts, [replace(pushes[index], tokens=1) for index in screened])
        for index, tokens in zip(screened, first_tokens, strict=True):
            if not cases[index].begins(work, data, tokens, cases[index].answer):
                ruled_out.add(index)

    remaining = [index for index in range(len(cases)) if index not in ruled_out]
    generated = run_pushes(work, label, data.prompts, [pushes[index] for index in remaining])
    hits = [False] * len(cases)
    for index, tokens in zip(remaining, generated, strict=True):
        case = cases[index]
        hits[index] = case.wrote(work, data, tokens) == case.judged(case.answer)
    return hits


def seed_of(data: Dataset, row: int, slot: Slot, seed: int) -> tuple[int, ...]:
    """Returns the seed of a case's random numbers. It depends on the problem, and on no other row."""
    return seed, *data.task.seed_of(data.problems[row]), slot.column or 0, list(data.task.variables).index(slot.name)


def spread(cases_by_slot: list[list[Case]]) -> list[Case]:
    """Returns all the cases, ordered so that the first few cover every slot and come from different problems."""
    rotated = []
    for index, cases in enumerate(cases_by_slot):
        start = index * len(cases) // len(cases_by_slot)
        rotated.append(cases[start:] + cases[:start])
    return [case for turn in zip_longest(*rotated) for case in turn if case is not None]
