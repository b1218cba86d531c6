"""The figures of the codes for a number."""

from dataclasses import dataclass

from numlever.results import Figure, Figures

# Codes of equal size.
RIVALS = {"log": "linear", "linear": "log", "helix": "polynomial", "polynomial": "helix"}


@dataclass(frozen=True)
class Encoded(Figures):
    """One code for a number, and its controls of the same size.

    `_shuffled` is the same code on shuffled values, `_relabelled` the strongest of its fits to digits that were renamed
    at random, and `_pca` as many principal components. `r2` and `restored` carry the verdicts.
    """

    topic = "encoding"
    r2: Figure = None
    r2_shuffled: Figure = None
    r2_relabelled: Figure = None
    r2_pca: Figure = None
    restored: Figure = None  # the gain in the logit of the donor's answer, as a share of the real activation's
    restored_shuffled: Figure = None
    restored_relabelled: Figure = None
    restored_pca: Figure = None
    over_shuffled: Figure = None  # paired differences in `restored`
    over_relabelled: Figure = None
    over_pca: Figure = None
    over_rival: Figure = None
    over_digit_polynomial: Figure = None  # the helix's alone, as is the next
    over_circles: Figure = None  # what the line adds to the circles
    written: Figure = None  # the share of answers that become the donor's
    gain: Figure = None  # the real activation's, in logits


@dataclass(frozen=True)
class Periodic(Figures):
    """A probe for a value's remainder, for one period."""

    topic = "encoding.period"
    readable: Figure = None  # it carries the verdict
    shuffled: Figure = None
    chance: Figure = None  # always naming the commonest remainder
