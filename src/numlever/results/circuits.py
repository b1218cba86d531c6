"""The figures of activation patching and of circuits."""

from dataclasses import dataclass

from numlever.results import Figure, Figures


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
    """One variable's circuit, on held-out pairs. All but `gap` come in the variants `heads_`, `mlps_` and `neurons_`.

    From `restored` to `shuffled` they are shares of the gap, for as many components as `for_90`.
    """

    topic = "circuit"
    gap: Figure = None  # the donors' mean score less the problems'
    for_90: Figure = None  # the fewest top components that restore 90% of it
    restored: Figure = None
    random: Figure = None
    all_but: Figure = None  # with every other component of that kind patched instead
    shuffled: Figure = None  # with the activations of another pair's donor
    flipped: Figure = None  # the share of pairs in which the donor's token then wins
    kept: Figure = None  # of right answers, in free generation with those components at their means
    kept_random: Figure = None
