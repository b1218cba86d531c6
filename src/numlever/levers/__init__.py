"""Edits that were found or fitted, as values that can be saved, attached to a model and exported."""

from numlever.levers.lever import Lever
from numlever.levers.repair import Repair

__all__ = ["Lever", "Repair"]
