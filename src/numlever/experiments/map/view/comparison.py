"""Sets the maps of several runs side by side."""

from collections.abc import Iterator, Sequence
from typing import Any

from numlever.experiments.map.view.chart import FLOOR, labels_of
from numlever.reporting.charts import Chart, counted, lines
from numlever.reporting.comparison import RELATIVE_DEPTH, joined
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.view import ComparisonChart
from numlever.runs import RunResults


def compare_maps(runs: Sequence[RunResults]) -> Iterator[ComparisonChart]:
    """Yields a chart of how readable and how steerable each variable is in each run, by relative depth."""
    table = joined(runs, "map")
    if table.empty:
        return
    table = table[table["metric"].isin(["readable", "steerable"])]
    table = table.assign(depth=table["layer"] / table["top"])
    is_arithmetic = all(ReportedRun.of(run).is_arithmetic for run in runs)
    panels = []
    for variable, (title, *units) in labels_of(table["variable"], is_arithmetic).items():
        for metric, unit in zip(("readable", "steerable"), units, strict=True):
            rows = table[table["variable"].eq(variable) & table["metric"].eq(metric)]
            if rows["value"].notna().any():
                panels.append(lines(rows, f"{title}: {metric}", "depth", "run", unit, floor=FLOOR))
    how_to_read = f"{RELATIVE_DEPTH} {counted(table)} test cases in a point."
    chart = Chart("The map by relative depth", how_to_read, "map", panels, columns=2)
    yield ComparisonChart("Levers", chart, order=40)


def how_levers_are_judged(run: ReportedRun) -> dict[str, Any]:
    """Returns the procedure behind a map's levers, as two maps can be compared only if it is the same."""
    if "map" not in run.tables:
        return {}
    return {"how levers are judged": run.record.get("levers_judged", "by verdicts")}
