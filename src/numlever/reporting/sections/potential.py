"""The carry potential of sums: the law of off-by-one digits, and its probe."""

from collections.abc import Iterator
from dataclasses import replace

from numlever.reporting.charts import Figure, counted, lines
from numlever.reporting.parts import Part
from numlever.reporting.topic import Answer, Row, Topic, versus
from numlever.reporting.words import bare, layers, number, percent
from numlever.results import BEATS_CONTROL, Estimate
from numlever.results.probes import CarryLaw, Probed

_ZERO = Estimate(0, None, None, 0)
_RATES = {"off_by_one": "off by one", "one_low": "one too low", "one_high": "one too high", "law": "the law"}
TERMS = {
    "potential": "The sum of all that lies to the right of a column, in units of that column. The carry is its whole "
    "part, and the rest is its fraction.",
    "the law": "That noise σ in the potential puts a digit off by one, most often where the fraction is near 0 or 1 "
    "(Wen et al., arXiv 2606.03645).",
}


def _read(part: Part) -> tuple[CarryLaw, Probed]:
    probed = part.summary if "potential_probes" in part.tables else {}
    return CarryLaw.read(part.summary), Probed.read(probed, "potential")


def answer(part: Part) -> Answer | None:
    (law, probed), rows, clauses = _read(part), [], []
    if law.r2 and law.sigma and law.off_by_one:
        rows += [fit := versus("the law's R²", law.r2, {"flat rate": _ZERO}, ".2f")]
        rows += [Row("its noise σ", law.sigma, form=".2f", minor=True), Row("errors off by one", law.off_by_one)]
        how = "better" if fit.verdict == BEATS_CONTROL else "not clearly better"
        clauses.append(f"the law fits the digits that are off by one {how} than a flat rate")
    if probed.r2 and probed.pearson_within_carry:
        rivals = {"shuffled": probed.r2_control, "true carry": probed.r2_carry_only}
        rows += [replace(versus("potential R²", probed.r2, rivals, ".2f"), minor=True)]
        rows += [within := versus("its fraction, Pearson", probed.pearson_within_carry, {"chance": _ZERO}, ".2f")]
        reads = "reads" if within.verdict == BEATS_CONTROL else "does not clearly read"
        clauses.append(f"a probe {reads} more of the potential than the carry (correlation {within.value})")
    text = "; ".join(clauses)
    return Answer(f"{text[0].upper()}{text[1:]}.", rows) if rows else None


def findings(part: Part) -> Iterator[str]:
    law, probed = _read(part)
    if law.off_by_one:
        yield f"In answers of the right length, {percent(law.off_by_one)} of first wrong digits are off by one."
    if law.r2 and law.sigma:
        yield (
            f"The carry-potential law fits their rate with R² {number(law.r2, 2)}, where a flat rate gives 0, at a "
            f"noise σ of {number(law.sigma, 2)}."
        )
    if probed.r2 and probed.pearson_within_carry:
        yield (
            f"The potential reads with R² {number(probed.r2, 2)} at {layers(probed.r2)}; the true carry and column "
            f"give {bare(probed.r2_carry_only, '.2f')}, shuffled values {bare(probed.r2_control, '.2f')}. Among digits "
            f"of one carry and column, the reading's correlation with it is {number(probed.pearson_within_carry, 2)}."
        )


def figures(part: Part) -> Iterator[Figure]:
    if (table := part.tables.get("carry_law")) is not None:
        table = table.assign(metric=table["metric"].map(_RATES))
        across, rate = "the potential's fraction", "share of digits"
        yield Figure(
            "Digits that are off by one, against the potential",
            "By the law, a digit is one too low where the fraction is near 0, and one too high where it is near 1. "
            f"{counted(table)} digits in a point, up to each answer's first wrong one and without the units.",
            "carry_law",
            [
                lines(
                    table, "Rate and law", "fraction", "metric", rate, x_title=across, controls=["the law"], share=True
                )
            ],
        )
    if (table := part.tables.get("potential_probes")) is not None:
        table = table.replace({"arm": {"control": "shuffled", "carry only": "true carry"}})
        controls, panels = ["shuffled", "true carry"], []
        for metric, title, unit in (("r2", "The potential", "R²"), ("pearson_within_carry", "Its fraction", "Pearson")):
            panels.append(lines(table[table["metric"] == metric], title, "layer", "arm", unit, controls=controls))
        yield Figure(
            "Reading the potential",
            "Most of its variance is the carry's. The fraction is scored among digits of one carry and column, where "
            f"reading the carry alone gives 0. {counted(table)} test digits, teacher-forced.",
            "potential_probes",
            panels,
        )


TOPIC = Topic("potential", "Carry potential", "Is the carry a noisy quantity?", answer, findings, figures, TERMS)
