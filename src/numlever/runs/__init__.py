"""The run folder: its record, its stored units of work and its tables."""

from numlever.runs.files import FORMAT_VERSION, check_format, write_atomically
from numlever.runs.fitted import kind_of, open_fitted, save_fitted
from numlever.runs.results import Results
from numlever.runs.run import Run, digest
from numlever.runs.units import Arrays, UnitStore

__all__ = [
    "FORMAT_VERSION",
    "Arrays",
    "Results",
    "Run",
    "UnitStore",
    "check_format",
    "digest",
    "kind_of",
    "open_fitted",
    "save_fitted",
    "write_atomically",
]
