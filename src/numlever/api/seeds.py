"""Each figure's mean, spread and interval over seeds."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from scipy.special import stdtrit

from numlever.experiments.registry import metric_named
from numlever.metrics import ANY_NUMBER, LEVER, NO_LEVER, NOT_CLEAR, NOT_TESTED, Summary

Entry = Mapping[str, Any]  # One figure of one seed's summary.json.


def over_seeds(
    summaries: Sequence[Summary], shared_problems: Mapping[str, float] | None = None
) -> dict[str, dict[str, Any]]:
    """Joins the seeds' summaries into one.

    `shared_problems` has the share of a seed's problems that another seed has too, by the beginning of the names of the
    figures that rest on them.
    """
    joined = {}
    for name in dict.fromkeys(name for summary in summaries for name in summary):
        figures = [summary.get(name, {}) for summary in summaries]
        shares = (share for beginning, share in (shared_problems or {}).items() if name.startswith(beginning))
        joined[name] = _mean(figures, max(shares, default=0.0), _bounds(name, figures)) | _verdict(figures)
    return joined


def _mean(figures: list[Entry], shared_problems: float, bounds: tuple[float, float]) -> dict[str, Any]:
    """Returns a figure's mean, standard deviation and interval, over the seeds that measured it."""
    measured = [figure for figure in figures if figure.get("value") is not None]
    values = [figure["value"] for figure in measured]
    low, high = _interval(measured, shared_problems, bounds)
    return {
        "value": fmean(values) if values else None,
        "spread": stdev(values) if len(values) > 1 else None,
        "low": low,
        "high": high,
        "n": len(values),
        "values": values,
    }


def _interval(
    figures: list[Entry], shared_problems: float, bounds: tuple[float, float]
) -> tuple[float | None, float | None]:
    """Returns a 95% interval for the mean, or none if the seeds say nothing about its error.

    The spread between seeds cannot show the sampling error of the problems that they share. So that share of a single
    seed's sampling variance is added to Student's. A few seeds may also agree by chance, or all score 100%, so the
    interval is never narrower than their problems alone allow.
    """
    with_interval = [figure for figure in figures if figure.get("low") is not None]
    if len(figures) < 2 or (shared_problems and not with_interval):
        return None, None
    count = len(figures)
    values = [figure["value"] for figure in figures]
    student_margin = float(stdtrit(count - 1, 0.975)) * stdev(values) / math.sqrt(count)

    def margin(end: str) -> float:
        sampling_margin = fmean([abs(figure[end] - figure["value"]) for figure in with_interval] or [0.0])
        combined = math.hypot(student_margin, sampling_margin * math.sqrt(shared_problems))
        return max(combined, sampling_margin * math.sqrt(shared_problems + (1 - shared_problems) / count))

    least, most = bounds
    low = max(fmean(values) - margin("low"), least)
    high = min(fmean(values) + margin("high"), most)
    return (low, high) if low < high else (None, None)


def _bounds(name: str, figures: list[Entry]) -> tuple[float, float]:
    """Returns the range that a figure's estimates carry, or else the one that its metric declares."""
    if carried := [_as_numbers(figure["bounds"]) for figure in figures if "bounds" in figure]:
        return min(low for low, _ in carried), max(high for _, high in carried)
    declared = metric_named(name)
    return _as_numbers(declared.bounds if declared else ANY_NUMBER)


def _as_numbers(bounds: Sequence[float | None]) -> tuple[float, float]:
    low, high = bounds
    return (-math.inf if low is None else float(low), math.inf if high is None else float(high))


def _verdict(figures: list[Entry]) -> dict[str, Any]:
    """Returns the seeds' joint verdict, which stands only if all give it. A seed without one counts as not tested."""
    given = {figure["verdict"] for figure in figures if "verdict" in figure}
    if not given:
        return {}
    counts = dict(Counter(figure.get("verdict", NOT_TESTED) for figure in figures))
    joined: dict[str, Any] = {"verdicts": counts, "verdict": next(iter(counts))}
    for key in ("reason", "control"):
        if texts := dict.fromkeys(figure[key] for figure in figures if key in figure):
            joined[key] = "; ".join(texts)
    if len(counts) > 1:
        is_intervention = given <= {LEVER, NO_LEVER, NOT_TESTED}
        joined |= {"verdict": NOT_TESTED if is_intervention else NOT_CLEAR, "reason": "the seeds disagree"}
    return joined
