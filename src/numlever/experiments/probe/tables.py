"""The rows of the probes' tables."""

from collections.abc import Iterator, Mapping

import numpy as np

from numlever.framework.result import TableRow, estimate_rows
from numlever.methods.dataset import Dataset
from numlever.methods.probes.fitting import ProbeFit, length_only, score
from numlever.methods.probes.scan import Reading
from numlever.metrics import Estimate


def keys_of(fit: ProbeFit) -> TableRow:
    """Returns the columns that say which probe a row is about."""
    target = fit.target
    seen_values = target.scored_on.get("values") == "seen"
    return {
        "target": target.name,
        "kind": target.code.kind,
        "position": fit.position,
        **fit.place,
        "seen_values": seen_values,
    }


def arm_rows(
    data: Dataset, fit: ProbeFit, arm: str, estimates: Mapping[str, Estimate], **overrides: object
) -> list[TableRow]:
    """Returns the rows for one arm, which is one way of reading the target of `fit`: the probe, or a control.

    The column `token` is the position's index in the first prompt, by which charts put positions in order.
    """
    defaults = {"arm": arm, "penalty": float("nan"), "chosen": False, "home": True}
    return estimate_rows(estimates, **keys_of(fit) | defaults | overrides, token=data.prompts[0].index(fit.position))


def reading_rows(data: Dataset, reading: Reading, is_home: bool = True) -> Iterator[TableRow]:
    """Yields every layer's rows for a probe and its controls. `is_home` marks the position of the headline figures."""
    for arm, fits, best in (("probe", reading.fits, reading.best), ("control", reading.controls, reading.best_control)):
        for fit in fits:
            yield from arm_rows(data, fit, arm, fit.metrics(), penalty=fit.penalty, chosen=fit is best, home=is_home)
    baseline = score(reading.best.target, length_only(reading.best.target))
    for fit in reading.fits:
        yield from arm_rows(data, fit, "length only", baseline, home=is_home)


def prediction_rows(reading: Reading) -> Iterator[TableRow]:
    """Yields the read and the true value of each test row, on the scale of the fit (Zhu et al., Fig. 4)."""
    target = reading.best.target
    for fit in reading.fits:
        for row, read in zip(np.flatnonzero(target.mask("test")).tolist(), fit.outputs[:, 0], strict=True):
            yield keys_of(fit) | {"row": row, "true": target.truth[row, 0], "read": read}


def length_rows(fit: ProbeFit) -> Iterator[TableRow]:
    """Yields a probe's test metrics for each digit count."""
    target = fit.target
    test = target.mask("test")
    truth = target.truth[test]
    lengths = target.lengths[test]
    for length in np.unique(lengths).tolist():
        has_length = lengths == length
        metrics = target.metrics(fit.outputs[has_length], truth[has_length], lengths[has_length])
        yield from estimate_rows(metrics, **keys_of(fit), digits=length)
