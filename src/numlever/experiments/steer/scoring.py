"""Turns an intervention's answers into the metrics of steering."""

import numpy as np

from numlever.experiments.steer.metrics import FixMetrics, MagnitudeMetrics
from numlever.methods.outcomes import Outcome
from numlever.methods.stats import paired_difference, rate


def fixing(before: np.ndarray, after: np.ndarray) -> FixMetrics:
    return FixMetrics(fixed=rate(after[~before]), kept=rate(after[before]), accuracy=rate(after))


def resizing(outcome: Outcome) -> MagnitudeMetrics:
    larger, smaller = outcome.signs == 1, outcome.signs == -1
    return MagnitudeMetrics(
        larger=rate(larger),
        smaller=rate(smaller),
        unchanged=rate(outcome.signs == 0),
        unparsed=rate(np.isnan(outcome.signs)),
        net=paired_difference(larger, smaller),
        length_changed=rate(~outcome.same_length & ~np.isnan(outcome.signs)),
    )
