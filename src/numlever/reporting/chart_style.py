"""How a panel is set: on a screen, and in a paper's column."""

import textwrap
from collections.abc import Sequence
from typing import Any

from numlever.reporting.charts import Spec

COLUMN = 234  # points: 3¼ inches. Scaled to a column of three, the text is still over 7 points
TYPE_SIZE = 8


def style(size: int) -> Spec:
    """A Vega-Lite configuration in which no text is smaller than `size`."""
    text: Spec = {"labelFontSize": size, "titleFontSize": size, "titleFontWeight": 400}
    text |= {"labelColor": "#444444", "titleColor": "#444444"}
    return {
        "font": "Helvetica, Arial, Liberation Sans, sans-serif",
        "axisX": {"labelFlush": False, "labelSeparation": 4},
        "axis": text
        | {"gridColor": "#ebebeb", "domainColor": "#bbbbbb", "tickColor": "#bbbbbb", "labelLimit": 18 * size},
        "legend": text
        | {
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
    """Exactly one column wide, with its axes and its legend."""
    config = style(TYPE_SIZE)
    if any(len(str(name)) > 18 for name, *_ in _entries(panel)):
        config["legend"]["columns"] = 1
    fit = {"width": COLUMN, "autosize": {"type": "fit-x", "contains": "padding"}, "padding": 2, "config": config}
    fit |= {"title": textwrap.wrap(panel["title"], 44), "params": [{"name": "letters", "value": 22}]}
    return _wrapped(panel) | fit | _at_most(panel, 115)


def in_columns(panels: Sequence[Spec], columns: int) -> Spec:
    """As one picture, about two columns of a paper wide."""
    each = {"width": 2 * COLUMN // columns - 50}
    drawn = [
        _wrapped(panel) | each | _at_most(panel, 75) | {"title": textwrap.wrap(panel["title"], 88 // columns)}
        for panel in panels
    ]
    whole = {"concat": drawn, "columns": columns, "spacing": 12, "params": [{"name": "letters", "value": 22}]}
    return whole | {
        "config": style(TYPE_SIZE),
        "resolve": {"scale": dict.fromkeys(["color", "strokeDash"], "independent")},
    }


def key_of(panels: Sequence[Spec]) -> list[tuple[str, str, list[float] | None]]:
    """One legend for all the panels: names, colours and dashes. Empty unless each has one, and they agree."""
    entries = {(name, colour): dash for panel in panels for name, colour, dash in _entries(panel)}
    looks = {(colour, str(dash)) for (_, colour), dash in entries.items()}
    is_one = all(map(_entries, panels)) and len(entries) == len(looks) == len({name for name, _ in entries})
    return [(name, colour, dash) for (name, colour), dash in entries.items()] if is_one else []


def _at_most(panel: Spec, height: int) -> Spec:
    """Named rows and diagrams keep their height, as their text would run together."""
    y = panel["encoding"].get("y", {})
    holds_text = y.get("type") == "nominal" or y.get("axis", {}) is None
    return {"height": panel["height"] if holds_text else min(panel["height"], height)}


def _entries(panel: Spec) -> list[tuple[str, str, list[float] | None]]:
    channels = {name: own for part in (panel, *panel["layer"]) for name, own in part.get("encoding", {}).items()}
    colours, dashes = (channels.get(name, {}).get("scale", {}) for name in ("color", "strokeDash"))
    if "range" not in colours:
        return []
    return list(
        zip(colours["domain"], colours["range"], dashes.get("range") or [None] * len(colours["range"]), strict=True)
    )


def _wrapped(spec: Any) -> Any:
    """With the axes' titles in lines that fit beside a small plot."""
    if isinstance(spec, list):
        return list(map(_wrapped, spec))
    if not isinstance(spec, dict):
        return spec
    own = {key: part if key == "data" else _wrapped(part) for key, part in spec.items()}
    return own | ({"title": textwrap.wrap(spec["title"], 30)} if "field" in spec and spec.get("title") else {})
