"""The figures of the codes for a number."""

from dataclasses import dataclass

from numlever.metrics import (
    ANY_NUMBER,
    AT_MOST_ONE,
    ZERO_TO_ONE,
    Estimate,
    Metrics,
    declare,
)

# Codes of equal size.
RIVALS = {"log": "linear", "linear": "log", "helix": "polynomial", "polynomial": "helix"}


@dataclass(frozen=True)
class EncodingMetrics(Metrics):
    """One code for a number, and its controls of the same size.

    `_shuffled` is the same code on shuffled values, `_relabelled` the strongest of its fits to digits that were renamed
    at random, and `_pca` as many principal components. `r2` and `restored` carry the verdicts.
    """

    topic = "encoding"
    r2: Estimate | None = declare(AT_MOST_ONE)
    r2_shuffled: Estimate | None = declare(AT_MOST_ONE)
    r2_relabelled: Estimate | None = declare(AT_MOST_ONE)
    r2_pca: Estimate | None = declare(AT_MOST_ONE)
    # the gain in the logit of the donor's answer, as a share of the real activation's
    restored: Estimate | None = declare(ANY_NUMBER, headline=True)
    restored_shuffled: Estimate | None = declare(ANY_NUMBER)
    restored_relabelled: Estimate | None = declare(ANY_NUMBER)
    restored_pca: Estimate | None = declare(ANY_NUMBER)
    over_shuffled: Estimate | None = declare(ANY_NUMBER)  # paired differences in `restored`
    over_relabelled: Estimate | None = declare(ANY_NUMBER)
    over_pca: Estimate | None = declare(ANY_NUMBER)
    over_rival: Estimate | None = declare(ANY_NUMBER)
    over_digit_polynomial: Estimate | None = declare(ANY_NUMBER)  # the helix's alone, as is the next
    over_circles: Estimate | None = declare(ANY_NUMBER)  # what the line adds to the circles
    written: Estimate | None = declare(ZERO_TO_ONE)  # the share of answers that become the donor's
    gain: Estimate | None = declare(ANY_NUMBER)  # the real activation's, in logits


@dataclass(frozen=True)
class PeriodMetrics(Metrics):
    """A probe for a value's remainder, for one period."""

    topic = "encoding.period"
    readable: Estimate | None = declare(ZERO_TO_ONE)  # it carries the verdict
    shuffled: Estimate | None = declare(ZERO_TO_ONE)
    chance: Estimate | None = declare(ZERO_TO_ONE)  # always naming the commonest remainder
