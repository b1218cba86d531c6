"""The heads, MLPs and neurons that carry each variable."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from numlever.reporting.charts import Figure
from numlever.reporting.circuit_charts import evidence
from numlever.reporting.circuit_diagram import LEAST_LOOK, diagrams
from numlever.reporting.circuit_parts import KINDS, Carriers, circuits, column_of
from numlever.reporting.parts import Part
from numlever.reporting.topic import Answer, Row, Topic
from numlever.reporting.words import FEWEST_CASES, bare, listed, number, percent, rough, share, value_of
from numlever.results import BEATS_CONTROL, NOT_CLEAR, TOO_FEW_CASES, Estimate
from numlever.results.circuits import Circuit

_TOLD = ("head", "neuron")  # an MLP is its neurons
_MOST_NAMED = 4
_MAIN_LOOK = 0.2  # of a head's attention, for a sentence to say that it looks there
TERMS = {
    "head": "One of a layer's attention heads, which fetch from other tokens. 24.0 is head 0 of layer 24.",
    "neuron": "One unit of a layer's MLP, the part that works on each token alone. 24.7 is neuron 7 of layer 24.",
    "attribution": "An estimate of what patching would restore, from one gradient for all components.",
    "knock": "To knock a component out is to hold it at its mean while the model answers.",
    "residual stream": "The hidden state on its way up. Every head and MLP reads it and adds to it.",
    "logit lens": "What the model would write if it stopped at that layer.",
}


def _is_above(high: Estimate | None, low: Estimate | None) -> bool:
    """With both whole intervals."""
    return bool(high and low and high.low is not None and low.high is not None and high.low > low.high)


def _is_circuit(own: Circuit) -> bool:
    return _is_above(own.restored, own.random)


def _lost(kept: Estimate) -> Estimate:
    return Estimate(1 - value_of(kept), 1 - (kept.high or 0), 1 - (kept.low or 0), kept.n)


def _rows(circuit: Carriers, is_one: bool, is_brief: bool) -> Iterator[Row]:
    """A study's first screen has room for the heads alone."""
    for kind, own in ((kind, circuit.kinds[kind]) for kind in _TOLD if kind in circuit.kinds):
        if size := own.for_90:
            verdict = TOO_FEW_CASES if size.n < FEWEST_CASES else BEATS_CONTROL if _is_circuit(own) else NOT_CLEAR
            row = Row(f"{kind}s for 90% of {circuit.title}", size, own.random, "by random", verdict, ",.0f")
            yield replace(row, control_form="%", minor=is_brief and kind != "head")
        if own.kept and own.kept_random and kind == "head":
            what = "answers lost without " + ("them" if is_one else f"the heads for {circuit.title}")
            verdict = BEATS_CONTROL if _is_above(own.kept_random, own.kept) else NOT_CLEAR
            yield Row(what, _lost(own.kept), _lost(own.kept_random), "random", verdict, minor=is_brief or not is_one)


def _set(circuit: Carriers, kind: str) -> str:
    """By name, if they are few heads."""
    size, names = circuit.size(kind), list(circuit.members(kind)["name"])
    noun = KINDS[kind] + "s" * (size > 1)
    return f"{noun} {listed(names)}" if kind == "head" and size <= _MOST_NAMED else f"{size:,} {noun}"


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


def answer(part: Part) -> Answer | None:
    if not (found := circuits(part)):
        return None
    clauses: list[str] = []
    for own in found:
        sets = [_set(own, kind) for kind in _TOLD if kind in own.kinds and _is_circuit(own.kinds[kind])]
        what = f"90% of {'that' if clauses else 'the effect'} of {own.title}"
        none = f"no heads or neurons both restore {what} and clearly beat random ones"
        clauses.append(f"{listed(sets, 'or')} can restore {what}" if sets else none)
    fewest = min(own.gap.n for own in found)
    sentence = _capital("; ".join(clauses)) + f", on only {fewest} pairs" * (fewest < FEWEST_CASES)
    rows = [row for own in found for row in _rows(own, len(found) == 1, part.record["command"] == "study")]
    return Answer(f"{sentence}.", rows, " ".join(story(part, found)))


def story(part: Part, found: Sequence[Carriers]) -> list[str]:
    """How the model does it: by which heads, by which neurons, and what shows in its answers."""
    heads, neurons = ("; ".join(_carried(own, kind) for own in found) for kind in _TOLD)
    seen = "; ".join([*_appears(part), *(clause for own in found for clause in _needed(own))])
    return [f"{_capital(text)}." for text in (heads, neurons, seen) if text]


def _carried(circuit: Carriers, kind: str) -> str:
    effect = f"the effect of {circuit.title}"
    if not (own := circuit.kinds.get(kind)):
        if circuit.ranked(kind).empty:
            return f"no {kind}s were ranked for {circuit.title}"
        return f"the {kind}s that were ranked do not restore 90% of {effect}, even all together"
    size, layers = circuit.size(kind), circuit.members(kind)["layer"]
    text = f"{_set(circuit, kind)} restore{'s' * (size == 1)} {rough(value_of(own.restored))} of {effect}"
    if not _is_circuit(own):
        return f"{text}, which is not clearly more than as many random ones do"
    if kind == "head":
        return text + _looking(circuit)
    if len(layers):
        first, last = layers.min(), layers.max()
        text += f", in layer {first}" if first == last else f", in layers {first} to {last}"
    return text + f", though the others restore {rough(value_of(own.all_but))} too" * (value_of(own.all_but) > 0.5)


def _looking(circuit: Carriers) -> str:
    groups, is_one = defaultdict(list), circuit.size("head") == 1
    for head in circuit.leaders("head", 2 * _MOST_NAMED).itertuples():
        columns = defaultdict(list)
        for look in circuit.looks(head.site, _MAIN_LOOK).itertuples():
            columns[column_of(look.offset)].append(look.input + f" ({look.value:.0%})" * is_one)
        places = {"": "", "this column": " in this column", "column below": " in the column below"}
        if columns:
            where = (listed(names) + places.get(column, f", {column}") for column, names in columns.items())
            groups[listed(where)].append(head.name)
    if is_one:
        return "".join(f", and looks at {where}" for where in groups)
    looks = [f"{listed(names)} look{'s' * (len(names) == 1)} at {where}" for where, names in groups.items()]
    return f" ({', '.join(looks)})" if looks else ""


def _appears(part: Part) -> Iterator[str]:
    """The layer from which the lens stays above half of the model's own figure."""
    if (table := part.tables.get("logit_lens")) is None:
        return
    own = table[table["metric"] != "probability"].sort_values("layer")
    if len(own) and (last := own.iloc[-1])["low"] > 0 and len(early := own[own["value"] < last["value"] / 2]):
        what = "right tokens" if last["metric"] == "top" else "score"
        yield f"the logit lens shows at least half of the model's {what} from layer {early['layer'].max() + 1} on"


def _needed(circuit: Carriers) -> Iterator[str]:
    if (own := circuit.kinds.get("head")) and own.kept and own.kept_random:
        kept, random = (round(value_of(each) * each.n) for each in (own.kept, own.kept_random))
        doubt = "" if _is_above(own.kept_random, own.kept) else ", which is no clear difference"
        yield (
            f"with the head{'s' * (circuit.size('head') > 1)} for {circuit.title} knocked out, {kept} of {own.kept.n} "
            f"answers stay, against {random} for as many random ones{doubt}"
        )


def findings(part: Part) -> Iterator[str]:
    for circuit in (found := circuits(part)):
        yield (
            f"Between a problem and a donor that differs in {circuit.title}, the score has a gap of "
            f"{number(circuit.gap, 2)}, on {circuit.gap.n:,} test pairs."
        )
        for kind, own in circuit.kinds.items():
            if not (own.for_90 and own.restored):
                continue
            text = (
                f"For {circuit.title}, it takes {share(own.for_90, ',.0f')} of {own.for_90.setting['of']:,} "
                f"{KINDS[kind]}s to restore 90% of the gap. They restore {share(own.restored)}; as many random ones "
                f"{bare(own.random)}, all the others {bare(own.all_but)}, and the same ones from another pair's donor "
                f"{bare(own.shuffled)}."
            )
            text += f" The donor's token then wins in {percent(own.flipped)}." if own.flipped else ""
            if own.kept and own.kept_random:
                text += (
                    f" Knocked out, they leave {percent(own.kept)} of answers; random ones, {bare(own.kept_random)}."
                )
            yield text
    if found:
        yield " ".join(story(part, found))


def figures(part: Part) -> Iterator[Figure]:
    if not (found := circuits(part)):
        return
    if panels := list(diagrams(found)):
        how = (
            "Layers run upward, along the residual stream. A box has the share of the gap that it restores alone, on "
            "training pairs, and an MLP also its count among the neurons that restore 90%. A line is as thick as the "
            f"head's mean attention, from {LEAST_LOOK:.0%} up. Which component reads which was not measured."
        )
        yield Figure("The circuit", how, "components", panels)
    yield from evidence(part, found)


TOPIC = Topic("circuit", "Circuit", "Which heads and neurons do the work?", answer, findings, figures, TERMS)
