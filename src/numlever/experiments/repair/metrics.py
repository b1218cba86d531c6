"""The figures of repairs and of their gates."""

from dataclasses import dataclass

from numlever.metrics import Estimate, Metrics


@dataclass(frozen=True)
class RepairMetrics(Metrics):
    """One rung of the ladder: a repair, or `plain`, `format_given`, `restated`, `fewshot` or `oracle`."""

    topic = "repair"
    accuracy: Estimate | None = None  # A repair's has the verdict, against the plain model, restating and few-shot.
    fixed: Estimate | None = None
    kept: Estimate | None = None
    gain: Estimate | None = None
    over_fewshot: Estimate | None = None
    over_restated: Estimate | None = None
    fixed_by_format: Estimate | None = None
    restated: Estimate | None = None
    perplexity: Estimate | None = None
    perplexity_ungated: Estimate | None = None
    over_random_heads: Estimate | None = None  # the paired lead over the same fit on other heads, with a verdict
    over_random_mlps: Estimate | None = None  # likewise, on re-initialised MLPs
    lost: Estimate | None = (
        None  # the fall in the repair's accuracy under an ablation; for the leading neurons, with a verdict
    )
    copied: Estimate | None = None  # the share of the answers that the model can copy from its prompt, with no repair
    copies_lost: Estimate | None = None  # the fall in that share under the ablation


@dataclass(frozen=True)
class LengthMetrics(Metrics):
    """A repair on operands of another length. The subject is the method and that length, as in `pointer.20`."""

    topic = "repair.length"
    right: Estimate | None = None


@dataclass(frozen=True)
class GateMetrics(Metrics):
    topic = "repair.gate"
    false: Estimate | None = None
    false_unseen: Estimate | None = None
    missed: Estimate | None = None
