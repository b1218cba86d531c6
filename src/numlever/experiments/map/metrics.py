"""The metrics of the map, and of the causes of wrong answers."""

from dataclasses import dataclass

from numlever.metrics import (
    ANY_NUMBER,
    MINUS_ONE_TO_ONE,
    ZERO_TO_ONE,
    Estimate,
    Metrics,
    declare,
)


@dataclass(frozen=True)
class MapMetrics(Metrics):
    """One variable of the map. `readable`, `steerable` and `interchange` have verdicts.

    The setting of `over_random` repeats that of `steerable` as `lever`. The magnitude is read as an R² and steered
    as a difference of two shares, so its estimates carry wider bounds than are declared here.
    """

    topic = "map"
    readable: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    shuffled: Estimate | None = declare(ZERO_TO_ONE)
    chance: Estimate | None = declare(ZERO_TO_ONE)
    steerable: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    random: Estimate | None = declare(ZERO_TO_ONE)
    over_random: Estimate | None = declare(ANY_NUMBER)
    problem_only: Estimate | None = declare(ZERO_TO_ONE)  # read from the problem, with no activation
    over_problem_only: Estimate | None = declare(ANY_NUMBER)  # the paired lead of `readable`
    random_best: Estimate | None = declare(ZERO_TO_ONE)  # the strongest control, where `random` is the first
    p: Estimate | None = declare(ZERO_TO_ONE)  # its rank among the controls, as a p-value
    # `steerable`, with the answers that change their form or length
    any_form: Estimate | None = declare(ZERO_TO_ONE)
    length_changed: Estimate | None = declare(ZERO_TO_ONE)
    kept: Estimate | None = declare(ZERO_TO_ONE)
    restated: Estimate | None = declare(ZERO_TO_ONE)
    random_matched: Estimate | None = declare(ZERO_TO_ONE)
    steerable_consistent: Estimate | None = declare(ZERO_TO_ONE)
    others_stay: Estimate | None = declare(ZERO_TO_ONE)
    donor: Estimate | None = declare(ZERO_TO_ONE)
    donor_copied: Estimate | None = declare(ZERO_TO_ONE)
    donor_over_copied: Estimate | None = declare(MINUS_ONE_TO_ONE)  # the check of a variable with more than two values
    # with two values: pushed toward the one that is there, the answer stays
    saturates: Estimate | None = declare(ZERO_TO_ONE)
    overshoots: Estimate | None = declare(ZERO_TO_ONE)  # or it moves on, as if one were added
    saturates_over_overshoots: Estimate | None = declare(MINUS_ONE_TO_ONE)
    steered: Estimate | None = declare(ZERO_TO_ONE)  # `steerable`, on the cases of `overshoots`
    # 0 for an edit that adds one, however often it works
    steered_over_overshoots: Estimate | None = declare(MINUS_ONE_TO_ONE)
    interchange: Estimate | None = declare(ZERO_TO_ONE)  # within a learnt subspace
    interchange_means: Estimate | None = declare(ZERO_TO_ONE)  # within the span of the class means
    # within a subspace that is learnt for a value that does not matter there
    interchange_control: Estimate | None = declare(ZERO_TO_ONE)
    interchange_over_control: Estimate | None = declare(MINUS_ONE_TO_ONE)  # paired by the problem that is edited


@dataclass(frozen=True)
class CauseMetrics(Metrics):
    """`not_a_number`, `length_wrong`, `carry_wrong` and `sum_wrong` divide the wrong answers by what was written.

    The others are what the probes read at the first wrong digits; `_if_right`, at right digits of the same columns.
    """

    topic = "map.cause"
    operand_misread: Estimate | None = declare(ZERO_TO_ONE)
    carry_wrong: Estimate | None = declare(ZERO_TO_ONE)
    # if each first wrong digit were drawn at random from the nine wrong ones
    carry_wrong_chance: Estimate | None = declare(ZERO_TO_ONE)
    length_wrong: Estimate | None = declare(ZERO_TO_ONE)
    sum_wrong: Estimate | None = declare(ZERO_TO_ONE)
    not_a_number: Estimate | None = declare(ZERO_TO_ONE)
    unprobed: Estimate | None = declare(ZERO_TO_ONE)
    carry_misread: Estimate | None = declare(ZERO_TO_ONE)
    operand_misread_if_right: Estimate | None = declare(ZERO_TO_ONE)
    carry_wrong_if_right: Estimate | None = declare(ZERO_TO_ONE)  # beside `carry_misread`
