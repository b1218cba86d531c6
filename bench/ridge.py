"""Times numlever's ridge probes against scikit-learn's `Ridge` in a loop. Both get arrays that are in memory."""

from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from bench.timing import shown, spread, timed
from numlever.methods.probes import PENALTIES, ZHU_PENALTY, fit_ridge

# A case gives the training rows, targets and penalties at one position. Three targets and their controls make six.
CASES = {
    "quick study, 12 penalties": (400, 6, PENALTIES),
    "Zhu et al.'s size, one penalty": (7200, 6, (ZHU_PENALTY,)),
}
SHARD_ROWS = 256


def compare_ridge(layers: int, width: int, rounds: int) -> list[dict[str, Any]]:
    """Prints and returns the times for each case.

    The time does not depend on the values, so the activations are random, with a realistic mean and spectrum.
    """
    results = []
    for name, (rows, targets, penalties) in CASES.items():
        seconds: dict[str, list[float]] = {"numlever": [], "scikit-learn": [], "multi-output": []}
        largest_gap = 0.0
        for turn in range(rounds):
            rng = np.random.default_rng(turn)
            x = (rng.standard_normal((rows, width)) * np.geomspace(10, 0.05, width) + 5).astype(np.float32)
            y = x @ rng.standard_normal((width, targets)) + rng.standard_normal((rows, targets))
            taken, weights = timed(_fit_with_numlever, x, y, penalties, layers)
            seconds["numlever"].append(taken)
            taken, sklearn_weights = timed(_fit_with_sklearn, x, y, penalties, layers)
            seconds["scikit-learn"].append(taken)
            seconds["multi-output"].append(timed(_fit_with_sklearn_at_once, x, y, penalties, layers)[0])
            gap = np.abs(weights - sklearn_weights).max() / np.abs(sklearn_weights).max()
            largest_gap = max(largest_gap, float(gap))
        times = {library: spread(round_seconds) for library, round_seconds in seconds.items()}
        speedup = times["scikit-learn"]["median"] / times["numlever"]["median"]
        results.append({"workload": f"ridge, {name}", "seconds": times, "speedup": speedup, "gap": largest_gap})
        print(f"ridge, {name}: {layers} layers, {rows} rows, {targets} targets")
        for library, library_times in times.items():
            print(f"  {library:<17}{shown(library_times)}")
        print(f"  {speedup:.1f}x; the target is 5x. Weights differ by {largest_gap:.0e}", flush=True)
    return results


def _fit_with_numlever(x: np.ndarray, y: np.ndarray, penalties: tuple[float, ...], layers: int) -> np.ndarray:
    starts = range(0, len(x), SHARD_ROWS)
    for _ in range(layers):
        shards = ((x[start : start + SHARD_ROWS], y[start : start + SHARD_ROWS]) for start in starts)
        weights, _ = fit_ridge(shards, penalties)
    return weights


def _fit_with_sklearn(x: np.ndarray, y: np.ndarray, penalties: tuple[float, ...], layers: int) -> np.ndarray:
    for _ in range(layers):
        states = x.astype(np.float64)
        weights = [[Ridge(penalty).fit(states, column).coef_ for column in y.T] for penalty in penalties]
    return np.array(weights).transpose(0, 2, 1)


def _fit_with_sklearn_at_once(x: np.ndarray, y: np.ndarray, penalties: tuple[float, ...], layers: int) -> None:
    """Fits all the targets in one call, which is the faster way to use scikit-learn."""
    for _ in range(layers):
        states = x.astype(np.float64)
        for penalty in penalties:
            Ridge(penalty).fit(states, y)
