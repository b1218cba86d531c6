"""Says why answers go wrong, and what writing the true values in does about it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from numlever.experiments.map.metrics import CauseMetrics
from numlever.experiments.map.view.chart import labels_of
from numlever.metrics import Estimate
from numlever.reporting.charts import Chart, counted, ranges
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow
from numlever.reporting.words import listed, percent, rough, share, value_of


@dataclass(frozen=True)
class CauseClasses:
    """How a run divides its wrong answers, in words. A run's record may replace any field.

    Attributes:
        titles: The title of each class, by the name of its metric.
        baselines: For a metric that was also measured in right answers, the name of that measurement.
        misreadings: The variables whose misreading is reported beside the classes, by the name of the metric.
        lead_in: The words before the number of wrong answers.
        panel_title: The title of the classes' panel.
        basis: The end of the caption, which says what a class goes by.
    """

    titles: Mapping[str, str]
    baselines: Mapping[str, str]
    misreadings: Mapping[str, str]
    lead_in: str
    panel_title: str
    basis: str


_BY_WHAT_WAS_WRITTEN = CauseClasses(
    titles={
        "carry_wrong": "the digit of a flipped carry",
        "sum_wrong": "another wrong digit",
        "length_wrong": "only the length wrong",
        "not_a_number": "no bare number",
    },
    baselines={"operand_misread": "operand_misread_if_right", "carry_misread": "carry_wrong_if_right"},
    misreadings={"operand_misread": "an operand digit", "carry_misread": "the carry"},
    lead_in="By what was written in",
    panel_title="What was written",
    basis="by what was written. Probes err too, so a misreading counts only as far as it is commoner at first wrong "
    "digits than at right digits of the same columns.",
)


def _classes(run: ReportedRun) -> CauseClasses:
    return replace(_BY_WHAT_WAS_WRITTEN, **run.record.get("cause_classes", {}))


def answer(run: ReportedRun) -> Conclusion | None:
    """Returns the causes that occur, the commonest first."""
    causes = CauseMetrics.read(run.summary)
    chances = {"carry_wrong": causes.carry_wrong_chance}
    rows = [
        VerdictRow(title, getattr(causes, name), chances.get(name), "by chance", minor=True)
        for name, title in _classes(run).titles.items()
        if value_of(getattr(causes, name))
    ]
    if not rows:
        return None
    rows.sort(key=lambda row: -value_of(row.figure))
    return Conclusion(f"Wrong answers have {listed(map(_share_of_errors, rows))}.", rows)


def _share_of_errors(row: VerdictRow) -> str:
    against = f", against {row.rival}" if row.rival else ""
    return f"{row.what} ({row.value}{against})"


def findings(run: ReportedRun) -> Iterator[str]:
    causes = CauseMetrics.read(run.summary)
    classes = _classes(run)
    if_right = {name: getattr(causes, baseline) for name, baseline in classes.baselines.items()}
    occurring = {name: getattr(causes, name) for name in classes.titles if value_of(getattr(causes, name))}
    if occurring:
        n_wrong = next(iter(occurring.values())).n
        shares = (_cause(classes.titles[name], figure, if_right.get(name)) for name, figure in occurring.items())
        yield f"{classes.lead_in} {n_wrong:,} wrong answers: {'; '.join(shares)}."
    if "carry_wrong" in occurring and causes.carry_wrong_chance:
        yield (
            "If each first wrong digit were a random one, a flipped carry would account for "
            f"{rough(causes.carry_wrong_chance.value)} of the wrong answers."
        )
    for name, title in classes.misreadings.items():
        if_wrong = getattr(causes, name)
        if if_wrong and if_right[name]:
            yield (
                f"The probes misread {title} at {percent(if_wrong)} of first wrong digits, and at "
                f"{share(if_right[name])} of right digits in the same columns."
            )


def _cause(title: str, if_wrong: Estimate, if_right: Estimate | None) -> str:
    baseline = f", against {rough(if_right.value)} in right answers" if if_right else ""
    return f"{title} in {rough(if_wrong.value)} ({rough(if_wrong.low)} to {rough(if_wrong.high)}{baseline})"


def figures(run: ReportedRun) -> Iterator[Chart]:
    tables = run.tables
    if "causes" in tables and tables["causes"].query("answers == 'wrong'")["n"].any():
        yield _causes_chart(_classes(run), tables["causes"])
    if "truth_written" in tables:
        yield _truth_chart(run, tables["truth_written"])


def _causes_chart(classes: CauseClasses, table: pd.DataFrame) -> Chart:
    classed = table.assign(cause=table["metric"].map(classes.titles)).dropna(subset="cause")
    classed = classed[classed["answers"].eq("wrong") | classed["metric"].isin(list(classes.baselines))]
    if classed["answers"].nunique() > 1:
        panels = [ranges(classed, classes.panel_title, "cause", "share of answers", series="answers")]
    else:
        panels = [ranges(classed, classes.panel_title, "cause", "share of wrong answers")]
    misread = table.assign(variable=table["metric"].map(classes.misreadings), at=table["answers"] + " digits")
    misread = misread.dropna(subset=["variable", "value"])
    if not misread.empty:
        panels.append(ranges(misread, "What the probes misread", "variable", "share of digits", series="at"))
    n_wrong = counted(classed[classed["answers"].eq("wrong")])
    caption = f"Each of {n_wrong} wrong answers has one class, {classes.basis}"
    return Chart("Why answers are wrong", caption, "causes", panels)


def _truth_chart(run: ReportedRun, table: pd.DataFrame) -> Chart:
    units = {"that digit right afterwards": ["digit_fixed", "digit_kept"], "whole answer right": ["fixed", "kept"]}
    titles = {**_classes(run).titles, "right": "was right (share kept)"}
    table = table.sort_values("cause", key=lambda causes: causes.map(list(titles).index), kind="stable")
    table = table.assign(
        group=table["cause"].map(titles), arm=table["arm"].map({"truth": "true value", "random": "random edit"})
    )
    panels = []
    for unit, metrics in units.items():
        for name, labels in labels_of(table["written"], run.is_arithmetic).items():
            rows = table[table["written"].eq(name) & table["metric"].isin(metrics)]
            title = labels.title.lower() if run.is_arithmetic else labels.title
            if not rows.empty:
                panels.append(ranges(rows, f"True {title}", "group", unit, series="arm"))
    return Chart(
        "Writing the true value in (told the truth)",
        "A test of the diagnosis, and no repair. At the first wrong digit alone, each edit pushes toward the true "
        "value, and the model then writes freely. If a diagnosis holds, its own variable fixes most. "
        f"{counted(table)} answers in a bar.",
        "truth_written",
        panels,
    )


TOPIC = Topic("causes", "Errors", "Why are answers wrong?", answer, findings, figures, order=90)
