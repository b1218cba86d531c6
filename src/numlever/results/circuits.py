"""The figures of activation patching and of circuits."""

from dataclasses import dataclass

from numlever.results import Figure, Figures

FIRST_TOKEN = "first token"  # stands among the inputs in the table of attention
# The names of a circuit's controls.
RANDOM = "random"
OTHER_HEADS = "all other heads"
SAME_CARRY = "same carry"


@dataclass(frozen=True)
class Patched(Figures):
    """Each effect is that of the layer and position where it is largest."""

    topic = "patch"
    skipped: Figure = None
    mean_effect: Figure = None
    median_effect: Figure = None
    logit_difference: Figure = None  # the share of the gap between the two runs that the patch closes
    metric: Figure = None  # the same for the task's own metric


@dataclass(frozen=True)
class Circuit(Figures):
    """One variable's circuit, on held-out pairs.

    The figures from `for_90` on come in the variants `heads_`, `mlps_` and `neurons_`, and are for as many components
    as `for_90`. Those from `restored` to `shuffled` are shares of the gap.
    """

    topic = "circuit"
    gap: Figure = None  # the donors' mean score less the problems'
    contrasts: Figure = None  # how many different changes of the inputs the pairs have
    for_90: Figure = None  # the fewest top components that restore 90% of it; it has the verdict of `restored`
    restored: Figure = None
    random: Figure = None  # with as many other components of the same layers, over several draws
    all_but: Figure = None  # with every other component of that kind patched instead
    shuffled: Figure = None  # with the activations of another pair's donor
    flipped: Figure = None  # the share of pairs in which the donor's token then wins
    kept: Figure = None  # of right answers, in free generation with those components at their means
    kept_random: Figure = None
    # For the heads of a carry alone.
    chained: Figure = None  # `restored`, on pairs whose carry comes from further down than the column below
    chained_random: Figure = None
    chained_all_but: Figure = None
    same_carry: Figure = None  # the share of digits that change under donors with other digits and the same carry
