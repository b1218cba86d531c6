"""Magnitude steering: the chosen settings, the curves over windows, and sample outputs."""

from collections.abc import Iterator

import pandas as pd

from numlever.experiments.steer.metrics import MagnitudeMetrics
from numlever.experiments.steer.view.controls import among_controls, direction_rows, verdict_sentence
from numlever.experiments.steer.view.words import direction_titles
from numlever.metrics import Estimate
from numlever.reporting.charts import Chart, Spec, counted, lines, ranges
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, standing
from numlever.reporting.words import at_best, bare, one_draw, percent, share, strength_label, where

_OUTCOMES = ["larger", "smaller", "unchanged", "unparsed"]


def answer(part: ReportedRun) -> Conclusion | None:
    found = {name: own.net_same_length or own.net for name, own in MagnitudeMetrics.by_subject(part.summary)}
    rows = direction_rows(part, "resize", "net_same_length", found, "enlarges (net)")
    return Conclusion(standing(rows), [row for _, row in rows]) if rows else None


def findings(part: ReportedRun) -> Iterator[str]:
    found = dict(MagnitudeMetrics.by_subject(part.summary))
    for name, title in direction_titles(found).items():
        leads = {title: found[name]}
        if name == "magnitude":
            paper = MagnitudeMetrics.read(part.summary, name, "paper_")
            if not _is_same(paper.larger, found[name].larger):
                leads["With the paper's strength, it"] = paper
            leads["Set to read double, it"] = MagnitudeMetrics.read(part.summary, name, "set_")
        for lead, own in leads.items():
            if own.larger:
                text = (
                    f"{lead} makes {percent(own.larger)} of answers larger at {where(own.larger)}: "
                    f"{bare(own.smaller)} smaller, {bare(own.unchanged)} unchanged, {bare(own.unparsed)} unparsed. "
                    f"Reversed, it makes {bare(own.reversed_smaller)} smaller."
                )
                if own.on_target:
                    text += f" {bare(own.on_target)} of answers about double."
                if same := own.net_same_length:
                    text += (
                        f" Larger minus smaller is {bare(own.net)}, and {share(same)} in answers of unchanged length"
                        f"{at_best(same)}; {bare(own.length_changed)} change length."
                    )
                yield text + (verdict_sentence(same) if same else one_draw(own.net_over_random))


def _is_same(one: Estimate | None, other: Estimate | None) -> bool:
    return bool(one and other and one == other and one.setting == other.setting)


def figures(part: ReportedRun) -> Iterator[Chart]:
    tables = part.tables
    if "resizing" not in tables:
        return
    table = _labelled(tables["resizing"])
    tested = table[table["sweep"].eq("chosen") & table["metric"].isin(_OUTCOMES)]
    yield Chart(
        "On the test problems",
        "Each direction at the window and strength that were best on validation, at the best window for the paper's "
        "strength, and reversed. “Probed” strengths change what the probe reads by that much. Damage alone makes "
        f"about as many answers larger as smaller. {counted(tested)} problems.",
        "resizing",
        [
            ranges(own, str(direction), "setting", "share of answers", series="metric")
            for direction, own in tested.groupby("direction", sort=False)
        ],
    )
    yield from among_controls(part, "resize")
    windows = table[table["sweep"] == "windows"].sort_values(
        ["width", "scale", "strength"], ascending=[False, True, True]
    )
    yield Chart(
        "Every window that was tried",
        "For each strength, the share of answers that move the intended way (the paper's success rate), and that share "
        "minus those that move the other way. The random direction is one draw, and gives no verdict. "
        f"{counted(windows[windows['metric'] == 'net'])} validation problems.",
        "resizing",
        [
            panel
            for (width, label), own in windows.groupby(["width", "strength_label"], sort=False)
            for panel in _curves(own, f"{width} layers, {label}", "layer", "first layer of the window")
        ],
    )
    growing = table[table["sweep"] == "growing"]
    yield Chart(
        "Windows that grow",
        "The window starts where the best one does and takes in more and more layers. "
        f"{counted(growing[growing['metric'] == 'net'])} validation problems.",
        "resizing",
        [
            panel
            for (layer, label), own in growing.groupby(["layer", "strength_label"], sort=False)
            for panel in _curves(own, f"From layer {layer}, {label}", "width", "layers in the window")
        ],
    )
    if "resizing_answers" in tables:
        yield _samples(_labelled(tables["resizing_answers"].query("split == 'val'")))


def _samples(answers: pd.DataFrame) -> Chart:
    first = answers[answers["row"].isin(answers["row"].unique()[:3])].sort_values(["row", "layer"])
    return Chart(
        "Sample outputs",
        "The first validation problems, steered at an early window, the best one and a late one.",
        "resizing_answers",
        rows=first.assign(text=first["text"].map(repr))[["problem", "plain", "direction", "setting", "text"]],
    )


def _labelled(table: pd.DataFrame) -> pd.DataFrame:
    labels = list(map(strength_label, table["strength"], table["scale"]))
    spans = zip(table["layer"], table["width"], labels, strict=True)
    settings = [f"{first}–{first + width - 1}, {label}" for first, width, label in spans]
    return table.assign(strength_label=labels, setting=settings)


def _curves(own: pd.DataFrame, title: str, x: str, x_title: str) -> list[Spec]:
    way, other = ("larger", "smaller") if own["strength"].iloc[0] > 0 else ("smaller", "larger")
    net = own[own["metric"] == "net"]
    if way == "smaller":
        net = net.assign(value=-net["value"], low=-net["high"], high=-net["low"])
    return [
        lines(
            shown,
            title,
            x,
            "direction",
            y_title,
            x_title=x_title,
            controls=("null", "random"),
            share=shown is not net,
        )
        for shown, y_title in ((own[own["metric"] == way], way), (net, f"{way} minus {other}"))
    ]


TOPIC = Topic("resize", "Enlarging", "Can a direction make the answer larger?", answer, findings, figures, order=100)
