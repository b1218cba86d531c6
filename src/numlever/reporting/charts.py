"""The few kinds of chart that every figure is made of. Each returns a Vega-Lite specification, as plain data."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import pandas as pd

Spec = dict[str, Any]
Tables = dict[str, pd.DataFrame]

# Okabe and Ito's colours, which colour-blind readers can tell apart. Controls are grey and dashed.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31")
GREYS = ("#666666", "#999999", "#333333")
DASHES = ([5, 3], [1.5, 2.5], [8, 2, 2, 2])
SHARE = ".0%"
HEIGHT = 190
# Over a range of two or three, Vega makes half steps in spite of the least step.
WHOLE_TICKS: Spec = {"tickMinStep": 1, "format": "d", "labelExpr": "datum.value % 1 ? '' : datum.label"}
LOG_FLOOR = 1e-8  # a chart keeps nine decimals, and a logarithmic scale has no 0
# A row's label as lines, which are shorter in a narrow panel. `letters` is set by the page or the paper.
_BROKEN = r"split(trim(replace('' + datum.value, regexp('(.{1,' + letters + '})( +|$)', 'g'), '$1\n')), '\n')"


@dataclass(frozen=True)
class Chart:
    title: str
    how_to_read: str
    table: str
    panels: Sequence[Spec] = ()
    rows: pd.DataFrame | None = None  # shown as a table of text
    columns: int | None = None  # where the panels go in pairs, say

    def under(self, prefix: str) -> "Chart":
        return replace(self, table=prefix + self.table)


def counted(table: pd.DataFrame) -> str:
    """The number of rows behind a table's figures, as words."""
    low, high = table["n"].min(), table["n"].max()
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def lines(
    table: pd.DataFrame,
    title: str,
    x: str,
    series: str,
    y_title: str,
    *,
    x_title: str | None = None,
    controls: Sequence[str] = (),
    share: bool = False,
    log: str = "",
    floor: float | None = None,
) -> Spec:
    """`value` against `x`, with its interval as a band. `log` names the logarithmic axes; values under
    `floor` are drawn at it."""
    table = table.dropna(subset="value")
    table = table.assign(value=table["value"].clip(lower=LOG_FLOOR)) if "y" in log else table
    # A categorical series keeps its colour in a panel that lacks some of the others.
    is_fixed = isinstance(table[series].dtype, pd.CategoricalDtype)
    names = list(table[series].cat.categories if is_fixed else dict.fromkeys(table[series]))
    own = zip((name for name in names if name not in controls), cycle(COLOURS))
    greys = zip((name for name in controls if name in names), cycle(zip(GREYS, DASHES, strict=True)))
    colour, dash = strokes(series, {name: (colour, [1, 0]) for name, colour in own} | dict(greys))
    limits: Spec = {"type": "log"} if "y" in log else {"domain": [0, 1]} if share else {"zero": False}
    if floor is not None and table["low"].fillna(table["value"]).min() < floor:
        limits = {"domain": [floor, 1], "clamp": True}
    across = {"nice": False, "padding": 8} | ({"type": "log"} if "x" in log else {"zero": False})
    ticks = WHOLE_TICKS if pd.api.types.is_integer_dtype(table[x]) else {}
    y = axis("value", y_title, limits, format=SHARE if share else ".6~g", tickCount=5)
    line = {"mark": {"type": "line", "strokeWidth": 1.8}, "encoding": {"y": y, "strokeDash": dash}}
    band: Spec = {
        "mark": "area" if table[x].nunique() > 1 else "rule",
        "transform": [{"filter": "datum.low > 0" if "y" in log else "isValid(datum.low)"}],
        "encoding": {"y": axis("low", y_title), "y2": {"field": "high"}},
    }
    if band["mark"] == "area":  # several controls' bands would bury the line that matters
        faint = {"test": {"field": series, "oneOf": [*controls, ""]}, "value": 0.06}
        band["encoding"]["opacity"] = {"condition": faint, "value": 0.15}
    dots = {"mark": _dot(14), "encoding": {"y": y, "tooltip": tooltip(table, [series, x])}}
    has_band = (table["low"] > LOG_FLOOR).any() if "y" in log else table["low"].notna().any()
    shared = {"x": axis(x, x_title or x, across, grid=False, **ticks), "color": colour}
    return panel(table, [x, series], title, [line, *([band] if has_band else []), dots], shared)


def ranges(
    table: pd.DataFrame,
    title: str,
    label: str,
    x_title: str,
    *,
    series: str | None = None,
    share: bool = True,
) -> Spec:
    """A bar for each `label`, with its interval."""
    table = table.dropna(subset="value")
    keys = [label, series] if series else [label]
    shared = {"y": _rows(table, label), "tooltip": tooltip(table, keys)}
    bars = {
        "x": axis("value", x_title, {"domain": [0, 1]} if share else None, format=SHARE if share else "~g", tickCount=5)
    }
    if series:
        names, own = list(dict.fromkeys(table[series])), cycle(COLOURS)
        shared["yOffset"] = {"field": series, "type": "nominal", "sort": names}
        controls = ("random", "shuffled", "control")
        colours = {name: GREYS[1] if name.startswith(controls) else next(own) for name in names}
        bars["color"] = keyed(series, colours)
    layers: list[Spec] = [{"mark": {"type": "bar", "color": COLOURS[0]}, "encoding": bars}]
    if table["low"].notna().any():
        layers.append({"mark": {"type": "rule", "color": "#222222"}, "encoding": _whisker(x_title)})
    height = table[label].nunique() * (13 * table[series].nunique() + 8 if series else 26)
    return panel(table, keys, title, layers, shared, max(height, 48))


def among(table: pd.DataFrame, title: str, label: str, x_title: str) -> Spec:
    """For each `label`, a large dot with its interval where `control` is 0, among small grey ones for the others."""
    table = table.dropna(subset="value")
    keys, x = [label, "control", "layer", "strength"], {"x": axis("value", x_title, format=SHARE)}
    own, others = ([{"filter": f"datum.control {which} 0"}] for which in ("==", ">"))
    layers = [
        {"mark": {"type": "rule", "color": COLOURS[1]}, "transform": own, "encoding": _whisker(x_title)},
        {"mark": _dot(130, color=COLOURS[1]), "transform": own, "encoding": x},
        {"mark": _dot(35, color=GREYS[0], opacity=0.6), "transform": others, "encoding": x},
    ]
    shared = {"y": _rows(table, label), "tooltip": tooltip(table, keys)}
    return panel(table, keys, title, layers, shared, max(26 * table[label].nunique(), 48))


def heat(
    table: pd.DataFrame,
    title: str,
    y: str,
    legend: str,
    x: str = "layer",
    *,
    x_title: str | None = None,
    y_title: str | None = None,
    row: int = 20,
    **scale: Any,
) -> Spec:
    """`value` by `x` and `y`, in the table's order. `row` is the height of one."""
    rows, height = _rows(table, y) | {"title": y_title}, max(row * table[y].nunique(), 60)
    labels = {"labelAngle": 0, "labelOverlap": "parity", "labelSeparation": 4}
    table = table.dropna(subset="value")
    table = table.assign(value=table["value"].clip(lower=LOG_FLOOR)) if scale.get("type") == "log" else table
    colour = {"scale": {"scheme": "viridis", "clamp": True, **scale}, "legend": {"title": legend, "format": ".6~g"}}
    cells = {
        "x": {"field": x, "type": "ordinal", "title": x_title or x, "axis": labels},
        "y": rows,
        "color": {"field": "value", "type": "quantitative", **colour},
        "tooltip": tooltip(table, [y, x]),
    }
    return panel(table, [x, y], title, [{"mark": "rect"}], cells, height)


def scatter(table: pd.DataFrame, title: str, x: str, y: str, unit: str) -> Spec:
    """`y` against `x`, with the line on which they are equal."""
    scale = {"zero": False}
    dots = {"mark": _dot(12, color=COLOURS[0], opacity=0.5), "encoding": {"y": axis(y, y + unit, scale)}}
    equal = {
        "data": {"values": [{x: float(end)} for end in (table[x].min(), table[x].max())]},
        "mark": {"type": "line", "color": GREYS[0], "strokeDash": DASHES[0], "strokeWidth": 1},
        "encoding": {"y": axis(x, y + unit, scale)},
    }
    return panel(table, [x, y], title, [dots, equal], {"x": axis(x, x + unit, scale)})


def labelled_points(table: pd.DataFrame, title: str, x: str, x_title: str, label: str, y_title: str) -> Spec:
    """One share for each `label`, against another share."""
    colour = keyed(label, dict(zip(dict.fromkeys(table[label]), cycle(COLOURS))))
    shared = {"x": axis(x, x_title, format=SHARE), "color": colour, "tooltip": tooltip(table, [label, x])}
    layers: list[Spec] = [
        {"mark": _dot(70), "encoding": {"y": axis("value", y_title, format=SHARE)}},
        {"mark": "rule", "encoding": {"y": axis("low", y_title), "y2": {"field": "high"}}},
    ]
    return panel(table, [x, label], title, layers, shared)


def panel(
    table: pd.DataFrame, keys: list[str], title: str, layers: Sequence[Spec], shared: Spec, height: int = HEIGHT
) -> Spec:
    """Layers of marks, which share the table's rows and an encoding. The page or the paper sets width and fonts."""
    columns = [name for name in dict.fromkeys([*keys, "value", "low", "high", "n"]) if name in table]
    values = json.loads(table[columns].to_json(orient="records", double_precision=9))
    return {"title": title, "data": {"values": values}, "encoding": shared, "layer": list(layers), "height": height}


def axis(field: str, title: str | None, scale: Spec | None = None, **ticks: Any) -> Spec:
    own = {"field": field, "type": "quantitative", "title": title}
    return own | ({"scale": scale} if scale else {}) | ({"axis": ticks} if ticks else {})


def strokes(field: str, styles: Mapping[str, tuple[str, Any]]) -> tuple[Spec, Spec]:
    """The colour and the dashes of each line, under one legend."""
    legend = {"legend": {"title": None, "symbolType": "stroke", "symbolOpacity": 1}}
    colour, dash = (keyed(field, {name: style[k] for name, style in styles.items()}) | legend for k in (0, 1))
    return colour, dash


def tooltip(table: pd.DataFrame, keys: list[str]) -> list[Spec]:
    figures = [{"field": name, "format": ".4~g"} for name in ("value", "low", "high") if name in table]
    figures += [{"field": "n"}] if "n" in table else []
    return [{"field": key, "type": "nominal"} for key in keys] + [own | {"type": "quantitative"} for own in figures]


def keyed(field: str, looks: Mapping[str, Any]) -> Spec:
    scale = {"domain": list(looks), "range": list(looks.values())}
    return {"field": field, "type": "nominal", "scale": scale, "legend": {"title": None}}


def _rows(table: pd.DataFrame, field: str) -> Spec:
    order = table[field].drop_duplicates().tolist()
    labels = {"labelExpr": _BROKEN, "labelOffset": {"expr": f"(1 - length({_BROKEN})) * 5"}, "labelLineHeight": 10}
    labels |= {"ticks": False, "labelPadding": 6}
    return {"field": field, "type": "nominal", "sort": order, "title": None, "axis": labels}


def _dot(size: int, **looks: Any) -> Spec:
    return {"type": "circle", "size": size, "opacity": 1} | looks


def _whisker(title: str) -> Spec:
    return {"x": axis("low", title), "x2": {"field": "high"}}
