"""Circuits as one drawing: inputs, the heads that look at them, MLPs, and the residual stream that all write to.

It has no line from one component to another, as patching one at a time cannot show which reads which."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from numlever.experiments.circuit.view.carriers import KINDS, Carriers, column_of
from numlever.reporting.charts import COLOURS, GREYS, Spec, keyed, panel

LEAST_LOOK = 0.1
MOST_VARIABLES = 3  # in a panel, each with a column of shares
# Across, in shares of the width. All text fits where the width is 29 times the type size, as in a paper's column.
INPUTS, BOXES, SHARES, SHARE, STREAM = 0.23, 0.37, 0.57, 0.095, 0.94
LINE, MARGIN, GAP = 12, 4, 6  # upward, in points
Shape = dict[str, Any]


def diagrams(circuits: Sequence[Carriers]) -> Iterator[Spec]:
    """One for the variables of each position."""
    by_place = defaultdict(list)
    for own in circuits:
        by_place[own.gap.setting["at"]].append(own)
    for at, each in by_place.items():
        for some in (each[first : first + MOST_VARIABLES] for first in range(0, len(each), MOST_VARIABLES)):
            if shapes := list(_shapes(some, "next token" if at == "last" else "")):
                title = "At the step that writes the token" if at == "last" else f"At the position {at}"
                yield _drawn(pd.DataFrame(shapes), title, [own.title for own in some])


def _shapes(circuits: Sequence[Carriers], output: str) -> Iterator[Shape]:
    most = {"head": 8, "mlp": 4} if len(circuits) == 1 else {"head": 4, "mlp": 2}
    shown = pd.concat(own.leaders(kind, count) for own in circuits for kind, count in most.items())
    right, top, lines = SHARES + SHARE * len(circuits), 0.0, defaultdict(list)
    for row in shown.drop_duplicates("site").sort_values(["layer", "kind", "unit"]).itertuples():
        texts = {f"{KINDS[row.kind]} {row.name}": [_share(own, row.site) for own in circuits]}
        counts = [own.members("neuron")["layer"].eq(row.layer).sum() for own in circuits]
        if row.kind == "mlp" and any(counts):
            texts["neurons"] = [str(count or "") for count in counts]
        bottom, top = top + GAP, top + GAP + LINE * len(texts) + 2 * MARGIN
        middle = (bottom + top) / 2
        yield {"shape": row.kind, "x": BOXES, "x2": right, "y": bottom, "y2": top}
        yield {"shape": "writes", "x": right, "x2": STREAM, "y": middle, "y2": middle}
        for line, (name, cells) in enumerate(texts.items()):
            y = top - MARGIN - LINE * (line + 0.5)
            yield {"shape": "name", "x": BOXES, "y": y, "text": name}
            for k, (own, cell) in enumerate(zip(circuits, cells, strict=True), start=1):
                yield {"shape": "share", "x": SHARES + SHARE * k, "y": y, "text": cell, "variable": own.title}
        looks = pd.concat(own.looks(row.site, LEAST_LOOK) for own in circuits).drop_duplicates(["input", "offset"])
        for look in looks.itertuples():
            lines[look.input, column_of(look.offset)].append((middle, look.value))
    if top:
        inputs = list(_inputs(lines))
        top = max([top, *(shape["y2"] for shape in inputs)]) + LINE
        yield from inputs
        yield {"shape": "stream", "x": STREAM, "x2": STREAM, "y": 0, "y2": top}
        yield {"shape": "arrow", "x": STREAM, "y": top}
        yield {"shape": "along", "x": STREAM, "y": top / 2, "text": "residual stream"}
        yield {"shape": "output", "x": 1, "y": top + LINE, "text": output}


def _share(circuit: Carriers, site: str) -> str:
    """Returns a component's effect as text, which is empty if it was not patched alone."""
    effects = circuit.components.loc[circuit.components["site"].eq(site), "effect"].dropna()
    return "".join(f"{effect:z.0%}" for effect in effects)


def _inputs(lines: dict[tuple[str, str], list[tuple[float, float]]]) -> Iterator[Shape]:
    """Each stands level with the heads that look at it, or as near as those below it allow."""
    levels = {
        key: sum(y * weight for y, weight in own) / sum(weight for _, weight in own) for key, own in lines.items()
    }
    top = 0.0
    for key in sorted(levels, key=lambda key: (round(levels[key]), key)):
        texts = list(filter(None, key))
        height = LINE * len(texts) + MARGIN
        bottom = max(levels[key] - height / 2, top + GAP)
        top, middle = bottom + height, bottom + height / 2
        yield {"shape": "input", "x": 0, "x2": INPUTS, "y": bottom, "y2": top}
        for line, text in enumerate(texts):
            y = top - MARGIN / 2 - LINE * (line + 0.5)
            yield {"shape": "label", "x": INPUTS / 2, "y": y, "y2": y, "text": text}
        for y, weight in lines[key]:
            yield {"shape": "looks", "x": INPUTS, "x2": BOXES, "y": middle, "y2": y, "value": weight}


def _drawn(shapes: pd.DataFrame, title: str, variables: Sequence[str]) -> Spec:
    height = int(shapes["y"].max() + LINE / 2)
    ends, words = {name: {"field": name} for name in ("x2", "y2")}, {"text": {"field": "text"}}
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
        "label": ({"type": "text", "limit": {"expr": f"width * {INPUTS}"}}, words),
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
    places = {
        name: {"field": name, "type": "quantitative", "axis": None, "scale": {"domain": [0, end], "nice": False}}
        for name, end in (("x", 1), ("y", height))
    }
    return panel(shapes, list(shapes), title, layers, places, height)
