"""Shows whether a wrong digit can be detected as it is written, and what declining to answer gains."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from numlever.experiments.probe.metrics import (
    CHANCE,
    CONFIDENCE,
    FROM_OUTPUT,
    FROM_PROBLEM,
    PROBLEM_ALONE,
    SHUFFLED,
    ProbeMetrics,
)
from numlever.experiments.probe.view.verdicts import level, verdict_clause, verdict_sentence
from numlever.metrics import BEATS_CONTROL, Estimate
from numlever.reporting.charts import Chart, counted, lines
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow, versus
from numlever.reporting.words import bare, layers, number, percent

_ARMS = {
    "probe": "probe",
    "confidence": "its own confidence",
    "direct": "probe of errors",
    "output": FROM_OUTPUT,
    "columns": FROM_PROBLEM,
    "problem only": PROBLEM_ALONE,
    "control": SHUFFLED,
}
_CONTROLS = (PROBLEM_ALONE, SHUFFLED)
_CURVES = {
    "error_probes": ("layer", "The probe reads the right digit; the probe of errors, whether a digit is wrong."),
    "error_by_step": ("step", "Some steps go wrong more often than others, which lifts an AUC over all of them."),
}
TERMS = {
    "confidence": "The probability that the model gives to the token that it writes.",
    FROM_OUTPUT: "The same probe of the right digit, fitted on the model's output probabilities and no activation.",
    FROM_PROBLEM: "The same probe, fitted on the operands' digits in that column and the one below, or where a task "
    "has no columns, on its inputs. It adds with no model.",
    "coverage": "The share of the problems that are answered, when the most doubtful answers are withheld.",
}


def _read(part: ReportedRun) -> ProbeMetrics:
    return ProbeMetrics.read(part.summary if "error_probes" in part.tables else {}, "error")


def answer(part: ReportedRun) -> Conclusion | None:
    """Returns the sentence on the error probe, with its rows for the table of verdicts."""
    probed = _read(part)
    if not probed.auc:
        return None
    digit_controls = {
        CHANCE: level(0.5),
        SHUFFLED: probed.auc_control,
        CONFIDENCE: probed.auc_confidence,
        PROBLEM_ALONE: probed.auc_operands_only,
        FROM_OUTPUT: probed.auc_output,
        FROM_PROBLEM: probed.auc_columns,
    }
    answer_controls = {
        CHANCE: level(0.5),
        SHUFFLED: probed.auc_answer_control,
        CONFIDENCE: probed.auc_answer_confidence,
        PROBLEM_ALONE: probed.auc_answer_operands_only,
        FROM_OUTPUT: probed.auc_answer_output,
        FROM_PROBLEM: probed.auc_answer_columns,
    }
    digits = versus("wrong digit AUC", probed.auc, digit_controls, ".2f")
    rows = [digits]
    for control, lead in ((FROM_OUTPUT, probed.auc_over_output), (CONFIDENCE, probed.auc_over_confidence)):
        if lead:
            rows.append(
                VerdictRow(f"its lead over {control}", lead, digit_controls[control], control, form=".2f", minor=True)
            )
    if probed.auc_answer:
        rows.append(replace(versus("wrong answer AUC", probed.auc_answer, answer_controls, ".2f"), minor=True))
    text = f"A probe trained on true digits at {layers(probed.auc)} tells wrong digits with AUC {digits.value}"
    if probed.auc.verdict == BEATS_CONTROL:
        return Conclusion(f"{text}, better than the same probe does from the model's output or from the problem.", rows)
    return Conclusion(f"{text}{verdict_clause(digits)}.", rows)


def findings(part: ReportedRun) -> Iterator[str]:
    """Yields the report's sentences on the error probe, its controls and declining to answer."""
    probed = _read(part)
    if not (probed.auc and probed.auc_confidence and probed.auc_over_confidence):
        return
    yield (
        f"A probe of the right digit, set against the one that is written, finds wrong digits with held-out AUC "
        f"{number(probed.auc, 2)} at {layers(probed.auc)}, on {probed.auc.n:,} digits. It is a second adder, trained "
        f"on true digits, so this alone does not show that the model knows of its errors.{verdict_sentence(probed.auc)}"
    )
    if probed.auc_output and probed.auc_over_output and probed.auc_columns and probed.auc_over_columns:
        yield (
            f"The same recipe gives {number(probed.auc_output, 2)} on the model's output probabilities, so the "
            f"activations lead by {number(probed.auc_over_output, 2)}. On the problem, with no model, it gives "
            f"{number(probed.auc_columns, 2)}, and they lead by {number(probed.auc_over_columns, 2)}."
        )
    yield (
        f"The model's own confidence, with nothing fitted, gives {number(probed.auc_confidence, 2)}, and the probe "
        f"leads it by {number(probed.auc_over_confidence, 2)}. A probe that is fitted to the errors gives "
        f"{bare(probed.auc_direct, '.2f')} on the activations and {bare(probed.auc_operands_only, '.2f')} on the "
        f"problem alone, and one that is fitted to shuffled digits {bare(probed.auc_control, '.2f')}."
    )
    if probed.auc_answer:
        text = f"By its most doubtful step, a wrong answer is found with AUC {number(probed.auc_answer, 2)}; "
        text += f"by the model's confidence, with {bare(probed.auc_answer_confidence, '.2f')}"
        if probed.auc_answer_output and probed.auc_answer_columns:
            text += f"; by the same recipe on the output, with {bare(probed.auc_answer_output, '.2f')}, "
            text += f"and on the problem, with {bare(probed.auc_answer_columns, '.2f')}"
        yield f"{text}.{verdict_sentence(probed.auc_answer)}"
    if "declining" in part.tables:
        declining = part.tables["declining"].query("arm == 'probe'")
        of_half = _accuracy_at(declining, coverage=0.5)
        of_all = _accuracy_at(declining, coverage=1)
        yield f"Of the half of the answers with the least doubt, {percent(of_half)} are right; of all, {bare(of_all)}."


def _accuracy_at(declining: pd.DataFrame, coverage: float) -> Estimate:
    """Returns the accuracy at the lowest measured coverage that reaches `coverage`."""
    row = declining[declining["coverage"] >= coverage].iloc[0]
    return Estimate(*row[["value", "low", "high", "n"]])


def figures(part: ReportedRun) -> Iterator[Chart]:
    """Yields the charts of accuracy against coverage, and of the AUC by layer and by step."""
    if (table := part.tables.get("declining")) is not None:
        table = _named(table).assign(coverage=100 * table["coverage"])
        title = "Accuracy against coverage"
        x_title = "coverage: problems answered (%)"
        yield Chart(
            "Declining to answer",
            "Each line withholds the answers that it doubts most. One that knew nothing would stay level, at the "
            f"accuracy on the right. {table['n'].max():,} test problems.",
            "declining",
            [lines(table, title, "coverage", "arm", "accuracy", x_title=x_title, controls=_CONTROLS, share=True)],
        )
    for name, (x, how_to_read) in _CURVES.items():
        if (table := part.tables.get(name)) is not None and table["value"].notna().any():
            panel = lines(_named(table), f"AUC by {x}", x, "arm", "AUC", controls=_CONTROLS)
            scored = f"{counted(table)} test digits, up to each answer's first wrong one."
            yield Chart(f"Finding wrong digits, by {x}", f"{how_to_read} {scored}", name, [panel])


def _named(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the table with the arms under the names that a chart's legend shows."""
    return table.assign(arm=table["arm"].map(_ARMS))


TOPIC = Topic(
    "error", "Own errors", "Can a probe tell which digit it gets wrong?", answer, findings, figures, TERMS, order=30
)
