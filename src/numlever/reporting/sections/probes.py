"""Probes by layer, position and length, with their controls."""

from collections.abc import Iterator

import pandas as pd

from numlever.reporting.charts import Figure, Spec, counted, lines, scatter
from numlever.reporting.parts import Part
from numlever.reporting.sections.probe_analyses import METRICS, analyses
from numlever.reporting.topic import Answer, Row, Topic, versus
from numlever.reporting.words import (
    FEWEST_CASES,
    bare,
    doubt,
    listed,
    number,
    percent,
    rough,
    target_title,
    value_of,
    where,
)
from numlever.results import BEATS_CONTROL, TOO_FEW_CASES, Estimate
from numlever.results.probes import Probed

_HEADLINES = {"magnitude": "r2", "number": "r2", "digits": "exact", "class": "accuracy", "binary": "auc"}
_FORMS = {"": "%", " R²": ".3f", " AUC": ".2f"}
_SUBJECTS = {"output": "the answer's size", "correct": "correctness"}
_SHARES = ("aacc", "exact", "accuracy")
_CONTROLS = ("control", "baseline", "length only", "shuffled labels", "problem only", "constant guess")


def _probed(part: Part) -> list[tuple[str, Probed]]:
    """A target that is read at every step of the answer has a table and a section of its own."""
    return [(target, own) for target, own in Probed.each(part.summary) if f"{target}_probes" not in part.tables]


def answer(part: Part) -> Answer | None:
    rows: dict[str, Row] = {}
    exactly: dict[str, Estimate] = {}
    for target, own in _probed(part):
        rows |= dict(_rows(part, target, own))
        if own.exact and _is_exact(own.exact):
            exactly[target] = own.exact
    if not rows:
        return None
    read = [subject for subject, row in rows.items() if row.verdict == BEATS_CONTROL]
    if exactly:
        shares = [rough(each) for each in sorted(map(value_of, exactly.values()))]
        least = "at least " * (shares[0] != shares[-1]) + shares[0]
        text = f"A probe reads every digit of {listed(exactly)} in {least} of new cases"
        read = [subject for subject in read if subject not in [_subject(each, "digits") for each in exactly]]
        text += f", and beats its controls on {listed(read)}" if read else ""
    elif all(row.verdict == TOO_FEW_CASES for row in rows.values()):
        text = "There are too few test problems to tell what a probe can read"
    else:
        text = f"A probe beats its controls on {listed(read)}" if read else "No probe clearly beats its controls"
    return Answer(f"{text}.", list(rows.values()))


def _is_exact(exact: Estimate) -> bool:
    return (exact.low or 0) > 0.5 and exact.n >= FEWEST_CASES


def _rows(part: Part, target: str, own: Probed) -> Iterator[tuple[str, Row]]:
    """Each with its subject. A number that is read exactly needs no row for its size."""
    blind = "digit count" if part.has_lengths else "constant"
    by_auc = {"shuffled": own.auc_control, blind: own.auc_length_only, "problem alone": own.auc_operands_only}
    size = "magnitude" if part.is_read_by_size(target) else "number"
    r2 = None if own.exact and _is_exact(own.exact) else own.r2
    for kind, unit, figure, controls in (
        ("digits", "", own.exact, {"shuffled": own.exact_control}),
        (size, " R²", r2, {"mean": _level(0), "shuffled": own.r2_control, blind: own.r2_length_only}),
        ("class", "", own.accuracy, {"shuffled": own.accuracy_control, blind: own.accuracy_length_only}),
        ("binary", " AUC", own.auc, {"chance": _level(0.5), **by_auc}),
    ):
        if figure:
            subject = _subject(target, kind)
            what = subject.removeprefix("the ") + unit
            yield subject, versus(what, figure, controls, _FORMS[unit])


def _level(value: float) -> Estimate:
    return Estimate(value, None, None, 0)


def _subject(target: str, kind: str) -> str:
    if target in _SUBJECTS:
        return _SUBJECTS[target]
    return target + {"digits": "'s digits", "magnitude": "'s size"}.get(kind, "")


def findings(part: Part) -> Iterator[str]:
    blind = "digit count alone" if part.has_lengths else "a constant guess"
    for target, own in _probed(part):
        subject = target_title(part, target)
        if own.r2:
            text = f"{subject} reads with R² {number(own.r2)} at {where(own.r2)}"
            if own.r2_within_length and part.has_lengths:
                text += f"; within one length {own.r2_within_length.value:.3f}"
            text += f"; {blind} gives {bare(own.r2_length_only, '.3f')}"
            text += f", the control {own.r2_control.value:.3f}." if own.r2_control else "."
            text += doubt(own.r2, {"guessing the mean": 0, blind: own.r2_length_only, "the control": own.r2_control})
            if own.aacc:
                text += f" {percent(own.aacc)} are within 1%."
            if own.seen_in_training and own.seen_in_training.value:
                text += f" {bare(own.seen_in_training)} of its test values also occur in training."
            yield text
        if own.exact:
            text = f"Digit probes read {target} exactly for {percent(own.exact)} of unseen values at {where(own.exact)}"
            yield text + (f"; circular probes for {bare(own.exact_circular)}." if own.exact_circular else ".")
        if own.accuracy:
            yield (
                f"{subject} reads with accuracy {percent(own.accuracy)} at {where(own.accuracy)}; {blind} gives "
                f"{bare(own.accuracy_length_only)}, shuffled labels {bare(own.accuracy_control)}."
            ) + doubt(own.accuracy, {blind: own.accuracy_length_only, "the control": own.accuracy_control})
        if own.auc:
            alone, in_sample = own.auc_operands_only, own.auc_in_sample
            text = f"{subject} reads with held-out AUC {number(own.auc, 2)} at {where(own.auc)}. "
            text += (
                f"The problem alone gives {number(alone, 2)}, shuffled labels " if alone else "Shuffled labels give "
            )
            text += bare(own.auc_control, ".2f")
            text += f", and scoring in-sample {in_sample.value:.2f}." if in_sample else "."
            rivals = {blind: own.auc_length_only, "the control": own.auc_control, "the problem alone": alone}
            yield text + doubt(own.auc, {"chance": 0.5, **rivals})


def figures(part: Part) -> Iterator[Figure]:
    tables = part.tables
    if "probes" not in tables:
        return
    probes = tables["probes"]
    if not part.has_lengths:
        probes = probes.replace({"arm": {"length only": "constant guess"}})
    home = probes[probes["home"]]
    yield _headlines(home)
    numbers = home[home["kind"].isin(["magnitude", "number"])]
    for target, own in numbers.groupby("target", sort=False):
        yield _by_layer(part, str(target), own)
    if "probe_predictions" in tables:
        yield _predictions(tables["probe_predictions"])
    yield from _exact(part, home[home["kind"].isin(["digits", "circular"])])
    yield from _labels(part, home[home["kind"].isin(["binary", "class"])])
    yield from analyses(part, probes)


def metric_lines(table: pd.DataFrame, metric: str, title: str, x: str = "layer", series: str = "arm") -> Spec:
    return lines(
        table[table["metric"] == metric],
        title,
        x,
        series,
        METRICS[metric],
        controls=_CONTROLS,
        share=metric in _SHARES,
        log="y" if metric == "mse" else "",
        floor=-0.5 if metric.startswith("r2") else None,
    )


def _place(table: pd.DataFrame) -> str:
    position = table["position"].iloc[0]
    return "the last prompt token" if position == "last" else position


def _headlines(home: pd.DataFrame) -> Figure:
    home = home.assign(arm=home["arm"].replace({"length only": "baseline", "constant guess": "baseline"}))
    home = home[home["arm"].isin(["probe", "control", "baseline", "problem only"])]
    panels = [
        metric_lines(own, _HEADLINES[str(kind)], _subject(str(target), str(kind)))
        for (target, kind), own in home.groupby(["target", "kind"], sort=False)
        if kind in _HEADLINES
    ]
    return Figure(
        "What a probe reads at each layer",
        "The control is the same probe, fitted to values that are not the problem's. The baseline sees no hidden "
        "state. A probe has found something only where it lies above the grey lines.",
        "probes",
        panels,
    )


def _by_layer(part: Part, target: str, own: pd.DataFrame) -> Figure:
    unit = "log2 of " if own["kind"].iloc[0] == "magnitude" else ""
    own = own.assign(arm=own["arm"].replace({"probe": "linear probe", "mlp": "MLP probe"}))
    values = own.set_index(["arm", "layer", "metric"])["value"].unstack()
    one_length = (values["r2"] - values["r2_within_length"]).abs().max() < 1e-9
    metrics = [m for m in METRICS if m in values and not (one_length and m == "r2_within_length")]
    if part.has_lengths:
        controls = (
            "value of the same length, which this prompt does not show; “length only” guesses from the digit count"
        )
    else:
        controls = "value, which this prompt does not show; the constant guess is the training mean"
    return Figure(
        f"Reading {unit}{target} at {_place(own)}",
        f"The control is fitted to another problem's {controls}. A probe has found something only where it beats both. "
        + "All problems have one length, so R² is also R² within one length. " * bool(one_length and part.has_lengths)
        + f"R² under −0.5 is drawn at −0.5. {counted(own)} test problems.",
        "probes",
        [metric_lines(own, metric, METRICS[metric].capitalize().replace("aacc", "AAcc")) for metric in metrics],
    )


def _predictions(table: pd.DataFrame) -> Figure:
    panels = []
    for target, own in table.groupby("target", sort=False):
        layers = sorted(own["layer"].unique())
        unit = " (log2)" if own["kind"].iloc[0] == "magnitude" else ""
        for layer in dict.fromkeys([layers[0], layers[len(layers) // 3], layers[max(len(layers) - 2, 0)]]):
            panels.append(
                scatter(own[own["layer"] == layer].head(1000), f"{target}, layer {layer}", "true", "read", unit)
            )
    how = "One dot for each test problem (at most 1,000), at an early, a middle and a late layer."
    return Figure(
        "Read against true",
        f"{how} A perfect probe would lie on the dashed line.",
        "probe_predictions",
        panels,
    )


def _exact(part: Part, table: pd.DataFrame) -> Iterator[Figure]:
    if table.empty:
        return
    table = table[table["arm"].eq("probe") | (table["arm"].eq("control") & table["kind"].eq("digits"))]
    table = table.assign(arm=table["kind"].where(table["arm"] == "probe", "control"))
    panels = [
        metric_lines(own, "exact", f"{target} at {_place(own)}") for target, own in table.groupby("target", sort=False)
    ]
    by_length = part.tables.get("probe_by_length")
    if by_length is not None and by_length["digits"].nunique() > 1:
        for target, own in by_length[by_length["metric"] == "exact"].groupby("target", sort=False):
            panels.append(metric_lines(own, "exact", f"{target} by length, at the chosen layer", "digits", "kind"))
    yield Figure(
        f"Reading an {'operand' if part.is_arithmetic else 'integer'} exactly",
        "One ten-way probe for each digit, or one that reads it as an angle. A number counts only if every digit is "
        "right. With mixed lengths, one probe serves all; “one length” is a probe and a layer for that length alone. "
        f"Only values that never occur in training are scored: {counted(table)} test problems.",
        "probes",
        panels,
    )


def _labels(part: Part, table: pd.DataFrame) -> Iterator[Figure]:
    for (target, kind), own in table.groupby(["target", "kind"], sort=False):
        own = own.assign(arm=own["arm"].replace({"probe": "held out", "control": "shuffled labels"}))
        held_out = counted(own[own["arm"] == "held out"])
        if kind == "class":
            how = "“Length only” always guesses the commonest training class at that length."
            how = how if part.has_lengths else "The constant guess is the commonest training class."
            panel = metric_lines(own, "accuracy", "Accuracy")
        else:
            shuffled = "Labels are shuffled within each length, so with several lengths that control lies above 0.5. "
            seen = "the digits and carries" if part.is_arithmetic else "the problem's own values"
            how = (
                f"{shuffled * part.has_lengths}“In sample” scores a probe on its own training rows, and shows only how "
                f"well it can memorise. “Problem only” sees {seen}, and no hidden state."
            )
            shown = own[~own["arm"].isin(["length only", "constant guess"])]
            panel = metric_lines(shown, "auc", "Area under the ROC curve")
        title = target_title(part, str(target))
        subject = title if title == target else title[0].lower() + title[1:]
        yield Figure(
            f"Reading {subject}, at {_place(own)}",
            f"{how} {held_out} test problems.",
            "probes",
            [panel],
        )


TOPIC = Topic("probe", "Reading", "What can be read from the hidden states?", answer, findings, figures)
