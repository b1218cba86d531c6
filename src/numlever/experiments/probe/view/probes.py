"""Probes by layer, position and length, with their controls."""

from collections.abc import Iterator

import pandas as pd

from numlever.experiments.probe.metrics import (
    CHANCE,
    CONSTANT,
    DIGIT_COUNT,
    MEAN,
    PROBLEM_ALONE,
    SHUFFLED,
    ProbeMetrics,
)
from numlever.experiments.probe.view.analyses import METRICS, analyses, scored_values, seen_mark
from numlever.experiments.probe.view.verdicts import level, verdict_sentence
from numlever.experiments.probe.view.words import is_read_by_size, target_title
from numlever.metrics import BEATS_CONTROL, NOT_TESTED, TOO_FEW_CASES, Estimate
from numlever.reporting.charts import Chart, Spec, counted, lines, scatter
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow, versus
from numlever.reporting.words import bare, listed, number, percent, rough, value_of, where

_HEADLINES = {"magnitude": "r2", "number": "r2", "digits": "exact", "class": "accuracy", "binary": "auc"}
_FORMS = {"": "%", " R²": ".3f", " AUC": ".2f"}
_SUBJECTS = {"output": "the answer's size", "correct": "correctness"}
_SHARES = ("aacc", "exact", "accuracy")
_CONTROLS = ("control", "baseline", "length only", "shuffled labels", "problem only", "constant guess")


def _probed(part: ReportedRun) -> list[tuple[str, ProbeMetrics]]:
    """A target that is read at every step of the answer has a table and a section of its own."""
    return [
        (target, own) for target, own in ProbeMetrics.by_subject(part.summary) if f"{target}_probes" not in part.tables
    ]


def answer(part: ReportedRun) -> Conclusion | None:
    rows: dict[str, VerdictRow] = {}
    targets = []
    read_exactly: dict[str, Estimate] = {}
    for target, probed in _probed(part):
        if target_rows := dict(_rows(part, target, probed)):
            rows |= target_rows
            targets.append(target)
        if probed.exact and _is_mostly_exact(probed.exact):
            read_exactly[target] = probed.exact
    if not rows:
        return None
    verdicts = {row.figure.verdict for row in rows.values()}
    beating = [subject for subject, row in rows.items() if row.verdict == BEATS_CONTROL]
    has_digit_tokens = any(row.figure.setting.get("digit_tokens") for row in rows.values())
    if read_exactly:
        shares = [rough(share) for share in sorted(map(value_of, read_exactly.values()))]
        least = "at least " * (shares[0] != shares[-1]) + shares[0]
        text = f"A probe reads every digit of {listed(read_exactly)} in {least} of new cases"
        others = [subject for subject in beating if subject not in [_subject(name, "digits") for name in read_exactly]]
        text += f", and beats its controls on {listed(others)}" if others else ""
    elif len(beating) == len(rows) > 2:
        text = f"Every probe of {listed(targets)} beats its controls"
        is_seen = [_is_on_seen_values(row.figure) for row in rows.values()]
        text += ", on seen values" if all(is_seen) else ", some on seen values" if any(is_seen) else ""
    elif beating:
        text = f"A probe beats its controls on {listed(beating)}"
    elif verdicts == {None}:
        text = "The probes stand beside their controls, and were stored without a verdict"
    elif verdicts == {TOO_FEW_CASES}:
        text = "There are too few test problems to tell what a probe can read"
    elif verdicts <= {TOO_FEW_CASES, NOT_TESTED}:
        text = "No probe could be judged"
    else:
        text = "No probe clearly beats its controls"
    if has_digit_tokens:
        text += f"; reading {_an_input(part)} whose digits are tokens is no achievement of training"
    return Conclusion(f"{text}.", list(rows.values()))


def _an_input(part: ReportedRun) -> str:
    return "an operand" if part.is_arithmetic else "an input"


def _is_mostly_exact(exact: Estimate) -> bool:
    """Whether the share of new values that are read exactly leads the sentence, in place of the number's size."""
    return exact.verdict == BEATS_CONTROL and value_of(exact) > 0.5 and not _is_on_seen_values(exact)


def _is_on_seen_values(figure: Estimate) -> bool:
    return figure.setting.get("values") == "seen"


def _rows(part: ReportedRun, target: str, probed: ProbeMetrics) -> Iterator[tuple[str, VerdictRow]]:
    """Yields each row with its subject. A number that is read exactly needs no row for its size."""
    blind = DIGIT_COUNT if part.has_lengths else CONSTANT
    size = "magnitude" if is_read_by_size(part, target) else "number"
    r2 = None if probed.exact and _is_mostly_exact(probed.exact) else probed.r2
    exact_controls = {SHUFFLED: probed.exact_control, PROBLEM_ALONE: probed.exact_problem_only}
    r2_controls = {
        MEAN: level(0),
        SHUFFLED: probed.r2_control,
        blind: probed.r2_length_only,
        PROBLEM_ALONE: probed.r2_problem_only,
    }
    accuracy_controls = {
        SHUFFLED: probed.accuracy_control,
        blind: probed.accuracy_length_only,
        PROBLEM_ALONE: probed.accuracy_problem_only,
    }
    auc_controls = {
        CHANCE: level(0.5),
        SHUFFLED: probed.auc_control,
        blind: probed.auc_length_only,
        PROBLEM_ALONE: probed.auc_operands_only,
    }
    for kind, unit, figure, controls in (
        ("digits", "", probed.exact, exact_controls),
        (size, " R²", r2, r2_controls),
        ("class", "", probed.accuracy, accuracy_controls),
        ("binary", " AUC", probed.auc, auc_controls),
    ):
        if figure:
            subject = _subject(target, kind)
            seen = " (seen values)" * _is_on_seen_values(figure)
            what = subject.removeprefix("the ") + unit + seen
            yield subject + seen, versus(what, figure, controls, _FORMS[unit])


def _subject(target: str, kind: str) -> str:
    if target in _SUBJECTS:
        return _SUBJECTS[target]
    return target + {"digits": "'s digits", "magnitude": "'s size"}.get(kind, "")


def findings(part: ReportedRun) -> Iterator[str]:
    blind = "digit count alone" if part.has_lengths else "a constant guess"
    for target, probed in _probed(part):
        subject = target_title(part, target)
        if r2 := probed.r2:
            text = f"{subject} reads with R² {number(r2)} at {where(r2)}{_on_values(r2)}"
            if probed.r2_within_length and part.has_lengths:
                text += f"; within one length {probed.r2_within_length.value:.3f}"
            text += f"; {blind} gives {bare(probed.r2_length_only, '.3f')}"
            text += f", the problem alone {bare(probed.r2_problem_only, '.3f')}" if probed.r2_problem_only else ""
            text += f", the control {probed.r2_control.value:.3f}." if probed.r2_control else "."
            text += verdict_sentence(r2)
            if probed.aacc:
                text += f" {percent(probed.aacc)} are within 1%."
            yield text + _seen_in_training(r2, probed.seen_in_training) + _digit_tokens(part, r2)
        if exact := probed.exact:
            values = "seen" if _is_on_seen_values(exact) else "unseen"
            text = f"Digit probes read {target} exactly for {percent(exact)} of {values} values at {where(exact)}"
            text += f"; circular probes for {bare(probed.exact_circular)}." if probed.exact_circular else "."
            yield text + verdict_sentence(exact) + _digit_tokens(part, exact)
        if accuracy := probed.accuracy:
            text = f"{subject} reads with accuracy {percent(accuracy)} at {where(accuracy)}{_on_values(accuracy)}; "
            text += f"{blind} gives {bare(probed.accuracy_length_only)}, "
            text += f"the problem alone {bare(probed.accuracy_problem_only)}, " if probed.accuracy_problem_only else ""
            text += f"shuffled labels {bare(probed.accuracy_control)}.{verdict_sentence(accuracy)}"
            yield text + _seen_in_training(accuracy, probed.seen_in_training) + _digit_tokens(part, accuracy)
        if auc := probed.auc:
            text = f"{subject} reads with held-out AUC {number(auc, 2)} at {where(auc)}. "
            if probed.auc_operands_only:
                text += f"The problem alone gives {number(probed.auc_operands_only, 2)}, shuffled labels "
            else:
                text += "Shuffled labels give "
            text += bare(probed.auc_control, ".2f")
            text += f", and scoring in-sample {probed.auc_in_sample.value:.2f}." if probed.auc_in_sample else "."
            yield text + verdict_sentence(auc)


def _on_values(figure: Estimate) -> str:
    return f", on {figure.setting['values']} values" if "values" in figure.setting else ""


def _seen_in_training(figure: Estimate, share: Estimate | None) -> str:
    """Returns a sentence on the test rows whose value occurs in training, if there are any."""
    if not (share and share.value):
        return ""
    outcomes = {"seen": ", which leaves too few to score the others alone", "unseen": ", and those are not scored"}
    outcome = outcomes.get(figure.setting.get("values", ""), "")
    return f" {bare(share)} of its test values also occur in training{outcome}."


def _digit_tokens(part: ReportedRun, figure: Estimate) -> str:
    if not figure.setting.get("digit_tokens"):
        return ""
    return (
        f" Each digit is a token here, so {_an_input(part)} can be read from an untrained model too, and reading it is "
        "no achievement of training."
    )


def figures(part: ReportedRun) -> Iterator[Chart]:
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


def _headlines(home: pd.DataFrame) -> Chart:
    home = home.assign(arm=home["arm"].replace({"length only": "baseline", "constant guess": "baseline"}))
    home = home[home["arm"].isin(["probe", "control", "baseline", "problem only"])]
    panels = [
        metric_lines(own, _HEADLINES[str(kind)], _subject(str(target), str(kind)) + seen_mark(own))
        for (target, kind), own in home.groupby(["target", "kind"], sort=False)
        if kind in _HEADLINES
    ]
    return Chart(
        "What a probe reads at each layer",
        "The control is the same probe, fitted to values that are not the problem's. The baseline sees no hidden "
        "state, and nor does “problem only”. A probe has found something only where it lies above the grey lines.",
        "probes",
        panels,
    )


def _by_layer(part: ReportedRun, target: str, own: pd.DataFrame) -> Chart:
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
    return Chart(
        f"Reading {unit}{target} at {_place(own)}",
        f"The control is fitted to another problem's {controls}. "
        "A probe has found something only where it beats the grey lines. "
        + "All problems have one length, so R² is also R² within one length. " * bool(one_length and part.has_lengths)
        + f"R² under −0.5 is drawn at −0.5. {counted(own)} test problems.{scored_values(own)}",
        "probes",
        [metric_lines(own, metric, METRICS[metric].capitalize().replace("aacc", "AAcc")) for metric in metrics],
    )


def _predictions(table: pd.DataFrame) -> Chart:
    panels = []
    for target, own in table.groupby("target", sort=False):
        layers = sorted(own["layer"].unique())
        unit = " (log2)" if own["kind"].iloc[0] == "magnitude" else ""
        for layer in dict.fromkeys([layers[0], layers[len(layers) // 3], layers[max(len(layers) - 2, 0)]]):
            panels.append(
                scatter(own[own["layer"] == layer].head(1000), f"{target}, layer {layer}", "true", "read", unit)
            )
    how = "One dot for each test problem (at most 1,000), at an early, a middle and a late layer."
    return Chart(
        "Read against true",
        f"{how} A perfect probe would lie on the dashed line.{scored_values(table)}",
        "probe_predictions",
        panels,
    )


def _exact(part: ReportedRun, table: pd.DataFrame) -> Iterator[Chart]:
    if table.empty:
        return
    table = table[table["arm"].eq("probe") | (table["arm"].eq("control") & table["kind"].eq("digits"))]
    table = table.assign(arm=table["kind"].where(table["arm"] == "probe", "control"))
    panels = [
        metric_lines(own, "exact", f"{target} at {_place(own)}") for target, own in table.groupby("target", sort=False)
    ]
    by_length = part.tables.get("probe_by_length")
    exact_by_length = None if by_length is None else by_length[by_length["metric"] == "exact"]
    if exact_by_length is not None and exact_by_length["digits"].nunique() > 1:
        for target, own in exact_by_length.groupby("target", sort=False):
            panels.append(metric_lines(own, "exact", f"{target} by length, at the chosen layer", "digits", "kind"))
    yield Chart(
        f"Reading an {'operand' if part.is_arithmetic else 'integer'} exactly",
        "One ten-way probe for each digit, or one that reads it as an angle. A number counts only if every digit is "
        "right. With mixed lengths, one probe serves all; “one length” is a probe and a layer for that length alone. "
        f"{counted(table)} test problems.{scored_values(table, exact_by_length)}",
        "probes",
        panels,
    )


def _labels(part: ReportedRun, table: pd.DataFrame) -> Iterator[Chart]:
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
        yield Chart(
            f"Reading {subject}, at {_place(own)}",
            f"{how} {held_out} test problems.{scored_values(own)}",
            "probes",
            [panel],
        )


TOPIC = Topic("probe", "Reading", "What can be read from the hidden states?", answer, findings, figures, order=20)
