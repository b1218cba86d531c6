"""The headline figures of the map, the oracle and the repairs, as sentences."""

from collections.abc import Iterator

from numlever.reporting.words import (
    CAUSES,
    VARIABLES,
    Headline,
    copies_donor,
    doubt,
    number,
    percent,
    points,
    restating,
    rough,
    share,
    verdict,
    where,
)

_METRICS = {"magnitude": "within-length R²", "correct": "AUC"}
_EFFECTS = {"magnitude": "gives a larger minus smaller of", "correct": "fixes"}
_RIVALS = {"chance": "chance", "shuffled": "shuffled labels"}
_REPAIRS = {
    "fewshot": "A prompt with four more worked examples",
    "constant": "One vector at every token (constant)",
    "vector": "One vector at the answer's steps (vector)",
    "lowrank": "A low-rank edit, which is a very small fine-tune (lowrank),",
    "calculator": "The calculator, which does its arithmetic outside the model,",
    "oracle": "The oracle, which is told the answer,",
}


def of_oracle(figures: dict[str, Headline]) -> Iterator[str]:
    exact, formula = (figures.get(f"steer.oracle.alpha_min_{kind}") for kind in ("exact", "formula"))
    if exact and formula:
        yield (
            f"The least strength at which the oracle flips a wrong token has a median of {number(exact, 1)} over "
            f"{exact['n']:,} steps; the post's formula gives {number(formula, 1)}. "
            f"Such a strength exists for {figures['steer.oracle.alpha_min_flippable']['value']:.1%} of wrong steps."
        )
    if near := figures.get("steer.oracle.neighbour_cosine"):
        far, p_value = (figures[f"steer.oracle.{name}"]["value"] for name in ("distant_cosine", "neighbour_p"))
        yield (
            f"Neighbouring digits' unembedding rows have a mean cosine of {near['value']:.3f}, and other pairs "
            f"{far:.3f}: they are {'' if p_value < 0.05 else 'not clearly '}closer "
            f"than in a random order (p = {p_value:.2g})."
        )


def of_map(figures: dict[str, Headline]) -> Iterator[str]:
    for name, subject in VARIABLES.items():
        own = {key.rpartition(".")[2]: figure for key, figure in figures.items() if key.startswith(f"map.{name}.")}
        if read := own.get("readable"):
            how = f"{_METRICS[name]} {number(read, 2)}" if name in _METRICS else f"accuracy {share(read)}"
            text = f"{subject.capitalize()} reads with {how} at {where(read)}"
            text += "." if name in _METRICS else f", where chance is {own['chance']['value']:.1%}."
            text += doubt(read, {words: own[arm]["value"] for arm, words in _RIVALS.items() if arm in own})
            if {"steerable", "random", "over_random"} <= own.keys():
                text += _steering(name, own)
                if own["over_random"]["setting"]["lever"]:
                    text += _donors(own, copies_donor(figures, name)) + restating(own.get("restated"))
            yield text
    causes = {name: figures[key] for name in CAUSES if (key := f"map.cause.{name}") in figures}
    if listed := [
        _cause(name, own, figures.get(f"map.cause.{name}_if_right")) for name, own in causes.items() if own["value"]
    ]:
        yield f"At the first wrong digit of {next(iter(causes.values()))['n']:,} wrong answers: {'; '.join(listed)}."


def _steering(name: str, own: dict[str, Headline]) -> str:
    effect, gain = _EFFECTS.get(name, "gives the digit that should follow for"), own["over_random"]
    text = f" Steering it at {where(own['steerable'])} {effect} {share(own['steerable'])}"
    text += f" and keeps {own['kept']['value']:.1%}" if "kept" in own else ""
    text += f", a random edit with the same search {own['random']['value']:.1%}"
    text += f" (one of that layer and norm {own['random_matched']['value']:.1%})" if "random_matched" in own else ""
    return f"{text}: {'a lever' if gain['setting']['lever'] else 'not shown to be a lever'} ({points(gain)})."


def _donors(own: dict[str, Headline], is_copied: bool) -> str:
    text = f" Later digits stay for {percent(own['others_stay'])}." if "others_stay" in own else ""
    text += f" A donor's value works for {percent(own['donor'])}." if "donor" in own else ""
    if is_copied:
        text += f" The donor's answer is copied for {percent(own['donor_copied'])}, so it fails the donor control."
    return text


def _cause(name: str, wrong: Headline, right: Headline | None) -> str:
    usual = f", against {rough(right['value'])} in right answers" if right else ""
    return f"{CAUSES[name]} in {rough(wrong['value'])} ({rough(wrong['low'])} to {rough(wrong['high'])}{usual})"


def of_repairs(figures: dict[str, Headline]) -> Iterator[str]:
    if plain := figures.get("repair.plain.accuracy"):
        yield (
            f"Unrepaired, the model answers {percent(plain)} of the test problems correctly. Limited to digits and "
            f"stopped at the true length, it would reach {figures['repair.format_given.accuracy']['value']:.1%}: "
            "format and length explain no gain beyond that."
        )
    for name, lead in _REPAIRS.items():
        own = {key.rpartition(".")[2]: figure for key, figure in figures.items() if key.startswith(f"repair.{name}.")}
        if "accuracy" in own:
            changes = (
                f"{verb} {share(own[key])}" for key, verb in (("fixed", "fixes"), ("kept", "keeps")) if key in own
            )
            text = f"{lead} reaches {percent(own['accuracy'])}: it {' and '.join(changes)}."
            text += f" That {verdict(own['gain'], 'the plain model')}"
            text += f" and {verdict(own['over_fewshot'], 'the few-shot prompt')}." if "over_fewshot" in own else "."
            text += restating(own.get("restated"))
            if "perplexity" in own:
                text += f" Perplexity on ordinary text is {own['perplexity']['value']:.1f} with it"
                text += f" ({bare['value']:.1f} if it had no gate)" if (bare := own.get("perplexity_ungated")) else ""
                text += f" and {figures['repair.plain.perplexity']['value']:.1f} without."
            yield text
    if false := figures.get("repair.gate.false"):
        yield (
            f"The gate fires on {percent(false)} of prompts that ask for no such calculation, and on "
            f"{figures['repair.gate.false_unseen']['value']:.1%} of unseen kinds. It misses "
            f"{percent(figures['repair.gate.missed'])} of the test problems."
        )
