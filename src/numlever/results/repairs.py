"""The figures of repairs and of their gates."""

from dataclasses import dataclass

from numlever.results import Figure, Figures


@dataclass(frozen=True)
class Repaired(Figures):
    """One rung of the ladder: a repair, or `plain`, `format_given`, `restated`, `fewshot` or `oracle`."""

    topic = "repair"
    accuracy: Figure = None  # A repair's has the verdict, against the plain model, restating and few-shot.
    fixed: Figure = None
    kept: Figure = None
    gain: Figure = None
    over_fewshot: Figure = None
    over_restated: Figure = None
    fixed_by_format: Figure = None
    restated: Figure = None
    perplexity: Figure = None
    perplexity_ungated: Figure = None
    over_random_heads: Figure = None  # the paired lead over the same fit on other heads, with a verdict
    over_random_mlps: Figure = None  # likewise, on re-initialised MLPs
    lost: Figure = None  # the fall in the repair's accuracy under an ablation; for the leading neurons, with a verdict
    copied: Figure = None  # the share of the answers that the model can copy from its prompt, with no repair
    copies_lost: Figure = None  # the fall in that share under the ablation


@dataclass(frozen=True)
class AtLength(Figures):
    """A repair on operands of another length. The subject is the method and that length, as in `pointer.20`."""

    topic = "repair.length"
    right: Figure = None


@dataclass(frozen=True)
class Gated(Figures):
    topic = "repair.gate"
    false: Figure = None
    false_unseen: Figure = None
    missed: Figure = None
