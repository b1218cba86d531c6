"""95% intervals: Wilson's for rates, a seeded bootstrap for most else."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, stdtrit

from numlever.metrics import UNMEASURED, Estimate

Z = 1.959963984540054
UNBOUNDED = (None, None)
RESAMPLES = 1000
RESAMPLED_AT_ONCE = 2**21  # resamples times rows, so that memory stays bounded


def rate(hits: ArrayLike) -> Estimate:
    hits = np.asarray(hits, dtype=bool)
    n, count = len(hits), int(hits.sum())
    if n == 0:
        return UNMEASURED
    return Estimate(count / n, *_wilson(count, n), n)


def clustered_rate(hits: ArrayLike, clusters: Sequence[Hashable]) -> Estimate:
    """A rate whose cases were drawn in clusters, such as the prompts of one pattern.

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


def across_draws(pooled: Estimate, values: np.ndarray, draws: int, least: float = 0) -> Estimate:
    """Does the same where the rows took the draws in turn, and keeps the interval between `least` and 1."""
    if len(values) < draws:
        return pooled
    return clipped(widened_to_draws(pooled, [values[draw::draws].mean() for draw in range(draws)]), least, 1)


def clipped(estimate: Estimate, least: float, most: float) -> Estimate:
    """Returns the estimate with its interval cut to the values that it can take."""
    if estimate.low is None or estimate.high is None:
        return estimate
    return replace(estimate, low=max(estimate.low, least), high=min(estimate.high, most))


def _wilson(count: float, n: int) -> tuple[float, float]:
    centre = (count + Z**2 / 2) / (n + Z**2)
    half = Z / (n + Z**2) * math.sqrt(count * (n - count) / n + Z**2 / 4)
    return centre - half if count else 0.0, centre + half if count < n else 1.0


def paired_difference(first: ArrayLike, second: ArrayLike) -> Estimate:
    """The mean of `first - second` over the same rows.

    Half a row is added at each of +1 and -1 and one at 0. For two rates that is Agresti and Min's interval,
    which does not collapse when the two arms never differ.
    """
    differences = np.asarray(first, dtype=float) - np.asarray(second, dtype=float)
    n = len(differences)
    if n == 0:
        return UNMEASURED
    value, centre = float(differences.mean()), differences.sum() / (n + 2)
    half = Z * math.sqrt((((differences**2).sum() + 1) / (n + 2) - centre**2) / (n + 2))
    limit = max(1.0, float(np.abs(differences).max()))
    low, high = max(centre - half, -limit), min(centre + half, limit)
    bounds = (-1, 1) if limit == 1 else UNBOUNDED
    return Estimate(value, float(min(low, value)), float(max(high, value)), n, bounds=bounds)


def mean_rate(hits: ArrayLike, groups: Sequence[Hashable], rows: Sequence[int]) -> Estimate:
    """The mean of each group's rate, where one row may have a case in several groups.

    Whole rows are resampled. The interval is never narrower than Wilson's for all the cases, since a
    bootstrap collapses at 0 and at 1.
    """
    hits = np.asarray(hits, dtype=bool)
    if not len(hits):
        return UNMEASURED
    found = _mean_over_groups(hits, groups, rows)
    assert found.value is not None
    return _widened(found, *_wilson(found.value * len(hits), len(hits)))


def mean_difference(first: ArrayLike, second: ArrayLike, groups: Sequence[Hashable], rows: Sequence[int]) -> Estimate:
    """The same for `first - second`, and never narrower than `paired_difference` for all the cases."""
    pooled = paired_difference(first, second)
    if pooled.low is None or pooled.high is None:
        return UNMEASURED
    differences = np.asarray(first, dtype=float) - np.asarray(second, dtype=float)
    estimate = _widened(_mean_over_groups(differences, groups, rows), pooled.low, pooled.high)
    return replace(estimate, bounds=pooled.bounds)


def _widened(found: Estimate, low: float, high: float) -> Estimate:
    ends = [end for end in (found.low, found.value, found.high) if end is not None]
    return replace(found, low=min(low, *ends), high=max(high, *ends))


def _mean_over_groups(values: ArrayLike, groups: Sequence[Hashable], rows: Sequence[int]) -> Estimate:
    """The mean of each group's mean, with whole rows resampled."""
    number = {group: index for index, group in enumerate(dict.fromkeys(groups))}
    where = np.unique(rows, return_inverse=True)[1], np.array([number[group] for group in groups], dtype=int)
    sums, counts = np.zeros((2, len(set(rows)), len(number)))
    np.add.at(sums, where, np.asarray(values, dtype=float))
    np.add.at(counts, where, 1)
    found = bootstrap(lambda weights: np.nanmean(weights @ sums / (weights @ counts), axis=1), len(sums))
    return replace(found, n=len(rows))


def mean(values: ArrayLike) -> Estimate:
    values = np.asarray(values, dtype=float)
    estimate = bootstrap(lambda weights: weights @ values / len(values), len(values))
    return replace(estimate, bounds=_bounds_of(values))


def _bounds_of(values: np.ndarray) -> tuple[None, None] | None:
    """Returns None, which marks a share, if every value lies between 0 and 1."""
    return None if ((values >= 0) & (values <= 1)).all() else UNBOUNDED


def median(values: ArrayLike) -> Estimate:
    """With the exact interval from order statistics, which needs six values."""
    ordered = np.sort(np.asarray(values, dtype=float))
    n = len(ordered)
    if n == 0:
        return UNMEASURED
    outside = int((bdtr(np.arange(n), n, 0.5) <= 0.025).sum())
    if outside == 0:
        return Estimate(float(np.median(ordered)), None, None, n, bounds=_bounds_of(ordered))
    low, high = float(ordered[outside - 1]), float(ordered[n - outside])
    return Estimate(float(np.median(ordered)), low, high, n, bounds=_bounds_of(ordered))


def bootstrap(statistic: Callable[[np.ndarray], np.ndarray], n: int) -> Estimate:
    """A percentile interval. `statistic` maps row counts (resamples, n) to one value for each resample."""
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
    return np.random.default_rng(seed).multinomial(n, np.full(n, 1 / n), size=resamples).astype(float)
