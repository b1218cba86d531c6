"""Puts estimates, and the settings at which they were measured, into words."""

from collections.abc import Iterable

from numlever.metrics import Estimate
from numlever.reporting.reported_run import ReportedRun

_ARITHMETIC_TITLES = {"operand_digit": "an operand's digit", "carry": "the carry", "answer_digit": "the answer's digit"}
_PLACE_NAMES = ("units", "tens", "hundreds", "thousands")
_UNMEASURED = "no figure"
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def in_order(names: Iterable[str], known: Iterable[str]) -> list[str]:
    """Returns the names without repeats: first those that `known` lacks, and then the others in its order."""
    ranks = {name: rank for rank, name in enumerate(known)}
    return sorted(dict.fromkeys(names), key=lambda name: ranks.get(name, -1))


def variable_titles(run: ReportedRun) -> dict[str, str]:
    """Returns what sentences call the variables of the run's task. A variable with no title goes by its name."""
    return dict(_ARITHMETIC_TITLES) if run.is_arithmetic else {}


def column_name(place: int) -> str:
    """Returns the name of a decimal column, counted from 0 at the units, such as "tens" or "10⁴"."""
    if place < len(_PLACE_NAMES):
        return _PLACE_NAMES[place]
    return "10" + str(place).translate(SUPERSCRIPTS)


def value_of(estimate: Estimate | None) -> float:
    """Returns the estimate's value, or 0 if the run did not measure it."""
    if not estimate:
        return 0
    return estimate.value or 0


def bare(estimate: Estimate | None, form: str = ".1%") -> str:
    """Returns the value in the format `form`, without its interval."""
    if not estimate or estimate.value is None:
        return _UNMEASURED
    return format(estimate.value, form)


def rough(value: float | None) -> str:
    """Returns a whole percentage, with decimals only where it would otherwise be rounded to 0% or to 100%."""
    if value is None:
        return _UNMEASURED
    for decimals in range(5):
        if round(100 * value, decimals) not in (0, 100):
            return f"{value:.{decimals}%}"
    return f"{value:.0%}"


def share(estimate: Estimate, form: str = ".1%") -> str:
    """Returns a value with its interval, such as "62.0% (55.1% to 68.4%)". It suits a mean of several rates."""
    if estimate.low is None:
        return bare(estimate, form)
    return f"{bare(estimate, form)} ({estimate.low:{form}} to {estimate.high:{form}})"


def percent(estimate: Estimate) -> str:
    """Returns a rate with its count and its interval, such as "62.0% (124 of 200; 55.1% to 68.4%)"."""
    count = round(value_of(estimate) * estimate.n)
    return f"{estimate.value:.1%} ({count:,} of {estimate.n:,}; {estimate.low:.1%} to {estimate.high:.1%})"


def number(estimate: Estimate, places: int = 3) -> str:
    """Returns a decimal number with its interval. A value that would be rounded to 1 gets five decimals."""
    is_nearly_one = estimate.low is not None and 0.9995 < value_of(estimate) < 1
    return share(estimate, f".{5 if is_nearly_one else places}f")


def span(gain: Estimate, places: int = 1) -> str:
    """Returns the interval of a difference of rates in percentage points, such as "+1.5 to +9.0"."""
    return " to ".join(f"{100 * (end or 0):+z.{places}f}" for end in (gain.low, gain.high))


def points(gain: Estimate) -> str:
    """Returns a difference of rates with its interval, such as "+5.0 points, +1.5 to +9.0"."""
    text = f"{100 * value_of(gain):+z.1f} points"
    return text if gain.low is None else f"{text}, {span(gain)}"


def verdict(estimate: Estimate) -> str:
    """Returns a sentence, after a space, that gives the stored verdict and the reason for it."""
    reason = f", as {estimate.reason}" if estimate.reason else ""
    return f" Verdict: {estimate.verdict}{reason}."


def ranked(p_value: Estimate, strongest: Estimate | None) -> str:
    """Returns a clause on a direction's random controls: the strongest one's effect, and the p-value of its rank."""
    control = "its one random direction" if p_value.n == 1 else f"the strongest of {p_value.n} random directions"
    return f"{control} reaches {bare(strongest)} (p = {p_value.value:.2g})"


def fixed_and_kept(fixed: Estimate | None, kept: Estimate | None) -> str:
    """Returns what an edit does, such as "fixes 40% of wrong answers and keeps 95% of right ones"."""
    clauses = []
    if fixed:
        clauses.append(f"fixes {rough(fixed.value)} of wrong answers")
    if kept:
        clauses.append(f"keeps {rough(kept.value)} of right ones")
    return listed(clauses) or "has no figure"


def one_draw(gain: Estimate | None) -> str:
    """Returns a sentence, after a space, on the gain of an edit that has a single control, if that was measured."""
    return f" Its gain over one random draw is {points(gain)}, which gives no verdict." if gain else ""


def restating(estimate: Estimate | None) -> str:
    """Returns a sentence, after a space, if some of an edit's fixes come with the problem written out again."""
    if estimate and estimate.value:
        return f" In {percent(estimate)} of its fixes, the model first restates the problem."
    return ""


def listed(names: Iterable[str], joint: str = "and") -> str:
    """Returns the names as an English list, such as "a, b and c"."""
    *first, last = list(names) or [""]
    return f"{', '.join(first)} {joint} {last}" if first else last


def layers(estimate: Estimate) -> str:
    """Returns the layer, the window of layers or the site at which the estimate was measured."""
    first = estimate.setting["layer"]
    width = estimate.setting.get("width", 1)
    if first < 0:
        return "the embedding"
    if "." in estimate.setting.get("site", ""):
        return f"site {estimate.setting['site']}"
    return f"layer {first}" if width == 1 else f"layers {first}–{first + width - 1}"


def at_best(estimate: Estimate) -> str:
    """Returns a phrase such as ", at layer 8, strength 2" for an estimate that had a search of its own, or else ""."""
    return f", at {where(estimate)}" if estimate.setting else ""


def where(estimate: Estimate) -> str:
    """Returns the layers at which the estimate was measured, with its position and its strength if it has them."""
    setting = estimate.setting
    text = layers(estimate)
    if "at" in setting:
        text += f", position {setting['at']}"
    if "strength" in setting:
        text += f", {strength_label(setting['strength'], setting['scale'])}"
    return text


def strength_label(strength: float, scale: str) -> str:
    """Returns an edit's strength with its unit, which `scale` names."""
    if scale == "probed":
        return f"probed log2 {strength:+g}"
    if scale == "means":
        return f"{strength:g} × the difference of means"
    if scale == "relative":
        return f"strength {strength:g} × norm"
    return f"strength {strength:g}"
