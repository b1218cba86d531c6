"""Draws the probes' further analyses: by position, digit by digit, as operands, and on other prompts."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from numlever.reporting.charts import LOG_FLOOR, Chart, counted, heat, lines, ranges
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.words import listed

METRICS = {
    "pearson": "Pearson correlation",
    "r2": "R²",
    "r2_within_length": "R² within one length",
    "mse": "mean squared error",
    "aacc": "within 1% (AAcc)",
    "exact": "every digit right",
    "accuracy": "accuracy",
    "auc": "AUC",
}


def seen_mark(table: pd.DataFrame) -> str:
    """Returns the words for a chart's title, if the table records that it scores values that occur in training."""
    return " (seen values)" if table["seen_values"].any() else ""


def scored_values(*tables: pd.DataFrame | None, by: str = "target") -> str:
    """Returns a sentence that names, by one of the tables' columns, the figures that score values seen in training."""
    seen = [table.loc[table["seen_values"], by] for table in tables if table is not None and seen_mark(table)]
    if not seen:
        return ""
    names = listed(dict.fromkeys(str(name) for column in seen for name in column))
    return f" For {names}, seen values are scored too, as too few test values are absent from training."


def analyses(part: ReportedRun, probes: pd.DataFrame) -> Iterator[Chart]:
    """Yields a chart for each further analysis that the run has."""
    tables = part.tables
    yield from _positions(part, probes)
    if "partial_numbers" in tables:
        yield _partial(tables["partial_numbers"])
    if "probed_arithmetic" in tables and tables["probed_arithmetic"]["n"].any():
        yield _arithmetic(tables["probed_arithmetic"])
    if "probe_transfer" in tables:
        yield _transfer(tables["probe_transfer"])


def _positions(part: ReportedRun, probes: pd.DataFrame) -> Iterator[Chart]:
    if part.is_arithmetic:
        caveat = "Before a number appears, only what the other operand gives away can be read."
    else:
        caveat = "Before a value appears, only what the text before it gives away can be read."
    for (target, kind), rows in probes.groupby(["target", "kind"], sort=False):
        if rows["position"].nunique() == 1 or kind == "circular":
            continue
        metric = {"digits": "exact", "class": "accuracy", "binary": "auc"}.get(str(kind), "mse")
        rows = rows[rows["metric"] == metric].sort_values("token", kind="stable")
        probe = rows[rows["arm"] == "probe"].reset_index(drop=True)
        control = rows[rows["arm"] == "control"].reset_index(drop=True)
        if metric == "mse":
            scale: dict[str, Any] = {
                "type": "log",
                "reverse": True,
                "domain": [max(probe["value"].min(), LOG_FLOOR), max(control["value"].max(), LOG_FLOOR)],
            }
            gap = probe[["layer", "position"]].assign(value=control["value"] - probe["value"])
            panels = [
                heat(probe, str(target), "position", "mean squared error", **scale),
                heat(control, "Control", "position", "mean squared error", **scale),
                heat(gap, "Control minus probe", "position", "difference in error", signed=True),
            ]
        else:
            panels = [heat(probe, str(target), "position", METRICS[metric], domain=[0, 1])]
        yield Chart(
            f"Where {target} can be read exactly" if kind == "digits" else f"Where {target} can be read",
            "One probe for each layer and position, with the prompt running down the rows. Brighter is better, "
            "and so is red. "
            f"{caveat} {counted(probe)} test problems.{scored_values(probe)}",
            "probes",
            panels,
        )


def _partial(table: pd.DataFrame) -> Chart:
    rows = table[table["arm"] == "probe"]
    scales: dict[str, dict] = {
        "aacc": {"domain": [0, 1]},
        "mse": {"type": "log", "reverse": True},
        "r2": {"signed": True, "most": 1},
        "pearson": {"signed": True, "most": 1},
    }
    return Chart(
        "The value of the digits so far",
        "At each digit of an eight-digit a, a probe reads log2 of the number up to there. Brighter is better, "
        f"and so is red; the controls are in the table. "
        f"{counted(rows)} test problems.{scored_values(rows, by='position')}",
        "partial_numbers",
        [
            heat(rows[rows["metric"] == metric], METRICS[metric], "position", METRICS[metric], **scale)
            for metric, scale in scales.items()
        ],
    )


def _arithmetic(table: pd.DataFrame) -> Chart:
    table = table.assign(source=table["source"].map({"probes": "from probed a and b", "model": "the model's answer"}))
    titles = {
        "log_mse": ("Typical error", "mean squared error of log2"),
        "margin": ("Worst error", "relative, capped at 1"),
    }
    return Chart(
        "Calculating with the probed numbers" + seen_mark(table),
        "The operation is applied, outside the model, to the two numbers that the probes read. Lower is better. "
        f"Both lines use the same {counted(table)} test problems: those with a parsed answer and, for the "
        "logarithms, no result at or below 0.",
        "probed_arithmetic",
        [
            lines(table[table["metric"] == metric], title, "layer", "source", unit, log="y")
            for metric, (title, unit) in titles.items()
        ],
    )


def _transfer(table: pd.DataFrame) -> Chart:
    shown = table[table["metric"].isin(["aacc", "exact"]) & (table["kind"] != "circular")]
    return Chart(
        "The saved probes on other prompts",
        f"Each operand's probe, unchanged, on another template and another operation. Where the prompts are "
        f"the same up to a, its probe has nothing new to face. {counted(shown)} problems."
        + scored_values(shown, by="condition"),
        "probe_transfer",
        [
            ranges(rows, f"{kind} probes", "condition", METRICS[rows["metric"].iloc[0]], series="target")
            for kind, rows in shown.groupby("kind", sort=False)
        ],
    )
