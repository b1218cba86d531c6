"""Draws the map's panels: readable beside steerable, for each variable and layer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from numlever.reporting.charts import COLOURS, DASHES, GREYS, WHOLE_TICKS, Spec, axis, panel, strokes, tooltip
from numlever.reporting.words import in_order


class VariableLabels(NamedTuple):
    """A variable's title in charts, and the units of its two panels."""

    title: str
    readable_unit: str = "accuracy"
    steerable_unit: str = "share steered"


_ANSWER_LABELS = {
    "magnitude": VariableLabels("Magnitude", "R² within length", "larger − smaller"),
    "correct": VariableLabels("Correctness", "AUC", "share fixed"),
}
_ARITHMETIC_LABELS = {
    "operand_digit": VariableLabels("Operand digit"),
    "carry": VariableLabels("Carry"),
    "answer_digit": VariableLabels("Answer digit"),
}
# Each metric's line has a name in the legend, a colour and a pattern of dashes.
_LINES = {
    "readable": ("probe", COLOURS[0], [1, 0]),
    "shuffled": ("shuffled labels", GREYS[1], DASHES[1]),
    "chance": ("chance", GREYS[2], DASHES[0]),
    "problem_only": ("problem alone", COLOURS[3], DASHES[0]),
    "steerable": ("edit", COLOURS[1], [1, 0]),
    "random": ("random edit", GREYS[0], DASHES[2]),
    "kept": ("right answers kept", COLOURS[2], DASHES[0]),
}
_READING_METRICS = ("readable", "shuffled", "chance", "problem_only")
_STEERING_METRICS = ("steerable", "random", "kept")
_OVERVIEW_METRICS = ("readable", "chance", "problem_only", "steerable", "random")
FLOOR = -0.25  # A lower value is drawn here.
HEIGHT = 110


def labels_of(variables: Iterable[str], is_arithmetic: bool) -> dict[str, VariableLabels]:
    """Returns the labels of these variables, in the order in which they are drawn."""
    known = _ANSWER_LABELS | _ARITHMETIC_LABELS if is_arithmetic else _ANSWER_LABELS
    return {name: known.get(name, VariableLabels(name)) for name in in_order(variables, list(known))}


def map_panels(table: pd.DataFrame, is_arithmetic: bool, verdicts: Mapping[str, str]) -> list[Spec]:
    """Returns two panels for each variable: one for reading it, and one for steering it."""
    panels = []
    for variable, (title, readable_unit, steerable_unit) in labels_of(table["variable"], is_arithmetic).items():
        verdict = f" ({verdicts[variable]})" if variable in verdicts else ""
        panels.append(_panel(table, variable, _READING_METRICS, f"{title}: readable", readable_unit))
        panels.append(_panel(table, variable, _STEERING_METRICS, f"{title}: steerable{verdict}", steerable_unit))
    return panels


def overview_panels(table: pd.DataFrame, is_arithmetic: bool) -> list[Spec]:
    """Returns one panel for each variable, with reading and steering on one axis."""
    return [
        _panel(table, variable, _OVERVIEW_METRICS, labels.title, None)
        for variable, labels in labels_of(table["variable"], is_arithmetic).items()
    ]


def _panel(table: pd.DataFrame, variable: str, metrics: Sequence[str], title: str, unit: str | None) -> Spec:
    """Returns a line by layer for each metric. The probe and the edit also get a band and dots."""
    layer_range = [int(table["layer"].min()), int(table["layer"].max())]
    table = table[table["variable"].eq(variable) & table["metric"].isin(metrics)].dropna(subset="value")
    table = table.assign(line=table["metric"].map(lambda name: _LINES[name][0]))
    styles = [_LINES[metric] for metric in metrics if metric in set(table["metric"])]
    colour, dash = strokes("line", {name: (colour, dash) for name, colour, dash in styles})

    y_scale = {"domain": [FLOOR if variable == "magnitude" else 0, 1], "clamp": True, "nice": False}
    y = {"y": axis("value", unit, y_scale, values=[0, 0.5, 1], format="~g")}
    main_lines = [{"filter": "datum.metric == 'readable' || datum.metric == 'steerable'"}]
    chosen_layers = [*main_lines, {"filter": "datum.chosen"}]
    dots = y | {"tooltip": tooltip(table, ["line", "layer"])}
    marks: list[Spec] = [
        {
            "mark": {"type": "area", "opacity": 0.16},
            "transform": [*main_lines, {"filter": "isValid(datum.low)"}],
            "encoding": {"y": axis("low", unit), "y2": {"field": "high"}},
        },
        {"mark": {"type": "line", "strokeWidth": 1.7}, "encoding": y | {"strokeDash": dash}},
        {"mark": {"type": "circle", "size": 11, "opacity": 1}, "transform": main_lines, "encoding": dots},
        {"mark": {"type": "circle", "size": 70, "opacity": 1}, "transform": chosen_layers, "encoding": dots},
    ]
    x_scale = {"domain": layer_range, "nice": False, "padding": 6}
    shared = {"x": axis("layer", "layer", x_scale, grid=False, **WHOLE_TICKS), "color": colour}
    return panel(table, ["layer", "line", "metric", "chosen"], title, marks, shared, HEIGHT)
