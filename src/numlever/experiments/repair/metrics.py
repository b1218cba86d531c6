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
    """The figures of one rung: a repair, a control, or `plain`, `format_given`, `restated`, `fewshot` or `oracle`.

    Attributes:
        accuracy: The share of right answers. A repair's has a verdict against the three baselines.
        fixed: The share of the clean run's wrong answers that become right.
        kept: The share of its right answers that stay right.
        gain: The paired lead in accuracy over the clean run. Each `over_` figure is such a lead over another rung.
        fixed_by_format: The share of the fixed answers that format and length alone would have fixed.
        restated: The share of the fixed answers in which the model first writes the operands out again.
        perplexity: The perplexity of ordinary text. `perplexity_ungated` is the same without the gate.
        lost: The fall in the repair's accuracy under an ablation. For the leading neurons it has a verdict.
        copied: The share of the answers that the model can copy from its prompt, with no repair.
        copies_lost: The fall in that share under the ablation.
    """

    topic = "repair"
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
    over_random_heads: Estimate | None = declare(MINUS_ONE_TO_ONE)
    over_random_mlps: Estimate | None = declare(MINUS_ONE_TO_ONE)
    lost: Estimate | None = declare(MINUS_ONE_TO_ONE)
    copied: Estimate | None = declare(ZERO_TO_ONE)
    copies_lost: Estimate | None = declare(MINUS_ONE_TO_ONE)


@dataclass(frozen=True)
class LengthMetrics(Metrics):
    """A repair on operands of another length. The subject is the method and that length, as in `pointer.20`."""

    topic = "repair.length"
    right: Estimate | None = declare(ZERO_TO_ONE)


@dataclass(frozen=True)
class GateMetrics(Metrics):
    """How often a gate fires on other text, of all kinds and of unseen ones, and how many test problems it misses."""

    topic = "repair.gate"
    false: Estimate | None = declare(ZERO_TO_ONE)
    false_unseen: Estimate | None = declare(ZERO_TO_ONE)
    missed: Estimate | None = declare(ZERO_TO_ONE)
