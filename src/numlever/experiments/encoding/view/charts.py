"""Charts of what each code explains and restores, and pictures of the helix and its periods."""

from collections.abc import Iterator

import pandas as pd

from numlever.experiments.encoding.metrics import EncodingMetrics
from numlever.experiments.encoding.view.words import (
    CODE_NAMES,
    FIT_NAMES,
    headline_of,
    is_one_token,
    place_of,
    why_no_shape,
)
from numlever.metrics import BEATS_CONTROL, Estimate
from numlever.reporting.charts import GREYS, Chart, Spec, axis, counted, lines, panel, ranges
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.words import layers

# Each metric's panel has this title and unit.
_MEASURES = {"restored": ("What each restores", "share restored"), "r2": ("What each explains", "R² on unseen values")}
_MOST_NUMBERS_DRAWN = 100
_LAYER_TITLE = "layer (−1 is the embedding)"


def figures(run: ReportedRun) -> Iterator[Chart]:
    """Yields the charts of the codes, and if the operand is one token, those of the helix and the periods."""
    if not (headline := headline_of(run)):
        return
    if "encoding" in run.tables:
        yield from _code_charts(run.tables["encoding"], headline)
    if not is_one_token(headline):
        return
    if "encoding_helix" in run.tables:
        table = run.tables["encoding_helix"]
        planes = [_period_plane(table, period) for period in table["period"].unique().tolist()]
        yield Chart(
            "The helix, and the numbers in the plane of each period",
            f"Each number stands where its activation at {place_of(headline)} puts it, by a fit that never saw it. One "
            "colour is one remainder. Any code that tells the digits apart gathers the colours round a circle, so only "
            "the helix's verdict says whether the model has these periods. Period 2 has one dimension. At most "
            f"{_MOST_NUMBERS_DRAWN} numbers are drawn.",
            "encoding_helix",
            [_helix(table), *planes],
        )
    if "encoding_spectrum" in run.tables and "encoding_periods" in run.tables:
        yield _period_chart(run.tables["encoding_spectrum"], run.tables["encoding_periods"], headline)


def cover(run: ReportedRun) -> Chart | None:
    """Returns the picture of the helix, if the helix beat its controls."""
    helix = EncodingMetrics.read(run.summary, "helix")
    figure = helix.restored or helix.r2
    is_shown = figure and figure.verdict == BEATS_CONTROL and "encoding_helix" in run.tables
    if run.record["command"] != "encoding" or not is_shown:
        return None
    return Chart(
        "The numbers on the fitted helix",
        "Each number stands where its activation puts it, by a fit that never saw it. One colour is one last digit.",
        "encoding_helix",
        [_helix(run.tables["encoding_helix"])],
    )


def _code_charts(table: pd.DataFrame, headline: Estimate) -> Iterator[Chart]:
    """Yields the codes beside their controls at the chosen layer, and then the codes by layer."""
    table = table.sort_values("code", key=lambda codes: codes.map(list(FIT_NAMES).index), kind="stable")
    restored = table[table["metric"] == "restored"]
    pair_counts = {split: counted(rows) for split, rows in restored.groupby("split")}

    how_to_read = (
        "In brackets are a code's dimensions. A larger code does better by its size alone, so compare each with its "
        "controls of the same size. Principal components keep a part of the number's own activation, which no code "
        f"sees. {headline.n:,} values"
    )
    how_to_read += f", and {pair_counts['test']} pairs that the model gets right." if "test" in pair_counts else "."
    if not is_one_token(headline):
        how_to_read += f" {why_no_shape(headline)}"
    is_chosen = table["layer"].eq(headline.setting["layer"]) & table["split"].eq("test")
    bars = list(_bars(table[is_chosen & table["code"].isin(CODE_NAMES)]))
    yield Chart(f"Codes for {headline.setting['operand']}, at {place_of(headline)}", how_to_read, "encoding", bars)

    how_to_read = "The principal components are as many as the helix has dimensions."
    if "val" in pair_counts:
        how_to_read += (
            f" Shares are of the real activation's effect at its best layer, on {pair_counts['val']} validation pairs."
        )
    yield Chart("The codes by layer", how_to_read, "encoding", list(_curves_by_layer(table)))


def _bars(table: pd.DataFrame) -> Iterator[Spec]:
    """Yields a panel for each metric, in which every code stands beside its controls."""
    table = table.assign(code=table["code"].map(FIT_NAMES) + " (" + table["size"].astype(str) + ")")
    for metric, (title, unit) in _MEASURES.items():
        fits = {
            metric: "the code",
            f"{metric}_relabelled": "relabelled digits",
            f"{metric}_pca": FIT_NAMES["pca"],
            f"{metric}_shuffled": "shuffled values",
        }
        rows = pd.concat(table[table["metric"] == name].assign(fit=fit) for name, fit in fits.items())
        if len(rows):
            yield ranges(rows, title, "code", unit, series="fit", share=False)


def _curves_by_layer(table: pd.DataFrame) -> Iterator[Spec]:
    """Yields a panel for each metric, with a line for each code that is measured at every layer."""
    names = [name for code, name in FIT_NAMES.items() if code not in ("circles", "digit_polynomial")]
    table = table[table["code"].map(FIT_NAMES).isin(names)]
    table = table.assign(name=pd.Categorical(table["code"].map(FIT_NAMES), names))
    controls = [FIT_NAMES["full"], FIT_NAMES["pca"]]
    for metric, (title, unit) in _MEASURES.items():
        split = "test" if metric == "r2" else "val"
        rows = table[table["metric"].eq(metric) & table["split"].eq(split)]
        if len(rows):
            yield lines(rows, title, "layer", "name", unit, x_title=_LAYER_TITLE, controls=controls)


def _period_chart(spectrum: pd.DataFrame, probes: pd.DataFrame, headline: Estimate) -> Chart:
    """Returns the Fourier spectrum at the chosen layer, beside the accuracy of each period's probe by layer."""
    spectrum = spectrum[spectrum["layer"] == headline.setting["layer"]]
    axes = {
        "x": axis("period", "period", {"type": "log", "nice": False, "padding": 8}, values=[2, 5, 10, 50], grid=False),
        "y": axis("value", "share of the variance", format=".0%"),
    }
    spikes = {"mark": {"type": "rule", "size": 2}}
    spectrum_panel = panel(spectrum, ["period"], f"Spectrum at {layers(headline)}", [spikes], axes)

    control = "10, shuffled"
    readable = probes[probes["metric"] == "readable"]
    readable = readable.assign(series="period " + readable["period"].astype(str))
    shuffled = probes[(probes["metric"] == "shuffled") & (probes["period"] == 10)].assign(series=control)
    rows = pd.concat([readable, shuffled])
    probe_panel = lines(
        rows, "Probes", "layer", "series", "accuracy", x_title=_LAYER_TITLE, controls=[control], share=True
    )
    return Chart(
        "The Fourier spectrum, beside a probe for each period",
        "A spike can come from how often numbers occur in text, so a probe says whether the remainder can be read from "
        "unseen values. Above 10 it reads the tenth of the period. Chance is one in 2, 5 or 10.",
        "encoding_periods",
        [spectrum_panel, probe_panel],
    )


def _period_plane(table: pd.DataFrame, period: int) -> Spec:
    """Returns a sample of the numbers in the plane of one period. Period 2 has no sine, so it takes the line."""
    rows = table[table["period"] == period].sample(frac=1, random_state=0).head(_MOST_NUMBERS_DRAWN)
    y = axis("line", "line") if period == 2 else axis("sin", "sine")
    return _number_labels(rows, period, f"Period {period}", {"x": axis("cos", "cosine"), "y": y})


def _helix(table: pd.DataFrame) -> Spec:
    """Returns the first numbers on the helix of period 10, seen from a little above."""
    rows = table[table["period"] == 10].head(_MOST_NUMBERS_DRAWN)
    rows = rows.assign(height=rows["line"] + rows["sin"] / 12, turn=range(len(rows)))
    path = {"mark": {"type": "line", "color": GREYS[1], "strokeWidth": 0.6}, "encoding": {"order": axis("turn", None)}}
    axes = {"x": axis("cos", "cosine of period 10"), "y": axis("height", "line, and a little of the sine")}
    return _number_labels(rows, 10, "The helix", axes, path)


def _number_labels(table: pd.DataFrame, period: int, title: str, axes: Spec, *layers_below: Spec) -> Spec:
    """Returns a panel in which each number is written at its place, in the colour of its remainder by the period."""
    numbers = table["number"].tolist()
    table = table.assign(number=list(map(str, numbers)), phase=[number % period / period for number in numbers])
    scale = {"scheme": {"name": "plasma", "extent": [0, 0.8]}, "domain": [0, 1]}
    colour = axis("phase", None, scale) | {"legend": None}
    labels = {"mark": "text", "encoding": {"text": {"field": "number"}, "color": colour}}
    columns = ["number", "phase", "turn", *(channel["field"] for channel in axes.values())]
    return panel(table, columns, title, [*layers_below, labels], axes, 280)
