"""Scores a probe's predictions (Zhu et al., arXiv 2401.03735, section 2.4)."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from numlever.methods.stats.intervals import Estimate, clustered_bootstrap, clustered_rate, rate

# Names, for each row, the unit that is resampled with all its rows. With None, every row is a unit of its own.
Clusters = Sequence[Hashable] | None

_BOUNDS: dict[str, tuple[float | None, float | None]] = {
    "pearson": (-1, 1),
    "r2": (None, 1),
    "r2_within_length": (None, 1),
    "mse": (0, None),
}


def regression_metrics(
    predicted: np.ndarray, truth: np.ndarray, lengths: np.ndarray, clusters: Clusters = None
) -> dict[str, Estimate]:
    """Returns Pearson's correlation, R², the mean squared error, and R² against the variance within each length."""
    n = len(truth)
    squared_errors = (predicted - truth) ** 2
    same_length = lengths[:, None] == np.unique(lengths)
    # Shifted by one of its own values, a constant has a variance of exactly 0.
    x = predicted - predicted[:1]
    y = truth - truth[:1]
    within = (truth[:, None] - truth[same_length.argmax(axis=0)]) * same_length if n else same_length

    def spread(weights: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return weights @ (first * second) - (weights @ first) * (weights @ second) / weights.sum(axis=1)

    def spread_within(weights: np.ndarray) -> np.ndarray:
        counts = np.maximum(weights @ same_length, 1)
        return (weights @ within**2 - (weights @ within) ** 2 / counts).sum(axis=1)

    statistics = {
        "pearson": lambda weights: spread(weights, x, y) / np.sqrt(spread(weights, x, x) * spread(weights, y, y)),
        "r2": lambda weights: 1 - weights @ squared_errors / spread(weights, y, y),
        "r2_within_length": lambda weights: 1 - weights @ squared_errors / spread_within(weights),
        "mse": lambda weights: weights @ squared_errors / weights.sum(axis=1),
    }
    return {
        name: replace(clustered_bootstrap(statistic, n, clusters), bounds=_BOUNDS[name])
        for name, statistic in statistics.items()
    }


def magnitude_metrics(
    predicted: np.ndarray, truth: np.ndarray, lengths: np.ndarray, clusters: Clusters = None
) -> dict[str, Estimate]:
    """Returns the regression metrics of log2 values, and AAcc: the share of numbers that are read to within 1%."""
    error = predicted - truth
    close = (error > np.log2(0.99)) & (error < np.log2(1.01))
    return regression_metrics(predicted, truth, lengths, clusters) | {"aacc": hit_rate(close, clusters)}


def hit_rate(hits: np.ndarray, clusters: Clusters = None) -> Estimate:
    """Returns the share of hits, with whole clusters resampled if there are any."""
    return rate(hits) if clusters is None else clustered_rate(hits, clusters)


def auc(scores: np.ndarray, labels: np.ndarray, clusters: Clusters = None) -> Estimate:
    """Returns the area under the ROC curve, with a bootstrap interval."""
    return clustered_bootstrap(lambda weights: area_under_curve(scores, labels, weights), len(labels), clusters)


def area_under_curve(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the chance that a positive outscores a negative, with ties as half, under each row of `weights`."""
    labels = labels.astype(bool)
    negatives_by_score = np.flatnonzero(~labels)[np.argsort(scores[~labels])]
    negatives_below = np.pad(weights[:, negatives_by_score].cumsum(axis=1), ((0, 0), (1, 0)))
    beaten = sum(
        negatives_below[:, np.searchsorted(scores[negatives_by_score], scores[labels], side)]
        for side in ("left", "right")
    )
    positive_weights = weights[:, labels]
    with np.errstate(divide="ignore", invalid="ignore"):
        return (positive_weights * beaten).sum(axis=1) / (2 * positive_weights.sum(axis=1) * negatives_below[:, -1])
