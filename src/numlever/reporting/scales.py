"""The colour scales of heat maps, with round numbers at their ends, and the line that marks zero on an axis."""

import math
from typing import Any

import pandas as pd

Spec = dict[str, Any]

DIVERGING = ["#2166ac", "#92c5de", "#f7f7f7", "#f4a582", "#b2182b"]  # Blue is below zero, and red above it.
_ROUND_MULTIPLES = (1, 1.5, 2, 3, 4, 5, 6, 8, 10)
_LABEL_FORMAT = "~g"


def round_up(size: float) -> float:
    """Returns the least round number, such as 0.15 or 40, that is at least as large as a positive `size`."""
    power = 10.0 ** math.floor(math.log10(size))
    multiple = next(multiple for multiple in _ROUND_MULTIPLES if multiple * power >= size * (1 - 1e-9))
    return float(f"{multiple * power:.2g}")


def diverging(values: pd.Series, title: str, most: float | None = None) -> Spec:
    """Returns colours that are white at zero, and reach equally far to each side: to `most`, or past every value."""
    largest = values.abs().replace(math.inf, 0).max()
    end = most or (round_up(largest) if largest > 0 else 1)
    domain = [-end, -end / 2, 0, end / 2, end]
    scale = {"domain": domain, "range": DIVERGING, "interpolate": "lab", "clamp": True}
    return {"scale": scale, "legend": {"title": title, "format": _LABEL_FORMAT, "values": [-end, 0, end]}}


def sequential(values: pd.Series, title: str, **options: Any) -> Spec:
    """Returns colours from dark to bright, over `domain` or the values' range, widened to round numbers."""
    scale = {"scheme": "viridis", "clamp": True, "nice": 2, **options}
    legend: Spec = {"title": title, "format": _LABEL_FORMAT, "tickCount": 2}
    if options.get("type") == "log" and len(values):
        ends = options.get("domain") or [values.min(), values.max()]
        lowest = math.floor(math.log10(min(ends)))
        highest = max(math.ceil(math.log10(max(ends))), lowest + 1)
        powers = [10.0**exponent for exponent in dict.fromkeys([lowest, (lowest + highest) // 2, highest])]
        scale |= {"domain": [powers[0], powers[-1]], "nice": False}
        legend["values"] = powers
    return {"scale": scale, "legend": legend}


def zero_line(table: pd.DataFrame, channel: str) -> list[Spec]:
    """Returns a layer that marks zero on the axis "x" or "y", or no layer unless the estimates have both signs."""
    ends = pd.concat([table[name].astype(float) for name in ("value", "low", "high") if name in table])
    if not ends.min() < 0 < ends.max():
        return []
    # The panel's shared encodings are switched off, so that the line crosses the whole plot in a colour of its own.
    unset = dict.fromkeys(["x", "y", "yOffset", "color", "tooltip"])
    mark = {"type": "rule", "color": "#888888", "strokeWidth": 0.8}
    return [{"data": {"values": [{}]}, "mark": mark, "encoding": unset | {channel: {"datum": 0}}}]
