"""Further questions for the fitted probes, most of them from the appendices of Zhu et al."""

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


def read_each_length(work: Work, held: Activations, pooled: Reading, ridge: Ridge) -> ExperimentResult:
    """A digit probe of its own for each length. One probe for all must also tell which token holds which place."""
    found, whole, lengths = ExperimentResult(), pooled.best.target, np.unique(pooled.best.target.lengths).tolist()
    pairs = list(zip(whole.values, whole.lengths, strict=True))
    own = (replace(whole, code=Digits(n), values=[v if length == n else None for v, length in pairs]) for n in lengths)
    wanted = [(target, pooled.best.position) for target in own if len(lengths) > 1 and not target.fault()]
    for best in (each.best for each in scan(work, held, wanted, [fit.layer for fit in pooled.fits], ridge)):
        keys = keys_of(best) | {"kind": "digits, one length", "digits": int(whole.lengths[best.target.present][0])}
        found.add("probe_by_length", estimate_rows(best.metrics(), **keys))
    return found


def compare_mlp(work: Work, data: Dataset, held: Activations, reading: Reading, seed: int) -> ExperimentResult:
    """An MLP beside each linear probe (Fig. 6 and 11)."""
    found, target, errors = ExperimentResult(), reading.best.target, []
    with work.track(f"Fitting MLP probes for {target.name}", len(reading.fits)) as advance:
        for fit in reading.fits:
            key = digest("mlp", VERSION, held.shards, fit.layer, fit.position, target.digest, seed)
            outputs = work.store.get(key, partial(mlp_outputs, held, fit, seed))
            metrics = score(target, outputs["test"])
            found.add("probes", arm_rows(data, fit, "mlp", metrics))
            merit = target.code.merit(outputs["val"], target.truth[target.mask("val")])
            errors.append((merit, metrics["mse"].at(**fit.place, **target.scored_on)))
            advance(1)
    found.put(ProbeMetrics(mse_mlp=max(errors, key=lambda each: each[0])[1]), target.name)
    return found


def calculate_from_probes(data: Dataset, answers: Sequence[Any], a: Reading, b: Reading) -> ExperimentResult:
    """The operation on the two probed numbers, against the model's own answer (App. J).

    Both are scored on the same rows. Eq. 13 takes logarithms, so it needs all three results to be positive;
    Eq. 14 needs only a parsed answer and a true result above 0.
    """
    found = ExperimentResult()
    seen_values = keys_of(a.best)["seen_values"] or keys_of(b.best)["seen_values"]
    for fits in zip(a.fits, b.fits, strict=True):
        read_a, read_b = (
            dict(
                zip(np.flatnonzero(fit.target.mask("test")).tolist(), fit.target.code.decode(fit.outputs), strict=True)
            )
            for fit in fits
        )
        results = [
            {"true": problem.answer, "probes": OPERATIONS[problem.op].apply(read_a[row], read_b[row]), "model": value}
            for row, (problem, value) in enumerate(zip(data.problems, answers, strict=True))
            if row in read_a and row in read_b and value is not None and problem.answer > 0
        ]
        positive = [each for each in results if min(each.values()) > 0]
        for source in ("probes", "model"):
            worst = max((min(abs(x[source] - x["true"]), x["true"]) / x["true"] for x in results), default=None)
            metrics = {
                "log_mse": mean([(math.log2(each[source]) - math.log2(each["true"])) ** 2 for each in positive]),
                "margin": Estimate(worst, None, None, len(results)),
            }
            found.add(
                "probed_arithmetic", estimate_rows(metrics, **fits[0].place, source=source, seen_values=seen_values)
            )
    return found


def partial_problems(like: Dataset, settings: ProbeSettings) -> tuple[Dataset, list[int]]:
    """With the digits of a that end a token in all of them."""
    data = like.of(ProblemSource(like.task).choose(settings.changed(digits=(PARTIAL_DIGITS,))))
    spans = [prompt.tokens("a") for prompt in data.prompts]
    return data, [k for k in range(PARTIAL_DIGITS) if all(own[k] not in own[k + 1 :] for own in spans)]


def probe_partial_numbers(
    work: Work, like: Dataset, settings: ProbeSettings, layers: Sequence[int]
) -> ExperimentResult:
    """Reads, at each token of an eight-digit a, the value of the digits so far (App. F)."""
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
    for reading in scan(
        work, activations, wanted, layers, Ridge(settings.penalty, settings.problems.size), settings.problems.seed
    ):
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
    """Scores a probe on other problems, and like its own test, on values that training lacks where enough remain."""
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
