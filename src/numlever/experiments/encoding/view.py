"""Rival codes for a number: what each explains and restores, and pictures of the periods."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import pandas as pd

from numlever.experiments.encoding.metrics import RIVALS, EncodingMetrics, PeriodMetrics
from numlever.metrics import BEATS_CONTROL, Estimate
from numlever.reporting.charts import GREYS, Chart, Spec, axis, counted, lines, panel, ranges
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow, versus
from numlever.reporting.view import View
from numlever.reporting.words import bare, layers, listed, number, percent, points, share, verdict

_CODES = {
    "log": "log line",
    "linear": "line",
    "helix": "helix",
    "circles": "helix without its line",
    "polynomial": "polynomial",
    "digit_polynomial": "digit polynomial",
    "digits": "digit code",
}
_NAMES = _CODES | {"pca": "principal components", "full": "real state"}
_HEADLINES = ("log", "linear", "helix", "digits")
_MEASURES = {"r2": ("What each explains", "R² on unseen values"), "restored": ("What each restores", "share restored")}
_MOST_DRAWN = 100  # numbers in a picture
_LAYER = "layer (−1 is the embedding)"
_NOTHING = Estimate(0, None, None, 0)
TERMS = {
    "helix": "A number's place on a line, and on circles that it goes round once in 2, 5, 10 and 100.",
    "log line": "One direction that grows with the number's logarithm, as the probes of Zhu et al. assume.",
    "digit code": "One direction for each digit of each column.",
    "polynomial": "A smooth curve along the number line, with as many dimensions as the helix.",
    "digit polynomial": "A smooth curve through each column's digits, with as many dimensions in all as the helix.",
    "relabelled": "The same code after each column's digits were renamed at random. The strongest such fit is shown.",
}


def _codes(part: ReportedRun) -> dict[str, EncodingMetrics]:
    return {code: encoded for code in _NAMES if (encoded := EncodingMetrics.read(part.summary, code)).r2}


def _headline(part: ReportedRun) -> Estimate | None:
    """Returns a figure whose setting names the operand, its number of tokens and the chosen layer."""
    return EncodingMetrics.read(part.summary, "full").r2


def _is_one_token(figure: Estimate) -> bool:
    return figure.setting["tokens"] == 1


def _place(figure: Estimate) -> str:
    return layers(figure) + ("" if _is_one_token(figure) else f", at the last of {figure.setting['operand']}'s tokens")


def _sized(code: str, figure: Estimate) -> str:
    size = figure.setting["size"]
    return f"{_NAMES[code]} ({size} dimension{'s' * (size > 1)})"


def _why_no_shape(figure: Estimate) -> str:
    return (
        f"The last token of {figure.setting['operand']} is its last digit or digits, and so a remainder by a power of "
        "ten. A model that was never trained shows the same periods there, and that token lacks the other digits. "
        "So this run makes no claim about a helix or a line, and draws neither."
    )


def _row(codes: Mapping[str, EncodingMetrics], code: str, metric: str) -> VerdictRow:
    """Returns the row of a code's `r2` or `restored`, beside the control that decided its verdict."""
    controls = {name: getattr(codes[code], f"{metric}_{name}") for name in ("shuffled", "relabelled")}
    if code == "helix":
        rivals = [rival for rival in ("polynomial", "digit_polynomial") if rival in codes]
        controls |= {_NAMES[rival]: getattr(codes[rival], metric) for rival in rivals}
    figure = getattr(codes[code], metric)
    if metric == "r2":
        return versus(f"R² of {_NAMES[code]}", figure, controls | {"the mean": _NOTHING}, ".2f")
    return versus(f"restored by {_NAMES[code]}", figure, controls)


def answer(part: ReportedRun) -> Conclusion | None:
    if not (headline := _headline(part)):
        return None
    codes = _codes(part)
    metric = "restored" if codes["full"].restored else "r2"
    rows = {code: _row(codes, code, metric) for code in _HEADLINES}
    # Where a shape can get no verdict, its figure alone would suggest one.
    shown = ("linear", "helix", "digits") if _is_one_token(headline) else ("digits",)
    shares = listed(f"{rows[code].value} for the {_sized(code, rows[code].figure)}" for code in shown)
    measure = "the share of a number's effect that is restored" if metric == "restored" else "R² on unseen values"
    sentence = f"At {_place(headline)}, {measure} is {shares}"
    winners = [f"the {_NAMES[code]}" for code in shown if rows[code].verdict == BEATS_CONTROL]
    if winners:
        sentence += f"; {listed(winners)} {'beat their' if len(winners) > 1 else 'beats its'} controls"
    if not _is_one_token(headline):
        sentence += "; no shape is claimed, as that token is the number's last digit or digits in any model"
    return Conclusion(f"{sentence}.", [replace(row, minor=code not in shown) for code, row in rows.items()])


def findings(part: ReportedRun) -> Iterator[str]:
    if not (headline := _headline(part)):
        return
    codes = _codes(part)
    if not _is_one_token(headline):
        yield _why_no_shape(headline)
    for code in _CODES:
        if code in codes:
            yield " ".join(_sentences_on(code, codes[code]))
    if (full := codes["full"]).gain and full.written:
        yield (
            f"The real state raises the logit of the donor's answer by {number(full.gain, 1)}, and writes its value in "
            f"{percent(full.written)} of pairs."
        )
    for period, probe in PeriodMetrics.by_subject(part.summary) if _is_one_token(headline) else ():
        if probe.readable:
            yield (
                f"A probe reads where an unseen value lies in the period {period} in {share(probe.readable)} of cases, "
                f"against {bare(probe.shuffled)} on shuffled values.{_stored_verdict(probe.readable)}"
            )


def _sentences_on(code: str, encoded: EncodingMetrics) -> Iterator[str]:
    if r2 := encoded.r2:
        controls = _controls(encoded.r2_shuffled, encoded.r2_relabelled, encoded.r2_pca, ".2f")
        yield (
            f"The {_sized(code, r2)} explains unseen values of {r2.setting['operand']} with R² {number(r2, 2)} at "
            f"{_place(r2)}, against {controls}.{_stored_verdict(r2)}"
        )
    if restored := encoded.restored:
        controls = _controls(encoded.restored_shuffled, encoded.restored_relabelled, encoded.restored_pca, ".1%")
        yield (
            f"It restores {share(restored)} of the real state's effect, against {controls}.{_stored_verdict(restored)}"
        )
        leads = {
            RIVALS.get(code, ""): encoded.over_rival,
            "digit_polynomial": encoded.over_digit_polynomial,
            "circles": encoded.over_circles,
        }
        differences = [f"the {_NAMES[rival]} ({points(lead)})" for rival, lead in leads.items() if lead]
        if differences and _is_one_token(restored):
            yield f"On the same pairs it was compared with {listed(differences)}."
    if encoded.written:
        yield f"It writes a value in {percent(encoded.written)} of pairs."


def _controls(shuffled: Estimate | None, relabelled: Estimate | None, pca: Estimate | None, form: str) -> str:
    clauses = [f"{bare(shuffled, form)} for shuffled values"]
    if relabelled:
        draws = relabelled.setting["draws"]
        clauses.append(f"{bare(relabelled, form)} for the strongest of {draws} relabellings of the digits")
    return listed([*clauses, f"{bare(pca, form)} for as many principal components"])


def _stored_verdict(figure: Estimate) -> str:
    return verdict(figure) if figure.verdict else ""


def figures(part: ReportedRun) -> Iterator[Chart]:
    if not (headline := _headline(part)):
        return
    if "encoding" in part.tables:
        yield from _of_codes(part.tables["encoding"], headline)
    if not _is_one_token(headline):
        return
    if "encoding_helix" in part.tables:
        table = part.tables["encoding_helix"]
        yield Chart(
            "The helix, and the numbers in the plane of each period",
            f"Each number stands where its state at {_place(headline)} puts it, by a fit that never saw it. One colour "
            "is one remainder. Any code that tells the digits apart gathers the colours round a circle, so only the "
            "helix's verdict says whether the model has these periods. Period 2 has one dimension. At most "
            f"{_MOST_DRAWN} numbers are drawn.",
            "encoding_helix",
            [_helix(table), *(_plane(table, period) for period in table["period"].unique().tolist())],
        )
    if "encoding_spectrum" in part.tables and "encoding_periods" in part.tables:
        yield _of_periods(part.tables["encoding_spectrum"], part.tables["encoding_periods"], headline)


def cover(part: ReportedRun) -> Chart | None:
    """Returns the picture of the helix, if the helix beat its controls."""
    helix = EncodingMetrics.read(part.summary, "helix")
    figure = helix.restored or helix.r2
    is_shown = figure and figure.verdict == BEATS_CONTROL and "encoding_helix" in part.tables
    if part.record["command"] != "encoding" or not is_shown:
        return None
    how = "Each number stands where its state puts it, by a fit that never saw it. One colour is one last digit."
    return Chart("The numbers on the fitted helix", how, "encoding_helix", [_helix(part.tables["encoding_helix"])])


def _of_codes(table: pd.DataFrame, headline: Estimate) -> Iterator[Chart]:
    table = table.sort_values("code", key=lambda codes: codes.map(list(_NAMES).index), kind="stable")
    restored = table[table["metric"] == "restored"]
    pairs = {split: counted(rows) for split, rows in restored.groupby("split")}
    caveat = "" if _is_one_token(headline) else f" {_why_no_shape(headline)}"
    chosen = table[(table["layer"] == headline.setting["layer"]) & (table["split"] == "test")]
    yield Chart(
        f"Codes for {headline.setting['operand']}, at {_place(headline)}",
        "In brackets are a code's dimensions. A larger code does better by its size alone, so compare each with its "
        "controls of the same size. Principal components keep a part of the number's own state, which no code "
        f"sees. {headline.n:,} values"
        + (f", and {pairs['test']} pairs that the model gets right." if "test" in pairs else ".")
        + caveat,
        "encoding",
        list(_bars(chosen[chosen["code"].isin(_CODES)])),
    )
    yield Chart(
        "The codes by layer",
        "The principal components are as many as the helix has dimensions."
        + (
            f" Shares are of the real state's effect at its best layer, on {pairs['val']} validation pairs."
            if "val" in pairs
            else ""
        ),
        "encoding",
        list(_curves(table)),
    )


def _bars(table: pd.DataFrame) -> Iterator[Spec]:
    table = table.assign(code=table["code"].map(_NAMES) + " (" + table["size"].astype(str) + ")")
    for metric, (title, unit) in reversed(_MEASURES.items()):
        fits = {
            metric: "the code",
            f"{metric}_relabelled": "relabelled digits",
            f"{metric}_pca": _NAMES["pca"],
            f"{metric}_shuffled": "shuffled values",
        }
        rows = pd.concat(table[table["metric"] == name].assign(fit=fit) for name, fit in fits.items())
        if len(rows):
            yield ranges(rows, title, "code", unit, series="fit", share=False)


def _curves(table: pd.DataFrame) -> Iterator[Spec]:
    names = [name for code, name in _NAMES.items() if code not in ("circles", "digit_polynomial")]
    table = table[table["code"].map(_NAMES).isin(names)]
    table = table.assign(name=pd.Categorical(table["code"].map(_NAMES), names))
    for metric, (title, unit) in reversed(_MEASURES.items()):
        rows = table[(table["metric"] == metric) & (table["split"] == ("test" if metric == "r2" else "val"))]
        if len(rows):
            yield lines(rows, title, "layer", "name", unit, x_title=_LAYER, controls=[_NAMES["full"], _NAMES["pca"]])


def _of_periods(spectrum: pd.DataFrame, probes: pd.DataFrame, headline: Estimate) -> Chart:
    own = spectrum[spectrum["layer"] == headline.setting["layer"]]
    spikes = {
        "x": axis("period", "period", {"type": "log", "nice": False, "padding": 8}, values=[2, 5, 10, 50], grid=False)
    }
    spikes["y"] = axis("value", "share of the variance", format=".0%")
    read = probes[probes["metric"] == "readable"]
    read = read.assign(series="period " + read["period"].astype(str))
    shuffled = probes[(probes["metric"] == "shuffled") & (probes["period"] == 10)].assign(series="10, shuffled")
    return Chart(
        "The Fourier spectrum, beside a probe for each period",
        "A spike can come from how often numbers occur in text, so a probe says whether the remainder can be read from "
        "unseen values. Above 10 it reads the tenth of the period. Chance is one in 2, 5 or 10.",
        "encoding_periods",
        [
            panel(own, ["period"], f"Spectrum at {layers(headline)}", [{"mark": {"type": "rule", "size": 2}}], spikes),
            lines(
                pd.concat([read, shuffled]),
                "Probes",
                "layer",
                "series",
                "accuracy",
                x_title=_LAYER,
                controls=["10, shuffled"],
                share=True,
            ),
        ],
    )


def _plane(table: pd.DataFrame, period: int) -> Spec:
    own = table[table["period"] == period].sample(frac=1, random_state=0).head(_MOST_DRAWN)
    y = axis("line", "line") if period == 2 else axis("sin", "sine")
    return _numbers(own, period, f"Period {period}", {"x": axis("cos", "cosine"), "y": y})


def _helix(table: pd.DataFrame) -> Spec:
    """Seen from a little above."""
    own = table[table["period"] == 10].head(_MOST_DRAWN)
    own = own.assign(height=own["line"] + own["sin"] / 12, turn=range(len(own)))
    path = {"mark": {"type": "line", "color": GREYS[1], "strokeWidth": 0.6}, "encoding": {"order": axis("turn", None)}}
    places = {"x": axis("cos", "cosine of period 10"), "y": axis("height", "line, and a little of the sine")}
    return _numbers(own, 10, "The helix", places, path)


def _numbers(table: pd.DataFrame, period: int, title: str, places: Spec, *below: Spec) -> Spec:
    numbers = table["number"].tolist()
    table = table.assign(number=list(map(str, numbers)), phase=[each % period / period for each in numbers])
    colour = axis("phase", None, {"scheme": {"name": "plasma", "extent": [0, 0.8]}, "domain": [0, 1]}) | {
        "legend": None
    }
    labels = {"mark": "text", "encoding": {"text": {"field": "number"}, "color": colour}}
    keys = ["number", "phase", "turn", *(own["field"] for own in places.values())]
    return panel(table, keys, title, [*below, labels], places, 280)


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
VIEW = View([TOPIC], commands_without_splits=["encoding"])
