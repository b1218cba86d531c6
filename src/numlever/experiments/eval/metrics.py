"""The figures of an evaluation."""

from dataclasses import dataclass

from numlever.metrics import (
    AT_MOST_ONE,
    MINUS_ONE_TO_ONE,
    NOT_NEGATIVE,
    ZERO_TO_ONE,
    Estimate,
    Metrics,
    declare,
)


@dataclass(frozen=True)
class EvalMetrics(Metrics):
    """How the answers of the clean run turn out, for all the problems or for one kind of them."""

    topic = "eval"
    accuracy: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    unparsed: Estimate | None = declare(ZERO_TO_ONE)
    cut_off: Estimate | None = declare(ZERO_TO_ONE)  # This share reached the token limit.
    # This share of the clean answers differed between two passes of the run.
    disagreement: Estimate | None = declare(ZERO_TO_ONE)

    @classmethod
    def has_headlines(cls, subject: str, variant: str) -> bool:
        """Returns True for all the problems together, and False for one kind of problem."""
        return not subject


@dataclass(frozen=True)
class EditMetrics(Metrics):
    """How the answers turn out under one of the user's arms, whose name is the subject."""

    topic = "eval"
    accuracy: Estimate | None = declare(ZERO_TO_ONE)
    gain: Estimate | None = declare(MINUS_ONE_TO_ONE, headline=True)  # This is the paired change in accuracy.
    fixed: Estimate | None = declare(ZERO_TO_ONE, headline=True)  # This share of the wrong answers becomes right.
    kept: Estimate | None = declare(ZERO_TO_ONE, headline=True)  # This share of the right answers stays right.
    kept_random: Estimate | None = declare(ZERO_TO_ONE, headline=True)  # Random circuits are a circuit's control.
    unparsed: Estimate | None = declare(ZERO_TO_ONE)


FLAT_RATE = "flat rate"
RIGHT_DIGIT = "right digit"


@dataclass(frozen=True)
class CarryLawMetrics(Metrics):
    """Off-by-one digits of sums, against the carry potential."""

    topic = "eval.law"
    off_by_one: Estimate | None = declare(ZERO_TO_ONE)  # This is a share of the first wrong digits.
    sigma: Estimate | None = declare(NOT_NEGATIVE)
    r2: Estimate | None = declare(AT_MOST_ONE)
    r2_digit_only: Estimate | None = declare(AT_MOST_ONE)  # This control has a rate for each column and right digit.
