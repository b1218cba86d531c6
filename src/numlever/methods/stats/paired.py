"""Computes intervals on the difference between a figure and its control, where both were measured on the same rows."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from numlever.methods.stats.intervals import UNBOUNDED, clustered_bootstrap
from numlever.methods.stats.metrics import area_under_curve
from numlever.metrics import UNMEASURED, Estimate


def auc_difference(
    scores: np.ndarray, control_scores: np.ndarray, labels: np.ndarray, clusters: Sequence[Hashable] | None = None
) -> Estimate:
    """Returns the AUC of `scores` minus that of `control_scores`, with both computed on each resample."""

    def lead(weights: np.ndarray) -> np.ndarray:
        return area_under_curve(scores, labels, weights) - area_under_curve(control_scores, labels, weights)

    return replace(clustered_bootstrap(lead, len(labels), clusters), bounds=(-1, 1))


def r2_difference(
    predicted: np.ndarray,
    control_predicted: np.ndarray,
    truth: np.ndarray,
    clusters: Sequence[Hashable] | None = None,
    *,
    within: np.ndarray | None = None,
) -> Estimate:
    """Returns the R² of `predicted` minus that of `control_predicted`, with both computed on each resample.

    The arrays have shape (rows,) or (rows, outputs), and the sums of squares are pooled over the outputs. `within`
    gives each row a group, such as its length, and R² is then taken against the variance left within the groups.
    """
    if not len(truth):
        return UNMEASURED

    def lead(weights: np.ndarray) -> np.ndarray:
        return weighted_r2(predicted, truth, weights, within) - weighted_r2(control_predicted, truth, weights, within)

    return replace(clustered_bootstrap(lead, len(truth), clusters), bounds=UNBOUNDED)


def weighted_r2(
    predicted: np.ndarray, truth: np.ndarray, weights: np.ndarray, within: np.ndarray | None = None
) -> np.ndarray:
    """Returns R² under each row of `weights`. The other arguments are those of `r2_difference`."""
    n = len(truth)
    truth = np.asarray(truth, dtype=float).reshape(n, -1)
    squared_errors = ((np.reshape(predicted, (n, -1)) - truth) ** 2).sum(axis=1)
    groups = np.zeros(n) if within is None else within
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    total_squares = sum(_squares_about_mean(truth[rows], weights[:, rows]) for rows in members)
    return 1 - weights @ squared_errors / total_squares


def _squares_about_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the weighted sum of squared distances from the weighted mean, for each row of `weights`."""
    shifted = values - values[0]  # A constant then has a variance of exactly 0.
    counts = np.maximum(weights.sum(axis=1), 1)
    return weights @ (shifted**2).sum(axis=1) - ((weights @ shifted) ** 2).sum(axis=1) / counts
