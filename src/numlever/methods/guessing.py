"""Measures how much better a model answers than a constant guess, which is all that an untrained model can do."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_low
from typing import Any

from numlever.methods.dataset import Dataset
from numlever.methods.stats import paired_difference
from numlever.metrics import Estimate


def leads_over_guessing(data: Dataset, rows: Sequence[int], written: Sequence[Any]) -> list[Estimate]:
    """Returns the paired leads of the answers `written` for `rows` over guesses that know only a problem's length.

    The first lead is in being right, over the commonest training answer. For numbers there is a second: among the
    parsed answers, those that are nearer to the truth than the median training answer, less those that are farther.
    """
    answers_by_length: dict[int, list[Any]] = {}
    for row in data.rows("train"):
        answers_by_length.setdefault(int(data.lengths[row]), []).append(data.answers[row])
    cases = [
        (answer, data.answers[row], length)
        for row, answer in zip(rows, written, strict=True)
        if (length := int(data.lengths[row])) in answers_by_length
    ]
    commonest = {length: Counter(answers).most_common(1)[0][0] for length, answers in answers_by_length.items()}
    model_is_right = [answer == truth for answer, truth, _ in cases]
    guess_is_right = [commonest[length] == truth for _, truth, length in cases]
    leads = [paired_difference(model_is_right, guess_is_right)]
    if data.is_numeric:
        medians = {length: median_low(answers) for length, answers in answers_by_length.items()}
        errors = [
            (abs(answer - truth), abs(medians[length] - truth)) for answer, truth, length in cases if answer is not None
        ]
        is_nearer = [model_error < guess_error for model_error, guess_error in errors]
        is_farther = [model_error > guess_error for model_error, guess_error in errors]
        leads.append(paired_difference(is_nearer, is_farther))
    return leads
