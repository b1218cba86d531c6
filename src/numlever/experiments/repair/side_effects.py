"""Measures what repairs do to text that asks for no calculation: their gates' false firings, and perplexity."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numlever.engine import Arm, Gate
from numlever.engine.attaching import Plan
from numlever.engine.gradients import text_loss
from numlever.experiments.repair.catalogue import REPAIRS
from numlever.experiments.repair.gating import other_text
from numlever.experiments.repair.gating.gate import Gating
from numlever.experiments.repair.metrics import GateMetrics, RepairMetrics
from numlever.experiments.repair.repair import Repair, method_named
from numlever.framework.result import ExperimentResult, estimate_rows
from numlever.methods.stats.intervals import bootstrap, clustered_rate
from numlever.metrics import Estimate
from numlever.model import Model
from numlever.tasks import Prompt, Wording

MAX_LOG_PERPLEXITY = math.log(1e30)


def false_firing_figures(repairs: Sequence[Repair], gatings: Mapping[str, Gating]) -> ExperimentResult:
    """Returns how often each different gate fires on other text. `gatings` is keyed by method.

    A prompt on which the gate stays off continues exactly as before, so each firing counts as a change. The first
    gate's figures have no subject, and only they are broken down by kind of text. Any other's are under its method.
    """
    gates: dict[bytes, tuple[str, Gate]] = {}
    for repair in repairs:
        if gate := repair.gate:
            gates.setdefault(repair.arrays["gate"].tobytes(), (repair.method, gate))
    result = ExperimentResult()
    for index, (method, gate) in enumerate(gates.values()):
        gating = gatings[method]
        kinds, patterns, fired = gating.false_firings(gate)
        is_unseen = np.isin(kinds, list(gating.recipe.unseen))
        overall_rate = clustered_rate(fired, patterns.tolist())
        unseen_rate = clustered_rate(fired[is_unseen], patterns[is_unseen].tolist())
        figures = GateMetrics(false=overall_rate.at(layer=gate.layer), false_unseen=unseen_rate)
        if index > 0:
            result.put(figures, method)
            continue
        result.put(figures)
        for kind in dict.fromkeys(kinds.tolist()):
            rate = clustered_rate(fired[kinds == kind], patterns[kinds == kind].tolist())
            result.add("repair_gate", estimate_rows({"fired": rate}, kind=kind, seen=kind in gating.recipe.fitted))
    return result


def perplexity_figures(model: Model, repairs: Sequence[Repair], bos: bool) -> ExperimentResult:
    """Returns the perplexity of the unedited model, and that under each repair with and without its gate.

    With `bos`, each paragraph begins with the start token, as the prompts on which the repairs were fitted did.
    """
    paragraphs = _paragraphs(model.tokenizer, bos)
    result = ExperimentResult()
    result.put(RepairMetrics(perplexity=_perplexity(model, paragraphs, (), None)), "plain")
    for repair in repairs:
        if REPAIRS[repair.method].calculates_outside:
            continue
        edits = method_named(repair.method).attachable(repair, model.hf, model.tokenizer)
        ungated = _perplexity(model, paragraphs, edits, None) if repair.gate else None
        gated = _perplexity(model, paragraphs, edits, repair.gate)
        result.put(RepairMetrics(perplexity=gated, perplexity_ungated=ungated), repair.method)
    return result


def _paragraphs(tokenizer: Any, bos: bool) -> list[Prompt]:
    """Returns some ordinary paragraphs. The first few tokens of each are its prompt, and the rest its reply."""
    wording = Wording(bos=bos)
    paragraphs = []
    for index, text in enumerate(other_text.ORDINARY_TEXT):
        ids = Wording().other(text, tokenizer).ids
        prompt_length = 2 * index + 3
        paragraphs.append(wording.started(Prompt(ids, reply_length=len(ids) - prompt_length), tokenizer))
    return paragraphs


def _perplexity(model: Model, paragraphs: Sequence[Prompt], edits: Arm | Plan, gate: Gate | None) -> Estimate:
    """Returns the perplexity of the paragraphs' replies. The interval resamples whole paragraphs."""
    losses = np.array([text_loss(model, text.ids, text.prompt_length, edits, gate) for text in paragraphs])
    token_counts = np.array([text.reply_length for text in paragraphs])

    def weighted_perplexity(weights: np.ndarray) -> np.ndarray:
        mean_loss = weights @ losses / (weights @ token_counts)
        return np.exp(np.minimum(mean_loss, MAX_LOG_PERPLEXITY))

    return replace(bootstrap(weighted_perplexity, len(paragraphs)), n=int(token_counts.sum()))
