"""Further questions for the fitted probes, most of them from the appendices of Zhu et al."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from numlever.methods.dataset import Dataset
from numlever.methods.plain import origin
from numlever.methods.probes import Digits
from numlever.methods.probes.baselines import in_sample, mlp_outputs, problem_only
from numlever.methods.probes.fitting import VERSION, Fit, score
from numlever.methods.probes.scan import Reading, Ridge, scan
from numlever.methods.probes.targets import target_of
from numlever.methods.stats import mean
from numlever.methods.work import Activations, Work
from numlever.results import Estimate
from numlever.results.probes import Probed
from numlever.runs import digest
from numlever.settings import ProbeSettings
from numlever.studies.found import Found, estimate_rows
from numlever.studies.probe_tables import arm_rows, keys_of, reading_rows
from numlever.studies.problems import Source
from numlever.tasks import OPERATIONS, digit_count, draw_problems, other_operation
from numlever.tasks.templates import other_template

PARTIAL_DIGITS = 8
TRANSFER_ROWS = 200


def audit(data: Dataset, held: Activations, reading: Reading) -> Found:
    """What a correctness probe's AUC is worth: in-sample, and from the problem with no model at all."""
    found, alone = Found(), problem_only(data, reading.best.target)
    for fit in reading.fits:
        own = in_sample(held, fit)
        found.add("probes", arm_rows(data, fit, "in sample", {"auc": own}) + arm_rows(data, fit, "problem only", alone))
        if fit is reading.best:
            found.put(Probed(auc_operands_only=alone["auc"], auc_in_sample=own), fit.target.name)
    return found


def read_each_length(work: Work, held: Activations, pooled: Reading, ridge: Ridge) -> Found:
    """A digit probe of its own for each length. One probe for all must also tell which token holds which place."""
    found, whole, lengths = Found(), pooled.best.target, np.unique(pooled.best.target.lengths).tolist()
    pairs = list(zip(whole.values, whole.lengths, strict=True))
    own = (replace(whole, code=Digits(n), values=[v if length == n else None for v, length in pairs]) for n in lengths)
    wanted = [(target, pooled.best.position) for target in own if len(lengths) > 1 and not target.fault()]
    for best in (each.best for each in scan(work, held, wanted, [fit.layer for fit in pooled.fits], ridge)):
        keys = keys_of(best) | {"kind": "digits, one length", "digits": int(whole.lengths[best.target.present][0])}
        found.add("probe_by_length", estimate_rows(best.metrics(), **keys))
    return found


def compare_mlp(work: Work, data: Dataset, held: Activations, reading: Reading, seed: int) -> Found:
    """An MLP beside each linear probe (Fig. 6 and 11)."""
    found, target, errors = Found(), reading.best.target, []
    with work.track(f"Fitting MLP probes for {target.name}", len(reading.fits)) as advance:
        for fit in reading.fits:
            key = digest("mlp", VERSION, held.shards, fit.layer, fit.position, target.digest, seed)
            outputs = work.store.get(key, partial(mlp_outputs, held, fit, seed))
            metrics = score(target, outputs["test"])
            found.add("probes", arm_rows(data, fit, "mlp", metrics))
            merit = target.code.merit(outputs["val"], target.truth[target.mask("val")])
            errors.append((merit, metrics["mse"].at(**fit.place)))
            advance(1)
    found.put(Probed(mse_mlp=max(errors, key=lambda each: each[0])[1]), target.name)
    return found


def calculate_from_probes(data: Dataset, answers: Sequence[Any], a: Reading, b: Reading) -> Found:
    """The operation on the two probed numbers, against the model's own answer (App. J).

    Both are scored on the same rows. Eq. 13 takes logarithms, so it needs all three results to be positive;
    Eq. 14 needs only a parsed answer and a true result above 0.
    """
    found = Found()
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
            found.add("probed_arithmetic", estimate_rows(metrics, **fits[0].place, source=source))
    return found


def partial_problems(like: Dataset, settings: ProbeSettings) -> tuple[Dataset, list[int]]:
    """With the digits of a that end a token in all of them."""
    data = like.of(Source(like.task).choose(replace(settings, digits=(PARTIAL_DIGITS,))))
    spans = [prompt.tokens("a") for prompt in data.prompts]
    return data, [k for k in range(PARTIAL_DIGITS) if all(own[k] not in own[k + 1 :] for own in spans)]


def probe_partial_numbers(work: Work, like: Dataset, settings: ProbeSettings, layers: Sequence[int]) -> Found:
    """At each token of an eight-digit a, the value of the digits so far (App. F)."""
    (data, digits), found, wanted = partial_problems(like, settings), Found(), []
    for digit in digits:
        values = [int(str(problem.a)[: digit + 1]) for problem in data.problems]
        target = replace(target_of(data, "a so far", values, "magnitude"), lengths=np.full(len(data), digit + 1))
        wanted += [] if target.fault() else [(target, f"a.digit[{digit}]")]
    if len(wanted) < 2:
        reason = "there are too few problems, or the tokenizer does not cut every number at the same digits"
        found.note("probe", f"Partial numbers could not be measured: {reason}.")
        return found
    held = work.read("Reading partial numbers", data.prompts, [position for _, position in wanted], layers)
    for reading in scan(work, held, wanted, layers, Ridge(settings.penalty, settings.size), settings.seed):
        found.add("partial_numbers", reading_rows(data, reading))
    return found


def measure_transfer(work: Work, data: Dataset, settings: ProbeSettings, fits: list[Fit]) -> Found:
    """The saved operand probes, unchanged, on another template and on another operation."""
    found, own = Found(), data.take(data.rows("test")).problems
    op, template = other_operation(data.problems[0].op), other_template(settings.template or data.task.template)
    lengths = sorted({problem.digits for problem in own if problem.digits > 1}) or [2]
    conditions = {
        f"template {template}": data.of([replace(problem, question=None) for problem in own], template=template),
        f"operation {op}": data.of_another_operation(
            draw_problems(op, lengths, {"test": TRANSFER_ROWS}, settings.seed, settings.split_by)
        ),
    }
    for fit in fits:
        found.add("probe_transfer", estimate_rows(fit.metrics(), **keys_of(fit), condition="as trained"))
    for condition, other in conditions.items():
        usable = [fit for fit in fits if all(prompt.find(fit.position) is not None for prompt in other.prompts)]
        if not usable:
            continue
        positions, layers = sorted({fit.position for fit in usable}), sorted({fit.layer for fit in usable})
        held = work.read("Reading other prompts", other.prompts, positions, layers)
        for fit in usable:
            target, values = fit.target, [getattr(problem, fit.target.name) for problem in other.problems]
            trained = {target.values[row] for row in data.rows("train")} if target.unseen_only else set()
            keep = np.array([value > 0 and value not in trained for value in values])
            if kept := [value for value, wanted in zip(values, keep, strict=True) if wanted]:
                outputs = fit.probe(origin(work, data)).outputs(held.gather(fit.layer, fit.position, keep))
                metrics = target.code.metrics(outputs, target.code.encode(kept), np.array(list(map(digit_count, kept))))
                found.add("probe_transfer", estimate_rows(metrics, **keys_of(fit), condition=condition))
    return found
