"""The repair's section of a report, which sets each repair beside the baselines and beside what it may know."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pandas as pd

from numlever.experiments.repair.metrics import GateMetrics, LengthMetrics, RepairMetrics
from numlever.experiments.repair.view.words import BASELINES, labelled, ladder, rung
from numlever.metrics import BEATS_CONTROL, BELOW_CONTROL, NOT_CLEAR, Estimate
from numlever.reporting.charts import Chart, counted, lines, ranges
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow, versus
from numlever.reporting.words import bare, fixed_and_kept, listed, percent, points, restating, rough, share, value_of

_BASELINE_OF_CONTROL = {"plain": "plain", "restating": "restated", "few-shot": "fewshot"}
_CONTROL_TITLES = {"plain": "the plain model", "restating": "restating the problem", "few-shot": "a few-shot prompt"}
_VERBS = {BEATS_CONTROL: "beats", BELOW_CONTROL: "does worse than", NOT_CLEAR: "cannot be told from"}
_NEURON_VERDICTS = {
    BEATS_CONTROL: " So these neurons are needed for adding, and not merely for writing digits.",
    BELOW_CONTROL: " That does not show that these neurons do the adding.",
    NOT_CLEAR: " That does not show that these neurons do the adding.",
}


def answer(part: ReportedRun) -> Conclusion | None:
    """Returns the sentence on the best repair, and a row with a verdict for each.

    The sentence gives no accuracy for the clean run, which would be a second one beside that on all the problems.
    """
    rungs = dict(RepairMetrics.by_subject(part.summary))
    baselines = {control: rungs.get(name, RepairMetrics()).accuracy for control, name in _BASELINE_OF_CONTROL.items()}
    rows = {
        name: versus(f"right with {labelled(name)}", accuracy, baselines)
        for name in ladder(rungs)
        if name not in BASELINES and name not in ("format_given", "gate") and (accuracy := rungs[name].accuracy)
    }
    if not rows:
        return None
    best = max(rows, key=lambda name: (not rung(name).calculates_outside, value_of(rows[name].figure)))
    accuracy = rows[best].figure
    longest_fitted = accuracy.setting.get("fit_digits")
    if longest_fitted and longest_fitted < min(part.lengths("repair")):
        tested = listed(map(str, part.lengths("repair")))
        sentence = f"Fitted on at most {longest_fitted} digits, {best} gets {rough(accuracy.value)} right at {tested}"
        rows = {name: replace(row, what=f"{row.what}, {tested} digits") for name, row in rows.items()}
    else:
        sentence = f"On the test problems, {best} {fixed_and_kept(rungs[best].fixed, rungs[best].kept)}"
    if accuracy.verdict in _VERBS and accuracy.control:
        sentence += f", and {_VERBS[accuracy.verdict]} {_CONTROL_TITLES[accuracy.control]}"
    if rung(best).outside_help:
        sentence += f"; {rung(best).outside_help}"
    longer = [row for method in rows if not rung(method).calculates_outside for row in _longer_rows(part, method)]
    return Conclusion(f"{sentence}.", [*rows.values(), *_control_rows(rungs), *longer])


def _control_rows(rungs: dict[str, RepairMetrics]) -> Iterator[VerdictRow]:
    """Yields the rows of the pointers' controls."""
    missing = RepairMetrics()
    if unfitted := rungs.get("pointer_unfitted", missing).accuracy:
        yield VerdictRow(f"right with {labelled('pointer_unfitted')}", unfitted, minor=True)
    pointer = rungs.get("pointer", missing)
    for name, lead in (
        ("pointer_random_heads", pointer.over_random_heads),
        ("pointer_random_mlps", pointer.over_random_mlps),
    ):
        if accuracy := rungs.get(name, missing).accuracy:
            yield VerdictRow(f"right with {labelled(name)}", accuracy, minor=True)
        if lead:
            yield replace(versus(f"pointer's lead over {lead.control}", lead, {}), minor=True)
    ablated = rungs.get("pointer_knocked_out", missing)
    if ablated.lost:
        controls = {"random neurons": rungs["pointer_random_knocked_out"].lost, "copying": ablated.copies_lost}
        yield replace(versus("pointer's sums lost without its neurons", ablated.lost, controls), minor=True)


def _longer_rows(part: ReportedRun, method: str) -> Iterator[VerdictRow]:
    """Yields a repair's accuracy at each length past the run's own, beside the baseline that decided its verdict."""
    table = _by_length(part)
    for digits, rows in table[table["digits"] > max(part.lengths("repair"))].groupby("digits"):
        accuracies = {row.method: Estimate(row.value, row.low, row.high, row.n) for row in rows.itertuples()}
        baselines = {control: accuracies.get(name) for control, name in _BASELINE_OF_CONTROL.items()}
        accuracy = LengthMetrics.read(part.summary, f"{method}.{digits}").right or accuracies[method]
        yield replace(versus(f"right with {labelled(method)}, {digits} digits", accuracy, baselines), minor=True)


def _by_length(part: ReportedRun) -> pd.DataFrame:
    """Returns the accuracies of the conditions that have one operand length, which is in the column `digits`."""
    table = part.tables["repairs"].query("metric == 'accuracy'")
    length, *other_lengths = part.lengths("repair")
    conditions = table["condition"] if other_lengths else table["condition"].replace({"test": f"{length} digits"})
    digits = conditions.str.extract(r"^(?:test, )?(\d+) digits$")[0]
    return table.assign(digits=digits).dropna(subset="digits").astype({"digits": int})


def _outside_help(names: Iterable[str]) -> str:
    """Returns a sentence on each of these rungs that gets help from outside the model."""
    sentences = [f"For {name}, {rung(name).outside_help}." for name in ladder(names) if rung(name).outside_help]
    if "oracle" in set(names):
        sentences.append("The oracle is told the answer.")
    return " ".join(sentences)


def findings(part: ReportedRun) -> Iterator[str]:
    """Yields a paragraph on the clean run, one on each rung, and one on the gate."""
    rungs = dict(RepairMetrics.by_subject(part.summary))
    plain = rungs.pop("plain", RepairMetrics())
    format_given = rungs.pop("format_given", RepairMetrics())
    if plain.accuracy:
        text = f"Unrepaired, the model answers {percent(plain.accuracy)} of the test problems correctly."
        if format_given.accuracy:
            text += f" Limited to digits and stopped at the true length, it would reach {bare(format_given.accuracy)}."
        yield text
    # The baselines come first, as the other rungs are compared with them.
    for name in sorted(ladder(rungs), key=lambda name: name not in _BASELINE_OF_CONTROL.values()):
        if rungs[name].accuracy and rungs[name].gain:
            yield _rung_finding(part, name, rungs[name], plain)
    gate = GateMetrics.read(part.summary)
    if gate.false and gate.missed:
        yield (
            f"{_first_gate(part)} fires on {share(gate.false)} of prompts that ask for no such calculation (the "
            f"interval {_gate_interval(part)}), and on {_on_unseen(gate)} of unseen kinds. "
            f"It misses {percent(gate.missed)} of the test problems."
        )
    for method, other in _other_gates(part).items():
        assert other.false
        yield f"The gate of {method} fires on {share(other.false)}, and on {_on_unseen(other)} of unseen kinds."


def _on_unseen(gate: GateMetrics) -> str:
    return share(gate.false_unseen) if gate.false_unseen else bare(None)


def _other_gates(part: ReportedRun) -> dict[str, GateMetrics]:
    """Returns the figures of each gate that differs from the first, by the first method that has it."""
    return {method: gate for method, gate in GateMetrics.by_subject(part.summary) if method and gate.false}


def _first_gate(part: ReportedRun) -> str:
    """Returns the words for the gate whose figures have no subject. They name its method if there are other gates."""
    if not _other_gates(part):
        return "The gate"
    first_method = part.tables["repairs"].query("metric == 'fired'")["method"].iloc[0]
    return f"The gate of {first_method}"


def _gate_interval(part: ReportedRun) -> str:
    """Returns a clause on how the intervals of the gate's false firings treat prompts of one pattern."""
    return part.record.get("gate_interval", "resamples their patterns")


def _rung_finding(part: ReportedRun, name: str, figures: RepairMetrics, plain: RepairMetrics) -> str:
    assert figures.accuracy is not None
    reached = _over_draws(part, figures.accuracy) if name == "fewshot" else percent(figures.accuracy)
    changes = {"fixes": figures.fixed, "keeps": figures.kept}
    text = f"{rung(name).title} reaches {reached}: it "
    text += " and ".join(f"{verb} {share(change)}" for verb, change in changes.items() if change) + "."
    if outside_help := rung(name).outside_help:
        text += f" {outside_help[0].upper()}{outside_help[1:]}."
    leads = {
        "the plain model": figures.gain,
        "the restated reply": figures.over_restated,
        "the few-shot prompt": figures.over_fewshot,
        "the same fit on random heads": figures.over_random_heads,
        "the same fit on re-initialised MLPs": figures.over_random_mlps,
    }
    text += f" Its paired lead is {'; '.join(f'{points(lead)} over {rival}' for rival, lead in leads.items() if lead)}."
    if figures.accuracy.verdict:
        text += f" Verdict: {figures.accuracy.verdict}."
    if figures.lost and figures.copied and plain.copied:
        text += f" Under the same ablation the model copies {percent(figures.copied)} of those answers from its "
        text += f"prompt, and without it {bare(plain.copied)}.{_NEURON_VERDICTS.get(figures.lost.verdict or '', '')}"
    text += restating(figures.restated)
    if figures.perplexity:
        text += f" Perplexity on ordinary text is {figures.perplexity.value:.1f} with it"
        if figures.perplexity_ungated:
            text += f" ({figures.perplexity_ungated.value:.1f} if it had no gate)"
        text += f" and {bare(plain.perplexity, '.1f')} without."
    return text


def _over_draws(part: ReportedRun, accuracy: Estimate) -> str:
    """Returns the few-shot prompt's accuracy in words, with its range over the draws of the worked examples."""
    if part.record.get("fewshot_draws") == 1:
        return f"{percent(accuracy)} with one draw of the examples"
    draws = part.tables["fewshot_draws"]["value"].dropna()
    return (
        f"{share(accuracy)} over {len(draws)} draws of the examples, which give {draws.min():.1%} to {draws.max():.1%}"
    )


def figures(part: ReportedRun) -> Iterator[Chart]:
    tables = part.tables
    if "repairs" not in tables:
        return
    table = _in_ladder_order(tables["repairs"])
    table = table.assign(rung=[f"{method}: {rung(method).knows}" for method in table["method"]])
    yield _accuracy_chart(table)
    curves = _by_length(part).query("method != 'oracle'")
    curves = curves[curves.groupby("method")["digits"].transform("nunique") > 1]
    if not curves.empty:
        yield _length_chart(curves)
    other_problems = table.query("condition != 'test' and metric == 'accuracy'")
    if not other_problems.empty:
        yield _other_problems_chart(table, other_problems)
    if "repair_gate" in tables:
        yield _gate_chart(tables["repair_gate"], _first_gate(part), _gate_interval(part))
    if "repair_losses" in tables and tables["repair_losses"]["method"].duplicated().any():
        yield _loss_chart(tables["repair_losses"])


def _in_ladder_order(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("method", key=lambda names: names.map(ladder(names).index), kind="stable")


def _accuracy_chart(table: pd.DataFrame) -> Chart:
    methods = set(table["method"])
    baselines = [_CONTROL_TITLES[control] for control, name in _BASELINE_OF_CONTROL.items() if name in methods]
    test = table[table["condition"] == "test"]
    accuracy = test[test["metric"] == "accuracy"]
    changes = test.query("metric in ('fixed', 'kept') and method != 'plain'")
    changes = changes.assign(method=changes["method"].map(labelled))
    changes_axis = "share of wrong answers fixed, of right ones kept"
    return Chart(
        "Accuracy, against what each rung may know",
        "Free generation on unseen problems, with each gate in place. A repair is of use if it beats "
        f"{listed(baselines)}. {_outside_help(methods)} {counted(accuracy)} problems.",
        "repairs",
        [
            ranges(accuracy, "Accuracy", "rung", "share right"),
            ranges(changes, "Fixed and kept", "method", changes_axis, series="metric"),
        ],
    )


def _length_chart(curves: pd.DataFrame) -> Chart:
    outside_help = _outside_help(set(curves["method"]))
    baselines = list(_BASELINE_OF_CONTROL.values())
    curves = _in_ladder_order(curves)
    curves = curves.assign(method=curves["method"].map(labelled))
    return Chart(
        "Accuracy against length",
        "What each piece of outside help buys: the same rungs, unchanged, on operands of other lengths. "
        f"{outside_help} {counted(curves)} problems a point.",
        "repairs",
        [lines(curves, "Whole answers", "digits", "method", "share right", controls=baselines, share=True)],
    )


def _other_problems_chart(table: pd.DataFrame, accuracies: pd.DataFrame) -> Chart:
    fired = table.query("metric == 'fired'")
    panels = []
    for condition, rows in accuracies.groupby("condition"):
        title = str(condition)
        if rates := list(dict.fromkeys(map(rough, sorted(fired["value"][fired["condition"] == condition])))):
            title += (
                f" (the gates fire on {rates[0]} to {rates[-1]})" if rates[1:] else f" (the gate fires on {rates[0]})"
            )
        panels.append(ranges(rows.assign(method=rows["method"].map(labelled)), title, "method", "share right"))
    return Chart(
        "On other problems",
        "The same repairs, unchanged. Where its gate stays off, a gated repair equals the plain model. "
        f"{_outside_help(set(table['method']))} {counted(accuracies)} problems each.",
        "repairs",
        panels,
    )


def _gate_chart(table: pd.DataFrame, gate: str, interval: str) -> Chart:
    table = table.assign(kind=table["kind"] + table["seen"].map({True: "", False: " (unseen kind)"}))
    return Chart(
        "False firings of the gate",
        "Generated prompts that ask for no such calculation, none of which the gate was fitted on. Where it stays "
        f"off, the text continues exactly as before. {counted(table)} prompts of each kind. Each interval {interval}.",
        "repair_gate",
        [ranges(table, f"{gate} fires", "kind", "share of prompts")],
    )


def _loss_chart(losses: pd.DataFrame) -> Chart:
    losses = losses.assign(low=float("nan"), high=float("nan"))
    return Chart(
        "Fitting",
        "Each point is the mean over some steps. A curve that still falls would gain from more --fit-steps. "
        "In a fit that turns to hard problems (--hardness), the loss rises where they begin.",
        "repair_losses",
        [lines(losses, "Training loss", "problems", "method", "nats a token", log="y")],
    )


TOPIC = Topic("repair", "Repair", "Can the answers be repaired?", answer, findings, figures, order=130)
