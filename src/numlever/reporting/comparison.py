"""Several runs side by side."""

from collections.abc import Iterator, Sequence

import pandas as pd

from numlever.reporting.charts import Figure, Section, labelled_points, lines
from numlever.reporting.map_chart import FLOOR, ROWS
from numlever.reporting.sections.probes import metric_lines
from numlever.reporting.words import number
from numlever.runs import Results


def run_names(runs: Sequence[Results]) -> list[str]:
    """The models' names if they tell the runs apart, else the folders'."""
    for names in (
        [run.record["model"]["name"].rstrip("/").rpartition("/")[2] for run in runs],
        [run.folder.resolve().name for run in runs],
    ):
        if len(set(names)) == len(names):
            return names
    return [f"{index + 1}: {run.folder.resolve().name}" for index, run in enumerate(runs)]


def differences(runs: Sequence[Results]) -> list[str]:
    """Warnings about what differs beside the model."""
    records = [
        run.record["settings"] | {"dtype": run.record["dtype"], "problems": run.record["problems"]} for run in runs
    ]
    shared = [
        name
        for name in records[0]
        if name not in ("revision", "ray", "workers") and all(name in record for record in records)
    ]
    return [
        f"The runs differ in {name}: "
        + "; ".join(f"{record[name]} in {run}" for record, run in zip(records, run_names(runs), strict=True))
        + "."
        for name in shared
        if any(record[name] != records[0][name] for record in records)
    ]


def joined(runs: Sequence[Results], table: str) -> pd.DataFrame:
    """One table from every run that has it, with the run's name and its top layer."""
    parts = [
        run.tables[table].assign(run=name, top=max(run.record["model"]["layers"] - 1, 1))
        for name, run in zip(run_names(runs), runs, strict=True)
        if table in run.tables
    ]
    if not parts:
        return pd.DataFrame()
    return pd.concat(parts, ignore_index=True).astype({"run": pd.CategoricalDtype(run_names(runs))})


def comparison_sections(runs: Sequence[Results]) -> Iterator[Section]:
    named = dict(zip(run_names(runs), runs, strict=True))
    figures = []
    if not (outcomes := joined(runs, "outcomes")).empty:
        panels = [
            lines(own, str(op), "digits", "run", "accuracy", share=True)
            for op, own in outcomes[outcomes["metric"] == "right"].groupby("op")
        ]
        figures.append(Figure("Accuracy by length", "All of each run's problems count.", "outcomes", panels))
    if not (probes := joined(runs, "probes")).empty:
        probes = probes[probes["home"] & probes["arm"].eq("probe") & probes["kind"].ne("circular")]
        probes = probes[probes["metric"].isin(["r2_within_length", "aacc", "exact", "auc", "accuracy"])]
        panels = [
            metric_lines(own.assign(depth=own["layer"] / own["top"]), str(metric), str(target), "depth", "run")
            for (target, metric), own in probes.groupby(["target", "metric"], sort=False)
        ]
        how = "Depth runs from the first block (0) to the last (1). Each run's own report has the controls."
        figures.append(Figure("Probes by relative depth", how, "probes", panels))
    figures += _quality_against_accuracy(named)
    figures += _levers(runs)
    yield Section("Across the runs", figures)

    names = dict.fromkeys(name for run in runs for name in run.summary)
    cells = {
        label: [number(f) if (f := run.summary.get(name)) and f["value"] is not None else "" for name in names]
        for label, run in named.items()
    }
    how = "Each run's summary.json, with 95% intervals. A gap is a figure that the run did not or could not measure."
    yield Section("Headline figures", [Figure("", how, "", rows=pd.DataFrame({"figure": list(names), **cells}))])


def _levers(runs: Sequence[Results]) -> Iterator[Figure]:
    how = "Depth runs from the first block (0) to the last (1). Each run's own report has the controls."
    if not (table := joined(runs, "map")).empty:
        table = table[table["metric"].isin(["readable", "steerable"])].assign(depth=lambda t: t["layer"] / t["top"])
        panels = [
            lines(own, f"{title}: {arm}", "depth", "run", unit, floor=FLOOR)
            for name, (title, *units) in ROWS.items()
            for arm, unit in zip(("readable", "steerable"), units, strict=True)
            if (own := table[table["variable"].eq(name) & table["metric"].eq(arm)])["value"].notna().any()
        ]
        yield Figure("The map by relative depth", how, "map", panels)
    if not (table := joined(runs, "patch")).empty:
        table = table[table["metric"] == "median_effect"].assign(depth=lambda t: t["layer"] / t["top"])
        panels = [
            lines(own, str(position), "depth", "run", "median effect")
            for position, own in table.dropna(subset="value").groupby("position", sort=False)
        ]
        yield Figure("Patching by relative depth", how, "patch", panels)


def _quality_against_accuracy(named: dict[str, Results]) -> Iterator[Figure]:
    panels = []
    for figure, title in (("probe.a.aacc", "a read within 1%"), ("probe.a.exact", "a read exactly")):
        points = [
            {"run": name, "accuracy": run.summary["eval.accuracy"]["value"], **run.summary[figure]}
            for name, run in named.items()
            if "eval.accuracy" in run.summary and run.summary.get(figure, {}).get("value") is not None
        ]
        if len(points) > 1:
            panels.append(
                labelled_points(pd.DataFrame(points), title, "accuracy", "the model's accuracy", "run", title)
            )
    if panels:
        how = "One dot for each run, at its chosen layer. Probes improve with rows, so compare runs of one size."
        yield Figure("Probe quality against accuracy", how, "", panels)
