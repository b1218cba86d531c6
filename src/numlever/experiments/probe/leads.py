"""Computes a probe's paired leads over its controls, from which `methods/verdict.py` decides."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from numlever.methods.probes.codes import Binary, Discrete
from numlever.methods.probes.fitting import ProbeFit
from numlever.methods.probes.targets import Target
from numlever.methods.stats import (
    area_under_curve,
    clustered_bootstrap,
    mean_difference,
    paired_difference,
    weighted_r2,
)
from numlever.methods.verdict import FEWEST_PROBLEMS, Check
from numlever.metrics import Estimate


def lead_over(probe: ProbeFit, control_target: Target, control_outputs: np.ndarray) -> Estimate:
    """Returns the lead in the probe's headline metric over a control on the same test rows, with its own labels."""
    code = probe.target.code
    test = probe.target.mask("test")
    truth = probe.target.truth[test]
    control_truth = control_target.truth[test]
    clusters = probe.target.clusters(truth)
    if isinstance(code, Discrete):
        hits = code.hits(probe.outputs, truth)
        control_hits = code.hits(control_outputs, control_truth)
        if clusters is None:
            return paired_difference(hits, control_hits)
        return mean_difference(hits, control_hits, [0] * len(hits), clusters)
    metric: Callable[..., np.ndarray] = area_under_curve if isinstance(code, Binary) else weighted_r2

    def lead(weights: np.ndarray) -> np.ndarray:
        control = metric(control_outputs[:, 0], control_truth[:, 0], weights)
        return metric(probe.outputs[:, 0], truth[:, 0], weights) - control

    return clustered_bootstrap(lead, len(truth), clusters)


def lead_over_level(figure: Estimate, level: float) -> Estimate:
    """Returns the lead over a control that has the same value on every resample, as chance has for an AUC."""
    value, low, high = (None if end is None else end - level for end in (figure.value, figure.low, figure.high))
    return replace(figure, value=value, low=low, high=high)


def both_labels_check(labels: np.ndarray, problems: Sequence[int] | np.ndarray) -> Check:
    """Checks that each label occurs in enough problems. A bootstrap of an AUC is far too narrow if one is rare."""
    is_true = labels.astype(bool)
    fewest = min(len(set(np.asarray(problems)[rows].tolist())) for rows in (is_true, ~is_true))
    if fewest >= FEWEST_PROBLEMS:
        return Check(True)
    reason = f"the rarer outcome occurs in only {fewest} of the test problems, and it takes {FEWEST_PROBLEMS}"
    return Check(None, reason)
