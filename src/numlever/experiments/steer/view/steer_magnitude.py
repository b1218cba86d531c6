"""Shows magnitude steering: the chosen settings, the curves over windows, and sample outputs."""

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
_CONTROLS = ("null", "random")


def answer(run: ReportedRun) -> Conclusion | None:
    """Returns the verdicts, which count only answers of unchanged length. The random direction has none."""
    by_name = MagnitudeMetrics.by_subject(run.summary)
    effects = {name: metrics.net_same_length or metrics.net for name, metrics in by_name}
    rows = direction_rows(run, "resize", "net_same_length", effects, "enlarges (net)")
    return Conclusion(standing(rows), [row for _, row in rows]) if rows else None


def findings(run: ReportedRun) -> Iterator[str]:
    by_name = dict(MagnitudeMetrics.by_subject(run.summary))
    for name, title in direction_titles(by_name).items():
        yield from _finding(title, by_name[name])
        if name == "magnitude":
            published = MagnitudeMetrics.read(run.summary, name, "paper_")
            if not _is_same(published.larger, by_name[name].larger):
                yield from _finding("With the strength of Zhu et al., it", published)
            yield from _finding("Set to read double, it", MagnitudeMetrics.read(run.summary, name, "set_"))


def _finding(subject: str, metrics: MagnitudeMetrics) -> Iterator[str]:
    """Yields the paragraph on one direction at one setting, if it was measured."""
    if not metrics.larger:
        return
    text = (
        f"{subject} makes {percent(metrics.larger)} of answers larger at {where(metrics.larger)}: "
        f"{bare(metrics.smaller)} smaller, {bare(metrics.unchanged)} unchanged, {bare(metrics.unparsed)} unparsed. "
        f"Reversed, it makes {bare(metrics.reversed_smaller)} smaller."
    )
    if metrics.on_target:
        text += f" {bare(metrics.on_target)} of answers about double."
    if strict := metrics.net_same_length:
        text += (
            f" Larger minus smaller is {bare(metrics.net)}, and {share(strict)} in answers of unchanged length"
            f"{at_best(strict)}; {bare(metrics.length_changed)} change length."
        )
    yield text + (verdict_sentence(strict) if strict else one_draw(metrics.net_over_random))


def _is_same(one: Estimate | None, other: Estimate | None) -> bool:
    return bool(one and other and one == other and one.setting == other.setting)


def figures(run: ReportedRun) -> Iterator[Chart]:
    tables = run.tables
    if "resizing" not in tables:
        return
    table = _labelled(tables["resizing"])
    tested = table[table["sweep"].eq("chosen") & table["metric"].isin(_OUTCOMES)]
    yield Chart(
        "On the test problems",
        "Each direction at the window and strength that were best on validation, at the best window for the strength "
        "of Zhu et al., and reversed. “Probed” strengths change what the probe reads by that much. Damage alone makes "
        f"about as many answers larger as smaller. {counted(tested)} problems.",
        "resizing",
        [
            ranges(rows, str(direction), "setting", "share of answers", series="metric")
            for direction, rows in tested.groupby("direction", sort=False)
        ],
    )
    yield from among_controls(run, "resize")
    windows = table[table["sweep"] == "windows"].sort_values(
        ["width", "scale", "strength"], ascending=[False, True, True]
    )
    yield Chart(
        "Every window that was tried",
        "For each strength, the share of answers that move the intended way (the success rate of Zhu et al.), and that "
        "share minus those that move the other way. The random direction is one draw, and gives no verdict. "
        f"{counted(windows[windows['metric'] == 'net'])} validation problems.",
        "resizing",
        [
            panel
            for (width, label), rows in windows.groupby(["width", "strength_label"], sort=False)
            for panel in _curves(rows, f"{width} layers, {label}", "layer", "first layer of the window")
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
            for (layer, label), rows in growing.groupby(["layer", "strength_label"], sort=False)
            for panel in _curves(rows, f"From layer {layer}, {label}", "width", "layers in the window")
        ],
    )
    if "resizing_answers" in tables:
        yield _samples(_labelled(tables["resizing_answers"].query("split == 'val'")))


def _samples(answers: pd.DataFrame) -> Chart:
    first = answers[answers["row"].isin(answers["row"].unique()[:3])].sort_values(["row", "layer"])
    return Chart(
        "Sample outputs",
        "The first validation problems, steered at an early window, the best one and a late one. The column plain has "
        "the clean run's answer.",
        "resizing_answers",
        rows=first.assign(text=first["text"].map(repr))[["problem", "plain", "direction", "setting", "text"]],
    )


def _labelled(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the table with a label for each row's strength, and one for its window and strength together."""
    labels = list(map(strength_label, table["strength"], table["scale"]))
    spans = zip(table["layer"], table["width"], labels, strict=True)
    settings = [f"{first}–{first + width - 1}, {label}" for first, width, label in spans]
    return table.assign(strength_label=labels, setting=settings)


def _curves(table: pd.DataFrame, title: str, x: str, x_title: str) -> list[Spec]:
    """Returns two panels: the share of answers that move the intended way, and that minus the opposite share."""
    net = table[table["metric"] == "net"]
    if table["strength"].iloc[0] > 0:
        intended = "larger"
        net_title = "larger minus smaller"
    else:
        intended = "smaller"
        net_title = "smaller minus larger"
        net = net.assign(value=-net["value"], low=-net["high"], high=-net["low"])
    moved = table[table["metric"] == intended]
    return [
        lines(moved, title, x, "direction", intended, x_title=x_title, controls=_CONTROLS, share=True),
        lines(net, title, x, "direction", net_title, x_title=x_title, controls=_CONTROLS, share=False),
    ]


TOPIC = Topic("resize", "Enlarging", "Can a direction make the answer larger?", answer, findings, figures, order=100)
