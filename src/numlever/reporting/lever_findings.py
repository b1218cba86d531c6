"""The headline figures of the map, the oracle and the repairs, as sentences."""

from collections.abc import Iterator

from numlever.reporting.words import CAUSES, Headline, number, percent, share, where

_WHOLE = {"magnitude": "The answer's magnitude", "correct": "Correctness"}
_EFFECTS = {"magnitude": "gives a larger minus smaller of", "correct": "fixes"}
_COLUMNS = {"operand_digit": "An operand's digit", "carry": "The carry", "answer_digit": "The answer's digit"}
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
    for name in (*_WHOLE, *_COLUMNS):
        own = {key.rpartition(".")[2]: figure for key, figure in figures.items() if key.startswith(f"map.{name}.")}
        if "readable" not in own:
            continue
        read, text = own["readable"], (_WHOLE | _COLUMNS)[name]
        if name in _COLUMNS:
            text += f" reads with accuracy {share(read)} at {where(read)}, where chance is {own['chance']['value']:.1%}"
        else:
            text += (
                f" reads with {'AUC' if name == 'correct' else 'within-length R²'} {number(read, 2)} at {where(read)}"
            )
        if {"steerable", "random", "over_random"} <= own.keys():
            effect = _EFFECTS.get(name, "gives the digit that should follow for")
            text += f". Steering it at {where(own['steerable'])} {effect} {share(own['steerable'])}"
            text += f" and keeps {own['kept']['value']:.1%}" if "kept" in own else ""
            text += f", a random edit with the same search {own['random']['value']:.1%}"
            text += (
                f" (one of that layer and norm {own['random_matched']['value']:.1%})" if "random_matched" in own else ""
            )
            text += ": "
            text += "a lever" if own["over_random"]["setting"]["lever"] else "not shown to be a lever"
            if own["over_random"]["setting"]["lever"] and {"donor", "others_stay"} <= own.keys():
                text += f". A donor's value works for {own['donor']['value']:.1%}"
                text += f", and later digits stay for {own['others_stay']['value']:.1%}"
                if (copied := own.get("donor_copied")) and copied["value"] > own["donor"]["value"]:
                    text += f". The donor's answer is copied more often ({copied['value']:.1%}), so it is not specific"
        yield text + "."
    if causes := {
        words: figures[f"map.cause.{name}"] for name, words in CAUSES.items() if f"map.cause.{name}" in figures
    }:
        listed = "; ".join(f"{figure['value']:.0%} {words}" for words, figure in causes.items() if figure["value"])
        yield f"At the first wrong digit of {next(iter(causes.values()))['n']:,} wrong answers: {listed}."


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
                f"{verb} {own[key]['value']:.1%}" for key, verb in (("fixed", "fixes"), ("kept", "keeps")) if key in own
            )
            text = f"{lead} reaches {percent(own['accuracy'])}: it {' and '.join(changes)}."
            if own["gain"]["low"] <= 0 <= own["gain"]["high"]:
                text += " That cannot be told from the plain model."
            elif (over := own.get("over_fewshot")) and over["low"] > 0:
                text += " That beats the few-shot prompt."
            if "perplexity" in own:
                text += f" Perplexity on ordinary text is {own['perplexity']['value']:.1f} with it"
                text += f" and {figures['repair.plain.perplexity']['value']:.1f} without."
            yield text
    if false := figures.get("repair.gate.false"):
        yield (
            f"The gate fires on {percent(false)} of prompts that ask for no such calculation, and on "
            f"{figures['repair.gate.false_unseen']['value']:.1%} of unseen kinds. It misses "
            f"{percent(figures['repair.gate.missed'])} of the test problems."
        )
