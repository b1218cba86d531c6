"""Running a model with edits. The only package that knows transformers, hooks and caches."""

from numlever.model.edits import Add, Boost, Cell, Edit, Replace, Stretch
from numlever.model.loading import load_model, load_outline
from numlever.model.model import Generation, Model
from numlever.model.stopping import StopRule

__all__ = [
    "Add",
    "Boost",
    "Cell",
    "Edit",
    "Generation",
    "Model",
    "Replace",
    "StopRule",
    "Stretch",
    "load_model",
    "load_outline",
]
