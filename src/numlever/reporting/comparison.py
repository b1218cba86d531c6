"""Several runs side by side."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from numlever.experiments.eval.metrics import EvalMetrics
from numlever.experiments.map.view.chart import FLOOR, rows_of
from numlever.experiments.probe.metrics import ProbeMetrics
from numlever.experiments.probe.view.probes import metric_lines
from numlever.metrics import Estimate
from numlever.reporting.charts import Chart, Tables, counted, labelled_points, lines, ranges
from numlever.reporting.differences import differences_between
from numlever.reporting.findings import findings, steps
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.sections import answers
from numlever.reporting.topic import Section, VerdictRow
from numlever.reporting.words import number
from numlever.runs import RunResults
from numlever.terminal import aligned

_DEPTH = "Depth runs from the first block (0) to the last (1). Each run's own report has the controls."


def run_names(runs: Sequence[RunResults]) -> list[str]:
    """The models' names if they tell the runs apart, else the folders'."""
    for names in (
        [run.record["model"]["name"].rstrip("/").rpartition("/")[2] for run in runs],
        [run.folder.resolve().name for run in runs],
    ):
        if len(set(names)) == len(names):
            return names
    return [f"{index + 1}: {run.folder.resolve().name}" for index, run in enumerate(runs)]


def differences(runs: Sequence[RunResults]) -> list[str]:
    """Returns warnings about what differs beside the model."""
    return differences_between(dict(zip(run_names(runs), runs, strict=True)))


def in_words(runs: Sequence[RunResults], verbose: bool) -> list[str]:
    """What `numlever report` prints."""
    if len(runs) == 1:
        return list((findings if verbose else steps)(runs[0]))
    long = [f"{name}: {each}" for name, run in zip(run_names(runs), runs, strict=True) for each in findings(run)]
    return [*(long if verbose else []), "\n".join(aligned(compared_rows(runs))), *differences(runs)]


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


def comparison_sections(runs: Sequence[RunResults]) -> Iterator[Section]:
    named = dict(zip(run_names(runs), runs, strict=True))
    figures = {}
    if not (outcomes := joined(runs, "outcomes")).empty:
        panels = [
            lines(own, str(op), "digits", "run", "accuracy", share=True)
            if own["digits"].any()
            else ranges(own, str(op), "run", "accuracy")
            for op, own in outcomes[outcomes["metric"] == "right"].groupby("op")
        ]
        figures["Accuracy"] = Chart(
            "Accuracy by length" if outcomes["digits"].any() else "Accuracy",
            f"All of each run's problems count: {counted(outcomes)} in a point.",
            "outcomes",
            panels,
        )
    if not (probes := joined(runs, "probes")).empty:
        probes = probes[probes["home"] & probes["arm"].eq("probe") & probes["kind"].ne("circular")]
        probes = probes[probes["metric"].isin(["r2_within_length", "aacc", "exact", "auc", "accuracy"])]
        panels = [
            metric_lines(own.assign(depth=own["layer"] / own["top"]), str(metric), str(target), "depth", "run")
            for (target, metric), own in probes.groupby(["target", "metric"], sort=False)
        ]
        figures["Reading"] = Chart(
            "Probes by relative depth", f"{_DEPTH} {counted(probes)} test problems.", "probes", panels
        )
    figures |= dict(_quality_against_accuracy(named))
    figures |= dict(_levers(runs))
    if not (table := joined(runs, "faithfulness")).empty:
        table = table[table["curve"].eq("top") & table["kind"].ne("mlp")]
        panels = [
            lines(own, f"{variable}: {kind}s", "size", "run", "share of the gap", x_title="how many", log="x")
            for (variable, kind), own in table.groupby(["variable", "kind"])
        ]
        how = f"The top components, patched together. {counted(table)} pairs. Each run's own report has the controls."
        figures["Circuit"] = Chart("Faithfulness against size", how, "faithfulness", panels)
    yield from (Section(title, figure.title, None, [figure]) for title, figure in figures.items() if figure.panels)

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


def side_by_side(runs: Sequence[RunResults]) -> dict[str, dict[str, list[VerdictRow | None]]]:
    """By step and by what was measured, each run's row of verdicts."""
    found: dict[str, dict[str, list[VerdictRow | None]]] = defaultdict(lambda: defaultdict(lambda: [None] * len(runs)))
    for index, run in enumerate(runs):
        for part, topic, answer in answers(run):
            for row in answer.rows:
                found[part.lead + topic.title][row.what][index] = row
    return found


def compared_rows(runs: Sequence[RunResults]) -> list[list[str]]:
    """`side_by_side` as text, with a head."""
    rows = [["", "", *run_names(runs)]]
    for title, measured in side_by_side(runs).items():
        for index, (what, own) in enumerate(measured.items()):
            cells = (" ".join(filter(None, (row.value, row.interval, row.verdict))) if row else "" for row in own)
            rows.append(["" if index else title, what, *cells])
    return rows


def _cell(figure: Estimate) -> str:
    verdict = f": {figure.verdict}" if figure.verdict else ""
    control = f" ({figure.control})" if figure.control else ""
    return number(figure) + verdict + control


def _levers(runs: Sequence[RunResults]) -> Iterator[tuple[str, Chart]]:
    if not (table := joined(runs, "map")).empty:
        table = table[table["metric"].isin(["readable", "steerable"])].assign(depth=lambda t: t["layer"] / t["top"])
        rows = rows_of(table["variable"], all(ReportedRun.of(run).is_arithmetic for run in runs))
        panels = [
            lines(own, f"{title}: {arm}", "depth", "run", unit, floor=FLOOR)
            for name, (title, *units) in rows.items()
            for arm, unit in zip(("readable", "steerable"), units, strict=True)
            if (own := table[table["variable"].eq(name) & table["metric"].eq(arm)])["value"].notna().any()
        ]
        how = f"{_DEPTH} {counted(table)} test cases in a point."
        yield "Levers", Chart("The map by relative depth", how, "map", panels, columns=2)
    if not (table := joined(runs, "patch")).empty:
        table = table[table["metric"] == "median_effect"].assign(depth=lambda t: t["layer"] / t["top"])
        panels = [
            lines(own, str(position), "depth", "run", "median effect")
            for position, own in table.dropna(subset="value").groupby("position", sort=False)
        ]
        yield "Patching", Chart("Patching by relative depth", f"{_DEPTH} {counted(table)} problems.", "patch", panels)


def _quality_against_accuracy(named: dict[str, RunResults]) -> Iterator[tuple[str, Chart]]:
    points = defaultdict(list)
    for name, run in named.items():
        first, accuracy = ReportedRun.of(run).inputs[0], EvalMetrics.read(run.summary).accuracy
        probed = ProbeMetrics.read(run.summary, first)
        for how, figure in (("within 1%", probed.aacc), ("exactly", probed.exact)):
            if accuracy and figure:
                points[f"{first} read {how}"].append({"run": name, "accuracy": accuracy.value, **figure.as_row()})
    panels = [
        labelled_points(pd.DataFrame(own), title, "accuracy", "the model's accuracy", "run", title)
        for title, own in points.items()
        if len(own) > 1
    ]
    if panels:
        how = "One dot for each run, at its chosen layer. Probes improve with rows, so compare runs of one size."
        yield "Reading and accuracy", Chart("Probe quality against accuracy", how, "", panels)
