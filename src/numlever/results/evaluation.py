"""The figures of an evaluation."""

from dataclasses import dataclass

from numlever.results import Figure, Figures


@dataclass(frozen=True)
class Evaluated(Figures):
    topic = "eval"
    accuracy: Figure = None
    unparsed: Figure = None
    cut_off: Figure = None  # the share that reached the token limit
    disagreement: Figure = None  # the share of plain answers that differed between two passes of the run
