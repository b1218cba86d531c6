"""Runs further analyses of the fitted probes, most of them from the appendices of Zhu et al. (arXiv 2401.03735)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from numlever.experiments.probe.metrics import ProbeMetrics
from numlever.experiments.probe.settings import ProbeSettings
from numlever.experiments.probe.tables import arm_rows, keys_of, reading_rows
from numlever.framework.problems import ProblemSource
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.methods.dataset import Dataset
from numlever.methods.probes import Digits
from numlever.methods.probes.baselines import in_sample, mlp_outputs
from numlever.methods.probes.fitting import VERSION, ProbeFit, predict, score
from numlever.methods.probes.scan import Reading, Ridge, scan
from numlever.methods.probes.targets import target_of, unseen_if_enough
from numlever.methods.stats import mean
from numlever.methods.work import Activations, Work
from numlever.metrics import Estimate
from numlever.runs import digest
from numlever.tasks import OPERATIONS, digit_count, draw_problems, other_operation
from numlever.tasks.prompts.templates import other_template

PARTIAL_DIGITS = 8
TRANSFER_ROWS = 200


def audit(data: Dataset, activations: Activations, reading: Reading) -> ExperimentResult:
    """Scores a correctness probe on its own training rows, which shows how much of an AUC can be memory."""
    result = ExperimentResult()
    for fit in reading.fits:
        area = in_sample(activations, fit)
        result.add("probes", arm_rows(data, fit, "in sample", {"auc": area}))
        if fit is reading.best:
            result.put(ProbeMetrics(auc_in_sample=area), fit.target.name)
    return result


def read_each_length(work: Work, activations: Activations, pooled: Reading, ridge: Ridge) -> ExperimentResult:
    """Fits a separate digit probe for each length, as one for all lengths must also tell which token is which place."""
    result = ExperimentResult()
    pooled_target = pooled.best.target
    lengths = np.unique(pooled_target.lengths).tolist()
    wanted = []
    for length in lengths:
        values = [
            value if row_length == length else None
            for value, row_length in zip(pooled_target.values, pooled_target.lengths, strict=True)
        ]
        target = replace(pooled_target, code=Digits(length), values=values)
        if len(lengths) > 1 and not target.fault():
            wanted.append((target, pooled.best.position))
    for reading in scan(work, activations, wanted, [fit.layer for fit in pooled.fits], ridge):
        best = reading.best
        digits = int(pooled_target.lengths[best.target.present][0])
        keys = keys_of(best) | {"kind": "digits, one length", "digits": digits}
        result.add("probe_by_length", estimate_rows(best.metrics(), **keys))
    return result


def compare_mlp(work: Work, data: Dataset, activations: Activations, reading: Reading, seed: int) -> ExperimentResult:
    """Fits an MLP probe beside the linear probe of each layer (Zhu et al., Figs. 6 and 11)."""
    result = ExperimentResult()
    target = reading.best.target
    merits_and_errors = []
    with work.track(f"Fitting MLP probes for {target.name}", len(reading.fits)) as advance:
        for fit in reading.fits:
            key = digest("mlp", VERSION, activations.shards, fit.layer, fit.position, target.digest, seed)
            outputs = work.store.get(key, partial(mlp_outputs, activations, fit, seed))
            metrics = score(target, outputs["test"])
            result.add("probes", arm_rows(data, fit, "mlp", metrics))
            merit = target.code.merit(outputs["val"], target.truth[target.mask("val")])
            merits_and_errors.append((merit, metrics["mse"].at(**fit.place, **target.scored_on)))
            advance(1)
    _, chosen_error = max(merits_and_errors, key=lambda pair: pair[0])
    result.put(ProbeMetrics(mse_mlp=chosen_error), target.name)
    return result


def calculate_from_probes(data: Dataset, answers: Sequence[Any], a: Reading, b: Reading) -> ExperimentResult:
    """Applies the operation to the two probed numbers, and compares that with the model's answer (Zhu et al., App. J).

    Both are scored on the same rows. Their Eq. 13 takes logarithms, so it needs all three results to be positive.
    Their Eq. 14 needs only a parsed answer and a true result above 0.
    """
    result = ExperimentResult()
    seen_values = keys_of(a.best)["seen_values"] or keys_of(b.best)["seen_values"]
    for fit_a, fit_b in zip(a.fits, b.fits, strict=True):
        read_a = _values_by_row(fit_a)
        read_b = _values_by_row(fit_b)
        cases = [
            {"true": problem.answer, "probes": OPERATIONS[problem.op].apply(read_a[row], read_b[row]), "model": value}
            for row, (problem, value) in enumerate(zip(data.problems, answers, strict=True))
            if row in read_a and row in read_b and value is not None and problem.answer > 0
        ]
        positive_cases = [case for case in cases if min(case.values()) > 0]
        for source in ("probes", "model"):
            relative_errors = [min(abs(case[source] - case["true"]), case["true"]) / case["true"] for case in cases]
            log_errors = [math.log2(case[source]) - math.log2(case["true"]) for case in positive_cases]
            metrics = {
                "log_mse": mean([error**2 for error in log_errors]),
                "margin": Estimate(max(relative_errors, default=None), None, None, len(cases)),
            }
            rows = estimate_rows(metrics, **fit_a.place, source=source, seen_values=seen_values)
            result.add("probed_arithmetic", rows)
    return result


def _values_by_row(fit: ProbeFit) -> dict[int, Any]:
    """Returns the value that a probe reads on each of its test rows."""
    test_rows = np.flatnonzero(fit.target.mask("test")).tolist()
    return dict(zip(test_rows, fit.target.code.decode(fit.outputs), strict=True))


def partial_problems(like: Dataset, settings: ProbeSettings) -> tuple[Dataset, list[int]]:
    """Returns eight-digit problems, and the indices of the digits of a that end a token in every one of them."""
    data = like.of(ProblemSource(like.task).choose(settings.changed(digits=(PARTIAL_DIGITS,))))
    spans = [prompt.tokens("a") for prompt in data.prompts]
    return data, [
        digit for digit in range(PARTIAL_DIGITS) if all(tokens[digit] not in tokens[digit + 1 :] for tokens in spans)
    ]


def probe_partial_numbers(
    work: Work, like: Dataset, settings: ProbeSettings, layers: Sequence[int]
) -> ExperimentResult:
    """Reads, at each token of an eight-digit a, the value of the digits so far (Zhu et al., App. F)."""
    result = ExperimentResult()
    data, digits = partial_problems(like, settings)
    if len(digits) < 2:
        reason = f"only {len(digits)} of a's {PARTIAL_DIGITS} digits end a token in every problem"
        result.note("probe", f"Partial numbers could not be measured: {reason}.")
        return result
    wanted = []
    for digit in digits:
        values = [int(str(problem.a)[: digit + 1]) for problem in data.problems]
        lengths = np.full(len(data), digit + 1)
        target = replace(target_of(data, "a so far", values, "magnitude"), lengths=lengths, shown_as="a")
        if fault := target.fault():
            result.note("probe", f"Partial numbers could not be measured at a.digit[{digit}]: {fault}.")
        else:
            wanted.append((target, f"a.digit[{digit}]"))
    if not wanted:
        return result
    activations = work.read("Reading partial numbers", data.prompts, [position for _, position in wanted], layers)
    ridge = Ridge(settings.penalty, settings.problems.size)
    for reading in scan(work, activations, wanted, layers, ridge, settings.problems.seed):
        result.add("partial_numbers", reading_rows(data, reading))
    return result


def measure_transfer(work: Work, data: Dataset, settings: ProbeSettings, fits: list[ProbeFit]) -> ExperimentResult:
    """Scores the saved operand probes, unchanged, on another template and on another operation."""
    result = ExperimentResult()
    test_problems = data.take(data.rows("test")).problems
    op = other_operation(data.problems[0].op)
    template = other_template(settings.prompt.template or data.task.template)
    lengths = sorted({problem.digits for problem in test_problems if problem.digits > 1}) or [2]
    reworded = [replace(problem, question=None) for problem in test_problems]
    conditions = {
        f"template {template}": data.of(reworded, template=template),
        f"operation {op}": data.of_another_operation(
            draw_problems(op, lengths, {"test": TRANSFER_ROWS}, settings.problems.seed, settings.problems.split_by)
        ),
    }
    for fit in fits:
        result.add("probe_transfer", estimate_rows(fit.metrics(), **keys_of(fit), condition="as trained"))
    for condition, other in conditions.items():
        usable = []
        for fit in fits:
            if lacking := sum(prompt.find(fit.position) is None for prompt in other.prompts):
                reason = f"{lacking:,} of its {len(other):,} prompts have no position {fit.position}"
                result.note("probe", f"Transfer to the {condition} could not be measured: {reason}.")
            else:
                usable.append(fit)
        if not usable:
            continue
        positions = sorted({fit.position for fit in usable})
        layers = sorted({fit.layer for fit in usable})
        activations = work.read("Reading other prompts", other.prompts, positions, layers)
        for fit in usable:
            result.add("probe_transfer", _transfer_rows(fit, other, activations, condition))
    return result


def _transfer_rows(fit: ProbeFit, other: Dataset, activations: Activations, condition: str) -> list[TableRow]:
    """Scores a probe on other problems. As in its test, only values that training lacks count if enough remain."""
    target = fit.target
    trained = {target.values[row] for row in np.flatnonzero(target.mask("train")).tolist()}
    values = [getattr(problem, target.name) for problem in other.problems]
    seen = np.array([value in trained for value in values])
    scored = unseen_if_enough(np.array([value > 0 for value in values]), seen)
    if not scored.any():
        return []
    truth = list(compress(values, scored))
    outputs = predict(partial(activations.chunks, fit.layer, fit.position), scored, fit.weight, fit.bias)
    metrics = target.metrics(outputs, target.code.encode(truth), np.array(list(map(digit_count, truth))))
    return estimate_rows(metrics, **keys_of(fit) | {"seen_values": bool(seen[scored].any())}, condition=condition)
