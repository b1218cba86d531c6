"""Draws the probes by layer and by length, with their controls."""

from collections.abc import Iterator

import pandas as pd

from numlever.experiments.probe.view.analyses import METRICS, analyses, scored_values, seen_mark
from numlever.experiments.probe.view.words import probe_subject, target_title
from numlever.reporting.charts import Chart, Spec, counted, lines, scatter
from numlever.reporting.reported_run import ReportedRun

_HEADLINES = {"magnitude": "r2", "number": "r2", "digits": "exact", "class": "accuracy", "binary": "auc"}
_SHARES = ("aacc", "exact", "accuracy")
_CONTROLS = ("control", "baseline", "length only", "shuffled labels", "problem only", "constant guess")


def figures(part: ReportedRun) -> Iterator[Chart]:
    """Yields the probes' charts, beginning with the one that shows every target by layer."""
    tables = part.tables
    if "probes" not in tables:
        return
    probes = tables["probes"]
    if not part.has_lengths:
        probes = probes.replace({"arm": {"length only": "constant guess"}})
    home = probes[probes["home"]]
    yield _headlines(home)
    numbers = home[home["kind"].isin(["magnitude", "number"])]
    for target, rows in numbers.groupby("target", sort=False):
        yield _by_layer(part, str(target), rows)
    if "probe_predictions" in tables:
        yield _predictions(tables["probe_predictions"])
    yield from _exact(part, home[home["kind"].isin(["digits", "circular"])])
    yield from _labels(part, home[home["kind"].isin(["binary", "class"])])
    yield from analyses(part, probes)


def metric_lines(table: pd.DataFrame, metric: str, title: str, x: str = "layer", series: str = "arm") -> Spec:
    """Returns a panel of one metric, with a line for each series and the controls in grey."""
    return lines(
        table[table["metric"] == metric],
        title,
        x,
        series,
        METRICS[metric],
        controls=_CONTROLS,
        share=metric in _SHARES,
        log="y" if metric == "mse" else "",
        floor=-0.5 if metric.startswith("r2") else None,
    )


def _place(table: pd.DataFrame) -> str:
    position = table["position"].iloc[0]
    return "the last prompt token" if position == "last" else position


def _headlines(home: pd.DataFrame) -> Chart:
    home = home.assign(arm=home["arm"].replace({"length only": "baseline", "constant guess": "baseline"}))
    home = home[home["arm"].isin(["probe", "control", "baseline", "problem only"])]
    panels = [
        metric_lines(rows, _HEADLINES[str(kind)], probe_subject(str(target), str(kind)) + seen_mark(rows))
        for (target, kind), rows in home.groupby(["target", "kind"], sort=False)
        if kind in _HEADLINES
    ]
    return Chart(
        "What a probe reads at each layer",
        "The control is the same probe, fitted to values that are not the problem's. The baseline sees no hidden "
        "state, and nor does “problem only”. A probe has found something only where it lies above the grey lines.",
        "probes",
        panels,
    )


def _by_layer(part: ReportedRun, target: str, rows: pd.DataFrame) -> Chart:
    unit = "log2 of " if rows["kind"].iloc[0] == "magnitude" else ""
    rows = rows.assign(arm=rows["arm"].replace({"probe": "linear probe", "mlp": "MLP probe"}))
    values = rows.set_index(["arm", "layer", "metric"])["value"].unstack()
    one_length = (values["r2"] - values["r2_within_length"]).abs().max() < 1e-9
    metrics = [name for name in METRICS if name in values and not (one_length and name == "r2_within_length")]
    if part.has_lengths:
        controls = (
            "value of the same length, which this prompt does not show; “length only” guesses from the digit count"
        )
    else:
        controls = "value, which this prompt does not show; the constant guess is the training mean"
    how_to_read = f"The control is fitted to another problem's {controls}. "
    how_to_read += "A probe has found something only where it beats the grey lines. "
    if one_length and part.has_lengths:
        how_to_read += "All problems have one length, so R² is also R² within one length. "
    how_to_read += f"R² under −0.5 is drawn at −0.5. {counted(rows)} test problems.{scored_values(rows)}"
    return Chart(
        f"Reading {unit}{target} at {_place(rows)}",
        how_to_read,
        "probes",
        [metric_lines(rows, metric, METRICS[metric].capitalize().replace("aacc", "AAcc")) for metric in metrics],
    )


def _predictions(table: pd.DataFrame) -> Chart:
    panels = []
    for target, rows in table.groupby("target", sort=False):
        layers = sorted(rows["layer"].unique())
        unit = " (log2)" if rows["kind"].iloc[0] == "magnitude" else ""
        for layer in dict.fromkeys([layers[0], layers[len(layers) // 3], layers[max(len(layers) - 2, 0)]]):
            points = rows[rows["layer"] == layer].head(1000)
            panels.append(scatter(points, f"{target}, layer {layer}", "true", "read", unit))
    how_to_read = "One dot for each test problem (at most 1,000), at an early, a middle and a late layer."
    return Chart(
        "Read against true",
        f"{how_to_read} A perfect probe would lie on the dashed line.{scored_values(table)}",
        "probe_predictions",
        panels,
    )


def _exact(part: ReportedRun, table: pd.DataFrame) -> Iterator[Chart]:
    if table.empty:
        return
    table = table[table["arm"].eq("probe") | (table["arm"].eq("control") & table["kind"].eq("digits"))]
    table = table.assign(arm=table["kind"].where(table["arm"] == "probe", "control"))
    panels = [
        metric_lines(rows, "exact", f"{target} at {_place(rows)}")
        for target, rows in table.groupby("target", sort=False)
    ]
    by_length = part.tables.get("probe_by_length")
    exact_by_length = None if by_length is None else by_length[by_length["metric"] == "exact"]
    if exact_by_length is not None and exact_by_length["digits"].nunique() > 1:
        for target, rows in exact_by_length.groupby("target", sort=False):
            panels.append(metric_lines(rows, "exact", f"{target} by length, at the chosen layer", "digits", "kind"))
    yield Chart(
        f"Reading an {'operand' if part.is_arithmetic else 'integer'} exactly",
        "One ten-way probe for each digit, or one that reads it as an angle. A number counts only if every digit is "
        "right. With mixed lengths, one probe serves all; “one length” is a probe and a layer for that length alone. "
        f"{counted(table)} test problems.{scored_values(table, exact_by_length)}",
        "probes",
        panels,
    )


def _labels(part: ReportedRun, table: pd.DataFrame) -> Iterator[Chart]:
    for (target, kind), rows in table.groupby(["target", "kind"], sort=False):
        rows = rows.assign(arm=rows["arm"].replace({"probe": "held out", "control": "shuffled labels"}))
        held_out = counted(rows[rows["arm"] == "held out"])
        if kind == "class":
            if part.has_lengths:
                how_to_read = "“Length only” always guesses the commonest training class at that length."
            else:
                how_to_read = "The constant guess is the commonest training class."
            panel = metric_lines(rows, "accuracy", "Accuracy")
        else:
            shuffled = "Labels are shuffled within each length, so with several lengths that control lies above 0.5. "
            seen = "the digits and carries" if part.is_arithmetic else "the problem's own values"
            how_to_read = (
                "“In sample” scores a probe on its own training rows, and shows only how well it can memorise. "
                f"“Problem only” sees {seen}, and no hidden state."
            )
            if part.has_lengths:
                how_to_read = shuffled + how_to_read
            shown = rows[~rows["arm"].isin(["length only", "constant guess"])]
            panel = metric_lines(shown, "auc", "Area under the ROC curve")
        title = target_title(part, str(target))
        subject = title if title == target else title[0].lower() + title[1:]
        yield Chart(
            f"Reading {subject}, at {_place(rows)}",
            f"{how_to_read} {held_out} test problems.{scored_values(rows)}",
            "probes",
            [panel],
        )
