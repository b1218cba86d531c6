"""How the oracle works: what it does to the logits, how hard it must push, and the digits' geometry."""

from collections.abc import Iterator

import pandas as pd

from numlever.experiments.steer.metrics import OracleMetrics
from numlever.metrics import BEATS_CONTROL, NOT_CLEAR
from numlever.reporting.charts import Chart, counted, heat, lines, ranges
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow
from numlever.reporting.words import (
    bare,
    column_name,
    number,
)

_KINDS = {"formula": "By the post's formula", "exact": "Exact"}
_NEIGHBOURS = {
    BEATS_CONTROL: ": they are closer than in a random order",
    NOT_CLEAR: ": they are not clearly closer than in a random order",
}


def answer(part: ReportedRun) -> Conclusion | None:
    own = OracleMetrics.read(part.summary)
    if not (least := own.alpha_min_exact):
        return None
    row = VerdictRow("least strength that flips", least, form=".3g", minor=True)
    return Conclusion(f"Told the answer, the oracle flips a wrong token at a median strength of {row.value}.", [row])


def findings(part: ReportedRun) -> Iterator[str]:
    own = OracleMetrics.read(part.summary)
    if (exact := own.alpha_min_exact) and own.alpha_min_formula:
        yield (
            f"The least strength at which the oracle flips a wrong token has a median of {number(exact, 1)} over "
            f"{exact.n:,} steps; the post's formula gives {number(own.alpha_min_formula, 1)}. "
            f"Such a strength exists for {bare(own.alpha_min_flippable)} of wrong steps."
        )
    if (neighbours := own.neighbour_cosine) and own.neighbour_p:
        comparison = _NEIGHBOURS.get(neighbours.verdict or "", ", against random orders of the digits")
        yield (
            f"Neighbouring digits' unembedding rows have a mean cosine of {neighbours.value:.3f}, and other "
            f"pairs {bare(own.distant_cosine, '.3f')}{comparison} (p = {own.neighbour_p.value:.2g})."
        )


def figures(part: ReportedRun) -> Iterator[Chart]:
    tables = part.tables
    if "flips" in tables and not (flips := tables["flips"].query("metric in @_KINDS and n > 0")).empty:
        flips = flips.sort_values("from_end", ascending=False, kind="stable")
        has_digits = "digit_gram" in tables and (part.is_arithmetic or "digit_errors" in tables)
        name = column_name if has_digits else lambda place: f"token {place + 1} from the end"
        flips = flips.assign(
            step=[name(back - 1) if back else "closing token" for back in flips["from_end"]],
            kind=flips["metric"].map(_KINDS),
        )
        yield Chart(
            "The least strength that flips a wrong step (α_min)",
            "Teacher-forced, on test problems. The post's formula leaves out the final norm and every rival but the "
            "first; the exact value is found on the real logits. The scales differ. "
            f"{counted(flips)} wrong steps in a bar.",
            "flips",
            [ranges(own, str(kind), "step", "median strength", share=False) for kind, own in flips.groupby("kind")],
        )
    if "digit_logits" in tables:
        yield from _before_and_after(tables["digit_logits"].query("method in ('plain', 'oracle')"))
    if "digit_gram" in tables:
        gram = tables["digit_gram"]
        apart = gram.assign(distance=(gram["digit"] - gram["other"]).abs()).query("distance > 0")
        means = apart.groupby("distance")["cosine"].agg(value="mean", low="min", high="max").reset_index()
        yield Chart(
            "The digits' unembedding rows",
            "Adding one digit's row lifts every digit whose row points the same way. If neighbours are closer, the "
            "curve falls. Its band runs from the least to the greatest pair, and is no interval.",
            "digit_gram",
            [
                heat(gram.assign(value=gram["product"]), "Gram matrix", "other", "inner product", x="digit"),
                lines(
                    means.assign(pairs="mean of pairs"), "By distance between the digits", "distance", "pairs", "cosine"
                ),
            ],
        )


def _before_and_after(logits: pd.DataFrame) -> Iterator[Chart]:
    plain = logits[logits["method"] == "plain"]
    plain = plain[plain.groupby(["row", "step"])["right"].transform("any")]  # at a minus sign, no digit is right
    winners = plain.loc[plain.groupby(["row", "step"], sort=False)["logit"].idxmax()]
    if "oracle" in set(logits["method"]) and not winners["right"].all():
        first = winners[~winners["right"]].iloc[0]
        own = logits[logits["row"].eq(first["row"]) & logits["step"].eq(first["step"])]
        own = own.assign(value=own["logit"], low=float("nan"), high=float("nan"))
        yield Chart(
            "One wrong step, before and after",
            f"Step {first['step']} of problem {first['row']}, where {own[own['right']]['digit'].iloc[0]} is right and "
            f"the model prefers {first['digit']}. The oracle is told the answer, and has the strength chosen above.",
            "digit_logits",
            [lines(own, "The digits' logits", "digit", "method", "logit", controls=("plain",))],
        )


TOPIC = Topic("oracle", "Oracle", "How hard must the oracle push?", answer, findings, figures, order=120)
