"""Shows what the user's own arms do to the answers, in the terminal and in reports."""

from collections.abc import Iterator, Sequence

import pandas as pd

from numlever.experiments.eval.metrics import EditMetrics, EvalMetrics
from numlever.metrics import BEATS_CONTROL
from numlever.reporting.charts import Chart, counted, ranges
from numlever.reporting.comparison import joined
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import NO_VERDICT, Conclusion, Topic, VerdictRow
from numlever.reporting.view import ComparisonChart
from numlever.reporting.words import listed, percent, points, rough, share, value_of, verdict
from numlever.runs import RunResults

SAMPLES = 4  # So many changed answers are shown for each arm.
NAMED = 3  # The conclusion's sentence names at most so many arms.


def edit_names(run: ReportedRun) -> list[str]:
    """Returns the user's names for the arms that the run has scored."""
    return run.record["settings"].get("edits", []) if "edits" in run.tables else []


def _by_edit(run: ReportedRun) -> dict[str, EditMetrics]:
    return {name: EditMetrics.read(run.summary, name) for name in edit_names(run)}


def answer(run: ReportedRun) -> Conclusion | None:
    """Returns a sentence on the arms that change the accuracy most, and rows for every arm."""
    by_edit = _by_edit(run)
    if not by_edit:
        return None
    clean = EvalMetrics.read(run.summary).accuracy
    rows = []
    for name, metrics in by_edit.items():
        if metrics.accuracy and metrics.gain:
            rows.append(VerdictRow(f"{name}: right answers", metrics.accuracy, clean, "clean"))
            rows.append(VerdictRow(f"{name}: gain in accuracy", metrics.gain))
        if metrics.fixed:
            rows.append(VerdictRow(f"{name}: fixed", metrics.fixed))
        if metrics.kept:
            judgement = metrics.kept.verdict or NO_VERDICT
            rows.append(VerdictRow(f"{name}: kept", metrics.kept, metrics.kept_random, "random", judgement))
    largest = sorted(by_edit, key=lambda name: -abs(value_of(by_edit[name].gain)))[:NAMED]
    effects = listed(f"{rough(value_of(by_edit[name].accuracy))} under “{name}”" for name in largest)
    sentence = f"Accuracy is {rough(value_of(clean))} in the clean run, and {effects}."
    if beating := [name for name, metrics in by_edit.items() if metrics.kept and metrics.kept.verdict == BEATS_CONTROL]:
        sentence += f" In {listed(f'“{name}”' for name in beating)}, the circuit matters more than random ones."
    return Conclusion(sentence, rows)


def findings(run: ReportedRun) -> Iterator[str]:
    """Yields each arm's figures in sentences."""
    for name, metrics in _by_edit(run).items():
        if not (metrics.accuracy and metrics.gain):
            continue
        text = f"Under “{name}” the model answers {percent(metrics.accuracy)} correctly."
        text += f" Against the clean run on the same problems, that is {points(metrics.gain)}."
        if metrics.fixed:
            text += f" Of the wrong answers it fixes {percent(metrics.fixed)}."
        if metrics.kept:
            text += f" Of the right answers it keeps {percent(metrics.kept)}."
        if metrics.kept and metrics.kept_random:
            text += f" Random circuits keep {share(metrics.kept_random)}.{verdict(metrics.kept)}"
        if metrics.unparsed and metrics.unparsed.value:
            text += f" No answer could be read from {percent(metrics.unparsed)}."
        yield text


def figures(run: ReportedRun) -> Iterator[Chart]:
    """Yields a chart of each arm's accuracy and of what it fixes and keeps, and a table of answers that it changed."""
    if not edit_names(run):
        return
    table = run.tables["edits"]
    clean = EvalMetrics.read(run.summary).accuracy
    accuracy = table[table["metric"] == "accuracy"]
    if clean:
        accuracy = pd.concat([accuracy, accuracy.assign(metric="control: clean run", **clean.as_row())])
    labels = {"fixed": "fixed", "kept": "kept", "kept_random": "random circuits: kept"}
    shares = table[table["metric"].isin(labels)].replace({"metric": labels})
    yield Chart(
        "What your edits do",
        "“Fixed” is the share of the clean run's wrong answers that become right, and “kept” the share of its right "
        f"answers that stay right. {counted(accuracy)} problems.",
        "edits",
        [
            ranges(accuracy, "Accuracy", "edit", "share of problems", series="metric"),
            ranges(shares, "Fixed and kept", "edit", "share of answers", series="metric"),
        ],
    )

    answers = run.tables["edit_answers"]
    changed = answers[answers["plain"].map(str) != answers["predicted"].map(str)].groupby("edit").head(SAMPLES)
    if len(changed):
        shown = changed.assign(text=changed["text"].map(repr)).rename(columns={"plain": "clean", "predicted": "edited"})
        yield Chart(
            "The first answers that change",
            "The true answer, the answers of the clean and the edited run, and the text that the edited run wrote.",
            "edit_answers",
            rows=shown[["edit", "problem", "answer", "clean", "edited", "text"]],
        )


def compare_edits(runs: Sequence[RunResults]) -> Iterator[ComparisonChart]:
    """Yields a chart of the accuracy under each arm in each run."""
    table = joined(runs, "edits")
    if not table.empty:
        accuracy = table[table["metric"] == "accuracy"]
        panel = ranges(accuracy, "Accuracy", "edit", "share of problems", series="run")
        caption = f"Arms are matched by their names. {counted(accuracy)} problems in a bar."
        yield ComparisonChart("Your edits", Chart("Accuracy under your edits", caption, "edits", [panel]), order=11)


EDITS_TOPIC = Topic("edits", "Your edits", "What do your edits do to the answers?", answer, findings, figures, order=11)
