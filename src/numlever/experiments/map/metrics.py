"""The metrics of the map, and of the causes of wrong answers."""

from dataclasses import dataclass

from numlever.metrics import ANY_NUMBER, MINUS_ONE_TO_ONE, ZERO_TO_ONE, Estimate, Metrics, declare

HEADLINE_FIGURES = ("readable", "steerable", "random")  # These are null for a variable that cannot be mapped.


@dataclass(frozen=True)
class MapMetrics(Metrics):
    """One variable of the map. `readable`, `steerable` and `interchange` have verdicts.

    The magnitude is read as an R² and steered as a difference of two shares, so its estimates carry wider bounds than
    are declared here. A name of the form `x_over_y` is the paired lead of one figure over another.

    Attributes:
        readable: How well a linear probe reads the variable at its best layer.
        shuffled: The same with shuffled labels.
        chance: The same for a constant guess.
        problem_only: The same for a probe that sees the problem and no activation.
        steerable: How often the intervention changes the answer as the variable would.
        random: The same for a random intervention with the same search.
        over_random: The lead of `steerable` over its controls. Its setting repeats the verdict as `lever`.
        random_best: The strongest of the random directions, of which `random` is the first.
        p: The rank of `steerable` among the random directions, as a p-value.
        any_form: `steerable`, with the answers that change their form or length counted too.
        length_changed: The share of the answers whose length changes.
        kept: The share of the right answers that stay right.
        restated: The share of the fixed answers that first restate the problem.
        random_matched: A random intervention at the lever's own layer and strength.
        steerable_consistent: `steerable`, where the digits that are already written agree with the new value.
        others_stay: How often the later digits stay as they are after a steered digit.
        donor: How often the variable is steered by a donor, a problem that has the new value.
        donor_copied: How often the model writes the decisive digit or token of the donor's own answer instead.
        saturates: How often the answer stays when a binary variable is pushed toward the value that it has.
        overshoots: How often the answer then moves on, as if one were added, or without a column flips.
        steered: `steerable`, on the cases of `overshoots`.
        steered_over_overshoots: This is 0 for an edit that adds one, however often that works.
        interchange: The interchange accuracy within a learnt subspace.
        interchange_means: The same within the span of the class means.
        interchange_control: The same within a subspace that is learnt for a value that does not matter there.
    """

    topic = "map"
    readable: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    shuffled: Estimate | None = declare(ZERO_TO_ONE)
    chance: Estimate | None = declare(ZERO_TO_ONE)
    steerable: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    random: Estimate | None = declare(ZERO_TO_ONE)
    over_random: Estimate | None = declare(ANY_NUMBER)
    problem_only: Estimate | None = declare(ZERO_TO_ONE)
    over_problem_only: Estimate | None = declare(ANY_NUMBER)
    random_best: Estimate | None = declare(ZERO_TO_ONE)
    p: Estimate | None = declare(ZERO_TO_ONE)
    any_form: Estimate | None = declare(ZERO_TO_ONE)
    length_changed: Estimate | None = declare(ZERO_TO_ONE)
    kept: Estimate | None = declare(ZERO_TO_ONE)
    restated: Estimate | None = declare(ZERO_TO_ONE)
    random_matched: Estimate | None = declare(ZERO_TO_ONE)
    steerable_consistent: Estimate | None = declare(ZERO_TO_ONE)
    others_stay: Estimate | None = declare(ZERO_TO_ONE)
    donor: Estimate | None = declare(ZERO_TO_ONE)
    donor_copied: Estimate | None = declare(ZERO_TO_ONE)
    donor_over_copied: Estimate | None = declare(MINUS_ONE_TO_ONE)
    saturates: Estimate | None = declare(ZERO_TO_ONE)
    overshoots: Estimate | None = declare(ZERO_TO_ONE)
    saturates_over_overshoots: Estimate | None = declare(MINUS_ONE_TO_ONE)
    steered: Estimate | None = declare(ZERO_TO_ONE)
    steered_over_overshoots: Estimate | None = declare(MINUS_ONE_TO_ONE)
    interchange: Estimate | None = declare(ZERO_TO_ONE)
    interchange_means: Estimate | None = declare(ZERO_TO_ONE)
    interchange_control: Estimate | None = declare(ZERO_TO_ONE)
    interchange_over_control: Estimate | None = declare(MINUS_ONE_TO_ONE)


@dataclass(frozen=True)
class CauseMetrics(Metrics):
    """Why answers are wrong.

    `not_a_number`, `length_wrong`, `carry_wrong` and `sum_wrong` divide the wrong answers by what was written.

    Attributes:
        carry_wrong_chance: What `carry_wrong` would be if each first wrong digit were any of the nine wrong ones.
        operand_misread: How often the probes misread an operand digit at an answer's first wrong digit.
        carry_misread: The same for the carry.
        operand_misread_if_right: `operand_misread` at right digits of the same columns.
        carry_wrong_if_right: `carry_misread` at right digits of the same columns.
        unprobed: The share of the first wrong digits whose column has no probe.
    """

    topic = "map.cause"
    operand_misread: Estimate | None = declare(ZERO_TO_ONE)
    carry_wrong: Estimate | None = declare(ZERO_TO_ONE)
    carry_wrong_chance: Estimate | None = declare(ZERO_TO_ONE)
    length_wrong: Estimate | None = declare(ZERO_TO_ONE)
    sum_wrong: Estimate | None = declare(ZERO_TO_ONE)
    not_a_number: Estimate | None = declare(ZERO_TO_ONE)
    unprobed: Estimate | None = declare(ZERO_TO_ONE)
    carry_misread: Estimate | None = declare(ZERO_TO_ONE)
    operand_misread_if_right: Estimate | None = declare(ZERO_TO_ONE)
    carry_wrong_if_right: Estimate | None = declare(ZERO_TO_ONE)
