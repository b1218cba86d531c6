"""The figures of steering and of the map."""

from dataclasses import dataclass

from numlever.results import Figure, Figures


@dataclass(frozen=True)
class Fixing(Figures):
    """What a direction does to right and wrong answers. Variants: `random_` for its control, `zero_` for strength 0."""

    topic = "steer"
    fixed: Figure = None
    kept: Figure = None
    accuracy: Figure = None
    fixed_over_random: Figure = None  # over the mean of its controls
    fixed_p: Figure = None  # its rank among them, as a p-value
    fixed_random_best: Figure = None
    fixed_same_form: Figure = None  # without the fixes that restate the problem or the like; it has the verdict
    restated: Figure = None


@dataclass(frozen=True)
class Resizing(Figures):
    """Which way a direction moves answers. Variants: `paper_` for the paper's strength, `set_` for its Eq. 10-12."""

    topic = "steer"
    larger: Figure = None
    smaller: Figure = None
    unchanged: Figure = None
    unparsed: Figure = None
    net: Figure = None
    on_target: Figure = None
    log2_change: Figure = None
    reversed_larger: Figure = None
    reversed_smaller: Figure = None
    net_over_random: Figure = None  # over the mean of its controls
    net_same_length: Figure = None  # an answer of another length counts as unmoved; it has the verdict
    length_changed: Figure = None
    zero_unchanged: Figure = None


@dataclass(frozen=True)
class Oracle(Figures):
    topic = "steer.oracle"
    alpha_min_formula: Figure = None
    alpha_min_exact: Figure = None
    alpha_min_flippable: Figure = None
    neighbour_cosine: Figure = None
    distant_cosine: Figure = None
    neighbour_p: Figure = None


@dataclass(frozen=True)
class Mapped(Figures):
    """One variable of the map. `readable`, `steerable` and `interchange` have verdicts.

    The setting of `over_random` repeats that of `steerable` as `lever`.
    """

    topic = "map"
    readable: Figure = None
    shuffled: Figure = None
    chance: Figure = None
    steerable: Figure = None
    random: Figure = None
    over_random: Figure = None
    problem_only: Figure = None  # read from the problem, with no activation
    over_problem_only: Figure = None  # the paired lead of `readable`
    random_best: Figure = None  # the strongest control, where `random` is the first
    p: Figure = None  # its rank among the controls, as a p-value
    any_form: Figure = None  # `steerable`, with the answers that change their form or length
    length_changed: Figure = None
    kept: Figure = None
    restated: Figure = None
    random_matched: Figure = None
    steerable_consistent: Figure = None
    others_stay: Figure = None
    donor: Figure = None
    donor_copied: Figure = None
    donor_over_copied: Figure = None  # the check of a variable with more than two values
    saturates: Figure = None  # with two values: pushed toward the one that is there, the answer stays
    overshoots: Figure = None  # or it moves on, as if one were added
    saturates_over_overshoots: Figure = None
    steered: Figure = None  # `steerable`, on the cases of `overshoots`
    steered_over_overshoots: Figure = None  # 0 for an edit that adds one, however often it works
    interchange: Figure = None  # within a learnt subspace
    interchange_means: Figure = None  # within the span of the class means
    interchange_control: Figure = None  # within a subspace that is learnt for a value that does not matter there
    interchange_over_control: Figure = None  # paired by the problem that is edited


@dataclass(frozen=True)
class Causes(Figures):
    """`not_a_number`, `length_wrong`, `carry_wrong` and `sum_wrong` divide the wrong answers by what was written.

    The others are what the probes read at the first wrong digits; `_if_right`, at right digits of the same columns.
    """

    topic = "map.cause"
    operand_misread: Figure = None
    carry_wrong: Figure = None
    carry_wrong_chance: Figure = None  # if each first wrong digit were drawn at random from the nine wrong ones
    length_wrong: Figure = None
    sum_wrong: Figure = None
    not_a_number: Figure = None
    unprobed: Figure = None
    carry_misread: Figure = None
    operand_misread_if_right: Figure = None
    carry_wrong_if_right: Figure = None  # beside `carry_misread`
