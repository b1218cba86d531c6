"""How figures and the things that they measure are put into words."""

import re
from collections.abc import Iterable

from numlever.catalogue import CONTRASTS, REPAIRS, Rung
from numlever.reporting.parts import Part
from numlever.results import Estimate, Figure
from numlever.results.levers import Mapped

NO_VERDICTS = "This run's levers were judged against one random edit, and are not verdicts"
ORACLE_EDIT = "an edit after the last block is the oracle"
READINGS = {"operand_misread": "an operand digit", "carry_misread": "the carry"}
_WRITTEN_CAUSES = {
    "carry_wrong": "the digit of a flipped carry",
    "sum_wrong": "another wrong digit",
    "length_wrong": "only the length wrong",
    "not_a_number": "no bare number",
}
_PROBED_CAUSES = {
    "operand_misread": "an operand digit misread",
    "carry_wrong": "the carry wrong",
    "length_wrong": "the length wrong",
    "sum_wrong": "all read right, sum wrong",
    "not_a_number": "no bare number",
    "unprobed": "no probe for that column",
}
# The map has these for any task. The user's variables cannot take their names.
_WHOLE_ANSWER = {"magnitude": "the answer's magnitude", "correct": "the answer's correctness"}
_COLUMNS = {"operand_digit": "an operand's digit", "carry": "the carry", "answer_digit": "the answer's digit"}
_TARGETS = {"output": "The size of the model's own answer", "correct": "Whether the answer will be right"}
_OTHER_DIRECTIONS = {
    "meandiff_once": "meandiff, added once,",
    "adaptive": "pca at the best strength for each problem, chosen by the answer,",
    "oracle": "The oracle, which is told the answer,",
    "magnitude": "The magnitude direction",
    "null": "The state's own direction (null)",
    "random": "A random direction",
}


def _pointer_control(title: str) -> Rung:
    return Rung(title, "a control with the pointer's guide", label=REPAIRS["pointer"].label)


# The rungs that repairs are measured against.
BASELINES = {
    "plain": Rung("The plain model", "no edit"),
    "restated": Rung("A reply that is made to restate the problem first", "begins with the problem"),
    "fewshot": Rung("A prompt with four more worked examples", "sees worked examples"),
    "pointer_unfitted": Rung(
        "Pointing the heads by position, with nothing fitted,", "knows where the digits stand", label="told positions"
    ),
    "pointer_knocked_out": _pointer_control("The pointer with the carry's and the digits' neurons ablated"),
    "pointer_random_knocked_out": _pointer_control("The pointer with as many random neurons ablated"),
    "pointer_random_heads": _pointer_control("The same guide and fit on as many random heads"),
    "pointer_random_mlps": _pointer_control("The same guide and fit on re-initialised MLPs"),
    "oracle": Rung(_OTHER_DIRECTIONS["oracle"], "is told the answer"),
}
_PLACES = ("units", "tens", "hundreds", "thousands")
_UNMEASURED = "no figure"


def in_order(names: Iterable[str], known: Iterable[str]) -> list[str]:
    """In the order of `known`, after those that it lacks."""
    places = {name: place for place, name in enumerate(known)}
    return sorted(dict.fromkeys(names), key=lambda name: places.get(name, -1))


def target_title(part: Part, target: str) -> str:
    """It begins a sentence."""
    if target in part.inputs:
        return f"The size of {target}" if part.is_read_by_size(target) else f"The input {target}"
    return _TARGETS.get(target, target)


def variable_titles(part: Part) -> dict[str, str]:
    """Any other variable of the map goes by its name."""
    return (_COLUMNS if part.is_arithmetic else {}) | _WHOLE_ANSWER


def mapped(part: Part) -> dict[str, Mapped]:
    found = dict(Mapped.each(part.summary))
    return {name: found[name] for name in in_order(found, variable_titles(part))}


def cause_titles(part: Part) -> dict[str, str]:
    """A map without verdicts classes its wrong answers by what the probes read, not by what was written."""
    return _WRITTEN_CAUSES if part.has_verdicts else _PROBED_CAUSES


def direction_titles(names: Iterable[str]) -> dict[str, str]:
    """In the order in which they are reported. Each begins a sentence."""
    titles = CONTRASTS | _OTHER_DIRECTIONS
    return {
        name: f"Your direction ({name})" if re.fullmatch(r"own\d*", name) else titles.get(name, name)
        for name in in_order(names, titles)
    }


def rung(name: str) -> Rung:
    return (BASELINES | REPAIRS).get(name, Rung(name, "a repair"))


def labelled(name: str) -> str:
    """Returns a rung's name, with any outside help that it gets."""
    return f"{name} ({rung(name).label})" if rung(name).label else name


def ladder(names: Iterable[str]) -> list[str]:
    """From the least that a rung knows at run time to the most."""
    names = list(names)
    repairs = [name for name in dict.fromkeys(["constant", *REPAIRS, *names]) if name not in BASELINES]
    inside = [name for name in repairs if not rung(name).calculates_outside]
    outside = [name for name in repairs if rung(name).calculates_outside]
    return in_order(
        names,
        ["plain", "restated", *inside, *(each for each in BASELINES if "_" in each), "fewshot", *outside, "oracle"],
    )


def column_name(place: int) -> str:
    return (
        _PLACES[place]
        if place < len(_PLACES)
        else "10" + str(place).translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹"))
    )


def value_of(figure: Figure) -> float:
    """0 for a figure that the run lacks."""
    return (figure and figure.value) or 0


def bare(figure: Figure, form: str = ".1%") -> str:
    """Without its interval."""
    return format(figure.value, form) if figure and figure.value is not None else _UNMEASURED


def rough(value: float | None) -> str:
    """A whole percentage, unless that would turn nearly all into all, or a few into none."""
    if value is None:
        return _UNMEASURED
    places = next((k for k in range(5) if round(100 * value, k) not in (0, 100)), 0)
    return f"{value:.{places}%}"


def share(figure: Estimate, form: str = ".1%") -> str:
    """For a mean of rates, which has no one count."""
    return bare(figure, form) + ("" if figure.low is None else f" ({figure.low:{form}} to {figure.high:{form}})")


def percent(figure: Estimate) -> str:
    count = round(value_of(figure) * figure.n)
    return f"{figure.value:.1%} ({count:,} of {figure.n:,}; {figure.low:.1%} to {figure.high:.1%})"


def number(figure: Estimate, places: int = 3) -> str:
    is_nearly_one = figure.low is not None and 0.9995 < value_of(figure) < 1
    return share(figure, f".{5 if is_nearly_one else places}f")


def span(gain: Estimate, places: int = 1) -> str:
    """A difference's interval, in points."""
    return " to ".join(f"{100 * (end or 0):+z.{places}f}" for end in (gain.low, gain.high))


def points(gain: Estimate) -> str:
    return f"{100 * value_of(gain):+z.1f} points" + ("" if gain.low is None else f", {span(gain)}")


def verdict(figure: Estimate) -> str:
    """A sentence. Nothing else calls anything a lever."""
    return f" Verdict: {figure.verdict}{f', as {figure.reason}' if figure.reason else ''}."


def ranked(p: Estimate, strongest: Figure) -> str:
    """A direction among its controls."""
    rival = "its one random direction" if p.n == 1 else f"the strongest of {p.n} random directions"
    return f"{rival} reaches {bare(strongest)} (p = {p.value:.2g})"


def fixed_and_kept(fixed: Figure, kept: Figure) -> str:
    changes = {"fixes {} of wrong answers": fixed, "keeps {} of right ones": kept}
    return listed(text.format(rough(each.value)) for text, each in changes.items() if each) or "has no figure"


def one_draw(gain: Figure) -> str:
    """A sentence, for an edit that has a single control."""
    return f" Its gain over one random draw is {points(gain)}, which gives no verdict." if gain else ""


def restating(figure: Figure) -> str:
    """A sentence, if some of an edit's fixes come with the problem written out again."""
    if figure and figure.value:
        return f" In {percent(figure)} of its fixes, the model first restates the problem."
    return ""


def listed(names: Iterable[str], joint: str = "and") -> str:
    *first, last = list(names) or [""]
    return f"{', '.join(first)} {joint} {last}" if first else last


def layers(figure: Estimate) -> str:
    first, width = figure.setting["layer"], figure.setting.get("width", 1)
    if first < 0:
        return "the embedding"
    if "." in figure.setting.get("site", ""):
        return f"site {figure.setting['site']}"
    return f"layer {first}" if width == 1 else f"layers {first}–{first + width - 1}"


def at_best(figure: Estimate) -> str:
    """The verdict's figure has a search of its own."""
    return f", at {where(figure)}" if figure.setting else ""


def where(figure: Estimate) -> str:
    setting, text = figure.setting, layers(figure)
    if "at" in setting:
        text += f", position {setting['at']}"
    if "strength" in setting:
        text += f", {strength_label(setting['strength'], setting['scale'])}"
    return text


def strength_label(strength: float, scale: str) -> str:
    if scale == "probed":
        return f"probed log2 {strength:+g}"
    if scale == "means":
        return f"{strength:g} × the difference of means"
    return f"strength {strength:g}" + (" × norm" if scale == "relative" else "")
