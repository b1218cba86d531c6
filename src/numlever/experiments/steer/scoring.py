"""Turns the answers under an intervention into the metrics of steering."""

import numpy as np

from numlever.experiments.steer.metrics import FixMetrics, MagnitudeMetrics
from numlever.methods.outcomes import Outcome
from numlever.methods.stats import paired_difference, rate


def fixing(before: np.ndarray, after: np.ndarray) -> FixMetrics:
    """Returns the shares that are fixed and kept, given which rows are right before an intervention and after it."""
    return FixMetrics(fixed=rate(after[~before]), kept=rate(after[before]), accuracy=rate(after))


def resizing(outcome: Outcome) -> MagnitudeMetrics:
    """Returns the shares of the answers that an intervention makes larger, smaller, unparsed or of another length."""
    larger = outcome.signs == 1
    smaller = outcome.signs == -1
    unparsed = np.isnan(outcome.signs)
    return MagnitudeMetrics(
        larger=rate(larger),
        smaller=rate(smaller),
        unchanged=rate(outcome.signs == 0),
        unparsed=rate(unparsed),
        net=paired_difference(larger, smaller),
        length_changed=rate(~outcome.same_length & ~unparsed),
    )
