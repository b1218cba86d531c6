"""Shows steering that aims to fix answers. The share that is fixed always stands beside the share that is kept."""

from collections.abc import Iterator

import pandas as pd

from numlever.experiments.steer.metrics import FixMetrics
from numlever.experiments.steer.view.controls import among_controls, direction_rows, verdict_sentence
from numlever.experiments.steer.view.words import direction_titles
from numlever.reporting.charts import Chart, Spec, counted, lines, ranges
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow, standing
from numlever.reporting.words import (
    at_best,
    fixed_and_kept,
    one_draw,
    percent,
    ranked,
    restating,
    share,
    strength_label,
    value_of,
    where,
)
from numlever.runs.tables import fixed_rows

SAMPLES = 4
_ARMS = {"direction": "direction", "random": "random control", "zero": "strength 0"}
_TOLD_THE_ANSWER = ("oracle", "adaptive")
_UNITS = {"fixed": "wrong answers made right", "kept": "right answers still right"}


def answer(run: ReportedRun) -> Conclusion | None:
    """Returns what the best direction fixes and keeps, and the verdicts, which count only fixes of unchanged form."""
    by_name = dict(FixMetrics.by_subject(run.summary))
    strict = {name: metrics.fixed_same_form for name, metrics in by_name.items()}
    verdicts = dict(direction_rows(run, "fix", "fixed_same_form", strict, "fixes in same form"))
    rows: list[VerdictRow] = []
    for name in direction_titles(by_name):
        if name == "random" and len(by_name) > 1:
            continue
        rows += _fixed_and_kept_rows(run, name, by_name[name], is_minor=name in _TOLD_THE_ANSWER and bool(verdicts))
        if name in verdicts:
            rows.append(verdicts[name])
    if not rows:
        return None

    def interest(name: str) -> tuple[bool, bool, float]:
        return name != "random", name not in _TOLD_THE_ANSWER, value_of(by_name[name].fixed)

    best = max(by_name, key=interest)
    told = ", told the answer," if best in _TOLD_THE_ANSWER else ""
    text = f"Steering by {best}{told} {fixed_and_kept(by_name[best].fixed, by_name[best].kept)}"
    ending = f"; {standing(list(verdicts.items()), begins=False)}" if verdicts else "."
    return Conclusion(text + ending, rows)


def _fixed_and_kept_rows(run: ReportedRun, name: str, metrics: FixMetrics, *, is_minor: bool) -> Iterator[VerdictRow]:
    control = FixMetrics.read(run.summary, name, "random_")
    told = " (told the answer)" if name in _TOLD_THE_ANSWER else ""
    if metrics.fixed:
        strongest = metrics.fixed_random_best or control.fixed
        yield VerdictRow(f"{name} fixes{told}", metrics.fixed, strongest, "random", minor=is_minor)
    if metrics.kept:
        yield VerdictRow(f"{name} keeps{told}", metrics.kept, control.kept, "random", minor=is_minor)


def findings(run: ReportedRun) -> Iterator[str]:
    by_name = dict(FixMetrics.by_subject(run.summary))
    for name, title in direction_titles(by_name).items():
        metrics = by_name[name]
        if not metrics.accuracy:
            continue
        fixes = f"fixes {percent(metrics.fixed)} of wrong answers" if metrics.fixed else "has no wrong answer to fix"
        keeps = f"keeps {percent(metrics.kept)} of right ones" if metrics.kept else "has no right answer to keep"
        text = f"{title} at {where(metrics.accuracy)} {fixes} and {keeps}.{restating(metrics.restated)}"
        strict = metrics.fixed_same_form
        if strict and metrics.fixed and metrics.fixed_p:
            text += f" On all fixes, {ranked(metrics.fixed_p, metrics.fixed_random_best)}."
            text += f" With the answer's form unchanged, it fixes {share(strict)}{at_best(strict)}."
        yield text + (verdict_sentence(strict) if strict else one_draw(metrics.fixed_over_random))


def figures(run: ReportedRun) -> Iterator[Chart]:
    if "fixing" not in run.tables:
        return
    table = _labelled(run.tables["fixing"])
    test = table[table["split"] == "test"]
    chosen = test[test["chosen"]]
    n_wrong = counted(chosen[chosen["metric"] == "fixed"])
    n_right = counted(chosen[chosen["metric"] == "kept"])
    counts = f"{n_wrong} wrong and {n_right} right answers."
    settings = chosen.query("metric == 'fixed' and arm != 'strength 0'")[["method", "arm", "layer", "setting"]]
    yield Chart(
        "Fixed and kept, on the test problems",
        "Each direction, and a random one of the same norm, at the layer and strength that fixed most on validation. "
        f"That control is one draw, and gives no verdict. {counts}",
        "fixing",
        [
            ranges(rows, metric.capitalize(), "method", _UNITS[metric], series="arm")
            for metric, rows in _by_metric(chosen)
        ],
        rows=settings.rename(columns={"setting": "strength"}),
    )
    yield from among_controls(run, "fix")
    if "fixing_answers" in run.tables:
        yield from _sample_answers(run)
    oracle = test.query("direction == 'oracle' and arm == 'direction' and scale == 'absolute'")
    if not oracle.empty:
        yield Chart(
            "The oracle, by strength",
            "The right token's unembedding row is added to the residual stream after the last block, at every step. "
            f"It is told the answer, so this is a ceiling and not a repair. {counts}",
            "fixing",
            [lines(oracle, "Oracle (told the answer)", "strength", "metric", "share", share=True, log="x")],
        )
    searched = table.query("split == 'val' and direction != 'oracle' and arm == 'direction'")
    yield Chart(
        "The search",
        "What each direction does by layer, on the validation problems. These figures chose the settings above, so "
        f"their peaks are flattered by the choice. {counted(searched)} answers behind a point.",
        "fixing",
        [panel for name, rows in searched.groupby("direction", sort=False) for panel in _by_layer(str(name), rows)],
    )


def _labelled(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows for fixed and kept, with the labels that the charts show."""
    table = table[table["metric"].isin(list(_UNITS))]
    strengths = map(strength_label, table["strength"], table["scale"])
    return table.assign(
        setting=[label.removeprefix("strength ") for label in strengths],
        method=table["direction"].replace({"oracle": "oracle (told the answer)"}),
        arm=table["arm"].map(_ARMS),
    )


def _sample_answers(run: ReportedRun) -> Iterator[Chart]:
    answers = run.tables["fixing_answers"]
    steered = answers[answers["arm"].eq("direction") & answers["direction"].ne("oracle")]
    fixed = fixed_rows(steered).groupby("direction", sort=False).head(SAMPLES)
    if not fixed.empty:
        yield Chart(
            "What fixed answers look like",
            "Look at the form as well as the answer: a direction can help just by making the model restate the "
            "problem. The column plain has the clean run's answer.",
            "fixing_answers",
            rows=fixed.assign(text=fixed["text"].map(repr))[["direction", "problem", "plain", "text"]],
        )


def _by_metric(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Returns the rows that have a value, by metric."""
    return [(str(metric), rows) for metric, rows in table.dropna(subset="value").groupby("metric")]


def _by_layer(name: str, table: pd.DataFrame) -> list[Spec]:
    return [
        lines(rows, f"{name}: {metric}", "layer", "setting", _UNITS[metric], share=True)
        for metric, rows in _by_metric(table)
    ]


TOPIC = Topic("steer", "Fixing", "Can a direction fix wrong answers?", answer, findings, figures, order=110)
