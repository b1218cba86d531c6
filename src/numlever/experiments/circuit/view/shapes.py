"""Turns a diagram's shapes into a panel. Horizontal measures are shares of its width, and vertical ones are points."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from numlever.reporting.charts import GREYS, Spec, panel

Shape = dict[str, Any]  # a row of a diagram's data, whose `shape` names the mark that draws it
Marks = Mapping[str, tuple[Spec, Spec]]  # each kind of shape's mark and encoding, in the order in which they are drawn

LETTER_WIDTH = 0.019  # A letter takes about this share of a printed column.
ENDS = {"x2": {"field": "x2"}, "y2": {"field": "y2"}}
WORDS = {"text": {"field": "text"}}
_BOX = {"type": "rect", "stroke": GREYS[0], "strokeWidth": 0.8, "cornerRadius": 3}
BOXES: Marks = {"head": (_BOX | {"fill": "white"}, ENDS), "mlp": (_BOX | {"fill": "#ececec"}, ENDS)}


def diagram_panel(shapes: Iterable[Shape], marks: Marks, title: str, height: float) -> Spec:
    """Returns the panel that draws each kind of shape in a layer of its own, with y running upward from 0."""
    table = pd.DataFrame(shapes)
    layers = [
        {"mark": mark, "encoding": encoding, "transform": [{"filter": {"field": "shape", "equal": name}}]}
        for name, (mark, encoding) in marks.items()
        if name in set(table["shape"])
    ]
    axes = {
        name: {"field": name, "type": "quantitative", "axis": None, "scale": {"domain": [0, end], "nice": False}}
        for name, end in (("x", 1), ("y", round(height)))
    }
    return panel(table, list(table), title, layers, axes, round(height))
