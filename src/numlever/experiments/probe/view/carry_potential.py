"""Shows the carry potential of sums: the law of off-by-one digits, and the probe of the potential."""

from collections.abc import Iterator
from dataclasses import replace

from numlever.experiments.eval.metrics import FLAT_RATE, RIGHT_DIGIT, CarryLawMetrics
from numlever.experiments.probe.metrics import CHANCE, PROBLEM_ALONE, SHUFFLED, TRUE_CARRY, ProbeMetrics
from numlever.experiments.probe.view.verdicts import level, verdict_clause, verdict_predicate, verdict_sentence
from numlever.reporting.charts import Chart, counted, lines
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow, versus
from numlever.reporting.words import bare, layers, number, percent

_RATES = {"off_by_one": "off by one", "one_low": "one too low", "one_high": "one too high", "law": "the law"}
TERMS = {
    "potential": "The sum of all that lies to the right of a column, in units of that column. The carry is its whole "
    "part, and the rest is its fraction.",
    "the law": "That noise σ in the potential puts a digit off by one, most often where the fraction is near 0 or 1 "
    "(Wen et al., arXiv 2606.03645).",
    RIGHT_DIGIT: "A control for the law, with one rate for each column and right digit. It explains the slips of a "
    "model that guesses.",
}


def _read(part: ReportedRun) -> tuple[CarryLawMetrics, ProbeMetrics]:
    probed = part.summary if "potential_probes" in part.tables else {}
    return CarryLawMetrics.read(part.summary), ProbeMetrics.read(probed, "potential")


def answer(part: ReportedRun) -> Conclusion | None:
    """Returns one sentence on the law and on the probe, with their rows for the table of verdicts."""
    law, probed = _read(part)
    rows = []
    clauses = []
    if law.r2 and law.sigma and law.off_by_one:
        fit = versus("the law's R²", law.r2, {FLAT_RATE: level(0), RIGHT_DIGIT: law.r2_digit_only}, ".2f")
        rows += [
            fit,
            VerdictRow("its noise σ", law.sigma, form=".2f", minor=True),
            VerdictRow("errors off by one", law.off_by_one),
        ]
        clauses.append(f"the law fits the digits that are off by one with R² {fit.value}{verdict_clause(fit)}")
    if probed.r2 and probed.pearson_within_carry:
        r2_controls = {
            SHUFFLED: probed.r2_control,
            TRUE_CARRY: probed.r2_carry_only,
            PROBLEM_ALONE: probed.r2_problem_only,
        }
        fraction_controls = {
            CHANCE: level(0),
            SHUFFLED: probed.pearson_within_carry_control,
            PROBLEM_ALONE: probed.pearson_within_carry_problem_only,
        }
        fraction = versus("its fraction, Pearson", probed.pearson_within_carry, fraction_controls, ".2f")
        rows += [replace(versus("potential R²", probed.r2, r2_controls, ".2f"), minor=True), fraction]
        clauses.append(
            f"a probe of the potential's fraction (correlation {fraction.value}) {verdict_predicate(fraction)}"
        )
    text = "; ".join(clauses)
    return Conclusion(f"{text[0].upper()}{text[1:]}.", rows) if rows else None


def findings(part: ReportedRun) -> Iterator[str]:
    """Yields the report's sentences on the law and on the probe."""
    law, probed = _read(part)
    if law.off_by_one:
        yield f"In answers of the right length, {percent(law.off_by_one)} of first wrong digits are off by one."
    if law.r2 and law.sigma:
        text = f"The carry-potential law fits their rate with R² {number(law.r2, 2)}, at a noise σ of "
        text += f"{number(law.sigma, 2)}. A flat rate gives 0"
        if law.r2_digit_only:
            text += f", and a rate for each column and right digit {bare(law.r2_digit_only, '.2f')}"
        yield f"{text}.{verdict_sentence(law.r2)}"
    if probed.r2 and probed.pearson_within_carry:
        text = f"The potential reads with R² {number(probed.r2, 2)} at {layers(probed.r2)}; the true carry and column "
        text += f"give {bare(probed.r2_carry_only, '.2f')}, "
        if probed.r2_problem_only:
            text += f"the problem alone {bare(probed.r2_problem_only, '.2f')}, "
        text += f"shuffled values {bare(probed.r2_control, '.2f')}.{verdict_sentence(probed.r2)}"
        text += " Among digits of one carry and column, the reading's correlation with it is "
        text += number(probed.pearson_within_carry, 2)
        if alone := probed.pearson_within_carry_problem_only:
            text += f", and that of the problem alone {bare(alone, '.2f')}"
        yield f"{text}.{verdict_sentence(probed.pearson_within_carry)}"


def figures(part: ReportedRun) -> Iterator[Chart]:
    """Yields the chart of the law, and that of the probe by layer."""
    if (table := part.tables.get("carry_law")) is not None:
        table = table.assign(metric=table["metric"].map(_RATES))
        panel = lines(
            table,
            "Rate and law",
            "fraction",
            "metric",
            "share of digits",
            x_title="the potential's fraction",
            controls=["the law"],
            share=True,
        )
        yield Chart(
            "Digits that are off by one, against the potential",
            "By the law, a digit is one too low where the fraction is near 0, and one too high where it is near 1. "
            f"{counted(table)} digits in a point, up to each answer's first wrong one and without the units.",
            "carry_law",
            [panel],
        )
    if (table := part.tables.get("potential_probes")) is not None:
        table = table.replace({"arm": {"control": SHUFFLED, "carry only": TRUE_CARRY, "problem only": PROBLEM_ALONE}})
        controls = [SHUFFLED, TRUE_CARRY, PROBLEM_ALONE]
        panels = []
        for metric, title, unit in (("r2", "The potential", "R²"), ("pearson_within_carry", "Its fraction", "Pearson")):
            panels.append(lines(table[table["metric"] == metric], title, "layer", "arm", unit, controls=controls))
        yield Chart(
            "Reading the potential",
            "Most of its variance is the carry's. The fraction is scored among digits of one carry and column, where "
            f"reading the carry alone gives 0. {counted(table)} test digits, teacher-forced.",
            "potential_probes",
            panels,
        )


TOPIC = Topic(
    "potential", "Carry potential", "Is the carry a noisy quantity?", answer, findings, figures, TERMS, order=40
)
