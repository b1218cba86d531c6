"""Small grids that are read cell by cell: a matrix with its numbers written in, and which circuits have which heads."""

import pandas as pd

from numlever.reporting.charts import COLOURS, GREYS, Spec, panel, row_axis

MATRIX_ROW = 32
HEAD_ROW = 13
MOST_HEADS = 45  # More rows would not fit on a page.
_DARK = 0.7  # On a cell that is shaded more than this, the text is white.


def matrix(table: pd.DataFrame, title: str, y: str, x: str, y_title: str, x_title: str) -> Spec:
    """Returns a matrix over the columns `y` and `x`, in the table's order.

    Each cell has a `shade` from 0 to 1, or none, and two lines of text: its `figure`, and `beside` under that.
    """
    is_dark = f"datum.shade > {_DARK}"
    shade = {"field": "shade", "type": "quantitative", "scale": {"domain": [0, 1], "range": ["#f4f8fb", COLOURS[0]]}}
    unshaded = {"test": "!isValid(datum.shade)", "value": "#eeeeee"}

    def text(field: str, colour: str, **mark: float) -> Spec:
        colours = {"condition": {"test": is_dark, "value": "white"}, "value": colour}
        return {"mark": {"type": "text", **mark}, "encoding": {"text": {"field": field}, "color": colours}}

    cells = {
        "mark": {"type": "rect", "stroke": "white", "strokeWidth": 2, "invalid": None},
        "encoding": {"fill": shade | {"legend": None, "condition": unshaded}},
    }
    layers = [cells, text("figure", "#111111", dy=-5, fontWeight=600), text("beside", GREYS[2], dy=7)]
    rows = row_axis(table, y)
    rows["axis"]["domain"] = False
    encoding = {"y": rows | {"title": y_title}, "x": _column_axis(table, x) | {"title": x_title}}
    return panel(table, [y, x, "shade", "figure", "beside"], title, layers, encoding, MATRIX_ROW * table[y].nunique())


def heads_by_group(heads: pd.DataFrame, title: str, group: str) -> tuple[Spec, str]:
    """Returns a row for each attention head, with a dot in the column of each `group` that has it, and a caption.

    The table has the columns `layer`, `unit` and `shared`. The dots of a shared head are coloured, and the others grey.
    """
    heads = heads.assign(head=heads["layer"].astype(str) + "." + heads["unit"].astype(str))
    group_counts = heads["head"].value_counts(sort=False)
    drawn = heads[heads["head"].isin(group_counts.nlargest(MOST_HEADS).index)]
    drawn = drawn.sort_values(["layer", "unit"], ascending=[False, True])
    caption = "Layers run upward."
    if len(group_counts) > MOST_HEADS:
        caption += f" Of {len(group_counts):,} heads, the {MOST_HEADS} that recur most are drawn."

    colour = {"condition": {"test": "datum.shared", "value": COLOURS[0]}, "value": GREYS[1]}
    rows = row_axis(drawn, "head")
    rows["axis"] |= {"domain": False, "grid": True}
    dots = {"mark": {"type": "circle", "size": 60, "opacity": 1}, "encoding": {"color": colour}}
    encoding = {"y": rows | {"title": "head"}, "x": _column_axis(drawn, group) | {"title": None}}
    height = HEAD_ROW * drawn["head"].nunique()
    return panel(drawn, ["head", group, "shared"], title, [dots], encoding, height), caption


def _column_axis(table: pd.DataFrame, field: str) -> Spec:
    """Returns labelled columns along the top. A label that is wider than its column is turned."""
    is_categorical = isinstance(table[field].dtype, pd.CategoricalDtype)
    names = list(table[field].cat.categories if is_categorical else table[field].unique())
    fits = f"width / {len(names)} > {5.5 * max(len(str(name)) for name in names)}"
    labels = {
        "orient": "top",
        "labelAngle": {"expr": f"{fits} ? 0 : -35"},
        "labelAlign": {"expr": f"{fits} ? 'center' : 'left'"},
        "labelBaseline": "bottom",
        "ticks": False,
        "domain": False,
        "labelPadding": 4,
    }
    return {"field": field, "type": "nominal", "scale": {"domain": names}, "axis": labels}
