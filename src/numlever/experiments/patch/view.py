"""What `numlever patch` shows in the terminal and in reports: the patching grid and the table of digits."""

from collections.abc import Iterator, Sequence

import pandas as pd

from numlever.experiments.eval.view import answers_are_words
from numlever.experiments.patch.metrics import PatchMetrics
from numlever.metrics import Estimate
from numlever.reporting.charts import Chart, Spec, counted, heat, lines, ranges
from numlever.reporting.comparison import RELATIVE_DEPTH, joined
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow
from numlever.reporting.view import ComparisonChart, View
from numlever.reporting.words import (
    number,
    share,
    value_of,
    where,
)
from numlever.runs import RunResults

# Each of these gives a heat map's title and unit, by the metric that it draws.
_CHANGED = {"changed": ("Answers that change", "share of problems")}
_OF_WORDS = {"mean_effect": ("Answers that become the donor's", "share of problems")}
_OF_NUMBERS = {
    "mean_effect": ("Mean effect", "distance moved (donor = 1)"),
    "median_effect": ("Median effect", "distance moved (donor = 1)"),
}
_GAPS = {
    "logit_difference": ("Logit difference", "share of the gap closed"),
    "metric": ("The task's own metric", "share of the gap closed"),
}


def answer(run: ReportedRun) -> Conclusion | None:
    """Returns the sentence that names the strongest patch, with a row for each of its effects."""
    metrics = PatchMetrics.read(run.summary)
    effects = {"answers turned": metrics.mean_effect} if _has_words(run) else {"answer moved": metrics.median_effect}
    effects |= {"logit gap closed": metrics.logit_difference, "metric's gap closed": metrics.metric}
    rows = [VerdictRow(label, figure, at=figure.setting["at"]) for label, figure in effects.items() if figure]
    if not rows:
        return None
    ranked = f"the patched activations{_short_of_the_end(run, rows[0].figure)}"
    if value_of(rows[0].figure) <= 0:
        return Conclusion(f"None of {ranked} moves a typical answer.", rows)
    return Conclusion(f"Of {ranked}, the answer depends most on {rows[0].place}.", rows)


def _short_of_the_end(run: ReportedRun, strongest: Estimate) -> str:
    """Returns words that say that the ranking leaves out the last block's output, if that was patched too."""
    last_layer = run.record["model"]["layers"] - 1
    patches_it = "patch" in run.tables and (run.tables["patch"]["layer"] == last_layer).any()
    is_left_out = patches_it and "site" not in strongest.setting and strongest.setting["layer"] != last_layer
    return " before the last block's output" if is_left_out else ""


def findings(run: ReportedRun) -> Iterator[str]:
    """Yields a sentence on the strongest patch by each measure."""
    metrics = PatchMetrics.read(run.summary)
    mean = metrics.mean_effect
    median = metrics.median_effect
    opening = f"Of the layers and positions that were patched{_short_of_the_end(run, mean) if mean else ''},"
    if _has_words(run) and mean:
        yield (
            f"{opening} {where(mean)} turns the answer into the donor's most often: for {share(mean)} of {mean.n:,} "
            "problems."
        )
    if not _has_words(run) and median:
        text = (
            f"{opening} {where(median)} moves the answer most: by a median of {number(median, 2)} times the distance "
            f"to the donor's answer, over {median.n:,} problems."
        )
        if mean:
            text += f" The mean there is {number(mean, 2)}."
        yield text
    for measure, closed in (("logit difference", metrics.logit_difference), ("the task's own metric", metrics.metric)):
        if closed:
            yield (
                f"By {measure}, the patch at {where(closed)} does most{_short_of_the_end(run, closed)}: it closes "
                f"{share(closed)} of the gap between the clean run and the donor's, over {closed.n:,} problems."
            )


def figures(run: ReportedRun) -> Iterator[Chart]:
    """Yields the heat maps of the grid, and for arithmetic the comparison with place value."""
    if "patch" not in run.tables:
        return
    grid = run.tables["patch"]
    if _has_words(run):
        titles = _OF_WORDS
        how_to_read = "Patched answers that cannot be parsed count as changed."
    else:
        titles = _OF_NUMBERS
        how_to_read = (
            "0 leaves the answer as it was; 1 moves it as far as the donor's answer is, in either direction; more is "
            "drawn as 1. Patched answers that cannot be parsed count as changed and have no effect size."
        )
    site = run.record["settings"].get("site")
    activation = f"site {site}" if site else "output"
    intervention = f"One block's {activation} at one token is taken from {_describe_donor(run)}."
    if panels := _heat_maps(grid, titles | _CHANGED):
        problems = counted(grid[grid["metric"] == "changed"])
        caption = f"{intervention} {how_to_read} {problems} problems."
        yield Chart("The effect of one patched activation", caption, "patch", panels)
    if panels := _heat_maps(grid, _GAPS):
        problems = counted(grid[grid["metric"].isin(list(_GAPS))])
        yield Chart(
            "How much of the gap one patched activation closes",
            f"{intervention} The logit difference is the logit of the donor's answer less that of the problem's, at "
            "the first token where they differ. 0 is the clean run and 1 is the donor's; the colours end at −1 and "
            f"at 1. {problems} problems.",
            "patch",
            panels,
        )
    if "patch_digits" in run.tables:
        yield from _by_digit(grid, run.tables["patch_digits"])


def _has_words(run: ReportedRun) -> bool:
    """Returns whether the answers are words, so that a patch can change one but cannot move it by a distance."""
    return run.holds_words("patch_answers", "donor") or answers_are_words(run)


def _describe_donor(run: ReportedRun) -> str:
    donor = run.record["settings"].get("donor")
    if donor is None and run.is_arithmetic:
        return "the same problem with all nines for a"
    if donor is None:
        return "the problem's donor: the task's own, or if it has none, a near problem with another answer"
    return "the donor that you gave" if donor == "your own" else f"a donor: a near problem in which “{donor}” differs"


def _heat_maps(grid: pd.DataFrame, titles: dict[str, tuple[str, str]]) -> list[Spec]:
    """Returns a heat map for each metric in `titles` that has a value."""
    panels = []
    for metric, (title, unit) in titles.items():
        rows = grid[grid["metric"] == metric]
        if rows["value"].notna().any():
            scale: Spec = {"signed": True, "most": 1} if metric in _GAPS else {"domain": [0, 1]}
            panels.append(heat(rows, title, "position", unit, **scale))
    return panels


def _by_digit(grid: pd.DataFrame, digits: pd.DataFrame) -> Iterator[Chart]:
    """Yields the measured effects at one layer beside those of place value, and the table of one problem's patches."""
    layer = digits["layer"].iloc[0]
    grid = grid[grid["layer"] == layer]
    expected = grid[grid["metric"] == "place_value"]
    if not expected.empty:
        measured = grid[grid["metric"].isin(list(_OF_NUMBERS)) & grid["position"].isin(expected["position"])]
        names = {
            "median_effect": "measured, median",
            "mean_effect": "measured, mean",
            "place_value": "place value, mean",
        }
        shown = pd.concat([measured, expected]).replace({"metric": names})
        yield Chart(
            "Against place value",
            "If a patch changed only its own digit and the model calculated exactly, the two means would be equal. "
            f"A few answers of the wrong length can rule a mean. {counted(expected)} problems.",
            "patch",
            [ranges(shown, f"Layer {layer}", "position", "effect", series="metric", share=False)],
        )
    yield Chart(
        f"One problem, digit by digit, at layer {layer}",
        "What the model answers under each patch, beside the problem that has only that digit made 9. The problem is "
        "the first that the model and its donor get right, where there is one. The “full” row is the donor's "
        "own answer, with no patch.",
        "patch_digits",
        rows=digits[["patch", "predicted", "as_if", "answer"]].set_axis(
            ["patch", "the model's answer", "as if", "which gives"], axis=1
        ),
    )


TOPIC = Topic("patch", "Patching", "Which activations does the answer depend on?", answer, findings, figures, order=60)


def compare_effects(runs: Sequence[RunResults]) -> Iterator[ComparisonChart]:
    """Yields a chart of each run's median effect by relative depth, with a panel for each position."""
    table = joined(runs, "patch")
    if table.empty:
        return
    table = table[table["metric"] == "median_effect"]
    table = table.assign(depth=table["layer"] / table["top"])
    panels = [
        lines(rows, str(position), "depth", "run", "median effect")
        for position, rows in table.dropna(subset="value").groupby("position", sort=False)
    ]
    chart = Chart("Patching by relative depth", f"{RELATIVE_DEPTH} {counted(table)} problems.", "patch", panels)
    yield ComparisonChart("Patching", chart, order=50)


VIEW = View([TOPIC], comparisons=[compare_effects], commands_without_splits=["patch"])
