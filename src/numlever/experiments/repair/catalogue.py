"""The repair methods that `--method` knows by name. Each is a module, which is imported only when it is used.

Flags and reports read these lists, so this file imports neither numpy nor torch.
"""

from typing import NamedTuple


class Rung(NamedTuple):
    """How reports describe a repair, a baseline or a control.

    Attributes:
        title: Its description, in a form that can begin a sentence.
        knows: What it knows at run time.
        calculates_outside: Whether the arithmetic itself is done outside the model.
        outside_help: A clause on any help from outside the model, which goes with its figure in every sentence.
        label: That help in a few words, for a table or a legend.
    """

    title: str
    knows: str
    calculates_outside: bool = False
    outside_help: str = ""
    label: str = ""


# Each name is a module in `numlever.experiments.repair.methods` that defines a `METHOD`.
REPAIRS = {
    "vector": Rung("One vector at the answer's steps (vector)", "knows nothing, gated"),
    "constant": Rung("One vector at every token (constant)", "knows nothing"),
    "lowrank": Rung("A low-rank edit, which is a very small fine-tune (lowrank),", "sees the state, gated"),
    "pointer_blind": Rung(
        "Pointing the heads by position alone (pointer_blind)",
        "knows where the digits stand, gated",
        outside_help="it is told where the digits stand, and nothing of their values",
        label="told positions",
    ),
    "pointer": Rung(
        "Pointing the heads with an outside guide (pointer)",
        "carries and length come from an outside network, gated",
        outside_help="an outside network works out the carries and the answer's length, and the model's MLPs add each "
        "column",
        label="carries and length from outside",
    ),
    "calculator": Rung(
        "The calculator",
        "calculates outside the model",
        calculates_outside=True,
        outside_help="it does its arithmetic outside the model",
        label="outside the model",
    ),
}
