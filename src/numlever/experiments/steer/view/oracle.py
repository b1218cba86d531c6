"""Shows how the oracle works: what it does to the logits, how strong it must be, and the digits' geometry."""

from collections.abc import Iterator

import pandas as pd

from numlever.experiments.steer.metrics import OracleMetrics
from numlever.metrics import BEATS_CONTROL, NOT_CLEAR
from numlever.reporting.charts import Chart, counted, heat, lines, ranges
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow
from numlever.reporting.words import bare, column_name, number

_KINDS = {"formula": "By Zhang's formula", "exact": "Exact"}
_NEIGHBOURS = {
    BEATS_CONTROL: ": they are closer than in a random order",
    NOT_CLEAR: ": they are not clearly closer than in a random order",
}


def answer(run: ReportedRun) -> Conclusion | None:
    if not (least := OracleMetrics.read(run.summary).alpha_min_exact):
        return None
    row = VerdictRow("least strength that flips", least, form=".3g", minor=True)
    return Conclusion(f"Told the answer, the oracle flips a wrong token at a median strength of {row.value}.", [row])


def findings(run: ReportedRun) -> Iterator[str]:
    metrics = OracleMetrics.read(run.summary)
    if (exact := metrics.alpha_min_exact) and metrics.alpha_min_formula:
        yield (
            f"The least strength at which the oracle flips a wrong token has a median of {number(exact, 1)} over "
            f"{exact.n:,} steps; the formula in Zhang's post gives {number(metrics.alpha_min_formula, 1)}. "
            f"Such a strength exists for {bare(metrics.alpha_min_flippable)} of wrong steps."
        )
    if (neighbours := metrics.neighbour_cosine) and metrics.neighbour_p:
        comparison = _NEIGHBOURS.get(neighbours.verdict or "", ", against random orders of the digits")
        yield (
            f"Neighbouring digits' unembedding rows have a mean cosine of {neighbours.value:.3f}, and other "
            f"pairs {bare(metrics.distant_cosine, '.3f')}{comparison} (p = {metrics.neighbour_p.value:.2g})."
        )


def figures(run: ReportedRun) -> Iterator[Chart]:
    tables = run.tables
    if "flips" in tables:
        steps_are_digits = "digit_gram" in tables and (run.is_arithmetic or "digit_errors" in tables)
        yield from _least_strengths(tables["flips"], steps_are_digits)
    if "digit_logits" in tables:
        yield from _before_and_after(tables["digit_logits"].query("method in ('plain', 'oracle')"))
    if "digit_gram" in tables:
        yield _geometry(tables["digit_gram"])


def _least_strengths(flips: pd.DataFrame, steps_are_digits: bool) -> Iterator[Chart]:
    def step_name(from_end: int) -> str:
        if from_end == 0:
            return "closing token"
        return column_name(from_end - 1) if steps_are_digits else f"token {from_end} from the end"

    flips = flips[flips["metric"].isin(list(_KINDS)) & flips["n"].gt(0)]
    if flips.empty:
        return
    flips = flips.sort_values("from_end", ascending=False, kind="stable")
    flips = flips.assign(step=list(map(step_name, flips["from_end"])), kind=flips["metric"].map(_KINDS))
    yield Chart(
        "The least strength that flips a wrong step (α_min)",
        "Teacher-forced, on test problems. The formula in Zhang's post leaves out the final norm and every rival but "
        f"the first; the exact value is found on the real logits. The scales differ. {counted(flips)} wrong steps in "
        "a bar.",
        "flips",
        [ranges(rows, str(kind), "step", "median strength", share=False) for kind, rows in flips.groupby("kind")],
    )


def _before_and_after(logits: pd.DataFrame) -> Iterator[Chart]:
    """Yields the digits' logits at the first wrong step, in the clean run and under the oracle."""
    clean = logits[logits["method"] == "plain"]
    clean = clean[clean.groupby(["row", "step"])["right"].transform("any")]  # At a minus sign, no digit is right.
    winners = clean.loc[clean.groupby(["row", "step"], sort=False)["logit"].idxmax()]
    if "oracle" not in set(logits["method"]) or winners["right"].all():
        return
    error = winners[~winners["right"]].iloc[0]
    at_error = logits[logits["row"].eq(error["row"]) & logits["step"].eq(error["step"])]
    at_error = at_error.assign(value=at_error["logit"], low=float("nan"), high=float("nan"))
    right_digit = at_error[at_error["right"]]["digit"].iloc[0]
    yield Chart(
        "One wrong step, before and after",
        f"Step {error['step']} of problem {error['row']}, where {right_digit} is right and the model prefers "
        f"{error['digit']}. The oracle is told the answer, and has the strength chosen above.",
        "digit_logits",
        [lines(at_error, "The digits' logits", "digit", "method", "logit", controls=("plain",))],
    )


def _geometry(gram: pd.DataFrame) -> Chart:
    pairs = gram.assign(distance=(gram["digit"] - gram["other"]).abs()).query("distance > 0")
    means = pairs.groupby("distance")["cosine"].agg(value="mean", low="min", high="max").reset_index()
    return Chart(
        "The digits' unembedding rows",
        "Adding one digit's row lifts every digit whose row points the same way. If neighbours are closer, the "
        "curve falls. Its band runs from the least to the greatest pair, and is no interval.",
        "digit_gram",
        [
            heat(gram.assign(value=gram["product"]), "Gram matrix", "other", "inner product", "digit", signed=True),
            lines(means.assign(pairs="mean of pairs"), "By distance between the digits", "distance", "pairs", "cosine"),
        ],
    )


TOPIC = Topic("oracle", "Oracle", "How hard must the oracle push?", answer, findings, figures, order=120)
