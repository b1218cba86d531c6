"""The probes of several runs side by side."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from numlever.experiments.eval.metrics import EvalMetrics
from numlever.experiments.probe.metrics import ProbeMetrics
from numlever.experiments.probe.view.charts import metric_lines
from numlever.reporting.charts import Chart, counted, labelled_points
from numlever.reporting.comparison import RELATIVE_DEPTH, joined, run_names
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.view import ComparisonChart
from numlever.runs import RunResults


def compare_probes(runs: Sequence[RunResults]) -> Iterator[ComparisonChart]:
    """Yields a chart of each run's probes by relative depth, with a panel for each target and metric."""
    table = joined(runs, "probes")
    if table.empty:
        return
    table = table[table["home"] & table["arm"].eq("probe") & table["kind"].ne("circular")]
    table = table[table["metric"].isin(["r2_within_length", "aacc", "exact", "auc", "accuracy"])]
    panels = [
        metric_lines(rows.assign(depth=rows["layer"] / rows["top"]), str(metric), str(target), "depth", "run")
        for (target, metric), rows in table.groupby(["target", "metric"], sort=False)
    ]
    chart = Chart("Probes by relative depth", f"{RELATIVE_DEPTH} {counted(table)} test problems.", "probes", panels)
    yield ComparisonChart("Reading", chart, order=20)


def compare_with_accuracy(runs: Sequence[RunResults]) -> Iterator[ComparisonChart]:
    """Yields a chart of how well the first input is read against the model's accuracy, with a dot for each run."""
    points_by_title = defaultdict(list)
    for name, run in zip(run_names(runs), runs, strict=True):
        first_input = ReportedRun.of(run).inputs[0]
        accuracy = EvalMetrics.read(run.summary).accuracy
        probed = ProbeMetrics.read(run.summary, first_input)
        for closeness, estimate in (("within 1%", probed.aacc), ("exactly", probed.exact)):
            if accuracy and estimate:
                point = {"run": name, "accuracy": accuracy.value, **estimate.as_row()}
                points_by_title[f"{first_input} read {closeness}"].append(point)
    panels = [
        labelled_points(pd.DataFrame(points), title, "accuracy", "the model's accuracy", "run", title)
        for title, points in points_by_title.items()
        if len(points) > 1
    ]
    how_to_read = "One dot for each run, at its chosen layer. Probes improve with rows, so compare runs of one size."
    chart = Chart("Probe quality against accuracy", how_to_read, "", panels)
    yield ComparisonChart("Reading and accuracy", chart, order=30)


def probed_positions(run: ReportedRun) -> dict[str, Any]:
    """Returns the position at which each target's headline figures were read."""
    probes = run.tables.get("probes")
    if probes is None:
        return {}
    positions = probes[probes["home"]].groupby("target")["position"].first()
    return {f"where {target} is read": position for target, position in positions.items()}
