"""The report's section on the codes for a number: what each explains and restores."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from numlever.experiments.encoding.metrics import RIVALS, EncodingMetrics, PeriodMetrics
from numlever.experiments.encoding.view.charts import cover, figures
from numlever.experiments.encoding.view.words import (
    CODE_NAMES,
    FIT_NAMES,
    headline_of,
    is_one_token,
    place_of,
    why_no_shape,
)
from numlever.metrics import BEATS_CONTROL, Estimate
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow, versus
from numlever.reporting.words import bare, listed, number, percent, points, share, verdict

_CODES_WITH_A_ROW = ("log", "linear", "helix", "digits")
_R2_OF_THE_MEAN = Estimate(0, None, None, 0)
TERMS = {
    "helix": "A number's place on a line, and on circles that it goes round once in 2, 5, 10 and 100.",
    "log line": "One direction that grows with the number's logarithm, as the probes of Zhu et al. assume.",
    "digit code": "One direction for each digit of each column.",
    "polynomial": "A smooth curve along the number line, with as many dimensions as the helix.",
    "digit polynomial": "A smooth curve through each column's digits, with as many dimensions in all as the helix.",
    "relabelled": "The same code after each column's digits were renamed at random. The strongest such fit is shown.",
}


def _metrics_by_code(run: ReportedRun) -> dict[str, EncodingMetrics]:
    """Returns the metrics of each code that was fitted."""
    return {code: metrics for code in FIT_NAMES if (metrics := EncodingMetrics.read(run.summary, code)).r2}


def _name_with_size(code: str, figure: Estimate) -> str:
    size = figure.setting["size"]
    unit = "dimensions" if size > 1 else "dimension"
    return f"{FIT_NAMES[code]} ({size} {unit})"


def _verdict_row(codes: Mapping[str, EncodingMetrics], code: str, metric: str) -> VerdictRow:
    """Returns the row of a code's `r2` or `restored`, beside the control that decided its verdict."""
    controls = {name: getattr(codes[code], f"{metric}_{name}") for name in ("shuffled", "relabelled")}
    if code == "helix":
        rivals = [rival for rival in ("polynomial", "digit_polynomial") if rival in codes]
        controls |= {FIT_NAMES[rival]: getattr(codes[rival], metric) for rival in rivals}
    figure = getattr(codes[code], metric)
    if metric == "r2":
        return versus(f"R² of {FIT_NAMES[code]}", figure, controls | {"the mean": _R2_OF_THE_MEAN}, ".2f")
    return versus(f"restored by {FIT_NAMES[code]}", figure, controls)


def answer(run: ReportedRun) -> Conclusion | None:
    """Returns the sentence that says how much the main codes restore or explain, with a row for each."""
    if not (headline := headline_of(run)):
        return None
    codes = _metrics_by_code(run)
    metric = "restored" if codes["full"].restored else "r2"
    rows = {code: _verdict_row(codes, code, metric) for code in _CODES_WITH_A_ROW}
    # Where a shape can get no verdict, its figure alone would suggest one.
    shown = ("linear", "helix", "digits") if is_one_token(headline) else ("digits",)
    shares = listed(f"{rows[code].value} for the {_name_with_size(code, rows[code].figure)}" for code in shown)
    measure = "the share of a number's effect that is restored" if metric == "restored" else "R² on unseen values"
    sentence = f"At {place_of(headline)}, {measure} is {shares}"
    winners = [f"the {FIT_NAMES[code]}" for code in shown if rows[code].verdict == BEATS_CONTROL]
    if winners:
        beat = "beat their" if len(winners) > 1 else "beats its"
        sentence += f"; {listed(winners)} {beat} controls"
    if not is_one_token(headline):
        sentence += "; no shape is claimed, as that token is the number's last digit or digits in any model"
    return Conclusion(f"{sentence}.", [replace(row, minor=code not in shown) for code, row in rows.items()])


def findings(run: ReportedRun) -> Iterator[str]:
    """Yields the figures of each code, of the real activation and of each period's probe, in sentences."""
    if not (headline := headline_of(run)):
        return
    codes = _metrics_by_code(run)
    if not is_one_token(headline):
        yield why_no_shape(headline)
    for code in CODE_NAMES:
        if code in codes:
            yield " ".join(_sentences_on(code, codes[code]))
    if (full := codes["full"]).gain and full.written:
        yield (
            f"The real activation raises the logit of the donor's answer by {number(full.gain, 1)}, and writes its "
            f"value in {percent(full.written)} of pairs."
        )
    if not is_one_token(headline):
        return
    for period, probe in PeriodMetrics.by_subject(run.summary):
        if probe.readable:
            yield (
                f"A probe reads where an unseen value lies in the period {period} in {share(probe.readable)} of cases, "
                f"against {bare(probe.shuffled)} on shuffled values.{_verdict_sentence(probe.readable)}"
            )


def _sentences_on(code: str, metrics: EncodingMetrics) -> Iterator[str]:
    """Yields the sentences on what one code explains, restores and writes."""
    if r2 := metrics.r2:
        controls = _controls_in_words(metrics.r2_shuffled, metrics.r2_relabelled, metrics.r2_pca, ".2f")
        yield (
            f"The {_name_with_size(code, r2)} explains unseen values of {r2.setting['operand']} with "
            f"R² {number(r2, 2)} at {place_of(r2)}, against {controls}.{_verdict_sentence(r2)}"
        )
    if restored := metrics.restored:
        controls = _controls_in_words(
            metrics.restored_shuffled, metrics.restored_relabelled, metrics.restored_pca, ".1%"
        )
        yield (
            f"It restores {share(restored)} of the real activation's effect, against {controls}."
            f"{_verdict_sentence(restored)}"
        )
        leads = {
            RIVALS.get(code, ""): metrics.over_rival,
            "digit_polynomial": metrics.over_digit_polynomial,
            "circles": metrics.over_circles,
        }
        differences = [f"the {FIT_NAMES[rival]} ({points(lead)})" for rival, lead in leads.items() if lead]
        if differences and is_one_token(restored):
            yield f"On the same pairs it was compared with {listed(differences)}."
    if metrics.written:
        yield f"It writes a value in {percent(metrics.written)} of pairs."


def _controls_in_words(shuffled: Estimate | None, relabelled: Estimate | None, pca: Estimate | None, form: str) -> str:
    """Returns the controls' figures as a list in words."""
    clauses = [f"{bare(shuffled, form)} for shuffled values"]
    if relabelled:
        draws = relabelled.setting["draws"]
        clauses.append(f"{bare(relabelled, form)} for the strongest of {draws} relabellings of the digits")
    return listed([*clauses, f"{bare(pca, form)} for as many principal components"])


def _verdict_sentence(figure: Estimate) -> str:
    """Returns the sentence of a figure's verdict, which is empty if the figure was not judged."""
    return verdict(figure) if figure.verdict else ""


TOPIC = Topic(
    "encoding",
    "Encoding",
    "What shape do numbers have, and which is used?",
    answer,
    findings,
    figures,
    TERMS,
    cover,
    order=50,
)
