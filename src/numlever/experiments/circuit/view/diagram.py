"""Draws circuits without edges: the heads and MLPs by layer, the residual stream, and a grid of where each one reads.

No line joins one component to another, since patching one at a time cannot show which of them reads which.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from numlever.experiments.circuit.view.reported_circuit import KIND_NAMES, ReportedCircuit, offset_name
from numlever.experiments.circuit.view.shapes import BOXES, ENDS, LETTER_WIDTH, WORDS, Shape, diagram_panel
from numlever.reporting.charts import COLOURS, GREYS, Chart, Spec, keyed
from numlever.reporting.reported_run import ReportedRun

LEAST_ATTENTION_DRAWN = 0.1
LEAST_ATTRIBUTION_DRAWN = 0.02
VARIABLES_IN_A_PANEL = 3  # Each has a column of shares in the components' boxes.
MOST_GRID_COLUMNS = 6
LONGEST_LABEL = 16  # in letters

# Horizontal measures are shares of the width. All text fits at 29 times the type size, as in a paper's column.
CELL_WIDTH = 0.065
GRID_GAP = 0.02
NAME_WIDTH = 0.2
SHARE_WIDTH = 0.095
STREAM_GAP = 0.04
# Vertical measures are points, from the bottom up.
LINE_HEIGHT = 12
BOX_MARGIN = 3
BOX_GAP = 4
LABEL_LETTER_HEIGHT = 5.2  # The grid's labels stand upright, and a screen's letters are larger than a page's.


def component_diagram(run: ReportedRun, circuits: Sequence[ReportedCircuit]) -> Chart:
    """Returns the chart with a panel for each position, or several where many variables share one."""
    by_position = defaultdict(list)
    for circuit in circuits:
        by_position[circuit.gap.setting["at"]].append(circuit)
    titles = {"last": "At the step that writes the token", "all": "At all positions"}
    panels = []
    for at, position_circuits in by_position.items():
        size = 1 if at == "all" else VARIABLES_IN_A_PANEL  # Attributions by position belong to one variable.
        for first in range(0, len(position_circuits), size):
            panel_circuits = position_circuits[first : first + size]
            leaders = _leaders(panel_circuits)
            if len(leaders):
                grid = _attributions(run, panel_circuits[0]) if at == "all" else _attention(panel_circuits, leaders)
                panels.append(_panel(panel_circuits, leaders, grid, titles.get(at, f"At the position {at}")))

    grid_meaning = (
        f"a component's attribution at each position, in percent of the gap, from {LEAST_ATTRIBUTION_DRAWN:.0%} up"
        if "all" in by_position
        else f"a head's mean attention on each input, in percent, from {LEAST_ATTENTION_DRAWN:.0%} up"
    )
    how_to_read = (
        "Layers run upward, along the residual stream. A box has the share of the gap that it restores alone, on "
        "training pairs, and an MLP also its count among the neurons that restore 90%. A grid on the left has "
        f"{grid_meaning}. This picture does not say which component reads which."
    )
    return Chart("The circuit", how_to_read, "components", panels)


def _leaders(circuits: Sequence[ReportedCircuit]) -> pd.DataFrame:
    """Returns the heads and MLPs that get a box, from the lowest layer up."""
    most_by_kind = {"head": 8, "mlp": 4} if len(circuits) == 1 else {"head": 4, "mlp": 2}
    leaders = pd.concat(circuit.leaders(kind, most) for circuit in circuits for kind, most in most_by_kind.items())
    return leaders.drop_duplicates("site").sort_values(["layer", "kind", "unit"])


def _attention(circuits: Sequence[ReportedCircuit], leaders: pd.DataFrame) -> pd.DataFrame:
    """Returns the grid's cells of attention, each with its `site`, `label` and `value`, in the columns' order."""
    cells = pd.concat(
        circuit.attended_inputs(site, LEAST_ATTENTION_DRAWN) for circuit in circuits for site in leaders["site"]
    )
    cells = cells.sort_values(["input", "offset"], ascending=[True, False])
    labels = [", ".join(filter(None, (cell.input, offset_name(cell.offset)))) for cell in cells.itertuples()]
    return cells.assign(label=labels).drop_duplicates(["site", "label"])


def _attributions(run: ReportedRun, circuit: ReportedCircuit) -> pd.DataFrame:
    """Returns the grid's cells of attribution by position, in the same form."""
    table = run.tables["component_positions"]
    cells = table[table["variable"].eq(circuit.variable) & table["attribution"].abs().ge(LEAST_ATTRIBUTION_DRAWN)]
    return cells.assign(label=cells["position"], value=cells["attribution"]).sort_values("index")


def _panel(circuits: Sequence[ReportedCircuit], leaders: pd.DataFrame, grid: pd.DataFrame, title: str) -> Spec:
    """Returns one panel: the grid, the components' boxes and the stream, side by side in the middle of the width."""
    grid = grid[grid["site"].isin(leaders["site"])]
    heaviest = grid["value"].astype(float).abs().groupby(grid["label"]).sum().nlargest(MOST_GRID_COLUMNS).index
    labels = [label for label in grid["label"].unique() if label in heaviest]
    grid_width = CELL_WIDTH * len(labels) + GRID_GAP
    box_width = NAME_WIDTH + SHARE_WIDTH * len(circuits)
    left = (1 - grid_width - box_width - STREAM_GAP - 3 * LETTER_WIDTH) / 2
    cell_lefts = {label: left + CELL_WIDTH * column for column, label in enumerate(labels)}
    box_left = left + grid_width
    stream_x = box_left + box_width + STREAM_GAP

    floor = LABEL_LETTER_HEIGHT * min(max(map(len, labels), default=0), LONGEST_LABEL)
    shapes = [{"shape": "label", "x": x + CELL_WIDTH / 2, "y": floor, "text": text} for text, x in cell_lefts.items()]
    top = floor
    for component in leaders.itertuples():
        texts = _box_texts(circuits, component)
        bottom = top + BOX_GAP
        top = bottom + LINE_HEIGHT * len(texts) + 2 * BOX_MARGIN
        middle = (bottom + top) / 2
        shapes.append({"shape": component.kind, "x": box_left, "x2": box_left + box_width, "y": bottom, "y2": top})
        shapes.append({"shape": "writes", "x": box_left + box_width, "x2": stream_x, "y": middle, "y2": middle})
        shapes += _text_shapes(circuits, texts, box_left, top)
        values = grid[grid["site"].eq(component.site)].set_index("label")["value"]
        if len(values) or component.kind == "head":
            shapes += _cell_shapes(values, cell_lefts, bottom, top)

    top += LINE_HEIGHT
    shapes.append({"shape": "stream", "x": stream_x, "x2": stream_x, "y": floor, "y2": top})
    shapes.append({"shape": "arrow", "x": stream_x, "y": top})
    shapes.append({"shape": "along", "x": stream_x, "y": max((floor + top) / 2, 40), "text": "residual stream"})
    return diagram_panel(shapes, _marks([circuit.title for circuit in circuits]), title, top + LINE_HEIGHT / 2)


def _box_texts(circuits: Sequence[ReportedCircuit], component: Any) -> dict[str, list[str]]:
    """Returns the lines of a component's box: each one's name, and a cell for each circuit."""
    name = f"{KIND_NAMES[component.kind]} {component.name}"
    texts = {name: [_effect_text(circuit, component.site) for circuit in circuits]}
    neuron_counts = [circuit.members("neuron")["layer"].eq(component.layer).sum() for circuit in circuits]
    if component.kind == "mlp" and any(neuron_counts):
        texts["neurons"] = [str(count or "") for count in neuron_counts]
    return texts


def _effect_text(circuit: ReportedCircuit, site: str) -> str:
    """Returns a component's effect as text, which is empty if it was not patched alone."""
    effects = circuit.components.loc[circuit.components["site"].eq(site), "effect"].dropna()
    return f"{effects.iloc[0]:z.0%}".replace("-", "−") if len(effects) else ""


def _text_shapes(
    circuits: Sequence[ReportedCircuit], texts: dict[str, list[str]], left: float, top: float
) -> Iterator[Shape]:
    """Yields the texts inside the box whose corner is at `left` and `top`."""
    for line, (name, cells) in enumerate(texts.items()):
        y = top - BOX_MARGIN - LINE_HEIGHT * (line + 0.5)
        yield {"shape": "name", "x": left, "y": y, "text": name}
        for column, (circuit, cell) in enumerate(zip(circuits, cells, strict=True), start=1):
            x = left + NAME_WIDTH + SHARE_WIDTH * column
            yield {"shape": "share", "x": x, "y": y, "text": cell, "variable": circuit.title}


def _cell_shapes(values: pd.Series, cell_lefts: dict[str, float], bottom: float, top: float) -> Iterator[Shape]:
    """Yields one row of the grid. `values` has the cells that are not empty, by their labels."""
    for label, left in cell_lefts.items():
        value = float(values.get(label, 0))
        yield {"shape": "cell", "x": left, "x2": left + CELL_WIDTH, "y": bottom, "y2": top, "value": value}
        if value:
            text = f"{100 * value:.0f}".replace("-", "−")
            yield {"shape": "figure", "x": left + CELL_WIDTH / 2, "y": (bottom + top) / 2, "text": text}


def _marks(variables: Sequence[str]) -> dict[str, tuple[Spec, Spec]]:
    shades = {"domain": [-1, 0, 1], "range": [COLOURS[5], "#f6f6f6", COLOURS[4]], "clamp": True}
    shade = {"fill": {"field": "value", "type": "quantitative", "scale": shades, "legend": None}}
    variable_colour = {"color": keyed("variable", dict(zip(variables, COLOURS, strict=False)))}
    upright = {"type": "text", "angle": 270}
    return {
        "writes": ({"type": "rule", "color": GREYS[1]}, ENDS),
        "stream": ({"type": "rule", "color": GREYS[2], "strokeWidth": 2}, ENDS),
        "arrow": ({"type": "point", "shape": "triangle-up", "filled": True, "color": GREYS[2], "opacity": 1}, {}),
        **BOXES,
        "cell": ({"type": "rect", "stroke": "white"}, ENDS | shade),
        "figure": ({"type": "text"}, WORDS),
        "label": (upright | {"align": "right", "limit": LABEL_LETTER_HEIGHT * LONGEST_LABEL}, WORDS),
        "name": ({"type": "text", "align": "left", "dx": 4}, WORDS),
        "along": (upright | {"dy": 9, "color": GREYS[0]}, WORDS),
        "share": ({"type": "text", "align": "right", "dx": -4, "fontWeight": 600}, WORDS | variable_colour),
    }
