"""Runs a model under edits (interventions). This is the only package that knows transformers, hooks and caches.

Its modules share these words:

    site    A place where activations are read or edited: a hook point.
    edit    One intervention, at a site and some token positions.
    arm     The edits that act together in one run: an experimental condition. The empty arm is the clean run.
    row     The index of a prompt.
    lane    One prompt under one arm.
    stream  The lanes that have the same activations at some site, and so are computed once there.
    node    One token of one stream.
"""

from numlever.engine.attaching import Gate, attached
from numlever.engine.edits import Arm, Boost, Edit, LowRank, Owner, Stretch
from numlever.engine.function_edit import Apply
from numlever.engine.loading import load_outline
from numlever.engine.oracle import writing_tokens
from numlever.engine.stopping import StopRule
from numlever.engine.trace import Trace
from numlever.engine.value_edits import Add, Replace

__all__ = [
    "Add",
    "Apply",
    "Arm",
    "Boost",
    "Edit",
    "Gate",
    "LowRank",
    "Owner",
    "Replace",
    "StopRule",
    "Stretch",
    "Trace",
    "attached",
    "load_outline",
    "writing_tokens",
]
