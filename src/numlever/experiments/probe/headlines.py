"""Computes a target's headline figures, with its controls and its verdict."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numlever.experiments.probe.leads import both_labels_check, lead_over, lead_over_level
from numlever.experiments.probe.metrics import (
    CHANCE,
    CONSTANT,
    DIGIT_COUNT,
    MEAN,
    PROBLEM_ALONE,
    SHUFFLED,
    ProbeMetrics,
)
from numlever.experiments.probe.tables import arm_rows, length_rows, prediction_rows
from numlever.framework.result import ExperimentResult
from numlever.methods.dataset import Dataset
from numlever.methods.guessing import leads_over_guessing
from numlever.methods.probes import Binary, Digits, Magnitude, Number
from numlever.methods.probes.baselines import from_best_features, from_features, problem_features
from numlever.methods.probes.features import Shown
from numlever.methods.probes.fitting import length_only, score
from numlever.methods.probes.scan import Reading
from numlever.methods.probes.targets import Target
from numlever.methods.stats import rate
from numlever.methods.verdict import Check, against_controls, provided, skill_check

LEVELS = {"r2": (MEAN, 0.0), "auc": (CHANCE, 0.5)}  # Each metric takes this value when there is nothing to read.


def remarks(target: Target) -> ExperimentResult:
    """Says why a target's probe cannot be fitted, or which rows it leaves out."""
    result = ExperimentResult()
    kind = target.code.kind
    if fault := target.fault():
        others = {"magnitude": ["r2_length_only", "aacc"], "binary": ["auc_operands_only"]}.get(kind, [])
        text = f"The {kind} probe for {target.name} could not be fitted: {fault}."
        figures = [_figure_name(target, target.code.headline), *others]
        result.unmeasured("probe", text, ProbeMetrics, figures, target.name)
    elif target.left_out:
        reasons = " and ".join(f"{count:,} {reason}" for reason, count in target.left_out.items())
        counts = f"{sum(target.left_out.values()):,} of {len(target.values):,} rows"
        result.note("probe", f"The {kind} probe for {target.name} leaves out {counts}: {reasons}.")
    return result


def headlines(data: Dataset, reading: Reading, answers: Sequence[Any] | None) -> ExperimentResult:
    """Returns the figures of the chosen layer. `answers` are the model's, if the target is made from them."""
    result = ExperimentResult()
    probe = reading.best
    shuffled = reading.best_control
    target = probe.target
    metric = target.code.headline
    headline = _figure_name(target, metric)

    setting = probe.place | {"at": probe.position, "penalty": probe.penalty} | target.scored_on
    if _has_digit_tokens(data, target):
        setting["digit_tokens"] = True
    figures = {_figure_name(target, name): estimate.at(**setting) for name, estimate in probe.metrics().items()}
    figures[f"{headline}_control"] = shuffled.metrics()[metric].at(**shuffled.place, **target.scored_on)
    leads = {SHUFFLED: lead_over(probe, shuffled.target, shuffled.outputs)}
    if metric in LEVELS:
        level_name, level = LEVELS[metric]
        leads[level_name] = lead_over_level(figures[headline], level)
    if not isinstance(target.code, Digits):
        guesses = length_only(target)
        figures[f"{metric}_length_only"] = score(target, guesses)[metric].at(**target.scored_on)
        leads[DIGIT_COUNT if data.lengths.any() else CONSTANT] = lead_over(probe, target, guesses)
    if target.shown_as is None:
        outputs = _from_problem(data, target, is_of_the_answer=answers is not None)
        metrics = score(target, outputs)
        figures["auc_operands_only" if metric == "auc" else f"{headline}_problem_only"] = metrics[metric]
        leads[PROBLEM_ALONE] = lead_over(probe, target, outputs)
        for fit in reading.fits:
            result.add("probes", arm_rows(data, fit, "problem only", metrics))
    figures[headline] = provided(against_controls(figures[headline], leads), _checks(data, target, answers))

    if target.is_numeric_input:
        figures["seen_in_training"] = rate(target.seen[target.present & (target.splits == "test")])
    result.put(ProbeMetrics(**figures), target.name)
    if figures[headline].value is None:
        reason = f"it has one value on all its scored test rows ({figures[headline].n:,})"
        result.note("probe", f"R² for {target.name} could not be measured: {reason}.")
    result.add("probe_predictions", prediction_rows(reading) if isinstance(target.code, Magnitude | Number) else ())
    result.add("probe_by_length", length_rows(probe))
    return result


def _from_problem(data: Dataset, target: Target, is_of_the_answer: bool) -> np.ndarray:
    """Returns what a probe reads with no activation. Only for the model's answer does it know the true one."""
    if is_of_the_answer:
        return from_features(problem_features(data), target)
    return from_best_features(Shown.in_prompts(data).candidates(target), target)


def _checks(data: Dataset, target: Target, answers: Sequence[Any] | None) -> list[Check]:
    """Returns what must hold besides the leads, before the probe is said to beat its controls."""
    checks = []
    if answers is not None:
        rows = data.rows("train")
        checks.append(skill_check(leads_over_guessing(data, rows, [answers[row] for row in rows])))
    if isinstance(target.code, Binary):
        test_rows = np.flatnonzero(target.mask("test"))
        checks.append(both_labels_check(target.truth[test_rows, 0], test_rows))
    return checks


def _has_digit_tokens(data: Dataset, target: Target) -> bool:
    """Returns whether the target is a number that the prompt shows with a token for each digit."""
    if target.shown_as is None or not target.is_numeric_input:
        return False
    spans = [prompt.tokens(target.shown_as) for prompt in data.prompts]
    return all(len(set(tokens)) == len(tokens) > 0 for tokens in spans)


def _figure_name(target: Target, metric: str) -> str:
    return metric + ("_circular" if target.code.kind == "circular" else "")
