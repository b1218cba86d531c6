"""The figures of repairs and of their gates."""

from dataclasses import dataclass

from numlever.results import Figure, Figures


@dataclass(frozen=True)
class Repaired(Figures):
    """One rung of the ladder: a repair, or `plain`, `format_given`, `restated`, `fewshot` or `oracle`."""

    topic = "repair"
    accuracy: Figure = None
    fixed: Figure = None
    kept: Figure = None
    gain: Figure = None
    over_fewshot: Figure = None
    over_restated: Figure = None
    fixed_by_format: Figure = None
    restated: Figure = None
    perplexity: Figure = None
    perplexity_ungated: Figure = None


@dataclass(frozen=True)
class Gated(Figures):
    topic = "repair.gate"
    false: Figure = None
    false_unseen: Figure = None
    missed: Figure = None
