"""The figures of steering and of the map."""

from dataclasses import dataclass

from numlever.metrics import Estimate, Metrics


@dataclass(frozen=True)
class FixMetrics(Metrics):
    """What a direction does to right and wrong answers. Variants: `random_` for its control, `zero_` for strength 0."""

    topic = "steer"
    fixed: Estimate | None = None
    kept: Estimate | None = None
    accuracy: Estimate | None = None
    fixed_over_random: Estimate | None = None  # over the mean of its controls
    fixed_p: Estimate | None = None  # its rank among them, as a p-value
    fixed_random_best: Estimate | None = None
    fixed_same_form: Estimate | None = (
        None  # without the fixes that restate the problem or the like; it has the verdict
    )
    restated: Estimate | None = None


@dataclass(frozen=True)
class MagnitudeMetrics(Metrics):
    """Which way a direction moves answers. Variants: `paper_` for the paper's strength, `set_` for its Eq. 10-12."""

    topic = "steer"
    larger: Estimate | None = None
    smaller: Estimate | None = None
    unchanged: Estimate | None = None
    unparsed: Estimate | None = None
    net: Estimate | None = None
    on_target: Estimate | None = None
    log2_change: Estimate | None = None
    reversed_larger: Estimate | None = None
    reversed_smaller: Estimate | None = None
    net_over_random: Estimate | None = None  # over the mean of its controls
    net_same_length: Estimate | None = None  # an answer of another length counts as unmoved; it has the verdict
    length_changed: Estimate | None = None
    zero_unchanged: Estimate | None = None


@dataclass(frozen=True)
class OracleMetrics(Metrics):
    topic = "steer.oracle"
    alpha_min_formula: Estimate | None = None
    alpha_min_exact: Estimate | None = None
    alpha_min_flippable: Estimate | None = None
    neighbour_cosine: Estimate | None = None
    distant_cosine: Estimate | None = None
    neighbour_p: Estimate | None = None
