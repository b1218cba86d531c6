"""The evidence behind a circuit's diagram."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from numlever.experiments.circuit.metrics import FIRST_TOKEN
from numlever.experiments.circuit.view.carriers import KINDS, Carriers
from numlever.reporting.charts import Chart, Spec, counted, heat, lines, ranges
from numlever.reporting.reported_run import ReportedRun

MOST_BARS, MOST_HEADS, MOST_NEURONS = 8, 8, 3
_GAP = "share of the gap"
_LENS = {"top": "right token leads", "probability": "its probability", "metric": "the task's metric"}


def evidence(part: ReportedRun, circuits: Sequence[Carriers]) -> Iterator[Chart]:
    for draw in (_faithfulness, _rankings, _chained, _knock_out, _attention, _responses, _lens):
        yield from (figure for figure in draw(part, circuits) if figure.panels)


def _titled(circuit: Carriers, what: str) -> str:
    return f"{what} for {circuit.title}"


def _plural(kind: str) -> str:
    return f"{KINDS[kind][0].upper()}{KINDS[kind][1:]}s"


def _faithfulness(part: ReportedRun, circuits: Sequence[Carriers]) -> Iterator[Chart]:
    if (table := part.tables.get("faithfulness")) is None:
        return
    curves = ["top", "all but top", "random", "all but random"]
    table = table.assign(curve=pd.Categorical(table["curve"], curves))
    panels = [
        lines(
            rows, _titled(own, _plural(kind)), "size", "curve", _GAP, x_title="how many", controls=curves[2:], log="x"
        )
        for own in circuits
        for kind in KINDS
        if len(rows := table[table["variable"].eq(own.variable) & table["kind"].eq(kind)])
    ]
    how = (
        "So many components are patched together. If the top ones suffice, their line rises long before that of random "
        "ones. If they are needed, patching all but them restores little. "
        f"{counted(table)} pairs that the ranking never saw."
    )
    yield Chart("Faithfulness against size, beside random components", how, "faithfulness", panels, columns=3)


def _rankings(part: ReportedRun, circuits: Sequence[Carriers]) -> Iterator[Chart]:
    bars, grids = [], []
    for own, kind in ((own, kind) for own in circuits for kind in KINDS):
        if len(top := own.ranked(kind).dropna(subset="effect").head(MOST_BARS)):
            patched = top.assign(value=top["effect"], by="patched alone")
            guessed = top.assign(value=top["attribution"], by="attribution", low=np.nan, high=np.nan)
            both = pd.concat([patched, guessed])
            bars.append(ranges(both, _titled(own, _plural(kind)), "name", _GAP, series="by", share=False))
    for own in (own for own in circuits if len(own.ranked("head"))):
        table = own.ranked("head").rename(columns={"attribution": "value", "unit": "head"}).sort_values("head")
        title = _titled(own, "Heads")
        grids.append(heat(table[["layer", "head", "value"]], title, "head", "attribution", y_title="head", row=12))
    pairs = f"{max(own.components['n'].max() for own in circuits):,} training pairs"
    how = f"Attribution picks the leaders, and each is then patched alone. Their effects need not add up. {pairs}."
    yield Chart("The leading heads, MLPs and neurons", how, "components", bars, columns=3)
    yield Chart("Every head's attribution", f"As a share of the gap, on {pairs}.", "components", grids)


def _knock_out(part: ReportedRun, circuits: Sequence[Carriers]) -> Iterator[Chart]:
    panels = []
    for own in circuits:
        rows = [
            {"kind": f"{own.size(kind):,} {kind}{'s' * (own.size(kind) > 1)}", "which": which, **figure.as_row()}
            for kind, each in own.kinds.items()
            for which, figure in (("top", each.kept), ("random", each.kept_random))
            if figure
        ]
        if rows:
            panels.append(ranges(pd.DataFrame(rows), _titled(own, "Knock-out"), "kind", "answers kept", series="which"))
    how = (
        "The model answers freely, with those components held at their means. Only the problems that it had right "
        "count, or all if the task has a metric."
    )
    yield Chart("Knocking the circuit out", how, "knockout_answers", panels)


def _chained(part: ReportedRun, circuits: Sequence[Carriers]) -> Iterator[Chart]:
    panels = []
    for circuit in circuits:
        heads = circuit.kinds.get("head")
        if not (heads and heads.chained):
            continue
        figures = {
            "ordinary pairs": (heads.restored, heads.all_but, heads.random),
            "chained carries": (heads.chained, heads.chained_all_but, heads.chained_random),
        }
        rows = [
            {"pairs": pairs, "heads": which, **figure.as_row()}
            for pairs, shares in figures.items()
            for which, figure in zip(("top", "all but top", "random"), shares, strict=True)
            if figure
        ]
        panels.append(ranges(pd.DataFrame(rows), _titled(circuit, "Heads"), "pairs", _GAP, series="heads", share=False))
    how = (
        "In a chained pair the column below passes a carry on in both the problem and its donor, which differ only "
        "further down. A head that only fetches the column below restores nothing there."
    )
    yield Chart("The same heads on chained carries", how, "circuit_pairs", panels)


def _attention(part: ReportedRun, circuits: Sequence[Carriers]) -> Iterator[Chart]:
    panels = []
    drawn: set[tuple[str, str]] = set()
    for circuit in circuits:
        heads = circuit.leaders("head", MOST_HEADS)[["site", "name"]]
        table = heads.merge(circuit.attention, on="site")
        if not table["offset"].notna().any():
            titles = {"all": "", "right": ", where the token is right", "wrong": ", where it is wrong"}
            for which, rows in table.groupby("digits"):
                title = _titled(circuit, "Heads") + titles[str(which)]
                panels.append(ranges(rows, title, "name", "attention", series="input"))
            continue
        table = table[table["digits"] != "all"]
        sink = table[table["input"] == FIRST_TOKEN]
        table = table[table["input"] != FIRST_TOKEN].astype({"offset": int})
        names = [f"{name}, {which} digits" for which in ("right", "wrong") for name in table["input"].unique()]
        table = table.assign(line=pd.Categorical(table["input"] + ", " + table["digits"] + " digits", names))
        for name, rows in table.groupby("name", sort=False):
            if (key := (circuit.gap.setting["at"], str(name))) not in drawn:
                drawn.add(key)
                style = {"x_title": "column, from the one written", "controls": names[len(names) // 2 :], "share": True}
                panels.append(lines(rows, f"Head {name}", "offset", "line", "attention", **style))  # type: ignore[arg-type]
        if len(sink):
            panels.append(ranges(sink, _titled(circuit, "First token, heads"), "name", "attention", series="digits"))
    how = "A head's mean attention on each input, teacher-forced."
    if any(circuit.attention["input"].eq(FIRST_TOKEN).any() for circuit in circuits):
        how += " The first token is an attention sink: it is shown apart, and counts for no input."
    if drawn:
        how += (
            " At 0 is the input's digit in the column that is being written, and at −1 that in the column below. A "
            "digit is wrong if the model would have written another."
        )
    yield Chart("Where the leading heads look", how, "attention", panels)


def _responses(part: ReportedRun, circuits: Sequence[Carriers]) -> Iterator[Chart]:
    if (table := part.tables.get("neuron_responses")) is None:
        return
    table, inputs = table.rename(columns={"mean": "value"}), part.inputs if part.is_arithmetic else ["first", "second"]
    panels = [
        _response(rows, _titled(own, f"Neuron {neuron.name}"), own.title, inputs)
        for own in circuits
        for neuron in own.leaders("neuron", MOST_NEURONS * (2 if len(circuits) == 1 else 1)).itertuples()
        if len(rows := table[table["variable"].eq(own.variable) & table["site"].eq(neuron.site)])
    ]
    how = "A neuron's mean activation, teacher-forced." + any(table["by"] != "value") * (
        " It is drawn over the two digits of the column that is written, or of the column below if it varies more with"
        " those. A blank has no case."
    )
    yield Chart("What the leading neurons respond to", how, "neuron_responses", panels, columns=3)


def _response(rows: pd.DataFrame, title: str, variable: str, inputs: Sequence[str]) -> Spec:
    if len(grids := rows[rows["by"] != "value"]):
        by, own = max(grids.groupby("by"), key=lambda each: _spread(each[1]))
        own = own.astype({"first": int, "second": int}).sort_values("first", ascending=False)
        title += ", by this column" if by == "column" else f", by the {by}"
        return heat(own, title, "first", "activation", "second", y_title=inputs[0], x_title=inputs[1], row=13)
    if (numbers := pd.to_numeric(rows["level"], errors="coerce")).notna().all() and len(rows) > 2:
        own = rows.assign(level=numbers, low=np.nan, high=np.nan, line="mean")
        return lines(own, title, "level", "line", "activation", x_title=variable)
    return ranges(rows.nlargest(MOST_BARS, "n").assign(low=np.nan), title, "level", "activation", share=False)


def _spread(cells: pd.DataFrame) -> float:
    """The variance of the cells' means over all their cases."""
    return float(np.average((cells["value"] - np.average(cells["value"], weights=cells["n"])) ** 2, weights=cells["n"]))


def _lens(part: ReportedRun, circuits: Sequence[Carriers]) -> Iterator[Chart]:
    if (table := part.tables.get("logit_lens")) is None:
        return
    is_share = "metric" not in set(table["metric"])
    unit = "share of the answer's tokens" if is_share else "mean score"
    drawn = lines(table.assign(line=table["metric"].map(_LENS)), "Logit lens", "layer", "line", unit, share=is_share)
    how = (
        "Each layer's output goes straight through the model's last norm and unembedding, teacher-forced. A layer may "
        f"hold the answer in a form that this does not read. {counted(table)} test problems."
    )
    yield Chart("The logit lens", how, "logit_lens", [drawn])
