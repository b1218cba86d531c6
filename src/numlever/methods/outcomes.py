"""Compares the answers under an intervention with those of the clean run: what is fixed, and which way they move."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from numlever.methods.dataset import Dataset
from numlever.methods.stats import rate
from numlever.methods.work import Answers
from numlever.metrics import Estimate
from numlever.tasks import Answer

INTEGER_OUTCOMES = ("right", "wrong digits", "too short", "too long", "wrong sign", "unparsed")
OTHER_OUTCOMES = ("right", "wrong", "other case", "unparsed")


def outcome_of(value: Answer | None, answer: Answer) -> str:
    """Returns how the model's `value` compares with the true `answer`: one of the `INTEGER_` or `OTHER_OUTCOMES`."""
    if value is None:
        return "unparsed"
    if value == answer:
        return "right"
    if not isinstance(answer, int):
        return "other case" if str(value).casefold() == str(answer).casefold() else "wrong"
    if str(value).startswith("-") != (answer < 0):
        return "wrong sign"
    extra_digits = len(str(value)) - len(str(answer))
    if extra_digits == 0:
        return "wrong digits"
    return "too long" if extra_digits > 0 else "too short"


@dataclass(frozen=True, eq=False)
class Outcome:
    """The answers to some problems under an intervention, beside the clean answers from the same pass.

    Both are scored against the true answers.
    """

    data: Dataset
    clean: Answers
    edited: Answers

    @cached_property
    def before(self) -> np.ndarray:
        """Whether each row is right in the clean run."""
        return self.clean.right(self.data.answers)

    @cached_property
    def after(self) -> np.ndarray:
        """Whether each row is right under the intervention."""
        return self.edited.right(self.data.answers)

    @property
    def fixes(self) -> np.ndarray:
        """Whether each answer that was wrong is right now."""
        return self.after[~self.before]

    @property
    def keeps(self) -> np.ndarray:
        """Whether each answer that was right still is."""
        return self.after[self.before]

    @property
    def pairs(self) -> list[tuple[Any, Any]]:
        """The clean and the edited answer of each row whose clean answer could be parsed."""
        answers = zip(self.clean.values, self.edited.values, strict=True)
        return [(clean, edited) for clean, edited in answers if clean is not None]

    @cached_property
    def signs(self) -> np.ndarray:
        """For each of `pairs`, 1 if the edited answer is larger, -1 if smaller, 0 if equal and NaN if unparsed."""
        return np.array([np.nan if new is None else (new > old) - (new < old) for old, new in self.pairs])

    @cached_property
    def same_length(self) -> np.ndarray:
        """For each of `pairs`, whether the edited answer has the same sign and as many digits before its point."""
        return np.array([_sign_and_length(old) == _sign_and_length(new) for old, new in self.pairs], dtype=bool)

    @cached_property
    def same_form(self) -> np.ndarray:
        """For each row, whether the edit leaves alone what the model writes before its answer, the numbers aside."""
        clean_lead_ins = map(_lead_in, self.clean.texts, self.clean.values)
        edited_lead_ins = map(_lead_in, self.edited.texts, self.edited.values)
        return np.array([old == new for old, new in zip(clean_lead_ins, edited_lead_ins, strict=True)], dtype=bool)

    def restated(self) -> Estimate | None:
        """Returns the share of the fixed answers in which the model first writes the problem's integers out again."""
        is_restated = []
        for row in np.flatnonzero(self.after & ~self.before).tolist():
            shown = (getattr(self.data.problems[row], name) for name in self.data.task.shown)
            integers = {str(abs(value)) for value in shown if isinstance(value, int)}
            before_the_answer = re.findall("[0-9]+", self.edited.texts[row].replace(",", ""))[:-1]
            is_restated.append(bool(integers) and integers <= set(before_the_answer))
        return rate(is_restated) if self.data.is_numeric else None


def _sign_and_length(number: Any) -> tuple[bool, int] | None:
    return None if number is None else (number < 0, len(str(int(abs(number)))))


def _lead_in(text: str, value: Answer | None) -> str:
    """Returns the text before the answer, with # for each number. An unparsed text counts as having none."""
    if value is None:
        return ""
    written = re.sub(r"\.0$", "", str(value)).lstrip("-")
    before = text.replace(",", "").rpartition(written)[0]
    return re.sub(r"[0-9]+", "#", before).strip(" \t\r\n-−–")
