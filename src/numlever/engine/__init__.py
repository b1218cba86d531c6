"""Running a model with edits. The only package that knows transformers, hooks and caches."""

from numlever.engine.attaching import Gate, attached
from numlever.engine.edits import Add, Arm, Boost, Edit, LowRank, Replace, Stretch
from numlever.engine.loading import load_outline
from numlever.engine.runner import writing_tokens
from numlever.engine.stopping import StopRule

__all__ = [
    "Add",
    "Arm",
    "Boost",
    "Edit",
    "Gate",
    "LowRank",
    "Replace",
    "StopRule",
    "Stretch",
    "attached",
    "load_outline",
    "writing_tokens",
]
