"""The metrics of the codes for a number."""

from dataclasses import dataclass

from numlever.metrics import (
    ANY_NUMBER,
    AT_MOST_ONE,
    ZERO_TO_ONE,
    Estimate,
    Metrics,
    declare,
)

# For each of these codes, another of the same size with which it is compared.
RIVALS = {"log": "linear", "linear": "log", "helix": "polynomial", "polynomial": "helix"}


@dataclass(frozen=True)
class EncodingMetrics(Metrics):
    """One code for a number, and its controls of the same size.

    `_shuffled` is the same code on shuffled values, `_relabelled` the strongest of its fits to digits that were renamed
    at random, and `_pca` as many principal components. `r2` and `restored` carry the verdicts.
    """

    topic = "encoding"

    # The share of the activations' variance that the code explains, on values that its fit never saw.
    r2: Estimate | None = declare(AT_MOST_ONE)
    r2_shuffled: Estimate | None = declare(AT_MOST_ONE)
    r2_relabelled: Estimate | None = declare(AT_MOST_ONE)
    r2_pca: Estimate | None = declare(AT_MOST_ONE)
    # The rise in the logit of the donor's answer, as a share of the rise under the real activation.
    restored: Estimate | None = declare(ANY_NUMBER, headline=True)
    restored_shuffled: Estimate | None = declare(ANY_NUMBER)
    restored_relabelled: Estimate | None = declare(ANY_NUMBER)
    restored_pca: Estimate | None = declare(ANY_NUMBER)
    # The paired differences in `restored` between the code and each control.
    over_shuffled: Estimate | None = declare(ANY_NUMBER)
    over_relabelled: Estimate | None = declare(ANY_NUMBER)
    over_pca: Estimate | None = declare(ANY_NUMBER)
    over_rival: Estimate | None = declare(ANY_NUMBER)
    # Only the helix has these two. Its lead over the circles is what the line adds to them.
    over_digit_polynomial: Estimate | None = declare(ANY_NUMBER)
    over_circles: Estimate | None = declare(ANY_NUMBER)
    # The share of freely generated answers that become the donor's.
    written: Estimate | None = declare(ZERO_TO_ONE)
    # The rise under the real activation, in logits.
    gain: Estimate | None = declare(ANY_NUMBER)


@dataclass(frozen=True)
class PeriodMetrics(Metrics):
    """The accuracy of a linear probe for a value's remainder by one period, and of its two controls."""

    topic = "encoding.period"
    readable: Estimate | None = declare(ZERO_TO_ONE)  # the probe's accuracy, which carries the verdict
    shuffled: Estimate | None = declare(ZERO_TO_ONE)  # that of the same probe on shuffled values
    chance: Estimate | None = declare(ZERO_TO_ONE)  # that of always naming the commonest remainder
