"""The figures of the codes for a number."""

from dataclasses import dataclass

from numlever.metrics import Estimate, Metrics

# Codes of equal size.
RIVALS = {"log": "linear", "linear": "log", "helix": "polynomial", "polynomial": "helix"}


@dataclass(frozen=True)
class EncodingMetrics(Metrics):
    """One code for a number, and its controls of the same size.

    `_shuffled` is the same code on shuffled values, `_relabelled` the strongest of its fits to digits that were renamed
    at random, and `_pca` as many principal components. `r2` and `restored` carry the verdicts.
    """

    topic = "encoding"
    r2: Estimate | None = None
    r2_shuffled: Estimate | None = None
    r2_relabelled: Estimate | None = None
    r2_pca: Estimate | None = None
    restored: Estimate | None = None  # the gain in the logit of the donor's answer, as a share of the real activation's
    restored_shuffled: Estimate | None = None
    restored_relabelled: Estimate | None = None
    restored_pca: Estimate | None = None
    over_shuffled: Estimate | None = None  # paired differences in `restored`
    over_relabelled: Estimate | None = None
    over_pca: Estimate | None = None
    over_rival: Estimate | None = None
    over_digit_polynomial: Estimate | None = None  # the helix's alone, as is the next
    over_circles: Estimate | None = None  # what the line adds to the circles
    written: Estimate | None = None  # the share of answers that become the donor's
    gain: Estimate | None = None  # the real activation's, in logits


@dataclass(frozen=True)
class PeriodMetrics(Metrics):
    """A probe for a value's remainder, for one period."""

    topic = "encoding.period"
    readable: Estimate | None = None  # it carries the verdict
    shuffled: Estimate | None = None
    chance: Estimate | None = None  # always naming the commonest remainder
