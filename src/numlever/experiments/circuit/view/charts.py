"""The charts that give the evidence behind a circuit's diagram."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import pandas as pd

from numlever.experiments.circuit.metrics import FIRST_TOKEN
from numlever.experiments.circuit.view.reported_circuit import KIND_NAMES, ReportedCircuit, capitalised, inflected
from numlever.reporting.charts import Chart, Spec, counted, heat, lines, ranges
from numlever.reporting.reported_run import ReportedRun

_MOST_BARS = 8
_MOST_HEADS = 8
_MOST_NEURONS = 3  # for each variable, and twice as many if there is only one
_GAP_UNIT = "share of the gap"
_LENS_LINES = {"top": "right token leads", "probability": "its probability", "metric": "the task's metric"}


def evidence_charts(run: ReportedRun, circuits: Sequence[ReportedCircuit]) -> Iterator[Chart]:
    """Yields each chart for which the run has something to draw."""
    charts = [
        *_faithfulness(run, circuits),
        *_rankings(circuits),
        *_positions(run, circuits),
        _chained(circuits),
        _ablation(circuits),
        _attention(circuits),
        *_neuron_responses(run, circuits),
        *_logit_lens(run),
    ]
    return (chart for chart in charts if chart.panels)


def _title(circuit: ReportedCircuit, subject: str) -> str:
    return f"{subject} for {circuit.title}"


def _kind_title(circuit: ReportedCircuit, kind: str) -> str:
    return _title(circuit, f"{capitalised(KIND_NAMES[kind])}s")


def _faithfulness(run: ReportedRun, circuits: Sequence[ReportedCircuit]) -> Iterator[Chart]:
    if "faithfulness" not in run.tables:
        return
    controls = ["random", "all but random"]
    table = run.tables["faithfulness"]
    table = table.assign(curve=pd.Categorical(table["curve"], ["top", "all but top", *controls]))
    panels = []
    for circuit, kind in product(circuits, KIND_NAMES):
        rows = table[table["variable"].eq(circuit.variable) & table["kind"].eq(kind)]
        if len(rows):
            title = _kind_title(circuit, kind)
            panels.append(
                lines(rows, title, "size", "curve", _GAP_UNIT, x_title="how many", controls=controls, log="x")
            )
    how_to_read = (
        "So many components are patched together. If the top ones suffice, their line rises long before that of random "
        "ones. If they are needed, patching all but them restores little. "
        f"{counted(table)} pairs that the ranking never saw."
    )
    yield Chart("Faithfulness against size, beside random components", how_to_read, "faithfulness", panels, columns=3)


def _rankings(circuits: Sequence[ReportedCircuit]) -> Iterator[Chart]:
    pairs = f"{max(circuit.components['n'].max() for circuit in circuits):,} training pairs"
    bars = []
    for circuit, kind in product(circuits, KIND_NAMES):
        leaders = circuit.ranked(kind).dropna(subset="effect").head(_MOST_BARS)
        if len(leaders):
            patched = leaders.assign(value=leaders["effect"], by="patched alone")
            attributed = leaders.assign(value=leaders["attribution"], by="attribution", low=np.nan, high=np.nan)
            rows = pd.concat([patched, attributed])
            bars.append(ranges(rows, _kind_title(circuit, kind), "name", _GAP_UNIT, series="by", share=False))
    how_to_read = (
        f"Attribution picks the leaders, and each is then patched alone. Their effects need not add up. {pairs}."
    )
    yield Chart("The leading heads, MLPs and neurons", how_to_read, "components", bars, columns=3)

    grids = []
    for circuit in circuits:
        heads = circuit.ranked("head").rename(columns={"attribution": "value", "unit": "head"}).sort_values("head")
        if len(heads):
            rows = heads[["layer", "head", "value"]]
            grids.append(
                heat(rows, _title(circuit, "Heads"), "head", "attribution", y_title="head", row=12, signed=True)
            )
    yield Chart("Every head's attribution", f"As a share of the gap, on {pairs}.", "components", grids)


def _positions(run: ReportedRun, circuits: Sequence[ReportedCircuit]) -> Iterator[Chart]:
    if "component_positions" not in run.tables:
        return
    table = run.tables["component_positions"]
    panels = []
    for circuit, kind in product(circuits, KIND_NAMES):
        rows = table[table["variable"].eq(circuit.variable) & table["kind"].eq(kind)]
        if len(rows):
            cells = rows.groupby(["index", "position", "layer"], as_index=False).agg(value=("attribution", "sum"))
            first_token = cells.loc[cells["value"].ne(0), "index"].min()  # Before it, the two prompts agree.
            cells = cells[cells["index"] >= first_token]
            panels.append(heat(cells, _kind_title(circuit, kind), "position", "attribution", row=13, signed=True))
    how_to_read = "As a share of the gap, summed over a layer's heads. The prompt runs down the rows."
    yield Chart("Attribution by layer and position", how_to_read, "component_positions", panels)


def _ablation(circuits: Sequence[ReportedCircuit]) -> Chart:
    panels = []
    for circuit in circuits:
        rows = []
        for kind, metrics in circuit.kinds.items():
            size = circuit.size(kind)
            for which, figure in (("top", metrics.kept), ("random", metrics.kept_random)):
                if figure:
                    rows.append({"kind": f"{size:,} {inflected(kind, size)}", "which": which, **figure.as_row()})
        if rows:
            title = _title(circuit, "Ablation")
            panels.append(ranges(pd.DataFrame(rows), title, "kind", "answers kept", series="which"))
    how_to_read = (
        "The model answers freely, with those components held at their means. Only the problems that it had right "
        "count, or all if the task has a metric."
    )
    return Chart("Mean-ablating the circuit", how_to_read, "knockout_answers", panels)


def _chained(circuits: Sequence[ReportedCircuit]) -> Chart:
    panels = []
    for circuit in circuits:
        heads = circuit.kinds.get("head")
        if not (heads and heads.chained):
            continue
        shares_by_pairs = {
            "ordinary pairs": (heads.restored, heads.all_but, heads.random),
            "chained carries": (heads.chained, heads.chained_all_but, heads.chained_random),
        }
        rows = [
            {"pairs": pairs, "heads": which, **figure.as_row()}
            for pairs, shares in shares_by_pairs.items()
            for which, figure in zip(("top", "all but top", "random"), shares, strict=True)
            if figure
        ]
        title = _title(circuit, "Heads")
        panels.append(ranges(pd.DataFrame(rows), title, "pairs", _GAP_UNIT, series="heads", share=False))
    how_to_read = (
        "In a chained pair the column below passes a carry on in both the problem and its donor, which differ only "
        "further down. A head that only fetches the column below restores nothing there."
    )
    return Chart("The same heads on chained carries", how_to_read, "circuit_pairs", panels)


def _attention(circuits: Sequence[ReportedCircuit]) -> Chart:
    panels: list[Spec] = []
    drawn_heads: set[tuple[str, str]] = set()  # A head that leads for two variables at one position is drawn once.
    for circuit in circuits:
        heads = circuit.leaders("head", _MOST_HEADS)[["site", "name"]]
        table = heads.merge(circuit.attention, on="site")
        if not table["offset"].notna().any():
            panels += _attention_by_input(circuit, table)
            continue
        table = table[table["digits"] != "all"]
        for name, panel in _attention_by_column(table[table["input"] != FIRST_TOKEN]):
            head = (circuit.gap.setting["at"], name)
            if head not in drawn_heads:
                drawn_heads.add(head)
                panels.append(panel)
        sink = table[table["input"] == FIRST_TOKEN]
        if len(sink):
            panels.append(ranges(sink, _title(circuit, "First token, heads"), "name", "attention", series="digits"))

    how_to_read = "A head's mean attention on each input, teacher-forced."
    if not any(circuit.credits_sink_to_inputs for circuit in circuits):
        how_to_read += " The first token is an attention sink: it is shown apart, and counts for no input."
    if drawn_heads:
        how_to_read += (
            " At 0 is the input's digit in the column that is being written, and at −1 that in the column below. A "
            "digit is wrong if the model would have written another."
        )
    return Chart("What the leading heads attend to", how_to_read, "attention", panels)


def _attention_by_input(circuit: ReportedCircuit, table: pd.DataFrame) -> Iterator[Spec]:
    """Yields panels of the heads' attention to whole inputs: at all steps, and at right and wrong ones apart."""
    endings = {"all": "", "right": ", where the token is right", "wrong": ", where it is wrong"}
    for which, rows in table.groupby("digits"):
        yield ranges(rows, _title(circuit, "Heads") + endings[str(which)], "name", "attention", series="input")


def _attention_by_column(table: pd.DataFrame) -> Iterator[tuple[str, Spec]]:
    """Yields each head's name, and a panel of its attention to the inputs' digits by their column."""
    inputs = table["input"].unique()
    right_lines = [f"{name}, right digits" for name in inputs]
    wrong_lines = [f"{name}, wrong digits" for name in inputs]
    line = pd.Categorical(table["input"] + ", " + table["digits"] + " digits", right_lines + wrong_lines)
    table = table.astype({"offset": int}).assign(line=line)
    x_title = "column, from the one written"
    for name, rows in table.groupby("name", sort=False):
        title = f"Head {name}"
        panel = lines(rows, title, "offset", "line", "attention", x_title=x_title, controls=wrong_lines, share=True)
        yield str(name), panel


def _neuron_responses(run: ReportedRun, circuits: Sequence[ReportedCircuit]) -> Iterator[Chart]:
    if "neuron_responses" not in run.tables:
        return
    table = run.tables["neuron_responses"].rename(columns={"mean": "value"})
    operands = run.inputs if run.is_arithmetic else ["first", "second"]
    most = 2 * _MOST_NEURONS if len(circuits) == 1 else _MOST_NEURONS
    panels = []
    for circuit in circuits:
        for neuron in circuit.leaders("neuron", most).itertuples():
            rows = table[table["variable"].eq(circuit.variable) & table["site"].eq(neuron.site)]
            if len(rows):
                panels.append(_response_panel(rows, _title(circuit, f"Neuron {neuron.name}"), circuit.title, operands))
    how_to_read = "A neuron's mean activation, teacher-forced."
    if any(table["by"] != "value"):
        how_to_read += (
            " It is drawn over the two digits of the column that is written, or of the column below if it varies more "
            "with those. A blank has no case."
        )
    yield Chart("What the leading neurons respond to", how_to_read, "neuron_responses", panels, columns=3)


def _response_panel(rows: pd.DataFrame, title: str, variable: str, operands: Sequence[str]) -> Spec:
    """Returns one neuron's panel: over the operands' digits if it has those, and else over the variable's values."""
    by_digits = rows[rows["by"] != "value"]
    if len(by_digits):
        by, grid = max(by_digits.groupby("by"), key=lambda group: _variance_of_means(group[1]))
        grid = grid.astype({"first": int, "second": int}).sort_values("first", ascending=False)
        title += ", by this column" if by == "column" else f", by the {by}"
        return heat(
            grid, title, "first", "activation", "second", y_title=operands[0], x_title=operands[1], row=13, signed=True
        )
    levels = pd.to_numeric(rows["level"], errors="coerce")
    if levels.notna().all() and len(rows) > 2:
        curve = rows.assign(level=levels, low=np.nan, high=np.nan, line="mean")
        return lines(curve, title, "level", "line", "activation", x_title=variable)
    return ranges(rows.nlargest(_MOST_BARS, "n").assign(low=np.nan), title, "level", "activation", share=False)


def _variance_of_means(cells: pd.DataFrame) -> float:
    """Returns the variance of the cells' means, each weighted by its number of cases."""
    mean = np.average(cells["value"], weights=cells["n"])
    return float(np.average((cells["value"] - mean) ** 2, weights=cells["n"]))


def _logit_lens(run: ReportedRun) -> Iterator[Chart]:
    if "logit_lens" not in run.tables:
        return
    table = run.tables["logit_lens"]
    is_share = "metric" not in set(table["metric"])
    unit = "share of the answer's tokens" if is_share else "mean score"
    rows = table.assign(line=table["metric"].map(_LENS_LINES))
    panel = lines(rows, "Logit lens", "layer", "line", unit, share=is_share)
    how_to_read = (
        "Each layer's output goes straight through the model's last norm and unembedding, teacher-forced. A layer may "
        f"hold the answer in a form that this does not read. {counted(table)} test problems."
    )
    yield Chart("The logit lens", how_to_read, "logit_lens", [panel])
