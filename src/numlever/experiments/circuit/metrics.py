"""The figures of activation patching and of circuits."""

from dataclasses import dataclass

from numlever.metrics import Estimate, Metrics

FIRST_TOKEN = "first token"  # stands among the inputs in the table of attention
# The names of a circuit's controls.
RANDOM = "random"
OTHER_HEADS = "all other heads"
SAME_CARRY = "same carry"


@dataclass(frozen=True)
class CircuitMetrics(Metrics):
    """One variable's circuit, on held-out pairs.

    The figures from `for_90` on come in the variants `heads_`, `mlps_` and `neurons_`, and are for as many components
    as `for_90`. Those from `restored` to `shuffled` are shares of the gap.
    """

    topic = "circuit"
    gap: Estimate | None = None  # the donors' mean score less the problems'
    contrasts: Estimate | None = None  # how many different changes of the inputs the pairs have
    for_90: Estimate | None = None  # the fewest top components that restore 90% of it; it has the verdict of `restored`
    restored: Estimate | None = None
    random: Estimate | None = None  # with as many other components of the same layers, over several draws
    all_but: Estimate | None = None  # with every other component of that kind patched instead
    shuffled: Estimate | None = None  # with the activations of another pair's donor
    flipped: Estimate | None = None  # the share of pairs in which the donor's token then wins
    kept: Estimate | None = None  # of right answers, in free generation with those components at their means
    kept_random: Estimate | None = None
    # For the heads of a carry alone.
    chained: Estimate | None = None  # `restored`, on pairs whose carry comes from further down than the column below
    chained_random: Estimate | None = None
    chained_all_but: Estimate | None = None
    same_carry: Estimate | None = (
        None  # the share of digits that change under donors with other digits and the same carry
    )
