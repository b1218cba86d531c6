"""The metrics of steering."""

from dataclasses import dataclass

from numlever.metrics import (
    ANY_NUMBER,
    MINUS_ONE_TO_ONE,
    NOT_NEGATIVE,
    ZERO_TO_ONE,
    Estimate,
    Metrics,
    declare,
)


@dataclass(frozen=True)
class FixMetrics(Metrics):
    """What a direction does to right and wrong answers.

    The variant `random_` is that of its first control, and `zero_` that of the direction at strength 0.

    Attributes:
        fixed: The share of the wrong answers that it makes right.
        kept: The share of the right answers that stay right.
        accuracy: The share of all answers that are right under it.
        fixed_over_random: The lead of `fixed` over the mean of the random controls.
        fixed_p: The rank of `fixed` among the controls, as a p-value.
        fixed_random_best: What the strongest control fixes.
        fixed_same_form: The share that is fixed with no change of format. It carries the verdict.
        restated: The share of the fixed answers that first restate the problem.
    """

    topic = "steer"
    variants = ("random_", "zero_")
    fixed: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    kept: Estimate | None = declare(ZERO_TO_ONE)
    accuracy: Estimate | None = declare(ZERO_TO_ONE)
    fixed_over_random: Estimate | None = declare(MINUS_ONE_TO_ONE)
    fixed_p: Estimate | None = declare(ZERO_TO_ONE)
    fixed_random_best: Estimate | None = declare(ZERO_TO_ONE)
    fixed_same_form: Estimate | None = declare(ZERO_TO_ONE)
    restated: Estimate | None = declare(ZERO_TO_ONE)


@dataclass(frozen=True)
class MagnitudeMetrics(Metrics):
    """Which way a direction moves answers. The first four metrics are shares of the answers.

    The variant `paper_` has the strength of Zhu et al., and `set_` the one that should double the answer (Eq. 10-12).

    Attributes:
        net: The share that is larger minus the share that is smaller.
        on_target: The share that about doubles, under `set_`.
        log2_change: The median change in the answer's log2, under `set_`.
        reversed_larger: The share that is larger under the opposite sign.
        reversed_smaller: The share that is smaller under the opposite sign.
        net_over_random: The lead of `net` over the mean of the random controls.
        net_same_length: `net`, with an answer of another length counted as unmoved. It carries the verdict.
        length_changed: The share that changes its sign or its number of digits.
        zero_unchanged: The share that is unchanged at strength 0.
    """

    topic = "steer"
    variants = ("paper_", "set_")
    larger: Estimate | None = declare(ZERO_TO_ONE)
    smaller: Estimate | None = declare(ZERO_TO_ONE)
    unchanged: Estimate | None = declare(ZERO_TO_ONE)
    unparsed: Estimate | None = declare(ZERO_TO_ONE)
    net: Estimate | None = declare(MINUS_ONE_TO_ONE, headline=True)
    on_target: Estimate | None = declare(ZERO_TO_ONE)
    log2_change: Estimate | None = declare(ANY_NUMBER)
    reversed_larger: Estimate | None = declare(ZERO_TO_ONE)
    reversed_smaller: Estimate | None = declare(ZERO_TO_ONE)
    net_over_random: Estimate | None = declare(ANY_NUMBER)
    net_same_length: Estimate | None = declare(MINUS_ONE_TO_ONE)
    length_changed: Estimate | None = declare(ZERO_TO_ONE)
    zero_unchanged: Estimate | None = declare(ZERO_TO_ONE)


@dataclass(frozen=True)
class OracleMetrics(Metrics):
    """The least strength at which the oracle flips a wrong token, and the geometry of the digits' unembedding rows.

    Attributes:
        alpha_min_formula: The median of that strength by the formula in Zhang's post.
        alpha_min_exact: Its median on the model's real logits.
        alpha_min_flippable: The share of the wrong tokens that some strength flips.
        neighbour_cosine: The mean cosine between the rows of neighbouring digits.
        distant_cosine: The mean cosine between the rows of all other pairs of digits.
        neighbour_p: The p-value of `neighbour_cosine` among random orders of the digits.
    """

    topic = "steer.oracle"
    alpha_min_formula: Estimate | None = declare(ANY_NUMBER)
    alpha_min_exact: Estimate | None = declare(NOT_NEGATIVE)
    alpha_min_flippable: Estimate | None = declare(ZERO_TO_ONE)
    neighbour_cosine: Estimate | None = declare(MINUS_ONE_TO_ONE)
    distant_cosine: Estimate | None = declare(MINUS_ONE_TO_ONE)
    neighbour_p: Estimate | None = declare(ZERO_TO_ONE)
