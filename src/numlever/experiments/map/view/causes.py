"""Why answers go wrong."""

from collections.abc import Iterator

import pandas as pd

from numlever.experiments.map.metrics import CauseMetrics
from numlever.experiments.map.view.chart import rows_of
from numlever.experiments.map.view.words import READINGS, cause_titles, has_verdicts
from numlever.metrics import Estimate
from numlever.reporting.charts import Chart, counted, ranges
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow
from numlever.reporting.words import listed, percent, rough, share, value_of


def answer(part: ReportedRun) -> Conclusion | None:
    causes = CauseMetrics.read(part.summary)
    chances = {"carry_wrong": causes.carry_wrong_chance}
    rows = [
        VerdictRow(title, figure, chances.get(name), "by chance", minor=True)
        for name, title in cause_titles(part).items()
        if value_of(figure := getattr(causes, name))
    ]
    if not rows:
        return None
    rows.sort(key=lambda row: -value_of(row.figure))
    shares = (f"{row.what} ({row.value}{row.rival and f', against {row.rival}'})" for row in rows)
    return Conclusion(f"Wrong answers have {listed(shares)}.", rows)


def findings(part: ReportedRun) -> Iterator[str]:
    own, titles = CauseMetrics.read(part.summary), cause_titles(part)
    usual = {"operand_misread": own.operand_misread_if_right}
    usual["carry_misread" if has_verdicts(part) else "carry_wrong"] = own.carry_wrong_if_right
    if found := {name: wrong for name in titles if value_of(wrong := getattr(own, name))}:
        causes = "; ".join(_cause(titles[name], wrong, usual.get(name)) for name, wrong in found.items())
        lead = "By what was written in" if has_verdicts(part) else "At the first wrong digit of"
        yield f"{lead} {next(iter(found.values())).n:,} wrong answers: {causes}."
        if "carry_wrong" in found and own.carry_wrong_chance:
            yield (
                "If each first wrong digit were a random one, a flipped carry would account for "
                f"{rough(own.carry_wrong_chance.value)} of the wrong answers."
            )
    for name, title in READINGS.items():
        if has_verdicts(part) and (wrong := getattr(own, name)) and (right := usual[name]):
            yield (
                f"The probes misread {title} at {percent(wrong)} of first wrong digits, and at {share(right)} of right "
                "digits in the same columns."
            )


def _cause(title: str, wrong: Estimate, right: Estimate | None) -> str:
    usual = f", against {rough(right.value)} in right answers" if right else ""
    return f"{title} in {rough(wrong.value)} ({rough(wrong.low)} to {rough(wrong.high)}{usual})"


def figures(part: ReportedRun) -> Iterator[Chart]:
    tables = part.tables
    if "causes" in tables and tables["causes"].query("answers == 'wrong'")["n"].any():
        yield _causes(part, tables["causes"])
    if "truth_written" in tables:
        yield _truth(part, tables["truth_written"])


def _causes(part: ReportedRun, table: pd.DataFrame) -> Chart:
    if not has_verdicts(part):
        return _probed_causes(part, table)
    written = table.assign(cause=table["metric"].map(cause_titles(part))).dropna(subset="cause")
    read = table.assign(variable=table["metric"].map(READINGS), at=table["answers"] + " digits")
    panels = [ranges(written, "What was written", "cause", "share of wrong answers")]
    if not (read := read.dropna(subset=["variable", "value"])).empty:
        panels.append(ranges(read, "What the probes misread", "variable", "share of digits", series="at"))
    return Chart(
        "Why answers are wrong",
        f"Each of {counted(written)} wrong answers has one class, by what was written. Probes err too, so a misreading "
        "counts only as far as it is commoner at first wrong digits than at right digits of the same columns.",
        "causes",
        panels,
    )


def _probed_causes(part: ReportedRun, table: pd.DataFrame) -> Chart:
    names = {"wrong": "first wrong digits", "right": "digits of right answers"}
    table = table.assign(cause=table["metric"].map(cause_titles(part)), answers=table["answers"].map(names))
    table = table[table["answers"].eq(names["wrong"]) | table["metric"].isin(["operand_misread", "carry_wrong"])]
    return Chart(
        "Why answers are wrong",
        "What the probes read at the step of each answer's first wrong digit. Probes err too, so a cause counts only "
        f"as far as it is commoner there than at a random digit of a right answer. {counted(table)} answers.",
        "causes",
        [ranges(table, "Diagnosis", "cause", "share", series="answers")],
    )


def _truth(part: ReportedRun, table: pd.DataFrame) -> Chart:
    units = {"that digit right afterwards": ["digit_fixed", "digit_kept"], "whole answer right": ["fixed", "kept"]}
    titles = cause_titles(part) | {"right": "was right (share kept)"}
    table = table.sort_values("cause", key=lambda causes: causes.map(list(titles).index), kind="stable").assign(
        group=lambda t: t["cause"].map(titles),
        arm=lambda t: t["arm"].map({"truth": "true value", "random": "random edit"}),
    )
    return Chart(
        "Writing the true value in (told the truth)",
        "A test of the diagnosis, and no repair. At the first wrong digit alone, each edit pushes toward the true "
        "value, and the model then writes freely. If a diagnosis holds, its own variable fixes most. "
        f"{counted(table)} answers in a bar.",
        "truth_written",
        [
            ranges(own, f"True {title.lower() if part.is_arithmetic else title}", "group", unit, series="arm")
            for unit, metrics in units.items()
            for name, (title, *_) in rows_of(table["written"], part.is_arithmetic).items()
            if not (own := table[table["written"].eq(name) & table["metric"].isin(metrics)]).empty
        ],
    )


TOPIC = Topic("causes", "Errors", "Why are answers wrong?", answer, findings, figures, order=90)
