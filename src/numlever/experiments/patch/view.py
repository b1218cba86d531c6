"""The patching grid and the digit table."""

from collections.abc import Iterator, Sequence

import pandas as pd

from numlever.experiments.patch.metrics import PatchMetrics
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


def answer(part: ReportedRun) -> Conclusion | None:
    own = PatchMetrics.read(part.summary)
    moved = {"answers turned": own.mean_effect} if part.has_words else {"answer moved": own.median_effect}
    effects = moved | {"logit gap closed": own.logit_difference, "metric's gap closed": own.metric}
    rows = [VerdictRow(what, figure, at=figure.setting["at"]) for what, figure in effects.items() if figure]
    if not rows:
        return None
    if value_of(rows[0].figure) <= 0:
        return Conclusion("None of the patched states moves a typical answer.", rows)
    return Conclusion(f"Of the states that were patched, the answer depends most on {rows[0].place}.", rows)


def findings(part: ReportedRun) -> Iterator[str]:
    own, lead = PatchMetrics.read(part.summary), "Of the layers and positions that were patched,"
    if part.has_words:
        if mean := own.mean_effect:
            yield (
                f"{lead} {where(mean)} turns the answer into the donor's most often: for {share(mean)} of {mean.n:,} "
                "problems."
            )
    elif median := own.median_effect:
        yield (
            f"{lead} {where(median)} moves the answer most: by a median of {number(median, 2)} times the distance to "
            f"the donor's answer, over {median.n:,} problems."
        ) + (f" The mean there is {number(own.mean_effect, 2)}." if own.mean_effect else "")
    for measure, closed in (("logit difference", own.logit_difference), ("the task's own metric", own.metric)):
        if closed:
            yield (
                f"By {measure}, the patch at {where(closed)} does most: it closes {share(closed)} of the gap between "
                f"the problem's run and its donor's, over {closed.n:,} problems."
            )


def figures(part: ReportedRun) -> Iterator[Chart]:
    if "patch" not in part.tables:
        return
    grid = part.tables["patch"]
    if part.has_words:
        titles, how = _OF_WORDS, "Patched answers that cannot be parsed count as changed."
    else:
        titles = _OF_NUMBERS
        how = (
            "0 leaves the answer as it was; 1 moves it as far as the donor's answer is, in either direction; more is "
            "drawn as 1. Patched answers that cannot be parsed count as changed and have no effect size."
        )
    site = part.record["settings"].get("site")
    patch = f"One block's {f'site {site}' if site else 'output'} at one token is taken from {_donor(part)}."
    if panels := _heat_maps(grid, titles | _CHANGED):
        rows = counted(grid[grid["metric"] == "changed"])
        yield Chart("The effect of one patched state", f"{patch} {how} {rows} problems.", "patch", panels)
    if panels := _heat_maps(grid, _GAPS):
        yield Chart(
            "How much of the gap one patched state closes",
            f"{patch} The logit difference is the logit of the donor's answer less that of the problem's, at the first "
            "token where they differ. 0 is the problem's plain run and 1 is the donor's; less is drawn as 0 and more "
            f"as 1. {counted(grid[grid['metric'].isin(list(_GAPS))])} problems.",
            "patch",
            panels,
        )
    if "patch_digits" in part.tables:
        yield from _by_digit(grid, part.tables["patch_digits"])


def _donor(part: ReportedRun) -> str:
    donor = part.record["settings"].get("donor")
    if donor is None and part.is_arithmetic:
        return "the same problem with all nines for a"
    if donor is None:
        return "the problem's donor: the task's own, or if it has none, a near problem with another answer"
    return "the donor that you gave" if donor == "your own" else f"a donor: a near problem in which “{donor}” differs"


def _heat_maps(grid: pd.DataFrame, titles: dict[str, tuple[str, str]]) -> list[Spec]:
    return [
        heat(own, title, "position", unit, domain=[0, 1])
        for metric, (title, unit) in titles.items()
        if (own := grid[grid["metric"] == metric])["value"].notna().any()
    ]


def _by_digit(grid: pd.DataFrame, digits: pd.DataFrame) -> Iterator[Chart]:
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


TOPIC = Topic("patch", "Patching", "Which states does the answer depend on?", answer, findings, figures, order=60)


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
