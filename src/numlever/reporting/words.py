"""How figures and the things that they measure are put into words."""

from collections.abc import Iterable

from numlever.metrics import Estimate
from numlever.reporting.reported_run import ReportedRun

# The map has these for any task. The user's variables cannot take their names.
_WHOLE_ANSWER = {"magnitude": "the answer's magnitude", "correct": "the answer's correctness"}
_COLUMNS = {"operand_digit": "an operand's digit", "carry": "the carry", "answer_digit": "the answer's digit"}


_PLACES = ("units", "tens", "hundreds", "thousands")
_UNMEASURED = "no figure"


def in_order(names: Iterable[str], known: Iterable[str]) -> list[str]:
    """In the order of `known`, after those that it lacks."""
    places = {name: place for place, name in enumerate(known)}
    return sorted(dict.fromkeys(names), key=lambda name: places.get(name, -1))


def variable_titles(part: ReportedRun) -> dict[str, str]:
    """Any other variable of the map goes by its name."""
    return (_COLUMNS if part.is_arithmetic else {}) | _WHOLE_ANSWER


def column_name(place: int) -> str:
    return (
        _PLACES[place]
        if place < len(_PLACES)
        else "10" + str(place).translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹"))
    )


def value_of(figure: Estimate | None) -> float:
    """0 for a figure that the run lacks."""
    return (figure and figure.value) or 0


def bare(figure: Estimate | None, form: str = ".1%") -> str:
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


def ranked(p: Estimate, strongest: Estimate | None) -> str:
    """A direction among its controls."""
    rival = "its one random direction" if p.n == 1 else f"the strongest of {p.n} random directions"
    return f"{rival} reaches {bare(strongest)} (p = {p.value:.2g})"


def fixed_and_kept(fixed: Estimate | None, kept: Estimate | None) -> str:
    changes = {"fixes {} of wrong answers": fixed, "keeps {} of right ones": kept}
    return listed(text.format(rough(each.value)) for text, each in changes.items() if each) or "has no figure"


def one_draw(gain: Estimate | None) -> str:
    """A sentence, for an edit that has a single control."""
    return f" Its gain over one random draw is {points(gain)}, which gives no verdict." if gain else ""


def restating(figure: Estimate | None) -> str:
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
