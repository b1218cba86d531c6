"""The few kinds of panel that every chart is made of. Each function returns a Vega-Lite specification, as plain data.

A table of estimates has the columns `value`, `low`, `high` and `n`: the estimate, its 95% interval and its cases.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import pandas as pd

from numlever.reporting.scales import diverging, sequential, zero_line

Spec = dict[str, Any]
Tables = dict[str, pd.DataFrame]

# These are Okabe and Ito's colours, which colour-blind readers can tell apart. Controls are grey and dashed.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31")
GREYS = ("#666666", "#999999", "#333333")
DASHES = ([5, 3], [1.5, 2.5], [8, 2, 2, 2])
SOLID = [1, 0]
PERCENT_FORMAT = ".0%"
PANEL_HEIGHT = 190
# Over a range of two or three, Vega makes half steps in spite of `tickMinStep`, so their labels are hidden.
WHOLE_TICKS: Spec = {"tickMinStep": 1, "format": "d", "labelExpr": "datum.value % 1 ? '' : datum.label"}
LOG_FLOOR = 1e-8  # A chart keeps nine decimals, and a logarithmic scale has no 0.
# This Vega expression breaks a row's label into lines. The parameter `letters`, their length, is set with the width.
_LABEL_LINES = r"split(trim(replace('' + datum.value, regexp('(.{1,' + letters + '})( +|$)', 'g'), '$1\n')), '\n')"
_CONTROL_PREFIXES = ("random", "shuffled", "control")


@dataclass(frozen=True)
class Chart:
    """One figure of a report.

    Attributes:
        title: Its heading.
        how_to_read: Its caption.
        table: The name of the stored table that holds its data.
        panels: Its plots.
        rows: A table that is shown as text under the panels.
        columns: How many panels stand in a row, where that matters, as when they come in pairs.
    """

    title: str
    how_to_read: str
    table: str
    panels: Sequence[Spec] = ()
    rows: pd.DataFrame | None = None
    columns: int | None = None

    def under(self, prefix: str) -> "Chart":
        """Returns the chart for results that are stored under this prefix."""
        return replace(self, table=prefix + self.table)


def counted(table: pd.DataFrame) -> str:
    """Returns the number of cases behind a table's estimates as text, such as "200" or "180 to 200"."""
    fewest = table["n"].min()
    most = table["n"].max()
    return f"{fewest:,}" if fewest == most else f"{fewest:,} to {most:,}"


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
    """Returns a line for each series, with its interval as a band.

    Args:
        table: The estimates.
        title: The panel's title.
        x: The column for the horizontal axis.
        series: The column that says which line a row belongs to.
        y_title: The title of the vertical axis.
        x_title: The title of the horizontal axis, if it is not `x`.
        controls: The series that are drawn grey and dashed.
        share: Whether the values are shares, which are shown from 0% to 100%.
        log: The logarithmic axes: "x", "y" or "xy".
        floor: Values under this are drawn at it.
    """
    is_log_y = "y" in log
    table = table.dropna(subset="value")
    if is_log_y:
        table = table.assign(value=table["value"].clip(lower=LOG_FLOOR))
    colour, dash = strokes(series, _line_styles(table[series], controls))

    x_scale: Spec = {"nice": False, "padding": 8}
    x_scale |= {"type": "log"} if "x" in log else {"zero": False}
    x_ticks = WHOLE_TICKS if pd.api.types.is_integer_dtype(table[x]) else {}
    if "x" in log:
        x_ticks = {"values": [10**power for power in range(10)], "format": ",d"} if x_ticks else {}
    x_axis = axis(x, x_title or x, x_scale, grid=False, **x_ticks)
    y_format = PERCENT_FORMAT if share else ".6~g"
    y_axis = axis("value", y_title, _y_scale(table, share, is_log_y, floor), format=y_format, tickCount=5)

    layers: list[Spec] = [{"mark": {"type": "line", "strokeWidth": 1.8}, "encoding": {"y": y_axis, "strokeDash": dash}}]
    has_interval = table["low"] > LOG_FLOOR if is_log_y else table["low"].notna()
    if has_interval.any():
        band: Spec = {
            "mark": "area" if table[x].nunique() > 1 else "rule",
            "transform": [{"filter": "datum.low > 0" if is_log_y else "isValid(datum.low)"}],
            "encoding": {"y": axis("low", y_title), "y2": {"field": "high"}},
        }
        if band["mark"] == "area":
            # The controls' bands are fainter, since several of them would bury the line that matters.
            faint = {"test": {"field": series, "oneOf": [*controls, ""]}, "value": 0.06}
            band["encoding"]["opacity"] = {"condition": faint, "value": 0.15}
        layers.append(band)
    layers.append({"mark": _dot(14), "encoding": {"y": y_axis, "tooltip": tooltip(table, [series, x])}})
    if not is_log_y:
        layers = zero_line(table, "y") + layers
    return panel(table, [x, series], title, layers, {"x": x_axis, "color": colour})


def _line_styles(series: pd.Series, controls: Sequence[str]) -> dict[str, tuple[str, Any]]:
    """Returns each series' colour and dashes. A category keeps its colour in a panel that lacks other categories."""
    is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
    names = list(series.cat.categories if is_categorical else dict.fromkeys(series))
    main_names = [name for name in names if name not in controls]
    control_names = [name for name in controls if name in names]
    styles: dict[str, tuple[str, Any]] = {name: (colour, SOLID) for name, colour in zip(main_names, cycle(COLOURS))}
    styles.update(zip(control_names, cycle(zip(GREYS, DASHES, strict=True))))
    return styles


def _y_scale(table: pd.DataFrame, is_share: bool, is_log: bool, floor: float | None) -> Spec:
    if floor is not None and table["low"].fillna(table["value"]).min() < floor:
        return {"domain": [floor, 1], "clamp": True}
    if is_log:
        return {"type": "log"}
    return {"domain": [0, 1]} if is_share else {"zero": False}


def ranges(
    table: pd.DataFrame,
    title: str,
    label: str,
    x_title: str,
    *,
    series: str | None = None,
    share: bool = True,
) -> Spec:
    """Returns a horizontal bar for each value of the column `label`, with its interval as a whisker.

    If `series` names a column, each label has a group of bars, one for each value of that column.
    """
    table = table.dropna(subset="value")
    keys = [label, series] if series else [label]
    shared_encoding = {"y": row_axis(table, label), "tooltip": tooltip(table, keys)}
    x_scale = {"domain": [0, 1]} if share else None
    bar_encoding = {"x": axis("value", x_title, x_scale, format=PERCENT_FORMAT if share else "~g", tickCount=5)}
    row_height = 26
    if series:
        names = list(dict.fromkeys(table[series]))
        palette = cycle(COLOURS)
        colours = {name: GREYS[1] if name.startswith(_CONTROL_PREFIXES) else next(palette) for name in names}
        shared_encoding["yOffset"] = {"field": series, "type": "nominal", "sort": names}
        bar_encoding["color"] = keyed(series, colours)
        row_height = 13 * table[series].nunique() + 8
    layers: list[Spec] = [{"mark": {"type": "bar", "color": COLOURS[0]}, "encoding": bar_encoding}]
    if table["low"].notna().any():
        layers.append({"mark": {"type": "rule", "color": "#222222"}, "encoding": _whisker(x_title)})
    layers += zero_line(table, "x")
    return panel(table, keys, title, layers, shared_encoding, max(table[label].nunique() * row_height, 48))


def among(table: pd.DataFrame, title: str, label: str, x_title: str) -> Spec:
    """Returns, for each value of the column `label`, a large dot with its interval among small grey dots.

    The large dot is the row whose column `control` is 0. The grey dots are its controls, which are numbered from 1.
    """
    table = table.dropna(subset="value")
    keys = [label, "control", "layer", "strength"]
    dot_encoding = {"x": axis("value", x_title, format=PERCENT_FORMAT)}
    without_controls = [{"filter": "datum.control == 0"}]
    only_controls = [{"filter": "datum.control > 0"}]
    layers = [
        {"mark": {"type": "rule", "color": COLOURS[1]}, "transform": without_controls, "encoding": _whisker(x_title)},
        {"mark": _dot(130, color=COLOURS[1]), "transform": without_controls, "encoding": dot_encoding},
        {"mark": _dot(35, color=GREYS[0], opacity=0.6), "transform": only_controls, "encoding": dot_encoding},
    ]
    shared_encoding = {"y": row_axis(table, label), "tooltip": tooltip(table, keys)}
    layers = zero_line(table, "x") + layers
    return panel(table, keys, title, layers, shared_encoding, max(26 * table[label].nunique(), 48))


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
    signed: bool = False,
    **scale: Any,
) -> Spec:
    """Returns a heat map of the values by the columns `x` and `y`, with its rows in the table's order.

    `legend` is the title of the colour bar, `row` the height of one row, and `scale` holds options for the colours.
    Values that are `signed` get a diverging scale around zero, whose one option is `most`.
    """
    y_axis = row_axis(table, y) | {"title": y_title}
    height = max(row * table[y].nunique(), 60)
    table = table.dropna(subset="value")
    if scale.get("type") == "log":
        table = table.assign(value=table["value"].clip(lower=LOG_FLOOR))
    colours = (diverging if signed else sequential)(table["value"], legend, **scale)
    x_labels = {"labelAngle": 0, "labelOverlap": "parity", "labelSeparation": 4}
    encoding = {
        "x": {"field": x, "type": "ordinal", "title": x_title or x, "axis": x_labels},
        "y": y_axis,
        "color": {"field": "value", "type": "quantitative", **colours},
        "tooltip": tooltip(table, [y, x]),
    }
    return panel(table, [x, y], title, [{"mark": "rect"}], encoding, height)


def scatter(table: pd.DataFrame, title: str, x: str, y: str, unit: str) -> Spec:
    """Returns a scatter plot of the column `y` against the column `x`, with the line on which they are equal."""
    scale = {"zero": False}
    dots = {"mark": _dot(12, color=COLOURS[0], opacity=0.5), "encoding": {"y": axis(y, y + unit, scale)}}
    diagonal = {
        "data": {"values": [{x: float(end)} for end in (table[x].min(), table[x].max())]},
        "mark": {"type": "line", "color": GREYS[0], "strokeDash": DASHES[0], "strokeWidth": 1},
        "encoding": {"y": axis(x, y + unit, scale)},
    }
    return panel(table, [x, y], title, [dots, diagonal], {"x": axis(x, x + unit, scale)})


def labelled_points(table: pd.DataFrame, title: str, x: str, x_title: str, label: str, y_title: str) -> Spec:
    """Returns a coloured point for each value of the column `label`. Both its value and the column `x` are shares."""
    colours = dict(zip(dict.fromkeys(table[label]), cycle(COLOURS)))
    shared_encoding = {
        "x": axis(x, x_title, format=PERCENT_FORMAT),
        "color": keyed(label, colours),
        "tooltip": tooltip(table, [label, x]),
    }
    layers: list[Spec] = [
        {"mark": _dot(70), "encoding": {"y": axis("value", y_title, format=PERCENT_FORMAT)}},
        {"mark": "rule", "encoding": {"y": axis("low", y_title), "y2": {"field": "high"}}},
    ]
    return panel(table, [x, label], title, layers, shared_encoding)


def panel(
    table: pd.DataFrame, keys: list[str], title: str, layers: Sequence[Spec], shared: Spec, height: int = PANEL_HEIGHT
) -> Spec:
    """Returns a panel whose layers of marks have the table's rows and the encoding `shared` in common.

    It holds the estimates and the columns `keys`. Its width and fonts are set where it is drawn.
    """
    columns = [name for name in dict.fromkeys([*keys, "value", "low", "high", "n"]) if name in table]
    values = json.loads(table[columns].to_json(orient="records", double_precision=9))
    return {"title": title, "data": {"values": values}, "encoding": shared, "layer": list(layers), "height": height}


def axis(field: str, title: str | None, scale: Spec | None = None, **ticks: Any) -> Spec:
    """Returns the encoding of a numeric column as an axis."""
    encoding: Spec = {"field": field, "type": "quantitative", "title": title}
    if scale:
        encoding["scale"] = scale
    if ticks:
        encoding["axis"] = ticks
    return encoding


def strokes(field: str, styles: Mapping[str, tuple[str, Any]]) -> tuple[Spec, Spec]:
    """Returns the encodings of the lines' colours and dashes, which share one legend. A style is such a pair."""
    legend = {"legend": {"title": None, "symbolType": "stroke", "symbolOpacity": 1}}
    colours = {name: colour for name, (colour, _) in styles.items()}
    dashes = {name: dash for name, (_, dash) in styles.items()}
    return keyed(field, colours) | legend, keyed(field, dashes) | legend


def tooltip(table: pd.DataFrame, keys: list[str]) -> list[Spec]:
    """Returns a tooltip that shows the columns `keys`, and then a row's estimate."""
    fields: list[Spec] = [{"field": key, "type": "nominal"} for key in keys]
    for name in ("value", "low", "high"):
        if name in table:
            fields.append({"field": name, "format": ".4~g", "type": "quantitative"})
    if "n" in table:
        fields.append({"field": "n", "type": "quantitative"})
    return fields


def keyed(field: str, appearances: Mapping[str, Any]) -> Spec:
    """Returns an encoding that gives each value of a column its appearance, such as a colour, with a legend."""
    scale = {"domain": list(appearances), "range": list(appearances.values())}
    return {"field": field, "type": "nominal", "scale": scale, "legend": {"title": None}}


def row_axis(table: pd.DataFrame, field: str) -> Spec:
    """Returns a vertical axis with a labelled row for each value of the column, in the table's order."""
    order = table[field].drop_duplicates().tolist()
    labels = {
        "labelExpr": _LABEL_LINES,
        "labelOffset": {"expr": f"(1 - length({_LABEL_LINES})) * 5"},
        "labelLineHeight": 10,
        "ticks": False,
        "labelPadding": 6,
    }
    return {"field": field, "type": "nominal", "sort": order, "title": None, "axis": labels}


def _dot(size: int, **appearance: Any) -> Spec:
    return {"type": "circle", "size": size, "opacity": 1} | appearance


def _whisker(title: str) -> Spec:
    return {"x": axis("low", title), "x2": {"field": "high"}}
