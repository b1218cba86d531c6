"""Compares the circuits of several runs."""

from collections.abc import Iterator, Sequence

from numlever.reporting.charts import Chart, counted, lines
from numlever.reporting.comparison import joined
from numlever.reporting.view import ComparisonChart
from numlever.runs import RunResults


def compare_faithfulness(runs: Sequence[RunResults]) -> Iterator[ComparisonChart]:
    """Yields a chart of how much of the gap each run's top heads and neurons restore, by their number."""
    table = joined(runs, "faithfulness")
    if table.empty:
        return
    table = table[table["curve"].eq("top") & table["kind"].ne("mlp")]
    panels = [
        lines(rows, f"{variable}: {kind}s", "size", "run", "share of the gap", x_title="how many", log="x")
        for (variable, kind), rows in table.groupby(["variable", "kind"])
    ]
    how_to_read = (
        f"The top components, patched together. {counted(table)} pairs. Each run's own report has the controls."
    )
    chart = Chart("Faithfulness against size", how_to_read, "faithfulness", panels)
    yield ComparisonChart("Circuit", chart, order=60)
