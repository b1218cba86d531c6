"""The figures of an evaluation."""

from dataclasses import dataclass

from numlever.metrics import Estimate, Metrics


@dataclass(frozen=True)
class EvalMetrics(Metrics):
    topic = "eval"
    accuracy: Estimate | None = None
    unparsed: Estimate | None = None
    cut_off: Estimate | None = None  # the share that reached the token limit
    disagreement: Estimate | None = None  # the share of plain answers that differed between two passes of the run


FLAT_RATE = "flat rate"
RIGHT_DIGIT = "right digit"


@dataclass(frozen=True)
class CarryLawMetrics(Metrics):
    """Off-by-one digits of sums, against the carry potential."""

    topic = "eval.law"
    off_by_one: Estimate | None = None  # the share of first wrong digits
    sigma: Estimate | None = None
    r2: Estimate | None = None
    r2_digit_only: Estimate | None = None  # of one rate for each column and right digit
