"""The metrics of a circuit."""

from dataclasses import dataclass

from numlever.metrics import (
    ANY_NUMBER,
    NOT_NEGATIVE,
    ZERO_TO_ONE,
    Estimate,
    Metrics,
    declare,
)

FIRST_TOKEN = "first token"  # In the table `attention`, this stands among the names of the inputs.
# The names of a circuit's controls.
RANDOM = "random"
OTHER_HEADS = "all other heads"
SAME_CARRY = "same carry"


@dataclass(frozen=True)
class CircuitMetrics(Metrics):
    """The figures of one variable's circuit, on held-out pairs.

    Those from `for_90` on come in the variants `heads_`, `mlps_` and `neurons_`. They describe the top components of
    that kind, as many as `for_90` counts.
    """

    topic = "circuit"
    variants = ("heads_", "mlps_", "neurons_")

    # The donors' mean score less that of the clean runs.
    gap: Estimate | None = declare(ANY_NUMBER)
    # With a file of pairs, the mean score of all its clean prompts, and of all its corrupted ones.
    clean_score: Estimate | None = declare(ANY_NUMBER)
    corrupted_score: Estimate | None = declare(ANY_NUMBER)
    # The number of different changes of the inputs among the pairs.
    contrasts: Estimate | None = declare(NOT_NEGATIVE)
    # The fewest top components that restore 90% of the gap. It repeats the verdict of `restored`.
    for_90: Estimate | None = declare(NOT_NEGATIVE, headline=True)
    # The share of the gap that those components restore.
    restored: Estimate | None = declare(ANY_NUMBER)
    # The same for as many random components of the same layers, averaged over several draws.
    random: Estimate | None = declare(ANY_NUMBER)
    # The same for all the other components of that kind.
    all_but: Estimate | None = declare(ANY_NUMBER)
    # The same for the top components, with the activations of another pair's donor.
    shuffled: Estimate | None = declare(ANY_NUMBER)
    # The share of pairs in which the donor's token wins when the top components are patched.
    flipped: Estimate | None = declare(ZERO_TO_ONE)
    # The share of right answers that stay right with the top components mean-ablated, and with random ones.
    kept: Estimate | None = declare(ZERO_TO_ONE)
    kept_random: Estimate | None = declare(ZERO_TO_ONE)

    # The rest are measured only for the heads of a carry.
    # These are `restored`, `random` and `all_but` on pairs whose carry comes from further down than the column below.
    chained: Estimate | None = declare(ANY_NUMBER)
    chained_random: Estimate | None = declare(ANY_NUMBER)
    chained_all_but: Estimate | None = declare(ANY_NUMBER)
    # The share of digits that change under donors with other digits and the same carry.
    same_carry: Estimate | None = declare(ZERO_TO_ONE)

    @classmethod
    def has_headlines(cls, subject: str, variant: str) -> bool:
        """Returns True, as heads, MLPs and neurons are equally important."""
        return True
