"""Compares the circuits of several runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from numlever.experiments.circuit.view.reported_circuit import circuits_of
from numlever.reporting.charts import Chart, counted, lines
from numlever.reporting.comparison import joined, run_names
from numlever.reporting.grids import heads_by_group
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.view import ComparisonChart
from numlever.reporting.words import listed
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


def compare_heads(runs: Sequence[RunResults]) -> Iterator[ComparisonChart]:
    """Yields a chart of the heads in the circuits of each model's runs. A head's number means nothing in another."""
    tables_by_model = defaultdict(list)
    for name, results in zip(run_names(runs), runs, strict=True):
        circuits = circuits_of(ReportedRun.of(results))
        for circuit in circuits:
            column = name if len(circuits) == 1 else f"{name}: {circuit.variable}"
            heads = circuit.members("head")[["site", "layer", "unit", "name"]]
            tables_by_model[_model_of(results)].append(heads.assign(run=name, circuit=column))
    for tables in tables_by_model.values():
        heads = pd.concat(tables, ignore_index=True)
        run_count = heads["run"].nunique()
        if run_count < 2:
            continue
        heads["shared"] = heads.groupby("site")["run"].transform("nunique").eq(run_count)
        shared_names = heads[heads["shared"]].sort_values(["layer", "unit"])["name"].unique()
        panel, order = heads_by_group(heads, "Heads that restore 90%", "circuit")
        how_to_read = (
            f"In blue are the heads that {listed(heads['run'].unique())} share: {listed(shared_names) or 'none'}. "
            f"{order} This has no control: numlever transfer tests whether tasks share more than chance gives."
        )
        yield ComparisonChart("Shared heads", Chart("The heads of each run", how_to_read, "components", [panel]), 59)


def _model_of(results: RunResults) -> tuple[str, str | None]:
    """Returns what two runs have in common if they used one model: its commit, in any dtype, or else its weights."""
    model = results.record["model"]
    if model["revision"] and model.get("by_name"):
        return model["name"], model["revision"]
    return "weights", model.get("fingerprint") or str(model.get("signature", results.folder))
