"""The run folder: its record, its stored units of work and its tables."""

from numlever.runs.checksums import digest
from numlever.runs.files import write_atomically
from numlever.runs.fitted import kind_of, open_fitted, save_fitted
from numlever.runs.results import RunResults
from numlever.runs.run import Run
from numlever.runs.units import Arrays, UnitStore

__all__ = [
    "Arrays",
    "Run",
    "RunResults",
    "UnitStore",
    "digest",
    "kind_of",
    "open_fitted",
    "save_fitted",
    "write_atomically",
]
