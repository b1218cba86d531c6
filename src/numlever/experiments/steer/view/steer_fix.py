"""Steering that aims to fix answers: fixed beside kept, always."""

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
_TOLD = ("oracle", "adaptive")
_UNITS = {"fixed": "wrong answers made right", "kept": "right answers still right"}


def answer(part: ReportedRun) -> Conclusion | None:
    """The verdict counts only the fixes that keep the answer's form, and has a search of its own."""
    found = dict(FixMetrics.by_subject(part.summary))
    strict = {name: own.fixed_same_form for name, own in found.items()}
    verdicts, rows = dict(direction_rows(part, "fix", "fixed_same_form", strict, "fixes in same form")), []
    for name in (name for name in direction_titles(found) if name != "random" or len(found) == 1):
        own, control = found[name], FixMetrics.read(part.summary, name, "random_")
        told, is_minor = " (told the answer)" * (name in _TOLD), name in _TOLD and bool(verdicts)
        strongest = own.fixed_random_best or control.fixed
        for verb, figure, rival in (("fixes", own.fixed, strongest), ("keeps", own.kept, control.kept)):
            rows += [VerdictRow(f"{name} {verb}{told}", figure, rival, "random", minor=is_minor)] if figure else []
        rows += [verdicts[name]] if name in verdicts else []
    if not rows:
        return None
    best = max(found, key=lambda name: (name != "random", name not in _TOLD, value_of(found[name].fixed)))
    told = ", told the answer," * (best in _TOLD)
    text = f"Steering by {best}{told} {fixed_and_kept(found[best].fixed, found[best].kept)}"
    return Conclusion(f"{text}; {standing(list(verdicts.items()), begins=False)}" if verdicts else f"{text}.", rows)


def findings(part: ReportedRun) -> Iterator[str]:
    found = dict(FixMetrics.by_subject(part.summary))
    for name, title in direction_titles(found).items():
        own = found[name]
        if own.accuracy:
            text = f"{title} at {where(own.accuracy)} "
            text += f"fixes {percent(own.fixed)} of wrong answers" if own.fixed else "has no wrong answer to fix"
            text += (
                f" and keeps {percent(own.kept)} of right ones." if own.kept else " and has no right answer to keep."
            )
            text += restating(own.restated)
            if (same := own.fixed_same_form) and own.fixed and own.fixed_p:
                text += f" On all fixes, {ranked(own.fixed_p, own.fixed_random_best)}."
                text += f" With the answer's form unchanged, it fixes {share(same)}{at_best(same)}."
            yield text + (verdict_sentence(same) if same else one_draw(own.fixed_over_random))


def figures(part: ReportedRun) -> Iterator[Chart]:
    tables = part.tables
    if "fixing" not in tables:
        return
    table = tables["fixing"]
    table = table[table["metric"].isin(list(_UNITS))]
    table = table.assign(
        setting=[
            strength_label(*each).removeprefix("strength ")
            for each in zip(table["strength"], table["scale"], strict=True)
        ],
        method=table["direction"].replace({"oracle": "oracle (told the answer)"}),
        arm=table["arm"].map(_ARMS),
    )
    test = table[table["split"] == "test"]
    chosen = test[test["chosen"]]
    wrong, right = (counted(chosen[chosen["metric"] == metric]) for metric in _UNITS)
    yield Chart(
        "Fixed and kept, on the test problems",
        "Each direction, and a random one of the same norm, at the layer and strength that fixed most on validation. "
        f"That control is one draw, and gives no verdict. {wrong} wrong and "
        f"{right} right answers.",
        "fixing",
        [
            ranges(own, str(metric).capitalize(), "method", _UNITS[str(metric)], series="arm")
            for metric, own in _measured(chosen)
        ],
        rows=chosen.query("metric == 'fixed' and arm != 'strength 0'")[["method", "arm", "layer", "setting"]].rename(
            columns={"setting": "strength"}
        ),
    )
    yield from among_controls(part, "fix")
    if "fixing_answers" in tables:
        yield from _samples(part)
    curve = test.query("direction == 'oracle' and arm == 'direction' and scale == 'absolute'")
    if not curve.empty:
        yield Chart(
            "The oracle, by strength",
            "The right token's unembedding row is added to the last block's output at every step. It is told the "
            f"answer, so this is a ceiling and not a repair. {wrong} wrong and {right} right answers.",
            "fixing",
            [lines(curve, "Oracle (told the answer)", "strength", "metric", "share", share=True, log="x")],
        )
    searched = table.query("split == 'val' and direction != 'oracle' and arm == 'direction'")
    yield Chart(
        "The search",
        "What each direction does by layer, on the validation problems. These figures chose the settings above, so "
        f"their peaks are flattered by the choice. {counted(searched)} answers behind a point.",
        "fixing",
        [panel for name, own in searched.groupby("direction", sort=False) for panel in _by_layer(str(name), own)],
    )


def _samples(part: ReportedRun) -> Iterator[Chart]:
    answers = part.tables["fixing_answers"]
    read, asked = ("number", "sum") if part.is_arithmetic else ("answer", "problem")
    own = answers[answers["arm"].eq("direction") & answers["direction"].ne("oracle")]
    fixed = fixed_rows(own).groupby("direction", sort=False).head(SAMPLES)
    if not fixed.empty:
        yield Chart(
            "What fixed answers look like",
            f"Look at the form as well as the {read}: a direction can help just by making the model restate "
            f"the {asked}.",
            "fixing_answers",
            rows=fixed.assign(text=fixed["text"].map(repr))[["direction", "problem", "plain", "text"]],
        )


def _measured(table: pd.DataFrame) -> Iterator[tuple[object, pd.DataFrame]]:
    return iter(table.dropna(subset="value").groupby("metric"))


def _by_layer(name: str, own: pd.DataFrame) -> list[Spec]:
    return [
        lines(shown, f"{name}: {metric}", "layer", "setting", _UNITS[str(metric)], share=True)
        for metric, shown in _measured(own)
    ]


TOPIC = Topic("steer", "Fixing", "Can a direction fix wrong answers?", answer, findings, figures, order=110)
