"""The figures of repairs and of their gates."""

from dataclasses import dataclass

from numlever.metrics import (
    MINUS_ONE_TO_ONE,
    NOT_NEGATIVE,
    ZERO_TO_ONE,
    Estimate,
    Metrics,
    declare,
)


@dataclass(frozen=True)
class RepairMetrics(Metrics):
    """One rung of the ladder: a repair, or `plain`, `format_given`, `restated`, `fewshot` or `oracle`."""

    topic = "repair"
    # A repair's has the verdict, against the plain model, restating and few-shot.
    accuracy: Estimate | None = declare(ZERO_TO_ONE, headline=True)
    fixed: Estimate | None = declare(ZERO_TO_ONE)
    kept: Estimate | None = declare(ZERO_TO_ONE)
    gain: Estimate | None = declare(MINUS_ONE_TO_ONE)
    over_fewshot: Estimate | None = declare(MINUS_ONE_TO_ONE)
    over_restated: Estimate | None = declare(MINUS_ONE_TO_ONE)
    fixed_by_format: Estimate | None = declare(ZERO_TO_ONE)
    restated: Estimate | None = declare(ZERO_TO_ONE)
    perplexity: Estimate | None = declare(NOT_NEGATIVE)
    perplexity_ungated: Estimate | None = declare(NOT_NEGATIVE)
    # the paired lead over the same fit on other heads, with a verdict
    over_random_heads: Estimate | None = declare(MINUS_ONE_TO_ONE)
    over_random_mlps: Estimate | None = declare(MINUS_ONE_TO_ONE)  # likewise, on re-initialised MLPs
    # the fall in the repair's accuracy under an ablation; for the leading neurons, with a verdict
    lost: Estimate | None = declare(MINUS_ONE_TO_ONE)
    # the share of the answers that the model can copy from its prompt, with no repair
    copied: Estimate | None = declare(ZERO_TO_ONE)
    copies_lost: Estimate | None = declare(MINUS_ONE_TO_ONE)  # the fall in that share under the ablation


@dataclass(frozen=True)
class LengthMetrics(Metrics):
    """A repair on operands of another length. The subject is the method and that length, as in `pointer.20`."""

    topic = "repair.length"
    right: Estimate | None = declare(ZERO_TO_ONE)


@dataclass(frozen=True)
class GateMetrics(Metrics):
    topic = "repair.gate"
    false: Estimate | None = declare(ZERO_TO_ONE)
    false_unseen: Estimate | None = declare(ZERO_TO_ONE)
    missed: Estimate | None = declare(ZERO_TO_ONE)
