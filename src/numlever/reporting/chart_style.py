"""Sets the fonts, sizes and legends of a chart's panels, for a screen and for a column of a publication."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from numlever.reporting.charts import Spec

COLUMN_WIDTH = 234  # In points, this is 3¼ inches. Scaled to a column of 3 inches, the text is still over 7 points.
PRINT_FONT_SIZE = 8
_NARROW_LABELS = [{"name": "letters", "value": 22}]  # The label of a row is broken after this many letters.


class LegendEntry(NamedTuple):
    """The name of a series, with the colour and the dashes that it is drawn in."""

    name: str
    colour: str
    dash: list[float] | None


def style(size: int) -> Spec:
    """Returns a Vega-Lite configuration in which no text is smaller than `size`."""
    text: Spec = {
        "labelFontSize": size,
        "titleFontSize": size,
        "titleFontWeight": 400,
        "labelColor": "#444444",
        "titleColor": "#444444",
    }
    return {
        "font": "Helvetica, Arial, Liberation Sans, sans-serif",
        "axisX": {"labelFlush": False, "labelSeparation": 4},
        "axis": {
            **text,
            "gridColor": "#ebebeb",
            "domainColor": "#bbbbbb",
            "tickColor": "#bbbbbb",
            "labelLimit": 18 * size,
        },
        "legend": {
            **text,
            "orient": "bottom",
            "columns": 2,
            "labelLimit": 20 * size,
            "offset": size,
            "symbolSize": 12 * size,
            "gradientLength": 13 * size,
            "gradientThickness": size,
        },
        "scale": {"barBandPaddingInner": 0.3},
        "title": {"anchor": "start", "fontSize": size + 1, "fontWeight": 600},
        "text": {"fontSize": size},
        "view": {"stroke": None},
    }


def for_paper(panel: Spec) -> Spec:
    """Returns the panel at exactly the width of one printed column, including its axes and its legend."""
    config = style(PRINT_FONT_SIZE)
    if any(len(str(entry.name)) > 18 for entry in _legend_entries(panel)):
        config["legend"]["columns"] = 1
    return _with_wrapped_axis_titles(panel) | {
        "width": COLUMN_WIDTH,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "padding": 2,
        "config": config,
        "title": textwrap.wrap(panel["title"], 44),
        "params": _NARROW_LABELS,
        "height": _capped_height(panel, 115),
    }


def in_columns(panels: Sequence[Spec], columns: int) -> Spec:
    """Returns the panels as one picture with `columns` of them in a row, about two printed columns wide."""

    def resized(panel: Spec) -> Spec:
        return _with_wrapped_axis_titles(panel) | {
            "width": 2 * COLUMN_WIDTH // columns - 50,
            "height": _capped_height(panel, 75),
            "title": textwrap.wrap(panel["title"], 88 // columns),
        }

    return {
        "concat": [resized(panel) for panel in panels],
        "columns": columns,
        "spacing": 12,
        "params": _NARROW_LABELS,
        "config": style(PRINT_FONT_SIZE),
        "resolve": {"scale": {"color": "independent", "strokeDash": "independent"}},
    }


def key_of(panels: Sequence[Spec]) -> list[LegendEntry]:
    """Returns one legend for all the panels. It is empty if a panel has no legend, or if their legends conflict."""
    legends = [_legend_entries(panel) for panel in panels]
    dashes = {(entry.name, entry.colour): entry.dash for legend in legends for entry in legend}
    names = {name for name, _ in dashes}
    appearances = {(colour, str(dash)) for (_, colour), dash in dashes.items()}
    is_one_to_one = len(dashes) == len(appearances) == len(names)
    if not all(legends) or not is_one_to_one:
        return []
    return [LegendEntry(name, colour, dash) for (name, colour), dash in dashes.items()]


def _capped_height(panel: Spec, limit: int) -> int:
    """Returns the height up to `limit`. Named rows and diagrams keep their height, or their text would overlap."""
    y_encoding = panel["encoding"].get("y", {})
    holds_text = y_encoding.get("type") == "nominal" or y_encoding.get("axis", {}) is None
    return panel["height"] if holds_text else min(panel["height"], limit)


def _legend_entries(panel: Spec) -> list[LegendEntry]:
    """Returns the panel's series, or nothing if its colours do not stand for series."""
    channels: Spec = {}
    for layer in (panel, *panel["layer"]):
        channels |= {name: encoding for name, encoding in layer.get("encoding", {}).items() if encoding}
    colour_scale = channels.get("color", {}).get("scale", {})
    dash_scale = channels.get("strokeDash", {}).get("scale", {})
    if "range" not in colour_scale:
        return []
    dashes = dash_scale.get("range") or [None] * len(colour_scale["range"])
    return [LegendEntry(*entry) for entry in zip(colour_scale["domain"], colour_scale["range"], dashes, strict=True)]


def _with_wrapped_axis_titles(spec: Any) -> Any:
    """Returns a copy in which each axis's title is broken into lines that fit beside a small plot."""
    if isinstance(spec, list):
        return [_with_wrapped_axis_titles(item) for item in spec]
    if not isinstance(spec, dict):
        return spec
    wrapped = {key: value if key == "data" else _with_wrapped_axis_titles(value) for key, value in spec.items()}
    if "field" in spec and spec.get("title"):
        wrapped["title"] = textwrap.wrap(spec["title"], 30)
    return wrapped
