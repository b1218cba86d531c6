"""Sets the results of several runs side by side."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from numlever.metrics import Estimate
from numlever.reporting.charts import Chart, Tables
from numlever.reporting.differences import differences_between
from numlever.reporting.findings import findings, steps
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Section, VerdictRow
from numlever.reporting.view import View
from numlever.reporting.words import number
from numlever.runs import RunResults
from numlever.terminal import aligned

RELATIVE_DEPTH = "Depth runs from the first block (0) to the last (1). Each run's own report has the controls."


def run_names(runs: Sequence[RunResults]) -> list[str]:
    """Returns a different name for each run: its model's if that tells the runs apart, and otherwise its folder's."""
    model_names = [run.record["model"]["name"].rstrip("/").rpartition("/")[2] for run in runs]
    folder_names = [run.folder.resolve().name for run in runs]
    for names in (model_names, folder_names):
        if len(set(names)) == len(names):
            return names
    return [f"{position}: {name}" for position, name in enumerate(folder_names, start=1)]


def _by_name(runs: Sequence[RunResults]) -> dict[str, RunResults]:
    return dict(zip(run_names(runs), runs, strict=True))


def differences(runs: Sequence[RunResults], view: View) -> list[str]:
    """Returns a warning for each way in which the runs differ, other than in their models."""
    return differences_between(_by_name(runs), view)


def in_words(runs: Sequence[RunResults], view: View, verbose: bool) -> list[str]:
    """Returns the paragraphs that `numlever report` prints for one run or for several."""
    if len(runs) == 1:
        return findings(runs[0], view) if verbose else list(steps(runs[0], view))
    paragraphs: list[str] = []
    if verbose:
        for name, run in _by_name(runs).items():
            paragraphs += [f"{name}: {sentence}" for sentence in findings(run, view)]
    paragraphs.append("\n".join(aligned(compared_rows(runs, view))))
    return paragraphs + differences(runs, view)


def tables_of(runs: Sequence[RunResults], names: Iterable[str]) -> Tables:
    """Returns each of the named tables for all the runs, and their summaries as one more table, `headlines`."""
    headlines = [
        {"run": run_name, "figure": metric} | {key: estimate[key] for key in ("value", "low", "high", "n")}
        for run_name, run in _by_name(runs).items()
        for metric, estimate in run.summary.items()
    ]
    return {name: joined(runs, name) for name in names} | {"headlines": pd.DataFrame(headlines)}


def joined(runs: Sequence[RunResults], table: str) -> pd.DataFrame:
    """Returns one table's rows from every run that has it, with the run's name as `run` and its last layer as `top`."""
    tables = [
        run.tables[table].assign(run=name, top=max(run.record["model"]["layers"] - 1, 1))
        for name, run in _by_name(runs).items()
        if table in run.tables
    ]
    if not tables:
        return pd.DataFrame()
    return pd.concat(tables, ignore_index=True).astype({"run": pd.CategoricalDtype(run_names(runs))})


def comparison_sections(runs: Sequence[RunResults], view: View) -> Iterator[Section]:
    """Yields a section for each chart that compares the runs, and a last one with their summaries."""
    comparisons = [comparison for compare in view.comparisons for comparison in compare(runs)]
    for title, chart, _ in sorted(comparisons, key=lambda comparison: comparison.order):
        if chart.panels:
            yield Section(title, chart.title, None, [chart])
    yield Section("All figures", "Every headline figure", None, [_summaries_chart(runs)])


def _summaries_chart(runs: Sequence[RunResults]) -> Chart:
    """Returns a table of text with a row for each metric and a column for each run."""
    summaries = [ReportedRun.of(run).summary for run in runs]
    rows = []
    for metric in dict.fromkeys(metric for run in runs for metric in run.summary):
        cells = [_summary_cell(Estimate(**summary[metric])) if metric in summary else "" for summary in summaries]
        rows.append([metric, *cells])
    caption = (
        "Each run's summary.json, with 95% intervals. A blank is a figure that the run did not or could not measure."
    )
    return Chart("", caption, "", rows=pd.DataFrame(rows, columns=["figure", *run_names(runs)]))


def _summary_cell(estimate: Estimate) -> str:
    verdict = f": {estimate.verdict}" if estimate.verdict else ""
    control = f" ({estimate.control})" if estimate.control else ""
    return number(estimate) + verdict + control


def side_by_side(runs: Sequence[RunResults], view: View) -> dict[str, dict[str, list[VerdictRow | None]]]:
    """Returns each run's row of verdicts, by topic and by what was measured. A run that lacks the row has None."""
    rows_by_topic: dict[str, dict[str, list[VerdictRow | None]]] = {}
    for index, results in enumerate(runs):
        for run, topic, conclusion in view.conclusions(results):
            counts: Counter[str] = Counter()
            for row in conclusion.rows:
                counts[row.what] += 1  # A row must not take the place of an earlier one with its name.
                what = row.what if counts[row.what] == 1 else f"{row.what} ({counts[row.what]})"
                measurements = rows_by_topic.setdefault(run.lead + topic.title, {})
                row_of_each_run = measurements.setdefault(what, [None] * len(runs))
                row_of_each_run[index] = row
    return rows_by_topic


def compared_rows(runs: Sequence[RunResults], view: View) -> list[list[str]]:
    """Returns the runs' verdicts as a table of text, whose first row holds the runs' names."""
    table = [["", "", *run_names(runs)]]
    for title, measurements in side_by_side(runs, view).items():
        for index, (what, row_of_each_run) in enumerate(measurements.items()):
            heading = title if index == 0 else ""
            table.append([heading, what, *map(_verdict_cell, row_of_each_run)])
    return table


def _verdict_cell(row: VerdictRow | None) -> str:
    if row is None:
        return ""
    return " ".join(text for text in (row.value, row.interval, row.verdict) if text)
