"""The figures of steering and of the map."""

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
    """What a direction does to right and wrong answers. Variants: `random_` for its control, `zero_` for strength 0."""

    topic = "steer"
    variants = ("random_", "zero_")
    fixed: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    kept: Estimate | None = declare(ZERO_TO_ONE)
    accuracy: Estimate | None = declare(ZERO_TO_ONE)
    fixed_over_random: Estimate | None = declare(MINUS_ONE_TO_ONE)  # over the mean of its controls
    fixed_p: Estimate | None = declare(ZERO_TO_ONE)  # its rank among them, as a p-value
    fixed_random_best: Estimate | None = declare(ZERO_TO_ONE)
    # without the fixes that restate the problem or the like; it has the verdict
    fixed_same_form: Estimate | None = declare(ZERO_TO_ONE)
    restated: Estimate | None = declare(ZERO_TO_ONE)


@dataclass(frozen=True)
class MagnitudeMetrics(Metrics):
    """Which way a direction moves answers. Variants: `paper_` for the paper's strength, `set_` for its Eq. 10-12."""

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
    net_over_random: Estimate | None = declare(ANY_NUMBER)  # over the mean of its controls
    # an answer of another length counts as unmoved; it has the verdict
    net_same_length: Estimate | None = declare(MINUS_ONE_TO_ONE)
    length_changed: Estimate | None = declare(ZERO_TO_ONE)
    zero_unchanged: Estimate | None = declare(ZERO_TO_ONE)


@dataclass(frozen=True)
class OracleMetrics(Metrics):
    topic = "steer.oracle"
    alpha_min_formula: Estimate | None = declare(ANY_NUMBER)
    alpha_min_exact: Estimate | None = declare(NOT_NEGATIVE)
    alpha_min_flippable: Estimate | None = declare(ZERO_TO_ONE)
    neighbour_cosine: Estimate | None = declare(MINUS_ONE_TO_ONE)
    distant_cosine: Estimate | None = declare(MINUS_ONE_TO_ONE)
    neighbour_p: Estimate | None = declare(ZERO_TO_ONE)
