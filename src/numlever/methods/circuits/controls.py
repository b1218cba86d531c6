"""Random components from a circuit's own layers, and the paired leads of the circuit over them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import stats

from numlever.methods.circuits.components import Patched, Ranked
from numlever.methods.matching import layer_matched
from numlever.methods.patching import gap_closed
from numlever.methods.stats import mean, paired_difference, rate
from numlever.methods.streams import stream
from numlever.results import UNMEASURED, Estimate

DRAWS = 5


def random_sets(ranked: Ranked, size: int, seed: int, draws: int = DRAWS) -> list[np.ndarray]:
    """Returns masks of random components, each with as many in every layer as the top `size` have there.

    There are none if those layers hold no other component, which is always so for MLPs.
    """
    is_top = np.arange(len(ranked)) < size
    if not np.isin(ranked.layers[~is_top], ranked.layers[is_top]).any():
        return []
    rngs = (stream(f"random {ranked.kind}s", seed, size, draw) for draw in range(draws))
    return [layer_matched(ranked.layers, is_top, rng) for rng in rngs]


def mean_restored(draws: Patched) -> Estimate:
    """Returns the share of the gap that the patches restore on average."""
    pooled = gap_closed(draws.scores.mean(axis=0), draws.plain, draws.donor)
    return _across_draws(pooled, [draws.restored(draw).value for draw in range(len(draws.scores))])


def restored_lead(top: Patched, control: Patched) -> Estimate:
    """Returns how much more of the gap the one patch of `top` restores than those of `control`, on the same pairs."""
    return mean_restored(replace(top, scores=top.plain + top.scores - control.scores))


def mean_kept(kept: np.ndarray) -> Estimate:
    """Returns the share of answers kept, from (draws, problems). Problems are resampled with all their draws."""
    if not kept.size:
        return UNMEASURED
    pooled = mean(kept.mean(axis=0))
    # A bootstrap collapses where every answer is kept, and Wilson's interval does not.
    wilson = rate(np.arange(kept.shape[1]) < round(kept.mean() * kept.shape[1]))
    pooled = _across_draws(_widened(pooled, wilson.low, wilson.high), kept.mean(axis=1).tolist())
    return replace(pooled, low=max(pooled.low or 0, 0), high=min(pooled.high or 0, 1))


def lost_lead(kept_top: np.ndarray, kept_random: np.ndarray) -> Estimate:
    """Returns how many more of the answers are lost without the circuit than without the random draws."""
    pooled = paired_difference(kept_random.mean(axis=0), kept_top)
    return _across_draws(pooled, kept_random.mean(axis=1).tolist())


def _across_draws(pooled: Estimate, values: Sequence[float | None]) -> Estimate:
    """Widens an interval over rows to Student's interval over the draws' `values`, where that is wider."""
    measured = [value for value in values if value is not None]
    if pooled.value is None or pooled.low is None or len(measured) < 2:
        return pooled
    half_width = float(stats.t.ppf(0.975, len(measured) - 1) * stats.sem(measured))
    return _widened(pooled, pooled.value - half_width, pooled.value + half_width)


def _widened(estimate: Estimate, low: float | None, high: float | None) -> Estimate:
    ends = [end for end in (estimate.low, estimate.value, estimate.high, low, high) if end is not None]
    return replace(estimate, low=min(ends), high=max(ends))
