"""Makes the probes' targets from the numbers of many texts, and scores what is read on the test texts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from numlever.experiments.probe.texts.drawing import NumberedText
from numlever.experiments.probe.texts.forms import AS_WRITTEN, ONE_DIGIT, PLACES, WHOLE, digits_of, form_of
from numlever.methods.probes import Digits, Magnitude
from numlever.methods.probes.fitting import ProbeFit
from numlever.methods.probes.targets import Target
from numlever.methods.stats import magnitude_metrics, mean_difference, r2_difference
from numlever.methods.stats.intervals import clustered_rate
from numlever.metrics import Estimate
from numlever.tasks import digit_count

NAME = "number"
DIGITS = Digits(PLACES)


@dataclass(frozen=True, eq=False)
class Numbers:
    """The numbers that are read. Each array has an entry for each of them, in the order of the texts.

    Attributes:
        values: The whole number that its digits make.
        forms: How it is written, or "" for a number of a text's own that no figure counts.
        files: The name of its text's file.
        splits: Its text's split.
        originals: A number that tells its original text from the others.
        texts: The index of its text.
        written: Its characters.
    """

    values: np.ndarray
    forms: np.ndarray
    files: np.ndarray
    splits: np.ndarray
    originals: np.ndarray
    texts: np.ndarray
    written: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[NumberedText]) -> "Numbers":
        original_index: dict[str, int] = {}
        rows = []
        for index, text in enumerate(texts):
            original = original_index.setdefault(text.original, len(original_index))
            for number in text.numbers:
                form = form_of(number)
                if not text.is_drawn:
                    form = AS_WRITTEN if form in (WHOLE, ONE_DIGIT) else ""
                value = digits_of(number) if form else 0
                rows.append((value, form, text.file, text.split, original, index, number.text[:40]))
        return cls(*map(np.array, zip(*rows, strict=True)))

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([digit_count(value) for value in self.values.tolist()])

    def digits_target(self, file: str | None = None) -> Target:
        """Returns the target of a probe that is fitted on one file or on all, and tested on all.

        Its layer and penalty are chosen on the whole numbers of two to four digits.
        """
        in_file = np.ones(len(self.files), dtype=bool) if file is None else self.files == file
        is_fitted = in_file & ((self.splits == "train") | (self.forms == WHOLE))
        is_used = np.where(self.splits == "test", self.forms != "", is_fitted)
        return Target(NAME, DIGITS, self._values_where(is_used), self.lengths, self.splits)

    def magnitude_target(self) -> Target:
        """Returns the target of a probe of log2 of the whole numbers of two to four digits."""
        return Target(NAME, Magnitude(), self._values_where(self.forms == WHOLE), self.lengths, self.splits)

    def _values_where(self, is_used: np.ndarray) -> list[int | None]:
        return [value if used else None for value, used in zip(self.values.tolist(), is_used, strict=True)]

    def tested(self, form: str, file: str | None = None) -> np.ndarray:
        """Returns which numbers are test numbers of this form, in one file or in any."""
        is_tested = (self.splits == "test") & (self.forms == form)
        return is_tested if file is None else is_tested & (self.files == file)

    def exact(self, fit: ProbeFit, rows: np.ndarray) -> Estimate:
        """Returns the share of some test numbers whose every digit is read right."""
        hits = _hits(fit, rows)
        return self._resampled(rows, lambda clusters: clustered_rate(hits, clusters))

    def exact_lead(self, fit: ProbeFit, control: ProbeFit, rows: np.ndarray) -> Estimate:
        """Returns the paired difference between two probes' shares."""
        hits = _hits(fit, rows)
        control_hits = _hits(control, rows)
        return self._resampled(rows, lambda clusters: mean_difference(hits, control_hits, [0] * len(hits), clusters))

    def magnitude(self, target: Target, outputs: np.ndarray) -> dict[str, Estimate]:
        """Returns the metrics of a magnitude probe's outputs on its test numbers."""
        rows = target.mask("test")
        by_text, by_value = (
            magnitude_metrics(outputs[:, 0], target.truth[rows, 0], self.lengths[rows], clusters)
            for clusters in self._clusterings(rows)
        )
        return {name: _covering(by_text[name], by_value[name]) for name in by_text}

    def r2_lead(self, fit: ProbeFit, control_outputs: np.ndarray) -> Estimate:
        """Returns a magnitude probe's paired lead over other outputs for its test numbers, in R² within one length."""
        rows = fit.target.mask("test")
        truth = fit.target.truth[rows]
        lead = partial(r2_difference, fit.outputs, control_outputs, truth, within=self.lengths[rows])
        return self._resampled(rows, lead)

    def _clusterings(self, rows: np.ndarray) -> tuple[list[int], list[int]]:
        return self.originals[rows].tolist(), self.values[rows].tolist()

    def _resampled(self, rows: np.ndarray, estimate: Callable[[list[int]], Estimate]) -> Estimate:
        """Texts and values were both drawn, so an interval covers both that over texts and that over values."""
        by_text, by_value = map(estimate, self._clusterings(rows))
        return _covering(by_text, by_value)


def with_margin(lead: Estimate, margin: float) -> Estimate:
    """Returns a lead whose interval reaches further by `margin` at each end."""
    if lead.low is None or lead.high is None:
        return lead
    return replace(lead, low=lead.low - margin, high=lead.high + margin)


def _hits(fit: ProbeFit, rows: np.ndarray) -> np.ndarray:
    """Returns whether each of some test numbers is read exactly."""
    test = fit.target.mask("test")
    return DIGITS.hits(fit.outputs, fit.target.truth[test])[rows[test]]


def _covering(first: Estimate, second: Estimate) -> Estimate:
    """Returns the first estimate with an interval that covers both, or with none if either has none."""
    if first.low is None or first.high is None or second.low is None or second.high is None:
        return replace(first, low=None, high=None)
    return replace(first, low=min(first.low, second.low), high=max(first.high, second.high))
