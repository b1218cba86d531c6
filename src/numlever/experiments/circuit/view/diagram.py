"""Draws circuits: the inputs, the heads that attend to them, the MLPs, and the residual stream that they all write to.

No line joins one component to another, since patching one at a time cannot show which of them reads which.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from numlever.experiments.circuit.view.reported_circuit import KIND_NAMES, ReportedCircuit, offset_name
from numlever.reporting.charts import COLOURS, GREYS, Spec, keyed, panel

LEAST_ATTENTION_DRAWN = 0.1
VARIABLES_IN_A_PANEL = 3  # Each has a column of shares in the components' boxes.

# Horizontal measures are shares of the width. All text fits at 29 times the type size, as in a paper's column.
INPUTS_RIGHT = 0.23
BOXES_LEFT = 0.37
SHARES_LEFT = 0.57
SHARE_WIDTH = 0.095
STREAM_X = 0.94
# Vertical measures are points, from the bottom up.
LINE_HEIGHT = 12
BOX_MARGIN = 4
BOX_GAP = 6

DiagramShape = dict[str, Any]  # a row of the diagram's data, whose `shape` names the mark that draws it
# For each input and column, the height of each head that attends to it, with that head's attention.
AttentionLines = dict[tuple[str, str], list[tuple[float, float]]]


def diagrams(circuits: Sequence[ReportedCircuit]) -> Iterator[Spec]:
    """Yields a panel for each position, or several where many variables share one."""
    by_position = defaultdict(list)
    for circuit in circuits:
        by_position[circuit.gap.setting["at"]].append(circuit)
    for at, position_circuits in by_position.items():
        title = "At the step that writes the token" if at == "last" else f"At the position {at}"
        output_label = "next token" if at == "last" else ""
        for first in range(0, len(position_circuits), VARIABLES_IN_A_PANEL):
            panel_circuits = position_circuits[first : first + VARIABLES_IN_A_PANEL]
            if shapes := list(_shapes(panel_circuits, output_label)):
                yield _panel_of(pd.DataFrame(shapes), title, [circuit.title for circuit in panel_circuits])


def _shapes(circuits: Sequence[ReportedCircuit], output_label: str) -> Iterator[DiagramShape]:
    """Yields one panel's shapes: the components' boxes from the lowest layer up, the inputs, and the stream."""
    most_by_kind = {"head": 8, "mlp": 4} if len(circuits) == 1 else {"head": 4, "mlp": 2}
    leaders = pd.concat(circuit.leaders(kind, most) for circuit in circuits for kind, most in most_by_kind.items())
    if leaders.empty:
        return
    boxes_right = SHARES_LEFT + SHARE_WIDTH * len(circuits)
    attention_lines: AttentionLines = defaultdict(list)
    top = 0.0
    for component in leaders.drop_duplicates("site").sort_values(["layer", "kind", "unit"]).itertuples():
        texts = _box_texts(circuits, component)
        bottom = top + BOX_GAP
        top = bottom + LINE_HEIGHT * len(texts) + 2 * BOX_MARGIN
        middle = (bottom + top) / 2
        yield {"shape": component.kind, "x": BOXES_LEFT, "x2": boxes_right, "y": bottom, "y2": top}
        yield {"shape": "writes", "x": boxes_right, "x2": STREAM_X, "y": middle, "y2": middle}
        for line, (name, cells) in enumerate(texts.items()):
            y = top - BOX_MARGIN - LINE_HEIGHT * (line + 0.5)
            yield {"shape": "name", "x": BOXES_LEFT, "y": y, "text": name}
            for column, (circuit, cell) in enumerate(zip(circuits, cells, strict=True), start=1):
                x = SHARES_LEFT + SHARE_WIDTH * column
                yield {"shape": "share", "x": x, "y": y, "text": cell, "variable": circuit.title}
        attended = pd.concat(circuit.attended_inputs(component.site, LEAST_ATTENTION_DRAWN) for circuit in circuits)
        for target in attended.drop_duplicates(["input", "offset"]).itertuples():
            attention_lines[target.input, offset_name(target.offset)].append((middle, target.value))

    inputs = list(_input_shapes(attention_lines))
    yield from inputs
    top = max([top, *(shape["y2"] for shape in inputs)]) + LINE_HEIGHT
    yield {"shape": "stream", "x": STREAM_X, "x2": STREAM_X, "y": 0, "y2": top}
    yield {"shape": "arrow", "x": STREAM_X, "y": top}
    yield {"shape": "along", "x": STREAM_X, "y": top / 2, "text": "residual stream"}
    yield {"shape": "output", "x": 1, "y": top + LINE_HEIGHT, "text": output_label}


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
    return f"{effects.iloc[0]:z.0%}" if len(effects) else ""


def _input_shapes(attention_lines: AttentionLines) -> Iterator[DiagramShape]:
    """Yields each input's box and its lines. It stands level with its heads, as far as the boxes below it allow."""
    levels = {
        target: sum(y * weight for y, weight in heads) / sum(weight for _, weight in heads)
        for target, heads in attention_lines.items()
    }
    top = 0.0
    for target in sorted(levels, key=lambda target: (round(levels[target]), target)):
        texts = [text for text in target if text]
        height = LINE_HEIGHT * len(texts) + BOX_MARGIN
        bottom = max(levels[target] - height / 2, top + BOX_GAP)
        middle = bottom + height / 2
        top = bottom + height
        yield {"shape": "input", "x": 0, "x2": INPUTS_RIGHT, "y": bottom, "y2": top}
        for line, text in enumerate(texts):
            y = top - BOX_MARGIN / 2 - LINE_HEIGHT * (line + 0.5)
            yield {"shape": "label", "x": INPUTS_RIGHT / 2, "y": y, "y2": y, "text": text}
        for y, weight in attention_lines[target]:
            yield {"shape": "looks", "x": INPUTS_RIGHT, "x2": BOXES_LEFT, "y": middle, "y2": y, "value": weight}


def _panel_of(shapes: pd.DataFrame, title: str, variables: Sequence[str]) -> Spec:
    """Returns the Vega-Lite panel that draws each kind of shape in a layer of its own."""
    height = int(shapes["y"].max() + LINE_HEIGHT / 2)
    ends = {"x2": {"field": "x2"}, "y2": {"field": "y2"}}
    words = {"text": {"field": "text"}}
    box = {"type": "rect", "stroke": GREYS[0], "strokeWidth": 0.8, "cornerRadius": 3}
    width = {"field": "value", "type": "quantitative", "scale": {"domain": [0, 1], "range": [0, 8]}, "legend": None}
    marks: dict[str, tuple[Spec, Spec]] = {
        "looks": ({"type": "rule", "color": GREYS[0], "opacity": 0.6}, ends | {"strokeWidth": width}),
        "writes": ({"type": "rule", "color": GREYS[1]}, ends),
        "stream": ({"type": "rule", "color": GREYS[2], "strokeWidth": 2}, ends),
        "arrow": ({"type": "point", "shape": "triangle-up", "filled": True, "color": GREYS[2], "opacity": 1}, {}),
        "input": (box | {"fill": "white", "stroke": GREYS[1], "cornerRadius": 8}, ends),
        "head": (box | {"fill": "white"}, ends),
        "mlp": (box | {"fill": "#f0f0f0"}, ends),
        "label": ({"type": "text", "limit": {"expr": f"width * {INPUTS_RIGHT}"}}, words),
        "name": ({"type": "text", "align": "left", "dx": 4}, words),
        "along": ({"type": "text", "angle": 270, "dy": 9, "color": GREYS[0]}, words),
        "output": ({"type": "text", "align": "right"}, words),
        "share": (
            {"type": "text", "align": "right", "dx": -4, "fontWeight": 600},
            words | {"color": keyed("variable", dict(zip(variables, COLOURS, strict=False)))},
        ),
    }
    layers = [
        {"mark": mark, "encoding": encoding, "transform": [{"filter": {"field": "shape", "equal": name}}]}
        for name, (mark, encoding) in marks.items()
        if name in set(shapes["shape"])
    ]
    axes = {
        name: {"field": name, "type": "quantitative", "axis": None, "scale": {"domain": [0, end], "nice": False}}
        for name, end in (("x", 1), ("y", height))
    }
    return panel(shapes, list(shapes), title, layers, axes, height)
