"""Says in sentences and in rows of the table of verdicts what the probes read, beside their controls."""

from collections.abc import Iterator

from numlever.experiments.probe.metrics import (
    CHANCE,
    CONSTANT,
    DIGIT_COUNT,
    MEAN,
    PROBLEM_ALONE,
    SHUFFLED,
    ProbeMetrics,
)
from numlever.experiments.probe.view.charts import figures
from numlever.experiments.probe.view.verdicts import level, verdict_sentence
from numlever.experiments.probe.view.words import is_read_by_size, probe_subject, target_title
from numlever.metrics import BEATS_CONTROL, NOT_TESTED, TOO_FEW_CASES, Estimate
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow, versus
from numlever.reporting.words import bare, listed, number, percent, rough, value_of, where

_FORMS = {"": "%", " R²": ".3f", " AUC": ".2f"}


def _probed(part: ReportedRun) -> list[tuple[str, ProbeMetrics]]:
    """Returns each target with its figures, but for stepwise targets and texts, which have their own sections."""
    if "text_probes" in part.tables:
        return []
    by_target = ProbeMetrics.by_subject(part.summary)
    return [(target, metrics) for target, metrics in by_target if f"{target}_probes" not in part.tables]


def answer(part: ReportedRun) -> Conclusion | None:
    """Returns the sentence on what can be read, with a row for each probe in the table of verdicts."""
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
        least = shares[0] if shares[0] == shares[-1] else f"at least {shares[0]}"
        text = f"A probe reads every digit of {listed(read_exactly)} in {least} of new cases"
        exact_subjects = [probe_subject(name, "digits") for name in read_exactly]
        if others := [subject for subject in beating if subject not in exact_subjects]:
            text += f", and beats its controls on {listed(others)}"
    elif len(beating) == len(rows) > 2:
        text = f"Every probe of {listed(targets)} beats its controls"
        is_seen = [_is_on_seen_values(row.figure) for row in rows.values()]
        if all(is_seen):
            text += ", on seen values"
        elif any(is_seen):
            text += ", some on seen values"
    elif beating:
        text = f"A probe beats its controls on {listed(beating)}"
    elif verdicts == {TOO_FEW_CASES}:
        text = "There are too few test problems to tell what a probe can read"
    elif verdicts <= {TOO_FEW_CASES, NOT_TESTED, None}:
        text = "No probe could be judged"
    else:
        text = "No probe clearly beats its controls"
    if has_digit_tokens:
        text += f"; reading an {part.input_noun} whose digits are tokens is no achievement of training"
    return Conclusion(f"{text}.", list(rows.values()))


def _is_mostly_exact(exact: Estimate) -> bool:
    """Returns whether the share of unseen values that are read exactly leads the sentence, in place of R²."""
    return exact.verdict == BEATS_CONTROL and value_of(exact) > 0.5 and not _is_on_seen_values(exact)


def _is_on_seen_values(figure: Estimate) -> bool:
    return figure.setting.get("values") == "seen"


def _rows(part: ReportedRun, target: str, probed: ProbeMetrics) -> Iterator[tuple[str, VerdictRow]]:
    """Yields each row with its subject. A number that is read exactly needs no row for its size."""
    baseline = DIGIT_COUNT if part.has_lengths else CONSTANT
    size = "magnitude" if is_read_by_size(part, target) else "number"
    r2 = None if probed.exact and _is_mostly_exact(probed.exact) else probed.r2
    exact_controls = {SHUFFLED: probed.exact_control, PROBLEM_ALONE: probed.exact_problem_only}
    r2_controls = {
        MEAN: level(0),
        SHUFFLED: probed.r2_control,
        baseline: probed.r2_length_only,
        PROBLEM_ALONE: probed.r2_problem_only,
    }
    accuracy_controls = {
        SHUFFLED: probed.accuracy_control,
        baseline: probed.accuracy_length_only,
        PROBLEM_ALONE: probed.accuracy_problem_only,
    }
    auc_controls = {
        CHANCE: level(0.5),
        SHUFFLED: probed.auc_control,
        baseline: probed.auc_length_only,
        PROBLEM_ALONE: probed.auc_operands_only,
    }
    for kind, unit, figure, controls in (
        ("digits", "", probed.exact, exact_controls),
        (size, " R²", r2, r2_controls),
        ("class", "", probed.accuracy, accuracy_controls),
        ("binary", " AUC", probed.auc, auc_controls),
    ):
        if figure:
            subject = probe_subject(target, kind)
            seen = " (seen values)" if _is_on_seen_values(figure) else ""
            what = subject.removeprefix("the ") + unit + seen
            yield subject + seen, versus(what, figure, controls, _FORMS[unit])


def findings(part: ReportedRun) -> Iterator[str]:
    """Yields a paragraph for each probe, with its controls and its verdict."""
    for target, probed in _probed(part):
        subject = target_title(part, target)
        if probed.r2:
            yield _regression_finding(part, subject, probed.r2, probed)
        if probed.exact:
            yield _exact_finding(part, target, probed.exact, probed)
        if probed.accuracy:
            yield _class_finding(part, subject, probed.accuracy, probed)
        if probed.auc:
            yield _binary_finding(subject, probed.auc, probed)


def _baseline_name(part: ReportedRun) -> str:
    return "digit count alone" if part.has_lengths else "a constant guess"


def _regression_finding(part: ReportedRun, subject: str, r2: Estimate, probed: ProbeMetrics) -> str:
    text = f"{subject} reads with R² {number(r2)} at {where(r2)}{_on_values(r2)}"
    if probed.r2_within_length and part.has_lengths:
        text += f"; within one length {probed.r2_within_length.value:.3f}"
    text += f"; {_baseline_name(part)} gives {bare(probed.r2_length_only, '.3f')}"
    if probed.r2_problem_only:
        text += f", the problem alone {bare(probed.r2_problem_only, '.3f')}"
    if probed.r2_control:
        text += f", the control {probed.r2_control.value:.3f}"
    text += f".{verdict_sentence(r2)}"
    if probed.aacc:
        text += f" {percent(probed.aacc)} are within 1%."
    return text + _seen_in_training(r2, probed.seen_in_training) + _digit_tokens(part, r2)


def _exact_finding(part: ReportedRun, target: str, exact: Estimate, probed: ProbeMetrics) -> str:
    values = "seen" if _is_on_seen_values(exact) else "unseen"
    text = f"Digit probes read {target} exactly for {percent(exact)} of {values} values at {where(exact)}"
    if probed.exact_circular:
        text += f"; circular probes for {bare(probed.exact_circular)}"
    return f"{text}.{verdict_sentence(exact)}{_digit_tokens(part, exact)}"


def _class_finding(part: ReportedRun, subject: str, accuracy: Estimate, probed: ProbeMetrics) -> str:
    text = f"{subject} reads with accuracy {percent(accuracy)} at {where(accuracy)}{_on_values(accuracy)}; "
    text += f"{_baseline_name(part)} gives {bare(probed.accuracy_length_only)}, "
    if probed.accuracy_problem_only:
        text += f"the problem alone {bare(probed.accuracy_problem_only)}, "
    text += f"shuffled labels {bare(probed.accuracy_control)}.{verdict_sentence(accuracy)}"
    return text + _seen_in_training(accuracy, probed.seen_in_training) + _digit_tokens(part, accuracy)


def _binary_finding(subject: str, auc: Estimate, probed: ProbeMetrics) -> str:
    text = f"{subject} reads with held-out AUC {number(auc, 2)} at {where(auc)}. "
    if probed.auc_operands_only:
        text += f"The problem alone gives {number(probed.auc_operands_only, 2)}, shuffled labels "
    else:
        text += "Shuffled labels give "
    text += bare(probed.auc_control, ".2f")
    if probed.auc_in_sample:
        text += f", and scoring in-sample {probed.auc_in_sample.value:.2f}"
    return f"{text}.{verdict_sentence(auc)}"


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
        f" Each digit is a token here, so an {part.input_noun} can be read from an untrained model too, and reading "
        "it is no achievement of training."
    )


TOPIC = Topic("probe", "Reading", "What can be read from the hidden states?", answer, findings, figures, order=20)
