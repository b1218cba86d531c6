"""Computes 95% intervals: Wilson's for rates, and a seeded bootstrap for most other statistics."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, stdtrit

from numlever.metrics import UNMEASURED, Estimate

Z = 1.959963984540054  # This is the 97.5% quantile of the normal distribution.
UNBOUNDED = (None, None)
RESAMPLES = 1000
RESAMPLED_AT_ONCE = 2**21  # This limits resamples times rows, so that memory stays bounded.


def rate(hits: ArrayLike) -> Estimate:
    """Returns the share of true values, with Wilson's score interval."""
    hits = np.asarray(hits, dtype=bool)
    n = len(hits)
    count = int(hits.sum())
    if n == 0:
        return UNMEASURED
    return Estimate(count / n, *_wilson(count, n), n)


def clustered_rate(hits: ArrayLike, clusters: Sequence[Hashable]) -> Estimate:
    """Returns a rate whose cases were drawn in clusters, such as the prompts of one pattern.

    Whole clusters are resampled. The cases of one may all go the same way, and a bootstrap sees nothing of clusters
    that were not drawn, so the interval is never narrower than Wilson's for so many clusters.
    """
    hits = np.asarray(hits, dtype=bool)
    if not len(hits):
        return UNMEASURED
    count = len(set(clusters))
    estimate = clustered_bootstrap(lambda weights: weights @ hits / weights.sum(axis=1), len(hits), clusters)
    return _widened(estimate, *_wilson(hits.mean() * count, count))


def widened_to_draws(pooled: Estimate, draw_values: Sequence[float | None]) -> Estimate:
    """Widens an interval over rows to Student's interval over the draws of a control, where that is wider."""
    measured = [value for value in draw_values if value is not None]
    if pooled.value is None or pooled.low is None or len(measured) < 2:
        return pooled
    half_width = float(stdtrit(len(measured) - 1, 0.975) * np.std(measured, ddof=1) / math.sqrt(len(measured)))
    return _widened(pooled, pooled.value - half_width, pooled.value + half_width)


def across_draws(
    pooled: Estimate, values: np.ndarray, draws: int, least: float = 0, rows: np.ndarray | None = None
) -> Estimate:
    """Widens an interval to cover the variation between a control's draws, and keeps it between `least` and 1.

    The rows of `values` must have taken the draws in turn, so that row i used draw i modulo `draws`. If `pooled`
    is the figure of only some of them, `rows` is their mask.
    """
    counted = np.arange(len(values)) if rows is None else np.flatnonzero(rows)
    by_draw = [values[counted[counted % draws == draw]] for draw in range(draws)]
    if draws == 1 or not all(map(len, by_draw)):
        return pooled
    draw_means = [draw_values.mean() for draw_values in by_draw]
    return clipped(widened_to_draws(pooled, draw_means), least, 1)


def clipped(estimate: Estimate, least: float, most: float) -> Estimate:
    """Returns the estimate with its interval cut to the values that it can take."""
    if estimate.low is None or estimate.high is None:
        return estimate
    return replace(estimate, low=max(estimate.low, least), high=min(estimate.high, most))


def _wilson(count: float, n: int) -> tuple[float, float]:
    """Returns the ends of Wilson's score interval for `count` successes in `n` trials."""
    centre = (count + Z**2 / 2) / (n + Z**2)
    half_width = Z / (n + Z**2) * math.sqrt(count * (n - count) / n + Z**2 / 4)
    low = centre - half_width if count else 0.0
    high = centre + half_width if count < n else 1.0
    return low, high


def paired_difference(first: ArrayLike, second: ArrayLike) -> Estimate:
    """Returns the mean of `first - second` over the same rows.

    Half a row is added at each of +1 and -1 and one at 0. For two rates that is Agresti and Min's interval,
    which does not collapse when the two arms never differ.
    """
    differences = np.asarray(first, dtype=float) - np.asarray(second, dtype=float)
    n = len(differences)
    if n == 0:
        return UNMEASURED
    value = float(differences.mean())
    centre = differences.sum() / (n + 2)
    half_width = Z * math.sqrt((((differences**2).sum() + 1) / (n + 2) - centre**2) / (n + 2))
    limit = max(1.0, float(np.abs(differences).max()))
    low = max(centre - half_width, -limit)
    high = min(centre + half_width, limit)
    bounds = (-1, 1) if limit == 1 else UNBOUNDED
    return Estimate(value, float(min(low, value)), float(max(high, value)), n, bounds=bounds)


def unpaired_difference(first: Estimate, second: Estimate) -> Estimate:
    """Returns the difference between two rates on different rows, with Newcombe's interval from their own intervals."""
    if first.value is None or first.low is None or first.high is None:
        return UNMEASURED
    if second.value is None or second.low is None or second.high is None:
        return UNMEASURED
    value = first.value - second.value
    low = value - math.hypot(first.value - first.low, second.high - second.value)
    high = value + math.hypot(first.high - first.value, second.value - second.low)
    return Estimate(value, low, high, first.n + second.n, bounds=(-1, 1))


def mean_rate(hits: ArrayLike, groups: Sequence[Hashable], rows: Sequence[int]) -> Estimate:
    """Returns the mean of each group's rate, where one row may have a case in several groups.

    Whole rows are resampled. The interval is never narrower than Wilson's for all the cases, since a
    bootstrap collapses at 0 and at 1.
    """
    hits = np.asarray(hits, dtype=bool)
    if not len(hits):
        return UNMEASURED
    estimate = _mean_over_groups(hits, groups, rows)
    assert estimate.value is not None
    return _widened(estimate, *_wilson(estimate.value * len(hits), len(hits)))


def mean_difference(first: ArrayLike, second: ArrayLike, groups: Sequence[Hashable], rows: Sequence[int]) -> Estimate:
    """Returns the mean over groups of `first - second`, with whole rows resampled.

    The interval is never narrower than that of `paired_difference` for all the cases.
    """
    pooled = paired_difference(first, second)
    if pooled.low is None or pooled.high is None:
        return UNMEASURED
    differences = np.asarray(first, dtype=float) - np.asarray(second, dtype=float)
    estimate = _widened(_mean_over_groups(differences, groups, rows), pooled.low, pooled.high)
    return replace(estimate, bounds=pooled.bounds)


def _widened(estimate: Estimate, low: float, high: float) -> Estimate:
    """Returns the estimate with an interval that also covers `low` to `high`."""
    ends = [end for end in (estimate.low, estimate.value, estimate.high) if end is not None]
    return replace(estimate, low=min(low, *ends), high=max(high, *ends))


def _mean_over_groups(values: ArrayLike, groups: Sequence[Hashable], rows: Sequence[int]) -> Estimate:
    """Returns the mean of each group's mean, with whole rows resampled."""
    index_of_group = {group: index for index, group in enumerate(dict.fromkeys(groups))}
    row_indices = np.unique(rows, return_inverse=True)[1]
    group_indices = np.array([index_of_group[group] for group in groups], dtype=int)
    sums = np.zeros((len(set(rows)), len(index_of_group)))
    counts = np.zeros_like(sums)
    np.add.at(sums, (row_indices, group_indices), np.asarray(values, dtype=float))
    np.add.at(counts, (row_indices, group_indices), 1)
    estimate = bootstrap(lambda weights: np.nanmean(weights @ sums / (weights @ counts), axis=1), len(sums))
    return replace(estimate, n=len(rows))


def mean(values: ArrayLike) -> Estimate:
    """Returns the mean, with a bootstrap interval."""
    values = np.asarray(values, dtype=float)
    estimate = bootstrap(lambda weights: weights @ values / len(values), len(values))
    return replace(estimate, bounds=_bounds_of(values))


def _bounds_of(values: np.ndarray) -> tuple[None, None] | None:
    """Returns the bounds to store with a mean or median: none if every value lies between 0 and 1, or else no limits.

    A metric such as a patch's mean effect is declared as a share, but single effects can lie outside 0 to 1. Stored
    bounds override declared ones, so the interval over seeds is then not cut to a range that the values leave.
    """
    return None if ((values >= 0) & (values <= 1)).all() else UNBOUNDED


def median(values: ArrayLike) -> Estimate:
    """Returns the median, with the exact interval from order statistics. An interval needs at least six values."""
    ordered = np.sort(np.asarray(values, dtype=float))
    n = len(ordered)
    if n == 0:
        return UNMEASURED
    outside = int((bdtr(np.arange(n), n, 0.5) <= 0.025).sum())
    if outside == 0:
        return Estimate(float(np.median(ordered)), None, None, n, bounds=_bounds_of(ordered))
    low = float(ordered[outside - 1])
    high = float(ordered[n - outside])
    return Estimate(float(np.median(ordered)), low, high, n, bounds=_bounds_of(ordered))


def bootstrap(statistic: Callable[[np.ndarray], np.ndarray], n: int) -> Estimate:
    """Returns a statistic of `n` rows with its percentile bootstrap interval.

    `statistic` maps how often each row was drawn, of shape (resamples, n), to one value for each resample.
    """
    if n == 0:
        return UNMEASURED
    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(statistic(np.ones((1, n)))[0])
        if not math.isfinite(value):
            return Estimate(None, None, None, n)
        block = max(RESAMPLED_AT_ONCE // n, 1)
        draws = np.concatenate(
            [statistic(_counts(n, min(block, RESAMPLES - done), done)) for done in range(0, RESAMPLES, block)]
        )
    draws = draws[np.isfinite(draws)]
    if n < 2 or len(draws) < RESAMPLES / 2:
        return Estimate(value, None, None, n)
    low, high = np.quantile(draws, [0.025, 0.975])
    return Estimate(value, float(low), float(high), n)


def clustered_bootstrap(
    statistic: Callable[[np.ndarray], np.ndarray], n: int, clusters: Sequence[Hashable] | None = None
) -> Estimate:
    """Returns a percentile interval for which whole clusters of rows are resampled.

    `statistic` maps row counts of shape (resamples, n) to one value for each resample. `clusters` names, for each row,
    the unit that was drawn, such as its problem. Without it, every row is a unit of its own.
    """
    if clusters is None:
        return bootstrap(statistic, n)
    numbers = {cluster: number for number, cluster in enumerate(dict.fromkeys(clusters))}
    cluster_of_row = [numbers[cluster] for cluster in clusters]
    estimate = bootstrap(lambda counts: statistic(counts[:, cluster_of_row]), len(numbers))
    return replace(estimate, n=n)


@lru_cache(maxsize=4)
def _counts(n: int, resamples: int, seed: int) -> np.ndarray:
    """Returns how often each of `n` rows is drawn in each resample."""
    return np.random.default_rng(seed).multinomial(n, np.full(n, 1 / n), size=resamples).astype(float)
