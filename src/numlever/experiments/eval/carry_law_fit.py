"""Tests whether the carry potential explains a sum's off-by-one errors (Wen et al., arXiv 2606.03645)."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numlever.experiments.eval.carry_law import BINS, Slips, chance_of_slip
from numlever.experiments.eval.metrics import FLAT_RATE, RIGHT_DIGIT, CarryLawMetrics
from numlever.framework.result import ExperimentResult, estimate_rows
from numlever.methods.dataset import Dataset
from numlever.methods.stats import mean_rate, rate
from numlever.methods.verdict import against_controls
from numlever.metrics import Estimate
from numlever.tasks.builtin.sums import potential
from numlever.tasks.columns import digits_of

FEWEST_SLIPS = 10


def _digit_cases(data: Dataset, values: Sequence[Any]) -> Iterator[tuple[int, float, int, int]]:
    """Yields each digit's row, the fraction of its potential, its error modulo 10, and its kind as in `Slips`."""
    for row, (problem, value) in enumerate(zip(data.problems, values, strict=True)):
        if value is None or not value > 0:
            continue
        written = digits_of(value)
        right = digits_of(problem.answer)
        if len(written) != len(right):
            continue
        for column in range(len(right) - 1, 0, -1):
            shift = (written[column] - right[column]) % 10
            fraction = potential(list(problem.inputs.values()), column) % 1
            yield row, fraction, shift, 10 * column + right[column]
            if shift:
                break


def fit_law(data: Dataset, values: Sequence[Any]) -> ExperimentResult:
    """Fits the law to answers of the right length, up to their first wrong digit. The units have no carry."""
    result = ExperimentResult()
    cases = list(_digit_cases(data, values))
    rows, fractions, shifts, kinds = np.reshape(cases, (-1, 4)).T
    slips = Slips(rows, fractions, np.isin(shifts, (1, 9)), kinds.astype(int))
    result.put(CarryLawMetrics(off_by_one=rate(slips.slipped[shifts != 0])))
    if (count := slips.slipped.sum()) < FEWEST_SLIPS:
        text = f"The carry-potential law could not be fitted: only {count} digits are off by one"
        result.unmeasured("potential", f"{text}, and it takes {FEWEST_SLIPS}.", CarryLawMetrics, ["sigma", "r2"])
        return result

    fit = slips.fit()
    r2 = against_controls(fit.r2, {FLAT_RATE: fit.r2, RIGHT_DIGIT: fit.over_digit_only})
    result.put(CarryLawMetrics(sigma=fit.sigma, r2=r2, r2_digit_only=fit.r2_digit_only))
    outcomes = {"off_by_one": slips.slipped, "one_low": shifts == 9, "one_high": shifts == 1}
    for tenth in np.unique(slips.bins).tolist():
        in_bin = slips.bins == tenth
        size = int(in_bin.sum())
        rates = {name: mean_rate(hits[in_bin], [0] * size, rows[in_bin].tolist()) for name, hits in outcomes.items()}
        law = Estimate(float(chance_of_slip(fractions[in_bin], fit.sigma.value or 0).mean()), None, None, size)
        result.add("carry_law", estimate_rows(rates | {"law": law}, fraction=tenth / BINS))
    return result
