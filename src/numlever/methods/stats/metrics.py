"""How good a probe's predictions are (Zhu et al., section 2.4), and the controls beside them."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from numlever.methods.stats.intervals import Estimate, clustered_bootstrap, clustered_rate, rate

# For each row, the unit that is resampled with all its rows. With None, every row is a unit of its own.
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
    """Pearson, R², MSE, and R² against the variance that is left within each of `lengths`."""
    n = len(truth)
    errors = (predicted - truth) ** 2
    same_length = lengths[:, None] == np.unique(lengths)
    # Shifted by one of its own values, a constant has a variance of exactly 0.
    x, y = predicted - predicted[:1], truth - truth[:1]
    within = (truth[:, None] - truth[same_length.argmax(axis=0)]) * same_length if n else same_length

    def spread(weights: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return weights @ (first * second) - (weights @ first) * (weights @ second) / weights.sum(axis=1)

    def spread_within(weights: np.ndarray) -> np.ndarray:
        counts = np.maximum(weights @ same_length, 1)
        return (weights @ within**2 - (weights @ within) ** 2 / counts).sum(axis=1)

    statistics = {
        "pearson": lambda w: spread(w, x, y) / np.sqrt(spread(w, x, x) * spread(w, y, y)),
        "r2": lambda w: 1 - w @ errors / spread(w, y, y),
        "r2_within_length": lambda w: 1 - w @ errors / spread_within(w),
        "mse": lambda w: w @ errors / w.sum(axis=1),
    }
    return {
        name: replace(clustered_bootstrap(statistic, n, clusters), bounds=_BOUNDS[name])
        for name, statistic in statistics.items()
    }


def magnitude_metrics(
    predicted: np.ndarray, truth: np.ndarray, lengths: np.ndarray, clusters: Clusters = None
) -> dict[str, Estimate]:
    """For log2 values. AAcc is the share of numbers read with an absolute error under 1%."""
    error = predicted - truth
    close = (error > np.log2(0.99)) & (error < np.log2(1.01))
    return regression_metrics(predicted, truth, lengths, clusters) | {"aacc": hit_rate(close, clusters)}


def hit_rate(hits: np.ndarray, clusters: Clusters = None) -> Estimate:
    return rate(hits) if clusters is None else clustered_rate(hits, clusters)


def auc(scores: np.ndarray, labels: np.ndarray, clusters: Clusters = None) -> Estimate:
    return clustered_bootstrap(lambda weights: area_under_curve(scores, labels, weights), len(labels), clusters)


def area_under_curve(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The chance that a positive outscores a negative, ties counting half, under each row of `weights`."""
    labels = labels.astype(bool)
    order = np.flatnonzero(~labels)[np.argsort(scores[~labels])]
    below = np.pad(weights[:, order].cumsum(axis=1), ((0, 0), (1, 0)))
    beaten = sum(below[:, np.searchsorted(scores[order], scores[labels], side)] for side in ("left", "right"))
    positives = weights[:, labels]
    with np.errstate(divide="ignore", invalid="ignore"):
        return (positives * beaten).sum(axis=1) / (2 * positives.sum(axis=1) * below[:, -1])
