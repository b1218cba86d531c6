"""Tests whether the activations reveal a wrong digit better than the model's output and the problem do.

It also measures the accuracy that is gained by declining to answer the most doubtful problems.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from numlever.errors import Unavailable
from numlever.experiments.probe.leads import both_labels_check, lead_over_level
from numlever.experiments.probe.metrics import (
    CHANCE,
    CONFIDENCE,
    FROM_OUTPUT,
    FROM_PROBLEM,
    PROBLEM_ALONE,
    SHUFFLED,
    ProbeMetrics,
)
from numlever.experiments.probe.wrong_digits import Written, read_written, step_features
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.methods.dataset import Dataset
from numlever.methods.probes.baselines import from_best_features, from_features, problem_features
from numlever.methods.probes.scan import Ridge, scan
from numlever.methods.probes.steps import STEPS
from numlever.methods.probes.targets import target_of
from numlever.methods.stats import area_under_curve, auc_difference, clustered_bootstrap, rate
from numlever.methods.verdict import against_controls, provided
from numlever.methods.work import Work
from numlever.metrics import Estimate

COVERAGES = np.arange(1, 21) / 20
# This maps each control's arm in the tables to its name in a verdict and the ending of its figure's name.
CONTROLS = {
    "control": (SHUFFLED, "control"),
    "confidence": (CONFIDENCE, "confidence"),
    "problem only": (PROBLEM_ALONE, "operands_only"),
    "output": (FROM_OUTPUT, "output"),
    "columns": (FROM_PROBLEM, "columns"),
}


def probe_errors(work: Work, data: Dataset, layers: Sequence[Any], ridge: Ridge, seed: int) -> ExperimentResult:
    """Fits a probe of the right digit, and scores its disagreement with the written one as a sign of error.

    Such a probe is a second adder, trained on true digits, and it finds errors from any input that lets it add. So it
    is judged against the same recipe on the model's output probabilities and on the problem's columns.
    """
    result = ExperimentResult()
    written = read_written(work, data, layers)
    scored = written.scored
    rows, steps = written.cases[:, scored]
    wrong = written.wrong.truth[written.wrong.mask("test"), 0].astype(bool)[scored]
    if len(set(wrong)) < 2:
        raise Unavailable(f"{wrong.sum()} of the {len(wrong)} digits that begin its test answers are wrong")

    right_digit_reading, direct_reading = scan(
        work, written.steps, [(written.fed, STEPS), (written.wrong, STEPS)], layers, ridge, seed
    )
    risks = {
        "probe": written.risk(right_digit_reading.best.outputs),
        "control": written.risk(right_digit_reading.best_control.outputs),
        "confidence": written.doubt,
        "problem only": from_features(step_features(data, written.steps), written.wrong)[:, 0],
        "output": written.risk(from_best_features(written.output_features(), written.fed)),
        "columns": written.risk(from_best_features(written.problem_features(data), written.fed)),
    }
    scores = {arm: risk[scored] for arm, risk in risks.items()}

    figures = {}
    for name, arm, fits, best in (
        ("auc", "probe", right_digit_reading.fits, right_digit_reading.best),
        ("auc_control", "control", right_digit_reading.controls, right_digit_reading.best_control),
        ("auc_direct", "direct", direct_reading.fits, direct_reading.best),
    ):
        for fit in fits:
            risk = fit.outputs[:, 0] if arm == "direct" else written.risk(fit.outputs)
            area = _area(risk[scored], wrong, rows)
            result.add("error_probes", estimate_rows({"auc": area}, **fit.place, arm=arm, chosen=fit is best))
            if fit is best:
                figures[name] = area.at(**fit.place, at=STEPS, penalty=fit.penalty)
    for arm in ("confidence", "problem only", "output", "columns"):
        _, ending = CONTROLS[arm]
        area = _area(scores[arm], wrong, rows)
        figures[f"auc_{ending}"] = area
        for fit in right_digit_reading.fits:
            result.add("error_probes", estimate_rows({"auc": area}, **fit.place, arm=arm, chosen=False))
    figures["auc"], leads = judge(figures["auc"], scores, wrong, rows)
    figures |= {f"auc_over_{arm}": leads[arm] for arm in ("confidence", "output", "columns")}
    result.put(ProbeMetrics(**figures), "error")

    for step in np.unique(steps).tolist():
        at_step = steps == step
        for arm, score in scores.items():
            area = _area(score[at_step], wrong[at_step], rows[at_step])
            result.add("error_by_step", estimate_rows({"auc": area}, step=step, arm=arm))
    for case in range(len(wrong)):
        digit = {"row": int(rows[case]), "step": int(steps[case]), "wrong": bool(wrong[case])}
        result.add("error_digits", [digit | {arm.replace(" ", "_"): score[case] for arm, score in scores.items()}])
    if data.is_numeric and not data.digit_tokens:
        result.note("error", "The answers are not written digit by digit, so errors are probed at each token.")
    return result | _decline(data, written, risks)


def judge(
    area: Estimate, scores: Mapping[str, np.ndarray], wrong: np.ndarray, rows: np.ndarray
) -> tuple[Estimate, dict[str, Estimate]]:
    """Returns the probe's AUC with its verdict, and its paired lead over each arm, with whole problems resampled."""
    leads = {arm: auc_difference(scores["probe"], scores[arm], wrong, rows.tolist()) for arm in CONTROLS}
    named_leads = {name: leads[arm] for arm, (name, _) in CONTROLS.items()} | {CHANCE: lead_over_level(area, 0.5)}
    return provided(against_controls(area, named_leads), [both_labels_check(wrong, rows)]), leads


def _area(scores: np.ndarray, wrong: np.ndarray, rows: np.ndarray) -> Estimate:
    """Returns the AUC with whole problems resampled, as the digits of one answer go wrong together."""
    return clustered_bootstrap(lambda weights: area_under_curve(scores, wrong, weights), len(rows), rows.tolist())


def _decline(data: Dataset, written: Written, step_risks: Mapping[str, np.ndarray]) -> ExperimentResult:
    """Scores whole answers, each of which is as doubtful as its most doubtful step."""
    result = ExperimentResult()
    test_rows = np.flatnonzero(data.splits == "test")
    failed = written.failed[test_rows]
    first_steps = np.flatnonzero(written.cases[1] == 0)
    risks = {arm: np.maximum.reduceat(risk, first_steps) for arm, risk in step_risks.items()}
    failures = target_of(data, "error", written.failed.tolist(), "binary")
    risks["problem only"] = from_features(problem_features(data), failures)[:, 0]
    area, _ = judge(_area(risks["probe"], failed, test_rows), risks, failed, test_rows)
    controls = {f"auc_answer_{ending}": _area(risks[arm], failed, test_rows) for arm, (_, ending) in CONTROLS.items()}
    result.put(ProbeMetrics(auc_answer=area, **controls), "error")
    for arm, risk in risks.items():
        result.add("declining", coverage_rows(risk, ~failed, arm))
    return result


def coverage_rows(risks: np.ndarray, right: np.ndarray, arm: str) -> Iterator[TableRow]:
    """Yields the accuracy of the least doubtful answers, for each share of the problems that is answered."""
    ordered = right[np.argsort(risks, kind="stable")]
    for count in np.unique(np.ceil(np.round(COVERAGES * len(right), 9)).astype(int)).tolist():
        yield from estimate_rows({"accuracy": rate(ordered[:count])}, arm=arm, coverage=count / len(right))
