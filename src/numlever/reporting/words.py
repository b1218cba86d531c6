"""How figures and the things that they measure are put into words."""

from typing import Any

Headline = dict[str, Any]  # an entry of summary.json

CAUSES = {
    "operand_misread": "an operand digit misread",
    "carry_wrong": "the carry wrong",
    "length_wrong": "the length wrong",
    "sum_wrong": "all read right, sum wrong",
    "not_a_number": "no bare number",
    "unprobed": "no probe for that column",
}
VARIABLES = {
    "operand_digit": "an operand's digit",
    "carry": "the carry",
    "answer_digit": "the answer's digit",
    "magnitude": "the answer's magnitude",
    "correct": "the answer's correctness",
}
# From the least that a rung knows at run time to the most.
RUNGS = {
    "plain": "no edit",
    "constant": "knows nothing",
    "vector": "knows nothing, gated",
    "lowrank": "sees the state, gated",
    "fewshot": "sees worked examples",
    "calculator": "calculates outside the model",
    "oracle": "is told the answer",
}
_PLACES = ("units", "tens", "hundreds", "thousands")


def column_name(place: int) -> str:
    return (
        _PLACES[place]
        if place < len(_PLACES)
        else "10" + str(place).translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹"))
    )


def rough(value: float) -> str:
    """A whole percentage, unless that would turn nearly all into all, or a few into none."""
    places = next((k for k in range(5) if round(100 * value, k) not in (0, 100)), 0)
    return f"{value:.{places}%}"


def share(figure: Headline) -> str:
    """For a mean of rates, which has no one count."""
    return f"{figure['value']:.1%} ({figure['low']:.1%} to {figure['high']:.1%})"


def percent(figure: Headline) -> str:
    count = round(figure["value"] * figure["n"])
    return f"{figure['value']:.1%} ({count:,} of {figure['n']:,}; {figure['low']:.1%} to {figure['high']:.1%})"


def number(figure: Headline, places: int = 3) -> str:
    if figure["low"] is None:
        return f"{figure['value']:.{places}f}"
    if figure["value"] > 0.9995 and figure["value"] < 1:
        places = 5
    return f"{figure['value']:.{places}f} ({figure['low']:.{places}f} to {figure['high']:.{places}f})"


def points(gain: Headline) -> str:
    return f"{100 * gain['value']:+z.1f} points, {100 * gain['low']:+z.1f} to {100 * gain['high']:+z.1f}"


def verdict(gain: Headline, rival: str) -> str:
    """The end of a sentence, from a paired difference."""
    verb = "beats" if gain["low"] > 0 else "is worse than" if gain["high"] < 0 else "cannot be told from"
    return f"{verb} {rival} ({points(gain)})"


def doubt(figure: Headline, rivals: dict[str, float]) -> str:
    """A sentence, if the highest of its rivals lies within a figure's interval or above it."""
    name = max(rivals, key=rivals.__getitem__)
    return f" That is not clearly better than {name}." if (figure["low"] or 0) <= rivals[name] else ""


def restating(figure: Headline | None) -> str:
    """A sentence, if some of an edit's fixes come with the problem written out again."""
    return (
        f" In {percent(figure)} of its fixes, the model first restates the problem."
        if figure and figure["value"]
        else ""
    )


def copies_donor(figures: dict[str, Headline], variable: str) -> bool:
    """Whether a donor's state brings its own answer along more often than it brings the variable alone."""
    works, copied = (figures.get(f"map.{variable}.{name}") for name in ("donor", "donor_copied"))
    return bool(works and copied and copied["value"] > works["value"])


def where(figure: Headline) -> str:
    setting = figure["setting"]
    first, width = setting["layer"], setting.get("width", 1)
    text = f"layer {first}" if width == 1 else f"layers {first}–{first + width - 1}"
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
