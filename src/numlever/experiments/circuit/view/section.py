"""The heads, MLPs and neurons that carry each variable."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from numlever.experiments.circuit.metrics import FIRST_TOKEN, OTHER_HEADS, RANDOM, SAME_CARRY, CircuitMetrics
from numlever.experiments.circuit.view.carriers import KINDS, Carriers, circuits, column_of
from numlever.experiments.circuit.view.charts import evidence
from numlever.experiments.circuit.view.diagram import LEAST_LOOK, diagrams
from numlever.metrics import BEATS_CONTROL, BELOW_CONTROL, NOT_CLEAR, TOO_FEW_CASES, Estimate
from numlever.reporting.charts import Chart
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow, versus
from numlever.reporting.words import bare, listed, number, percent, rough, share, value_of

_TOLD = ("head", "neuron")  # an MLP is its neurons
_MOST_NAMED = 4
_MAIN_LOOK = 0.2  # of a head's attention, for a sentence to say that it looks there
TERMS = {
    "head": "One of a layer's attention heads, which fetch from other tokens. 24.0 is head 0 of layer 24.",
    "neuron": "One unit of a layer's MLP, the part that works on each token alone. 24.7 is neuron 7 of layer 24.",
    "attribution": "An estimate of what patching would restore, from one gradient for all components.",
    "knock": "To knock a component out is to hold it at its mean while the model answers.",
    "chained": "A carry is chained if the column below only passes it on, as one that sums to 9 does.",
    "sink": "Heads put spare attention on the first token, whatever stands there.",
    "residual stream": "The hidden state on its way up. Every head and MLP reads it and adds to it.",
    "logit lens": "What the model would write if it stopped at that layer.",
}


def _verdict(figure: Estimate | None) -> str | None:
    return figure.verdict if figure else None


def _fails(figure: Estimate | None) -> bool:
    """Whether a figure was judged, on enough cases, not to beat its control."""
    return _verdict(figure) in (NOT_CLEAR, BELOW_CONTROL)


def _lost(kept: Estimate) -> Estimate:
    return replace(kept, value=1 - value_of(kept), low=1 - (kept.high or 0), high=1 - (kept.low or 0))


def _rows(circuit: Carriers, is_one: bool, is_brief: bool) -> Iterator[VerdictRow]:
    """A study's first screen has room for the heads alone."""
    for kind in _TOLD:
        if not (figures := circuit.kinds.get(kind)) or not figures.for_90:
            continue
        row = versus(f"{kind}s for 90% of {circuit.title}", figures.for_90, {RANDOM: figures.random}, ",.0f")
        yield replace(row, against="by random", control_form="%", minor=is_brief and kind != "head")
        if figures.chained:
            controls = {RANDOM: figures.chained_random, OTHER_HEADS: figures.chained_all_but}
            yield replace(versus("they restore of a chained carry", figures.chained, controls), minor=is_brief)
        if figures.flipped and figures.same_carry:
            row = versus("digits they turn with another carry", figures.flipped, {SAME_CARRY: figures.same_carry})
            yield replace(row, minor=True)
        if figures.kept and figures.kept_random and kind == "head":
            what = "answers lost without " + ("them" if is_one else f"the heads for {circuit.title}")
            row = versus(what, _lost(figures.kept), {RANDOM: _lost(figures.kept_random)})
            yield replace(row, minor=is_brief or not is_one)


def _set(circuit: Carriers, kind: str) -> str:
    """Names the heads that have a sizeable effect alone, if they are few, and counts all else."""
    size = circuit.size(kind)
    names = list(circuit.leaders(kind, size)["name"]) if kind == "head" else []
    if not 0 < len(names) <= _MOST_NAMED:
        return f"{size:,} {KINDS[kind]}{'s' * (size > 1)}"
    unnamed = size - len(names)
    weaker = [f"{unnamed:,} weaker one{'s' * (unnamed > 1)}"] if unnamed else []
    return f"head{'s' * (len(names) > 1)} {listed(names + weaker)}"


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


def answer(part: ReportedRun) -> Conclusion | None:
    if not (carriers := circuits(part)):
        return None
    clauses: list[str] = []
    for circuit in carriers:
        kinds = [kind for kind in _TOLD if kind in circuit.kinds and not _fails(circuit.kinds[kind].restored)]
        what = f"90% of {'that' if clauses else 'the effect'} of {circuit.title}"
        if not kinds:
            clauses.append(f"no heads or neurons both restore {what} and clearly beat random ones")
            continue
        clause = f"{listed((_set(circuit, kind) for kind in kinds), 'or')} can restore {what}"
        if "head" in kinds and (chained := circuit.kinds["head"].chained):
            clause += f" (the head{'s' * (circuit.size('head') > 1)}: {rough(chained.value)} where it is chained)"
        if any(_verdict(circuit.kinds[kind].restored) == TOO_FEW_CASES for kind in kinds):
            clause += f", on only {circuit.gap.n} pairs"
        clauses.append(clause)
    is_brief = part.record["command"] == "study"
    rows = [row for circuit in carriers for row in _rows(circuit, len(carriers) == 1, is_brief)]
    return Conclusion(f"{_capital('; '.join(clauses))}.", rows, " ".join(story(part, carriers)))


def story(part: ReportedRun, carriers: Sequence[Carriers]) -> list[str]:
    """Tells how the model does it: by which heads, whether those bring a carry, by which neurons, and what shows."""
    sentences = [
        [_carried(circuit, "head") for circuit in carriers],
        [clause for circuit in carriers for clause in _carry_tests(circuit)],
        [_carried(circuit, "neuron") for circuit in carriers],
        [*_appears(part), *(clause for circuit in carriers for clause in _needed(circuit))],
    ]
    return [f"{_capital('; '.join(clauses))}." for clauses in sentences if clauses]


def _carried(circuit: Carriers, kind: str) -> str:
    effect = f"the effect of {circuit.title}"
    if not (figures := circuit.kinds.get(kind)):
        if circuit.ranked(kind).empty:
            return f"no {kind}s were ranked for {circuit.title}"
        return f"the {kind}s that were ranked do not restore 90% of {effect}, even all together"
    verb = "restores" if circuit.size(kind) == 1 else "restore"
    text = f"{_set(circuit, kind)} {verb} {rough(value_of(figures.restored))} of {effect}"
    if _fails(figures.restored):
        return f"{text}, which is not clearly more than as many random ones of the same layers do"
    if kind == "head":
        return text + _looking(circuit)
    if len(layers := circuit.members(kind)["layer"]):
        text += (
            f", in layer {layers.min()}" if layers.nunique() == 1 else f", in layers {layers.min()} to {layers.max()}"
        )
    if value_of(figures.all_but) > 0.5:
        text += f", though the others restore {rough(value_of(figures.all_but))} too"
    return text


def _carry_tests(circuit: Carriers) -> Iterator[str]:
    """Says what the heads do where fetching the column below is not enough, and where only the digits differ."""
    if not (heads := circuit.kinds.get("head")):
        return
    is_one = circuit.size("head") == 1
    subject = "it" if is_one else "they"
    if heads.chained:
        text = f"where the carry is chained, {subject} restore{'s' * is_one} {rough(heads.chained.value)}"
        text += f" and all other heads {rough(value_of(heads.chained_all_but))}"
        endings = {
            BEATS_CONTROL: f", so {subject} bring{'s' * is_one} more than the column below",
            TOO_FEW_CASES: f", on only {heads.chained.n} pairs",
        }
        unproven = f", so it is not shown that {subject} bring{'s' * is_one} the carry from further down"
        yield text + endings.get(heads.chained.verdict or "", unproven)
    if heads.same_carry and heads.flipped:
        text = (
            f"from donors with other digits and the same carry, {subject} change{'s' * is_one} "
            f"{rough(heads.same_carry.value)} of digits, against {rough(heads.flipped.value)} with another carry"
        )
        yield text + f", so {subject} may only fetch digits" * _fails(heads.flipped)


def _looking(circuit: Carriers) -> str:
    """Says which inputs the named heads look at. A lone head's share on the first token is given apart."""
    if not circuit.attention["input"].eq(FIRST_TOKEN).any():
        return ""  # such a table may have credited the sink to an input
    is_one = circuit.size("head") == 1
    places = {"": "", "this column": " in this column", "column below": " in the column below"}
    heads_by_target = defaultdict(list)
    for head in circuit.leaders("head", 2 * _MOST_NAMED).itertuples():
        inputs_by_column = defaultdict(list)
        for look in circuit.looks(head.site, _MAIN_LOOK).itertuples():
            inputs_by_column[column_of(look.offset)].append(look.input + f" ({look.value:.0%})" * is_one)
        targets = [listed(names) + places.get(column, f", {column}") for column, names in inputs_by_column.items()]
        if targets:
            sink = circuit.sink(head.site)
            beside = f", beside {sink:.0%} on the first token (a sink)" if is_one and sink >= _MAIN_LOOK else ""
            heads_by_target[listed(targets) + beside].append(head.name)
    if is_one:
        return "".join(f", and looks at {target}" for target in heads_by_target)
    looks = [f"{listed(names)} look{'s' * (len(names) == 1)} at {target}" for target, names in heads_by_target.items()]
    return f" ({', '.join(looks)})" if looks else ""


def _appears(part: ReportedRun) -> Iterator[str]:
    """Names the layer from which the lens stays above half of the model's own figure."""
    if (table := part.tables.get("logit_lens")) is None:
        return
    lens = table[table["metric"] != "probability"].sort_values("layer")
    if len(lens) and (last := lens.iloc[-1])["value"] > 0 and len(early := lens[lens["value"] < last["value"] / 2]):
        what = "right tokens" if last["metric"] == "top" else "score"
        yield f"the logit lens shows at least half of the model's {what} from layer {early['layer'].max() + 1} on"


def _needed(circuit: Carriers) -> Iterator[str]:
    if (heads := circuit.kinds.get("head")) and heads.kept and heads.kept_random:
        doubt = ", which is not clearly more" if _fails(heads.kept) else ""
        yield (
            f"with the head{'s' * (circuit.size('head') > 1)} for {circuit.title} knocked out, "
            f"{rough(heads.kept.value)} of {heads.kept.n} answers stay, against {rough(heads.kept_random.value)} for "
            f"as many random ones{doubt}"
        )


def findings(part: ReportedRun) -> Iterator[str]:
    for circuit in (carriers := circuits(part)):
        count = int(value_of(circuit.contrasts))
        contrasts = f" with {count:,} distinct contrast{'s' * (count > 1)}" if count else ""
        yield (
            f"Between a problem and a donor that differs in {circuit.title}, the score has a gap of "
            f"{number(circuit.gap, 2)}, on {circuit.gap.n:,} test pairs{contrasts}."
        )
        for kind, figures in circuit.kinds.items():
            yield " ".join(_figures_in_words(circuit, kind, figures))
    if carriers:
        yield " ".join(story(part, carriers))


def _figures_in_words(circuit: Carriers, kind: str, figures: CircuitMetrics) -> Iterator[str]:
    if not (figures.for_90 and figures.restored):
        return
    yield (
        f"For {circuit.title}, it takes {share(figures.for_90, ',.0f')} of {figures.for_90.setting['of']:,} "
        f"{KINDS[kind]}s to restore 90% of the gap."
    )
    random = f"as many random ones {bare(figures.random)}, " if figures.random else ""
    yield (
        f"They restore {share(figures.restored)}; {random}all the others {bare(figures.all_but)}, and the same ones "
        f"from another pair's donor {bare(figures.shuffled)}."
    )
    if figures.flipped:
        yield f"The donor's token then wins in {percent(figures.flipped)}."
    if figures.same_carry:
        yield f"From donors with other digits and the same carry, they change {percent(figures.same_carry)} of digits."
    if figures.chained:
        random = f"as many random ones {bare(figures.chained_random)}, and " if figures.chained_random else ""
        yield (
            f"On {figures.chained.n:,} pairs with a chained carry they restore {share(figures.chained)}; {random}all "
            f"the others {bare(figures.chained_all_but)}."
        )
    if figures.kept and figures.kept_random:
        yield f"Knocked out, they leave {percent(figures.kept)} of answers; random ones, {bare(figures.kept_random)}."


def figures(part: ReportedRun) -> Iterator[Chart]:
    if not (found := circuits(part)):
        return
    if panels := list(diagrams(found)):
        how = (
            "Layers run upward, along the residual stream. A box has the share of the gap that it restores alone, on "
            "training pairs, and an MLP also its count among the neurons that restore 90%. A line is as thick as the "
            f"head's mean attention, from {LEAST_LOOK:.0%} up. Which component reads which was not measured."
        )
        yield Chart("The circuit", how, "components", panels)
    yield from evidence(part, found)


TOPIC = Topic("circuit", "Circuit", "Which heads and neurons do the work?", answer, findings, figures, TERMS, order=80)
