"""How an edit's answers are scored: by what they fix, or by which way they move."""

import re
from collections.abc import Callable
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
    """One of `INTEGER_OUTCOMES` or `OTHER_OUTCOMES`."""
    if value is None or value == answer:
        return "unparsed" if value is None else "right"
    if not isinstance(answer, int):
        return "other case" if str(value).casefold() == str(answer).casefold() else "wrong"
    if str(value).startswith("-") != (answer < 0):
        return "wrong sign"
    extra = len(str(value)) - len(str(answer))
    return "wrong digits" if extra == 0 else "too long" if extra > 0 else "too short"


@dataclass(frozen=True, eq=False)
class Outcome:
    """An edit's answers to some problems, beside those of the clean arm that ran in the same pass.

    Both are scored against the true answers.
    """

    data: Dataset
    clean: Answers
    edited: Answers

    @cached_property
    def before(self) -> np.ndarray:
        """Which rows are right without the edit."""
        return self.clean.right(self.data.answers)

    @cached_property
    def after(self) -> np.ndarray:
        return self.edited.right(self.data.answers)

    @property
    def fixes(self) -> np.ndarray:
        """For each wrong answer, whether it is right now."""
        return self.after[~self.before]

    @property
    def pairs(self) -> list[tuple[Any, Any]]:
        """Plain and edited answers. A row whose plain answer is unparsed has nothing to be compared with."""
        return [pair for pair in zip(self.clean.values, self.edited.values, strict=True) if pair[0] is not None]

    @cached_property
    def signs(self) -> np.ndarray:
        """1 for larger, -1 for smaller, 0 for unchanged and NaN for unparsed."""
        return np.array([np.nan if new is None else (new > old) - (new < old) for old, new in self.pairs])

    @cached_property
    def same_length(self) -> np.ndarray:
        """For each of `pairs`, whether the edited answer has the same sign and as many digits before its point."""
        shapes = [[None if n is None else (n < 0, len(str(int(abs(n))))) for n in pair] for pair in self.pairs]
        return np.array([old == new for old, new in shapes], dtype=bool)

    @cached_property
    def same_form(self) -> np.ndarray:
        """For each row, whether the edit leaves alone what the model writes before its answer, the numbers aside."""
        old, new = (map(_lead_in, each.texts, each.values) for each in (self.clean, self.edited))
        return np.array([before == after for before, after in zip(old, new, strict=True)], dtype=bool)

    def restated(self) -> Estimate | None:
        """The share of the fixed answers in which the model first writes the problem's integers out again."""
        found = []
        for row in np.flatnonzero(self.after & ~self.before).tolist():
            shown = (getattr(self.data.problems[row], name) for name in self.data.task.shown)
            integers = {str(abs(value)) for value in shown if isinstance(value, int)}
            earlier = re.findall("[0-9]+", self.edited.texts[row].replace(",", ""))[:-1]
            found.append(bool(integers) and integers <= set(earlier))
        return rate(found) if self.data.is_numeric else None


def _lead_in(text: str, value: Answer | None) -> str:
    """An unparsed text has none, so only a bare answer keeps its form."""
    written = re.sub(r"\.0$", "", str(value)).lstrip("-")
    before = "" if value is None else text.replace(",", "").rpartition(written)[0]
    return re.sub(r"[0-9]+", "#", before).strip(" \t\r\n-−–")


def fixes_of_same_form(outcome: Outcome) -> np.ndarray:
    """For each wrong answer. A fix that comes with the problem restated shows a change of format, and is left out."""
    return (outcome.after & outcome.same_form)[~outcome.before]


def moves_of_same_length(outcome: Outcome) -> np.ndarray:
    """1 for larger and -1 for smaller. An answer that gains or loses a digit is broken, not moved, and counts 0."""
    return np.where(outcome.same_length, outcome.signs, 0)


def fixed_then_kept(outcome: Outcome, fixes: Callable[[Outcome], np.ndarray] = lambda own: own.fixes) -> float:
    return float(fixes(outcome).sum() + outcome.after[outcome.before].sum() / (len(outcome.before) + 1))


def same_form_merit(outcome: Outcome) -> float:
    return fixed_then_kept(outcome, fixes_of_same_form)


def same_length_merit(outcome: Outcome) -> float:
    return float(moves_of_same_length(outcome).sum())


def net(outcome: Outcome) -> float:
    """Larger minus smaller, since mere damage makes about half of the answers larger."""
    return float(np.nansum(outcome.signs))
