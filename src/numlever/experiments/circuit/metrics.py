"""The figures of activation patching and of circuits."""

from dataclasses import dataclass

from numlever.metrics import (
    ANY_NUMBER,
    NOT_NEGATIVE,
    ZERO_TO_ONE,
    Estimate,
    Metrics,
    declare,
)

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
    variants = ("heads_", "mlps_", "neurons_")
    gap: Estimate | None = declare(ANY_NUMBER)  # the donors' mean score less the problems'
    contrasts: Estimate | None = declare(NOT_NEGATIVE)  # how many different changes of the inputs the pairs have
    # the fewest top components that restore 90% of it; it has the verdict of `restored`
    for_90: Estimate | None = declare(NOT_NEGATIVE, headline=True)
    restored: Estimate | None = declare(ANY_NUMBER)
    random: Estimate | None = declare(
        ANY_NUMBER
    )  # with as many other components of the same layers, over several draws
    all_but: Estimate | None = declare(ANY_NUMBER)  # with every other component of that kind patched instead
    shuffled: Estimate | None = declare(ANY_NUMBER)  # with the activations of another pair's donor
    flipped: Estimate | None = declare(ZERO_TO_ONE)  # the share of pairs in which the donor's token then wins
    # of right answers, in free generation with those components at their means
    kept: Estimate | None = declare(ZERO_TO_ONE)
    kept_random: Estimate | None = declare(ZERO_TO_ONE)
    # For the heads of a carry alone.
    # `restored`, on pairs whose carry comes from further down than the column below
    chained: Estimate | None = declare(ANY_NUMBER)
    chained_random: Estimate | None = declare(ANY_NUMBER)
    chained_all_but: Estimate | None = declare(ANY_NUMBER)
    # the share of digits that change under donors with other digits and the same carry
    same_carry: Estimate | None = declare(ZERO_TO_ONE)

    @classmethod
    def has_headlines(cls, subject: str, variant: str) -> bool:
        """Returns True, as heads, MLPs and neurons are equally important."""
        return True
