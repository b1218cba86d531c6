"""The report's section on magnitude steering: the chosen settings, the curves over windows, and sample outputs.

A window is the `width` consecutive layers, from `layer` on, at which a direction is added. The direction "magnitude"
is the weights of a probe for the size of the model's answer. `experiments/steer/steer_magnitude.py` writes the data.
"""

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
_CONTROLS = ("null", "random")  # "null" stretches each activation along its own direction.


def answer(run: ReportedRun) -> Conclusion | None:
    """Returns the answer to the topic's question: which directions beat their random controls, with a row for each.

    The verdicts count only answers with unchanged sign and number of digits. The random direction has no verdict.
    """
    by_direction = MagnitudeMetrics.by_subject(run.summary)
    # A metric that was not measured is None, so `or` does not skip a value of 0.
    effects = {name: metrics.net_same_length or metrics.net for name, metrics in by_direction}
    rows = direction_rows(run, "resize", "net_same_length", effects, "enlarges (net)")
    return Conclusion(standing(rows), [row for _, row in rows]) if rows else None


def findings(run: ReportedRun) -> Iterator[str]:
    """Yields a paragraph for each direction, and for "magnitude" at the published and the doubling strength too."""
    by_direction = dict(MagnitudeMetrics.by_subject(run.summary))
    for name, title in direction_titles(by_direction).items():
        yield from _finding(title, by_direction[name])
        if name == "magnitude":
            published = MagnitudeMetrics.read(run.summary, name, "paper_")
            if not _is_same(published.larger, by_direction[name].larger):
                yield from _finding("With the strength of Zhu et al., it", published)
            yield from _finding(
                "With the step that doubles each layer's reading, it", MagnitudeMetrics.read(run.summary, name, "set_")
            )


def _finding(subject: str, metrics: MagnitudeMetrics) -> Iterator[str]:
    """Yields the paragraph on one direction at one setting, if it was measured. `subject` begins its first sentence.

    `bare` prints a value alone, `share` adds its interval, and `percent` its count too. `where` and `at_best` name its
    layers and strength. `one_draw` gives the lead over a single random direction, which is too few for a verdict.
    """
    if not metrics.larger:
        return
    text = (
        f"{subject} makes {percent(metrics.larger)} of answers larger at {where(metrics.larger)}: "
        f"{bare(metrics.smaller)} smaller, {bare(metrics.unchanged)} unchanged, {bare(metrics.unparsed)} unparsed. "
        f"Reversed, it makes {bare(metrics.reversed_smaller)} smaller."
    )
    if metrics.on_target:
        text += f" {bare(metrics.on_target)} of answers about double."
    if same_length := metrics.net_same_length:
        text += (
            f" Larger minus smaller is {bare(metrics.net)}, and {share(same_length)} in answers of unchanged length"
            f"{at_best(same_length)}; {bare(metrics.length_changed)} change length."
        )
    yield text + (verdict_sentence(same_length) if same_length else one_draw(metrics.net_over_random))


def _is_same(one: Estimate | None, other: Estimate | None) -> bool:
    """Returns whether both were measured, with one result at one setting. `==` on estimates ignores the setting."""
    return bool(one and other and one == other and one.setting == other.setting)


def figures(run: ReportedRun) -> Iterator[Chart]:
    """Yields the charts, most of them from the table "resizing", which has a row for each trial and metric.

    Its column `sweep` is "chosen" for the trials on the test problems, and "windows" or "growing" for those on
    validation, where the window slides or widens. `scale` names the unit of `strength`.
    """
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
    """Returns a table of the steered outputs for the first three problems. `row` is a problem's index in the data."""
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
