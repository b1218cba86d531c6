"""The metrics of steering, which adds a direction to the residual stream.

Each field is an entry of `summary.json`, whose name begins with the class's `topic`. A variant is a prefix under which
the same fields are stored for another condition, as in `steer.pca.random_fixed`. `declare` gives a field's range, and
whether it is a headline, which the table that compares seeds or templates shows.

A direction's controls are random directions that had the same search over layers and strengths. Its verdict says
whether it beats them. The sources are Zhu et al. (arXiv 2401.03735) and Zhang's post, "Vanilla Steering for LLM
Arithmetic".
"""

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

    The variant `random_` is for the first of its random controls, and `zero_` for the direction at strength 0.

    Attributes:
        fixed: The share of the wrong answers that it makes right.
        kept: The share of the right answers that stay right.
        accuracy: The share of all answers that are right under it.
        fixed_over_random: The lead of `fixed` over the mean of the random controls.
        fixed_p: The rank of `fixed` among the controls, as a p-value.
        fixed_random_best: What the strongest control fixes.
        fixed_same_form: `fixed`, counting only the fixes that leave the text before the answer as it was, numbers
            aside. The verdict rests on this estimate, and is stored in it.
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
    """Which way a direction moves answers, compared with the model's own unsteered ones.

    `larger`, `smaller`, `unchanged` and `unparsed` are shares of the answers, at the strength that was best on
    validation. The variant `paper_` has the absolute strength 2 of Zhu et al. instead. `set_` has the strength that
    should double the answer, as it adds 1 to the log2 that a probe for the answer's size reads (their Eq. 10-12).

    Attributes:
        net: The share that is larger minus the share that is smaller.
        on_target: The share that about doubles (its log2 grows by 0.9 to 1.1), under `set_`.
        log2_change: The median change in the answer's log2, under `set_`.
        reversed_larger: The share that is larger under the opposite sign.
        reversed_smaller: The share that is smaller under the opposite sign.
        net_over_random: The lead of `net` over the mean of the random controls; for `paper_` and `set_`, over one.
        net_same_length: `net`, with an answer that changes its sign or its number of digits counted as unmoved. The
            verdict rests on this estimate, and is stored in it.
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

    The oracle is told the answer, and adds strength × the right token's unembedding row after the last block.

    Attributes:
        alpha_min_formula: The median of that strength by Zhang's formula: the winning token's lead in logits, over
            what a strength of 1 would close if there were no final norm.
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
