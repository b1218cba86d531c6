"""The rows of the probes' tables."""

from collections.abc import Iterator, Mapping

import numpy as np

from numlever.framework.result import TableRow, estimate_rows
from numlever.methods.dataset import Dataset
from numlever.methods.probes.fitting import ProbeFit, length_only, score
from numlever.methods.probes.scan import Reading
from numlever.metrics import Estimate


def keys_of(fit: ProbeFit) -> TableRow:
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
    data: Dataset, fit: ProbeFit, arm: str, estimates: Mapping[str, Estimate], **more: object
) -> list[TableRow]:
    """For one way of reading what `fit` reads. Its position's token in the first prompt puts positions in order."""
    usual = {"arm": arm, "penalty": float("nan"), "chosen": False, "home": True}
    return estimate_rows(estimates, **keys_of(fit) | usual | more, token=data.prompts[0].index(fit.position))


def reading_rows(data: Dataset, reading: Reading, is_home: bool = True) -> Iterator[TableRow]:
    """A target's headline figures come from its `home` position."""
    for arm, fits, best in (("probe", reading.fits, reading.best), ("control", reading.controls, reading.best_control)):
        for fit in fits:
            yield from arm_rows(data, fit, arm, fit.metrics(), penalty=fit.penalty, chosen=fit is best, home=is_home)
    baseline = score(reading.best.target, length_only(reading.best.target))
    for fit in reading.fits:
        yield from arm_rows(data, fit, "length only", baseline, home=is_home)


def prediction_rows(reading: Reading) -> Iterator[TableRow]:
    """Read against true, on the scale that the probe was fitted on (Zhu et al., Fig. 4)."""
    target = reading.best.target
    for fit in reading.fits:
        for row, read in zip(np.flatnonzero(target.mask("test")).tolist(), fit.outputs[:, 0], strict=True):
            yield keys_of(fit) | {"row": row, "true": target.truth[row, 0], "read": read}


def length_rows(fit: ProbeFit) -> Iterator[TableRow]:
    target, test = fit.target, fit.target.mask("test")
    for length in np.unique(target.lengths[test]).tolist():
        own = target.lengths[test] == length
        metrics = target.metrics(fit.outputs[own], target.truth[test][own], target.lengths[test][own])
        yield from estimate_rows(metrics, **keys_of(fit), digits=length)
