"""Accuracy, kinds of error, and errors by digit."""

from collections.abc import Iterator, Sequence

import pandas as pd

from numlever.experiments.eval.metrics import EvalMetrics
from numlever.metrics import Estimate
from numlever.reporting.charts import Chart, counted, lines, ranges
from numlever.reporting.comparison import joined
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow
from numlever.reporting.view import ComparisonChart, View
from numlever.reporting.words import (
    column_name,
    listed,
    percent,
    rough,
)
from numlever.runs import RunResults

SAMPLES = 8


def answer(part: ReportedRun) -> Conclusion | None:
    whole = EvalMetrics.read(part.summary)
    if not (accuracy := whole.accuracy):
        return None
    rows, outcomes = [VerdictRow("right answers", accuracy)], part.tables.get("outcomes")
    if whole.unparsed and whole.unparsed.value:
        lost = {"unparsed": whole.unparsed, "cut off by --max-tokens": whole.cut_off}
        rows += [VerdictRow(name, own, minor=True) for name, own in lost.items() if own and own.value]
    if outcomes is not None and len(right := outcomes[outcomes["metric"] == "right"]) > 1:
        rows += [
            VerdictRow(_title(own.op, own.digits), Estimate(own.value, own.low, own.high, own.n), minor=True)
            for own in right.itertuples()
        ]
    kinds = [VerdictRow(kind, own) for kind, own in _kinds(part).items()]
    each = f": {listed(f'{row.value} of {row.what}' for row in kinds)}" if len(kinds) > 1 else ""
    return Conclusion(f"The model gets {rough(accuracy.value)} of {accuracy.n:,} problems right{each}.", rows + kinds)


def _kinds(part: ReportedRun) -> dict[str, Estimate]:
    """The accuracy on each of a task's own kinds of problem."""
    return {kind: own.accuracy for kind, own in EvalMetrics.by_subject(part.summary) if kind and own.accuracy}


def findings(part: ReportedRun) -> Iterator[str]:
    own = EvalMetrics.read(part.summary)
    if own.accuracy:
        tail = f" No answer could be read from {percent(own.unparsed)}." if own.unparsed and own.unparsed.value else ""
        if tail and own.cut_off and own.cut_off.value:
            tail += f" The token limit cut off {percent(own.cut_off)}."
        yield f"The model answers {percent(own.accuracy)} of the problems correctly.{tail}"
    for kind, accuracy in _kinds(part).items():
        yield f"Of the kind {kind}, it answers {percent(accuracy)} correctly."
    if own.disagreement and own.disagreement.value:
        yield f"Between two passes of this run, {percent(own.disagreement)} of the plain answers differed."


def figures(part: ReportedRun) -> Iterator[Chart]:
    if (kinds := part.tables.get("kinds")) is not None:
        panel = ranges(kinds, part.task, "kind", "accuracy")
        yield Chart("Accuracy by kind of problem", f"{counted(kinds)} problems of a kind.", "kinds", [panel])
    if "outcomes" in part.tables:
        yield _outcomes(part)
    if "digit_errors" in part.tables:
        yield _digit_errors(part.tables["digit_errors"])
    if "answers" in part.tables:
        answers = part.tables["answers"].head(SAMPLES)
        shown = answers.assign(prompt=answers["prompt"].map(repr), text=answers["text"].map(repr))
        yield Chart(
            "The first problems",
            "The prompt as it was fed, and the text as it was generated.",
            "answers",
            rows=shown[["prompt", "text", "answer", "predicted", "outcome"]],
        )


def _outcomes(part: ReportedRun) -> Chart:
    outcomes, panels = part.tables["outcomes"], []
    several = outcomes["digits"].nunique() > 1
    if "wrong digits" in set(outcomes["metric"]):
        kinds = "“Wrong digits” has the right length and sign; “unparsed” gives no finished integer."
    elif part.has_words:
        kinds = "“Other case” differs only in upper and lower case; “unparsed” gives no finished answer."
    else:
        kinds, outcomes = "“Unparsed” gives no finished number.", outcomes[outcomes["metric"] != "other case"]
    for op, own in outcomes.groupby("op"):
        if several:
            shown = own[own.groupby("metric")["value"].transform("max").gt(0) | own["metric"].eq("right")]
            panels.append(lines(shown, str(op), "digits", "metric", "share of problems", share=True))
        else:
            panels.append(ranges(own, _title(op, own["digits"].iloc[0]), "metric", "share of problems"))
    return Chart(
        "How the answers turn out",
        f"Each answer is generated freely and then parsed. {kinds} "
        f"{counted(outcomes)} problems{' at each length' * several}.",
        "outcomes",
        panels,
    )


def _digit_errors(errors: pd.DataFrame) -> Chart:
    errors = errors.sort_values("column", ascending=False, kind="stable")
    errors = errors.assign(
        column=errors["column"].map(column_name),
        metric=errors["metric"].map({"wrong": "wrong", "first_wrong": "first wrong digit"}),
    )
    return Chart(
        "Which digits go wrong",
        "Only answers of the right length count, since only their digits line up. The model writes from the "
        f"top row down. {counted(errors)} answers have each digit.",
        "digit_errors",
        [
            ranges(own, _title(op, digits), "column", "share of answers", series="metric")
            for (op, digits), own in errors.groupby(["op", "digits"])
        ],
    )


def _title(op: object, digits: object) -> str:
    return f"{op}, {digits} digits" if digits else str(op)


TOPIC = Topic("eval", "Accuracy", "How often is the model right?", answer, findings, figures, order=10)


def compare_accuracy(runs: Sequence[RunResults]) -> Iterator[ComparisonChart]:
    """Yields a chart of each run's accuracy, by length where the problems have one."""
    table = joined(runs, "outcomes")
    if table.empty:
        return
    panels = []
    for op, rows in table[table["metric"] == "right"].groupby("op"):
        if rows["digits"].any():
            panels.append(lines(rows, str(op), "digits", "run", "accuracy", share=True))
        else:
            panels.append(ranges(rows, str(op), "run", "accuracy"))
    title = "Accuracy by length" if table["digits"].any() else "Accuracy"
    how_to_read = f"All of each run's problems count: {counted(table)} in a point."
    yield ComparisonChart("Accuracy", Chart(title, how_to_read, "outcomes", panels), order=10)


VIEW = View([TOPIC], comparisons=[compare_accuracy])
