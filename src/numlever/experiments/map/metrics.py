"""The metrics of the map, and of the causes of wrong answers."""

from dataclasses import dataclass

from numlever.metrics import Estimate, Metrics


@dataclass(frozen=True)
class MapMetrics(Metrics):
    """One variable of the map. `readable`, `steerable` and `interchange` have verdicts.

    The setting of `over_random` repeats that of `steerable` as `lever`.
    """

    topic = "map"
    readable: Estimate | None = None
    shuffled: Estimate | None = None
    chance: Estimate | None = None
    steerable: Estimate | None = None
    random: Estimate | None = None
    over_random: Estimate | None = None
    problem_only: Estimate | None = None  # read from the problem, with no activation
    over_problem_only: Estimate | None = None  # the paired lead of `readable`
    random_best: Estimate | None = None  # the strongest control, where `random` is the first
    p: Estimate | None = None  # its rank among the controls, as a p-value
    any_form: Estimate | None = None  # `steerable`, with the answers that change their form or length
    length_changed: Estimate | None = None
    kept: Estimate | None = None
    restated: Estimate | None = None
    random_matched: Estimate | None = None
    steerable_consistent: Estimate | None = None
    others_stay: Estimate | None = None
    donor: Estimate | None = None
    donor_copied: Estimate | None = None
    donor_over_copied: Estimate | None = None  # the check of a variable with more than two values
    saturates: Estimate | None = None  # with two values: pushed toward the one that is there, the answer stays
    overshoots: Estimate | None = None  # or it moves on, as if one were added
    saturates_over_overshoots: Estimate | None = None
    steered: Estimate | None = None  # `steerable`, on the cases of `overshoots`
    steered_over_overshoots: Estimate | None = None  # 0 for an edit that adds one, however often it works
    interchange: Estimate | None = None  # within a learnt subspace
    interchange_means: Estimate | None = None  # within the span of the class means
    interchange_control: Estimate | None = (
        None  # within a subspace that is learnt for a value that does not matter there
    )
    interchange_over_control: Estimate | None = None  # paired by the problem that is edited


@dataclass(frozen=True)
class CauseMetrics(Metrics):
    """`not_a_number`, `length_wrong`, `carry_wrong` and `sum_wrong` divide the wrong answers by what was written.

    The others are what the probes read at the first wrong digits; `_if_right`, at right digits of the same columns.
    """

    topic = "map.cause"
    operand_misread: Estimate | None = None
    carry_wrong: Estimate | None = None
    carry_wrong_chance: Estimate | None = (
        None  # if each first wrong digit were drawn at random from the nine wrong ones
    )
    length_wrong: Estimate | None = None
    sum_wrong: Estimate | None = None
    not_a_number: Estimate | None = None
    unprobed: Estimate | None = None
    carry_misread: Estimate | None = None
    operand_misread_if_right: Estimate | None = None
    carry_wrong_if_right: Estimate | None = None  # beside `carry_misread`
