"""The ladder of repairs, against what each rung may know."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from numlever.catalogue import REPAIRS
from numlever.reporting.charts import Figure, counted, lines, ranges
from numlever.reporting.parts import Part
from numlever.reporting.topic import Answer, Row, Topic, versus
from numlever.reporting.words import (
    BASELINES,
    bare,
    compared,
    fixed_and_kept,
    ladder,
    listed,
    percent,
    restating,
    rough,
    rung,
    share,
    value_of,
)
from numlever.results import BEATS_CONTROL, BELOW_CONTROL, NOT_CLEAR, Estimate
from numlever.results.repairs import Gated, Repaired

_RIVALS = {"restated": "the restated reply", "fewshot": "the few-shot prompt"}
_PROMPTS = {"restated": "restating", "fewshot": "few-shot"}
_CONTROLS = {"plain": "the plain model", "restating": "restating the problem", "few-shot": "a few-shot prompt"}


def answer(part: Part) -> Answer | None:
    """It names no plain accuracy, which would be a second one beside that on all the problems."""
    rungs = dict(Repaired.each(part.summary))
    rows = {name: row for name in ladder(rungs) if name not in BASELINES and (row := _row(name, rungs))}
    if not rows:
        return None
    best = max(rows, key=lambda name: (not rung(name).calculates_outside, value_of(rows[name].figure)))
    own, row = rungs[best], rows[best]
    verb = {BEATS_CONTROL: "beats", BELOW_CONTROL: "does worse than"}.get(row.verdict, "cannot be told from")
    text = f"On the test problems, {_labelled(best)} {fixed_and_kept(own.fixed, own.kept)}"
    text += f", and so {verb} {_CONTROLS[row.against]}."
    if (longest := row.figure.setting.get("fit_digits")) and longest < min(lengths := part.lengths("repair")):
        tested = listed(list(map(str, lengths)))
        text = f"Fitted on at most {longest} digits, {best} gets {rough(row.figure.value)} right at "
        text += f"{tested}, and {verb} {_CONTROLS[row.against]}."
        rows = {name: replace(each, what=f"{each.what}, {tested} digits") for name, each in rows.items()}
    controls = (name for name in ladder(rungs) if name.startswith(f"{best}_"))
    minor = [Row(f"right with {name}", figure, minor=True) for name in controls if (figure := rungs[name].accuracy)]
    return Answer(text, [*rows.values(), *minor, *_longer(part, best)])


def _longer(part: Part, method: str) -> Iterator[Row]:
    """Its accuracy at each length past the run's own, beside the best rung that has no repair."""
    table = _by_length(part)
    for digits, own in table[table["digits"] > max(part.lengths("repair"))].groupby("digits"):
        found = {row.method: Estimate(row.value, row.low, row.high, row.n) for row in own.itertuples()}
        rivals = {_PROMPTS.get(rival, rival): found.get(rival) for rival in ("plain", *_RIVALS)}
        yield replace(versus(f"right with {_labelled(method)}, {digits} digits", found[method], rivals), minor=True)


def _by_length(part: Part) -> pd.DataFrame:
    table, (length, *others) = part.tables["repairs"].query("metric == 'accuracy'"), part.lengths("repair")
    own = {} if others else {"test": f"{length} digits"}
    digits = table["condition"].replace(own).str.extract(r"^(?:test, )?(\d+) digits$")[0]
    return table.assign(digits=digits).dropna(subset="digits").astype({"digits": int})


def _row(name: str, rungs: dict[str, Repaired]) -> Row | None:
    """Beside the rung without a repair over which its paired lead is least sure."""
    own = rungs[name]
    paired = {"plain": own.gain, "restated": own.over_restated, "fewshot": own.over_fewshot}
    leads = {rival: lead for rival, lead in paired.items() if lead and rival in rungs}
    if not (own.accuracy and leads):
        return None
    rival = min(leads, key=lambda rival: ((leads[rival].high or 0) >= 0, leads[rival].low or 0))
    verdict = (
        BEATS_CONTROL if (leads[rival].low or 0) > 0 else BELOW_CONTROL if (leads[rival].high or 0) < 0 else NOT_CLEAR
    )
    control = rungs[rival].accuracy
    return Row(f"right with {_labelled(name)}", own.accuracy, control, _PROMPTS.get(rival, rival), verdict)


def _labelled(name: str) -> str:
    return name + " (outside the model)" * rung(name).calculates_outside


def findings(part: Part) -> Iterator[str]:
    rungs = dict(Repaired.each(part.summary))
    plain, format_given = rungs.pop("plain", Repaired()), rungs.pop("format_given", Repaired())
    if plain.accuracy:
        text = f"Unrepaired, the model answers {percent(plain.accuracy)} of the test problems correctly."
        if format_given.accuracy:
            text += f" Limited to digits and stopped at the true length, it would reach {bare(format_given.accuracy)}."
        yield text
    for name in sorted(ladder(rungs), key=lambda name: name not in _RIVALS):  # the others are compared with those
        own = rungs[name]
        if own.accuracy and own.gain:
            changes = (f"{verb} {share(each)}" for verb, each in (("fixes", own.fixed), ("keeps", own.kept)) if each)
            reached = _over_draws(part, own.accuracy) if name == "fewshot" else percent(own.accuracy)
            gains = {"the plain model": own.gain} | {rival: getattr(own, f"over_{k}") for k, rival in _RIVALS.items()}
            text = f"{rung(name).title} reaches {reached}: it {' and '.join(changes)}."
            text += f" That {', and '.join(compared(gain, rival) for rival, gain in gains.items() if gain)}."
            text += restating(own.restated)
            if own.perplexity:
                text += f" Perplexity on ordinary text is {own.perplexity.value:.1f} with it"
                text += f" ({own.perplexity_ungated.value:.1f} if it had no gate)" if own.perplexity_ungated else ""
                text += f" and {bare(plain.perplexity, '.1f')} without."
            yield text
    gate = Gated.read(part.summary)
    if gate.false and gate.missed:
        # A run with no restated rung counted these prompts as independent.
        resampled = "resamples their patterns" if "restated" in rungs else "ignores that they share patterns"
        yield (
            f"The gate fires on {share(gate.false)} of prompts that ask for no such calculation (the interval "
            f"{resampled}), and on {share(gate.false_unseen) if gate.false_unseen else bare(None)} of unseen kinds. "
            f"It misses {percent(gate.missed)} of the test problems."
        )


def _over_draws(part: Part, accuracy: Estimate) -> str:
    if "fewshot_draws" not in part.tables:
        return f"{percent(accuracy)} with one draw of the examples"
    draws = part.tables["fewshot_draws"]["value"].dropna()
    return (
        f"{share(accuracy)} over {len(draws)} draws of the examples, which give {draws.min():.1%} to {draws.max():.1%}"
    )


def figures(part: Part) -> Iterator[Figure]:
    tables = part.tables
    if "repairs" not in tables:
        return
    table = tables["repairs"].sort_values("method", key=lambda names: names.map(ladder(names).index), kind="stable")
    table = table.assign(rung=[f"{method}: {rung(method).knows}" for method in table["method"]])
    outside = [f"{name} does its arithmetic outside the model" for name in REPAIRS if rung(name).calculates_outside]
    helped = f"The {', the '.join(outside)}, and the oracle is told the answer."
    rivals = "both the restated reply and " * ("restated" in set(table["method"])) + "the few-shot prompt"
    rivals += ", which takes several draws of its examples in turn" * ("fewshot_draws" in tables)
    test = table[table["condition"] == "test"]
    accuracy, changes = (
        test[test["metric"] == "accuracy"],
        test.query("metric in ('fixed', 'kept') and method != 'plain'"),
    )
    yield Figure(
        "Accuracy, against what each rung may know",
        f"Free generation on unseen problems, with each gate in place. A repair is of use if it beats {rivals}. "
        f"{helped} {counted(accuracy)} problems.",
        "repairs",
        [
            ranges(accuracy, "Accuracy", "rung", "share right"),
            ranges(
                changes, "Fixed and kept", "method", "share of wrong answers fixed, of right ones kept", series="metric"
            ),
        ],
    )
    curves = _by_length(part).query("method != 'oracle'")
    curves = curves[curves.groupby("method")["digits"].transform("nunique") > 1]
    if not curves.empty:
        baselines = ["plain", *_RIVALS]
        yield Figure(
            "Accuracy against length",
            f"The same repairs, unchanged, on operands of other lengths. {counted(curves)} problems a point.",
            "repairs",
            [lines(curves, "Whole answers", "digits", "method", "share right", controls=baselines, share=True)],
        )
    others = table.query("condition != 'test' and metric == 'accuracy'")
    if not others.empty:
        fired = table.query("metric == 'fired'").drop_duplicates("condition").set_index("condition")["value"]
        yield Figure(
            "On other problems",
            "The same repairs, unchanged. Where its gate stays off, a gated repair equals the plain model. "
            f"{helped} {counted(others)} problems each.",
            "repairs",
            [
                ranges(
                    own,
                    str(name) + (f" (the gate fires on {rough(fired[name])})" if name in fired else ""),
                    "method",
                    "share right",
                )
                for name, own in others.groupby("condition")
            ],
        )
    if "repair_gate" in tables:
        yield _gate(tables["repair_gate"], "restated" in set(table["method"]))
    if "repair_losses" in tables and tables["repair_losses"]["method"].duplicated().any():
        losses = tables["repair_losses"].assign(low=float("nan"), high=float("nan"))
        how = "Each point is the mean over some steps. A curve that still falls would gain from more --fit-steps."
        how += " In a fit that turns to hard problems (--hardness), the loss rises where they begin."
        yield Figure(
            "Fitting",
            how,
            "repair_losses",
            [lines(losses, "Training loss", "problems", "method", "nats a token", log="y")],
        )


def _gate(table: pd.DataFrame, is_by_pattern: bool) -> Figure:
    table = table.assign(kind=table["kind"] + table["seen"].map({True: "", False: " (unseen kind)"}))
    return Figure(
        "False firings of the gate",
        "Generated prompts that ask for no such calculation, none of which the gate was fitted on. Where it stays "
        f"off, the text continues exactly as before. {counted(table)} prompts of each kind."
        + " The intervals resample their patterns."
        * is_by_pattern,
        "repair_gate",
        [ranges(table, "The gate fires", "kind", "share of prompts")],
    )


TOPIC = Topic("repair", "Repair", "Can the answers be repaired?", answer, findings, figures)
