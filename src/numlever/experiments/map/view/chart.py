"""The map: readable beside steerable, for each variable and layer."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from numlever.reporting.charts import COLOURS, DASHES, GREYS, WHOLE_TICKS, Spec, axis, panel, strokes, tooltip
from numlever.reporting.words import in_order

# For each variable: its title, and the units of its two panels.
_WHOLE_ANSWER = {
    "magnitude": ("Magnitude", "R² within length", "larger − smaller"),
    "correct": ("Correctness", "AUC", "share fixed"),
}
_COLUMNS = {"operand_digit": "Operand digit", "carry": "Carry", "answer_digit": "Answer digit"}
_LINES = {
    "readable": ("probe", COLOURS[0], [1, 0]),
    "shuffled": ("shuffled labels", GREYS[1], DASHES[1]),
    "chance": ("chance", GREYS[2], DASHES[0]),
    "problem_only": ("problem alone", COLOURS[3], DASHES[0]),
    "steerable": ("edit", COLOURS[1], [1, 0]),
    "random": ("random edit", GREYS[0], DASHES[2]),
    "kept": ("right answers kept", COLOURS[2], DASHES[0]),
}
_SIDES = {"Readable": ("readable", "shuffled", "chance", "problem_only"), "Steerable": ("steerable", "random", "kept")}
FLOOR = -0.25
HEIGHT = 110


def rows_of(variables: Iterable[str], is_arithmetic: bool) -> dict[str, tuple[str, str, str]]:
    titles = _COLUMNS if is_arithmetic else {}
    return {
        name: _WHOLE_ANSWER.get(name, (titles.get(name, name), "accuracy", "share steered"))
        for name in in_order(variables, [*_WHOLE_ANSWER, *titles])
    }


def map_panels(table: pd.DataFrame, is_arithmetic: bool, verdicts: Mapping[str, str]) -> list[Spec]:
    """Two for each variable."""
    panels = []
    for variable, (name, *units) in rows_of(table["variable"], is_arithmetic).items():
        for (side, arms), unit in zip(_SIDES.items(), units, strict=True):
            verdict = f" ({verdicts[variable]})" if side == "Steerable" and variable in verdicts else ""
            panels.append(_panel(table, variable, arms, f"{name}: {side.lower()}{verdict}", unit))
    return panels


def overview_panels(table: pd.DataFrame, is_arithmetic: bool) -> list[Spec]:
    """One for each variable, with reading and steering on one axis."""
    return [
        _panel(table, variable, ("readable", "chance", "problem_only", "steerable", "random"), name, None)
        for variable, (name, *_) in rows_of(table["variable"], is_arithmetic).items()
    ]


def _panel(table: pd.DataFrame, variable: str, arms: Sequence[str], title: str, unit: str | None) -> Spec:
    first, last = int(table["layer"].min()), int(table["layer"].max())
    table = table[table["variable"].eq(variable) & table["metric"].isin(arms)].dropna(subset="value")
    table = table.assign(line=table["metric"].map(lambda name: _LINES[name][0]))
    shown = [_LINES[arm] for arm in arms if arm in set(table["metric"])]
    colour, dash = strokes("line", {name: (colour, dash) for name, colour, dash in shown})
    scale = {"domain": [FLOOR if variable == "magnitude" else 0, 1], "clamp": True, "nice": False}
    y = {"y": axis("value", unit, scale, values=[0, 0.5, 1], format="~g")}
    own = [{"filter": "datum.metric == 'readable' || datum.metric == 'steerable'"}]
    best = [*own, {"filter": "datum.chosen"}]
    dots = y | {"tooltip": tooltip(table, ["line", "layer"])}
    layers: list[Spec] = [
        {
            "mark": {"type": "area", "opacity": 0.16},
            "transform": [*own, {"filter": "isValid(datum.low)"}],
            "encoding": {"y": axis("low", unit), "y2": {"field": "high"}},
        },
        {"mark": {"type": "line", "strokeWidth": 1.7}, "encoding": y | {"strokeDash": dash}},
        {"mark": {"type": "circle", "size": 11, "opacity": 1}, "transform": own, "encoding": dots},
        {"mark": {"type": "circle", "size": 70, "opacity": 1}, "transform": best, "encoding": dots},
    ]
    across = {"domain": [first, last], "nice": False, "padding": 6}
    shared = {"x": axis("layer", "layer", across, grid=False, **WHOLE_TICKS), "color": colour}
    return panel(table, ["layer", "line", "metric", "chosen"], title, layers, shared, HEIGHT)
