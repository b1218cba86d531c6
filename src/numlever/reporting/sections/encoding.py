"""Rival codes for a number: what each explains and restores, and pictures of the periods."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from numlever.reporting.charts import GREYS, Figure, Spec, axis, counted, lines, panel, ranges
from numlever.reporting.parts import Part
from numlever.reporting.topic import Answer, Row, Topic, versus
from numlever.reporting.words import FEWEST_CASES, bare, compared, layers, listed, number, percent, rough, share
from numlever.results import BEATS_CONTROL, NOT_CLEAR, TOO_FEW_CASES, Estimate
from numlever.results.encoding import RIVALS, Encoded, Periodic

_CODES = {"log": "log line", "linear": "line", "helix": "helix", "polynomial": "polynomial", "digits": "digit code"}
_NAMES = _CODES | {"pca": "principal components", "full": "real state"}
_MEASURES = {"r2": ("What each explains", "R² on unseen values"), "restored": ("What each restores", "share restored")}
_MOST_DRAWN = 100  # numbers in a picture
_LAYER = "layer (−1 is the embedding)"
_NOTHING = Estimate(0, None, None, 0)
TERMS = {
    "helix": "A number's place on a line, and on circles that it goes round once in 2, 5, 10 and 100.",
    "log line": "One direction that grows with the number's logarithm, as the paper's probes assume.",
    "digit code": "One direction for each digit of each column.",
    "polynomial": "A smooth curve along the number line, with as many dimensions as the helix.",
}


def _codes(part: Part) -> dict[str, Encoded]:
    return {code: own for code in _NAMES if (own := Encoded.read(part.summary, code)).r2}


def _place(figure: Estimate) -> str:
    name = figure.setting["operand"]
    return layers(figure) + (f", at the last of {name}'s tokens" if figure.setting["tokens"] > 1 else "")


def _sized(code: str, figure: Estimate) -> str:
    size = figure.setting["size"]
    return f"{_NAMES[code]} ({size} dimension{'s' * (size > 1)})"


def answer(part: Part) -> Answer | None:
    codes, rows, shares = _codes(part), [], []
    for code in ("log", "helix", "digits") if codes else ():
        own = codes[code]
        if (figure := own.restored) and own.over_shuffled:
            verdict = (
                TOO_FEW_CASES
                if figure.n < FEWEST_CASES
                else BEATS_CONTROL
                if (own.over_shuffled.low or 0) > 0
                else NOT_CLEAR
            )
            row = Row(f"restored by {_NAMES[code]}", figure, own.restored_shuffled, "shuffled", verdict)
        elif figure := own.r2:
            row = versus(f"R² of {_NAMES[code]}", figure, {"shuffled": own.r2_shuffled, "the mean": _NOTHING}, ".2f")
        rows.append(replace(row, minor=code == "digits"))
        shares.append(f"the {_sized(code, row.figure)} {rough(row.figure.value)}".replace("-", "−"))
    if not rows:
        return None
    lead, gain = f"At {_place(rows[0].figure)}, ", codes["helix"].over_rival
    if not codes["helix"].restored:
        return Answer(f"{lead}these codes explain so much of a number's state: {listed(shares)}.", rows)
    judged = f"; the helix {compared(gain, 'a polynomial of its size')}" if gain and gain.n >= FEWEST_CASES else ""
    return Answer(f"{lead}these codes restore so much of a number's effect: {listed(shares)}{judged}.", rows)


def findings(part: Part) -> Iterator[str]:
    codes = _codes(part)
    for code, own in codes.items():
        if code not in _CODES or not own.r2:
            continue
        text = (
            f"The {_sized(code, own.r2)} explains unseen values of {own.r2.setting['operand']} with R² "
            f"{number(own.r2, 2)} at {_place(own.r2)}; shuffled values give {bare(own.r2_shuffled, '.2f')}, and as "
            f"many principal components {bare(own.r2_pca, '.2f')}."
        )
        if own.restored and own.written:
            text += (
                f" It restores {share(own.restored)} of the real state's effect, against {bare(own.restored_shuffled)} "
                f"and {bare(own.restored_pca)} for those two, and writes a value in {percent(own.written)} of pairs."
            )
            if own.restored.n < FEWEST_CASES:
                text += " That is from too few pairs to compare codes."
            elif own.over_rival:
                text += f" In what it restores, it {compared(own.over_rival, f'the {_NAMES[RIVALS[code]]}')}."
        yield text
    if (full := codes.get("full")) and full.gain and full.written:
        yield (
            f"The real state raises the logit of the donor's answer by {number(full.gain, 1)}, and writes its value in "
            f"{percent(full.written)} of pairs."
        )
    periods = [
        f"{period} in {share(own.readable)}, against {bare(own.shuffled)} shuffled"
        for period, own in Periodic.each(part.summary)
        if own.readable
    ]
    if periods:
        yield f"Probes read where an unseen value lies in the period {'; '.join(periods)}."


def figures(part: Part) -> Iterator[Figure]:
    if not (codes := _codes(part)) or not (headline := codes["full"].r2):
        return
    if "encoding" in part.tables:
        yield from _of_codes(part.tables["encoding"], headline)
    if "encoding_helix" in part.tables:
        table = part.tables["encoding_helix"]
        yield Figure(
            "The helix, and the numbers in the plane of each period",
            f"Each number stands where its state at {_place(headline)} puts it, by a fit that never saw it. Where the "
            "model has a period, numbers of one remainder, and so of one colour, gather round a circle. Period 2 has "
            f"one dimension. At most {_MOST_DRAWN} numbers are drawn.",
            "encoding_helix",
            [_helix(table), *(_plane(table, period) for period in table["period"].unique().tolist())],
        )
    if "encoding_spectrum" in part.tables and "encoding_periods" in part.tables:
        yield _of_periods(part.tables["encoding_spectrum"], part.tables["encoding_periods"], headline)


def cover(part: Part) -> Figure | None:
    if part.record["command"] != "encoding" or "encoding_helix" not in part.tables:
        return None
    how = "Each number stands where its state puts it, by a fit that never saw it. One colour is one last digit."
    return Figure("The numbers on the fitted helix", how, "encoding_helix", [_helix(part.tables["encoding_helix"])])


def _of_codes(table: pd.DataFrame, headline: Estimate) -> Iterator[Figure]:
    table = table.sort_values("code", key=lambda codes: codes.map(list(_NAMES).index), kind="stable")
    table = table.assign(name=pd.Categorical(table["code"].map(_NAMES), list(_NAMES.values())))
    chosen = table[
        (table["layer"] == headline.setting["layer"]) & (table["split"] == "test") & table["code"].isin(_CODES)
    ]
    chosen = chosen.assign(code=chosen["code"].map(_NAMES) + " (" + chosen["size"].astype(str) + ")")
    bars, curves = [], []
    for metric, (title, unit) in reversed(_MEASURES.items()):
        fits = {metric: "the code", f"{metric}_pca": _NAMES["pca"], f"{metric}_shuffled": "shuffled values"}
        own = pd.concat(chosen[chosen["metric"] == name].assign(fit=fit) for name, fit in fits.items())
        bars += [ranges(own, title, "code", unit, series="fit", share=False)] if len(own) else []
        own = table[(table["metric"] == metric) & (table["split"] == ("test" if metric == "r2" else "val"))]
        controls = [_NAMES["full"], _NAMES["pca"]]
        curves += [lines(own, title, "layer", "name", unit, x_title=_LAYER, controls=controls)] if len(own) else []
    pairs = {split: counted(own) for split, own in table[table["metric"] == "restored"].groupby("split")}
    yield Figure(
        f"Codes for {headline.setting['operand']}, at {_place(headline)}",
        "In brackets are a code's dimensions. A larger code does better by its size alone, so compare each with its "
        "two controls of the same size. Principal components keep a part of the number's own state, which no code "
        f"sees. {headline.n:,} values" + (f", and {pairs['test']} pairs that the model gets right." if pairs else "."),
        "encoding",
        bars,
    )
    yield Figure(
        "The codes by layer",
        "The principal components are as many as the helix has dimensions."
        + (
            f" Shares are of the real state's effect at its best layer, on {pairs['val']} validation pairs."
            if pairs
            else ""
        ),
        "encoding",
        curves,
    )


def _of_periods(spectrum: pd.DataFrame, probes: pd.DataFrame, headline: Estimate) -> Figure:
    own = spectrum[spectrum["layer"] == headline.setting["layer"]]
    spikes = {
        "x": axis("period", "period", {"type": "log", "nice": False, "padding": 8}, values=[2, 5, 10, 50], grid=False)
    }
    spikes["y"] = axis("value", "share of the variance", format=".0%")
    read = probes[probes["metric"] == "readable"]
    read = read.assign(series="period " + read["period"].astype(str))
    shuffled = probes[(probes["metric"] == "shuffled") & (probes["period"] == 10)].assign(series="10, shuffled")
    return Figure(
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
    "encoding", "Encoding", "What shape do numbers have, and which is used?", answer, findings, figures, TERMS, cover
)
