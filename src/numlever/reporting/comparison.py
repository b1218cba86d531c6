"""Several runs side by side."""

from collections import defaultdict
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
    """The models' names if they tell the runs apart, else the folders'."""
    for names in (
        [run.record["model"]["name"].rstrip("/").rpartition("/")[2] for run in runs],
        [run.folder.resolve().name for run in runs],
    ):
        if len(set(names)) == len(names):
            return names
    return [f"{index + 1}: {run.folder.resolve().name}" for index, run in enumerate(runs)]


def differences(runs: Sequence[RunResults], view: View) -> list[str]:
    """Returns warnings about what differs beside the model."""
    return differences_between(dict(zip(run_names(runs), runs, strict=True)), view)


def in_words(runs: Sequence[RunResults], view: View, verbose: bool) -> list[str]:
    """What `numlever report` prints."""
    if len(runs) == 1:
        return list((findings if verbose else steps)(runs[0], view))
    long = [f"{name}: {each}" for name, run in zip(run_names(runs), runs, strict=True) for each in findings(run, view)]
    return [*(long if verbose else []), "\n".join(aligned(compared_rows(runs, view))), *differences(runs, view)]


def tables_of(runs: Sequence[RunResults], names: Iterable[str]) -> Tables:
    """Each of these tables for all the runs, and their headline figures as one more."""
    headlines = [
        {"run": label, "figure": name} | {key: figure[key] for key in ("value", "low", "high", "n")}
        for label, run in zip(run_names(runs), runs, strict=True)
        for name, figure in run.summary.items()
    ]
    return {name: joined(runs, name) for name in names} | {"headlines": pd.DataFrame(headlines)}


def joined(runs: Sequence[RunResults], table: str) -> pd.DataFrame:
    """One table from every run that has it, with the run's name and its top layer."""
    parts = [
        run.tables[table].assign(run=name, top=max(run.record["model"]["layers"] - 1, 1))
        for name, run in zip(run_names(runs), runs, strict=True)
        if table in run.tables
    ]
    if not parts:
        return pd.DataFrame()
    return pd.concat(parts, ignore_index=True).astype({"run": pd.CategoricalDtype(run_names(runs))})


def comparison_sections(runs: Sequence[RunResults], view: View) -> Iterator[Section]:
    named = dict(zip(run_names(runs), runs, strict=True))
    compared = [comparison for compare in view.comparisons for comparison in compare(runs)]
    for title, chart, _ in sorted(compared, key=lambda comparison: comparison.order):
        if chart.panels:
            yield Section(title, chart.title, None, [chart])

    names = dict.fromkeys(name for run in runs for name in run.summary)
    summaries = {label: ReportedRun.of(run).summary for label, run in named.items()}
    cells = {
        label: [_cell(Estimate(**summary[name])) if name in summary else "" for name in names]
        for label, summary in summaries.items()
    }
    how = "Each run's summary.json, with 95% intervals. A blank is a figure that the run did not or could not measure."
    every = Chart(
        "",
        how,
        "",
        rows=pd.DataFrame(
            [[name, *own] for name, *own in zip(names, *cells.values(), strict=True)], columns=["figure", *cells]
        ),
    )
    yield Section("All figures", "Every headline figure", None, [every])


def side_by_side(runs: Sequence[RunResults], view: View) -> dict[str, dict[str, list[VerdictRow | None]]]:
    """By step and by what was measured, each run's row of verdicts."""
    found: dict[str, dict[str, list[VerdictRow | None]]] = defaultdict(lambda: defaultdict(lambda: [None] * len(runs)))
    for index, run in enumerate(runs):
        for part, topic, answer in view.conclusions(run):
            for row in answer.rows:
                found[part.lead + topic.title][row.what][index] = row
    return found


def compared_rows(runs: Sequence[RunResults], view: View) -> list[list[str]]:
    """`side_by_side` as text, with a head."""
    rows = [["", "", *run_names(runs)]]
    for title, measured in side_by_side(runs, view).items():
        for index, (what, own) in enumerate(measured.items()):
            cells = (" ".join(filter(None, (row.value, row.interval, row.verdict))) if row else "" for row in own)
            rows.append(["" if index else title, what, *cells])
    return rows


def _cell(figure: Estimate) -> str:
    verdict = f": {figure.verdict}" if figure.verdict else ""
    control = f" ({figure.control})" if figure.control else ""
    return number(figure) + verdict + control
