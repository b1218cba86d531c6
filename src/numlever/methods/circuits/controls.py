"""Draws random components from a circuit's layers as its control, and measures the circuit's paired lead over them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from numlever.methods.circuits.component_patching import Scores
from numlever.methods.circuits.components import Ranked
from numlever.methods.matching import layer_matched
from numlever.methods.patching import gap_closed
from numlever.methods.rng import stream
from numlever.methods.stats import paired_difference, rate
from numlever.methods.stats.intervals import clipped, clustered_rate, widened_to_draws
from numlever.methods.verdict import against_controls
from numlever.metrics import UNMEASURED, Estimate

RANDOM_DRAWS = 5


def random_sets(ranked: Ranked, size: int, seed: int, draws: int = RANDOM_DRAWS) -> list[np.ndarray]:
    """Returns masks of random components, each with as many in every layer as the top `size` have there.

    There are none if those layers hold no other component, which is always so for MLPs.
    """
    is_top = np.arange(len(ranked)) < size
    if not np.isin(ranked.layers[~is_top], ranked.layers[is_top]).any():
        return []
    rngs = (stream(f"random {ranked.kind}s", seed, size, draw) for draw in range(draws))
    return [layer_matched(ranked.layers, is_top, rng) for rng in rngs]


def mean_restored(draws: Scores) -> Estimate:
    """Returns the share of the gap that the patches restore on average."""
    pooled = gap_closed(draws.scores.mean(axis=0), draws.clean, draws.donor)
    return widened_to_draws(pooled, [draws.restored(draw).value for draw in range(len(draws.scores))])


def restored_lead(top: Scores, control: Scores) -> Estimate:
    """Returns how much more of the gap the one patch of `top` restores than those of `control`, on the same pairs."""
    # A patch with these scores would shift the clean score by the difference between the two.
    lead_scores = top.clean + top.scores - control.scores
    leads = replace(top, scores=lead_scores)
    return _beyond_one_more_draw(mean_restored(leads), [leads.restored(draw).value for draw in range(len(lead_scores))])


def mean_kept(kept: np.ndarray) -> Estimate:
    """Returns the share of answers that `kept` (draws, problems) marks. A problem is resampled with all its draws."""
    if not kept.size:
        return UNMEASURED
    draws, problems = kept.shape
    pooled = clustered_rate(kept.ravel(), list(range(problems)) * draws)
    return clipped(widened_to_draws(replace(pooled, n=problems), kept.mean(axis=1).tolist()), 0, 1)


def lost_lead(kept_top: np.ndarray, kept_random: np.ndarray) -> Estimate:
    """Returns how many more of the answers are lost without the circuit than without the random draws."""
    pooled = paired_difference(kept_random.mean(axis=0), kept_top)
    return _beyond_one_more_draw(pooled, kept_random.mean(axis=1).tolist())


def _beyond_one_more_draw(lead: Estimate, draw_values: Sequence[float | None]) -> Estimate:
    """Widens a lead's interval to Student's prediction interval for one more draw of the control.

    Components differ, so one random set often leads the mean of the others by more than that mean's own interval.
    """
    measured = [value for value in draw_values if value is not None]
    return widened_to_draws(lead, [value * math.sqrt(len(measured) + 1) for value in measured])


def kept_against_random(
    kept_top: np.ndarray, kept_random: np.ndarray, stands_alone: bool = False
) -> tuple[Estimate, Estimate]:
    """Returns the share of answers that stay without the circuit, with its verdict, and the same for random draws.

    `kept_top` (problems,) and `kept_random` (draws, problems) mark those answers. Without draws there is no verdict.
    If the circuit `stands_alone`, all else was ablated, and it beats the draws by keeping more answers.
    """
    if not len(kept_random):
        return rate(kept_top), UNMEASURED
    lead = lost_lead(~kept_top, ~kept_random) if stands_alone else lost_lead(kept_top, kept_random)
    return against_controls(rate(kept_top), {"random": lead}), mean_kept(kept_random)
