"""Finds the calculation in a typed sum, an equation or a question."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise, permutations

from numlever.errors import NumleverError
from numlever.tasks import limits
from numlever.tasks.files.integers import MINUS, Unusable, to_integer
from numlever.tasks.number_words import values_in, with_digits
from numlever.tasks.operations import OPERATIONS

DIVISION = "div"
_SIGNS = {
    "add": ("＋", "added to"),
    "sub": (*MINUS, "take away", "less"),
    "mul": (*"x×·⋅∗", "\\times", "\\cdot", "multiplied by"),
}
_NAMES = {"add": "addition sum", "sub": "subtract subtraction difference"}
_NAMES |= {"mul": "multiply multiplication mult product"}
_BETWEEN = {sign: name for name, op in OPERATIONS.items() for sign in (op.symbol, op.word, *_SIGNS.get(name, ()))}
_BETWEEN |= dict.fromkeys(("/", "÷", "\\div", "over", "divided by"), DIVISION)
_NAMED = _BETWEEN | {name: op for op in OPERATIONS for name in (op, *_NAMES.get(op, "").split())}
_NAMED |= dict.fromkeys((DIVISION, "divide", "division", "common-division"), DIVISION)
# The words before the first number and between the two; and whether they then stand in the other order.
_PHRASES = (
    ("add", r"(?:sum of|total of|add)", "(?:and|to|with)", False),
    ("sub", r"(?:subtract|take|take away)", "(?:away )?from", True),
    ("sub", r"", "(?:subtracted from|less than)", True),
    ("sub", r"difference (?:between|of)", "and", False),
    ("mul", r"(?:product of|multiply)", "(?:and|by|with)", False),
    (DIVISION, r"(?:quotient of|divide)", "(?:and|by)", False),
)
_NUMBER = re.compile(
    rf"(?<![\d.])(?:(?<![\w)])[{MINUS}])?(?:[1-9]\d{{0,2}}(?:,\d{{3}})+(?!\d)|\d+)(?:\.\d+)?(?:[eE][-+]?\d+)?"
)
# Signs that the numbers are not simply the operands.
_MORE_TO_IT = re.compile(
    rf"[\d)]\s*(?:\^|\*\*|[²³¹⁰⁴-⁹₀-₉½¼¾%]|_\{{\d)|(?<![\w)] )(?<![\w)])[{MINUS}]\(|√"
    r"|\\(?!times|cdot|div|n)[a-z]|\w\(\s*-?\d+\s*\)"
    r"|\b(?:mod|modulo|squared|cubed|power|root|percent|factorial|negative|hundred|thousand|[mb]illion|dozen)\b",
    re.IGNORECASE,
)
_OPERATOR = r"(?:[+*×÷/=]|\b(?:plus|minus|times|divided)\b)"
# What may not stand before and after a calculation: an unknown, or a further step.
_BEFORE = re.compile(
    rf"(?:(?:(?<![\w'’])[a-zNX-Z]|^\?|[_□]) *[{MINUS}]|(?i:twice|double|triple|half of))[ ($]*$"
    r"|(?<!\\)[A-Za-z]$"
)
_AFTER = re.compile(
    rf"[A-Za-z]|[\s)]*(?!=)(?:{_OPERATOR}|[{MINUS}]\s*\w)"
    r"|(?s:.*)\b(?:then (?:add|subtract|multiply|divide|take away)|(?:doubl|tripl|halv)(?:ed|e (?:it|that|the)))\b"
)
_NO_QUANTITY = re.compile(r"[A-Za-z_]\d|\d(?:st|nd|rd|th|[A-Fa-f]+)\b|\d:\d")  # number0, 2nd, 9F, 3:30
_ANSWER_CUE = re.compile(r"(?:=|\?|\t|→|->|\b(?:answer|a):|\b(?:equals|is))\s*\$?$", re.IGNORECASE)
_LAST_OF_TWO_CUE = re.compile(r"(?:\?|→|->|=>|\b(?:answer|a):|\banswer is)\s*\$?$", re.IGNORECASE)
_WRAPPED = re.compile(r"(?:\$+|`+|\*\*|\\[(\[])([^$`=]{1,2100}=\s*-?[\d,]+)\s*(?:\$+|`+|\*\*|\\[)\]])[\s.]*$")


@dataclass(frozen=True)
class Mention:
    """A number in a text."""

    start: int
    end: int
    written: str

    @property
    def value(self) -> int:
        return to_integer(self.written, ".")

    @property
    def integer(self) -> int | None:
        with suppress(Unusable, NumleverError):
            return self.value
        return None


@dataclass(frozen=True)
class Calculation:
    """`op` is None if the text names none. `text` has number words as digits, and no answer at its end."""

    text: str
    a: Mention
    b: Mention
    op: str | None
    answer: int | None = None
    either_order: bool = False

    @property
    def is_typed(self) -> bool:
        """Whether it is a bare sum, with no wording of its own."""
        first, last = min(self.a.start, self.b.start), max(self.a.end, self.b.end)
        alone = not (self.text[:first] + self.text[last:].removesuffix(" equals")).strip(" \t()=?_.□")
        return alone and self.op is not None and self.a.start < self.b.start


def plain_name(cell: object) -> str:
    """Without its letter case, its width, or the marks that typing leaves around it."""
    return unicodedata.normalize("NFKC", str(cell)[:100]).strip(" \t'.").lower()


def operation_named(name: object) -> str:
    if not (found := _NAMED.get(plain_name(name))):
        raise Unusable(f"have an operation other than {', '.join(OPERATIONS)}")
    return _not_division(found)


def mentions(text: str) -> list[Mention]:
    found: list[Mention] = []
    for match in _NUMBER.finditer(text):
        start = match.start()
        if text[start] in MINUS and found and not text[found[-1].end : start].strip():
            start += 1  # "5 -3" is a subtraction
        found.append(Mention(start, match.end(), text[start : match.end()]))
    return found


def find_calculation(text: str) -> Calculation:
    """The one calculation that a text spells out, or else its only two numbers."""
    text, found, spelled, answer = _parsed(text if len(mentions(text)) > 1 else with_digits(text))
    if len(spelled) > 1 or (spelled and len(found) > 2 and _goes_on(text, spelled[0], found)):
        raise Unusable("take more than one step")
    if not spelled and len(found) != 2:
        raise Unusable("have more than two numbers and no equation" if found[2:] else "have fewer than two numbers")
    own = spelled[0] if spelled else Calculation(text, found[0], found[1], None, either_order=True)
    first, last = sorted((own.a, own.b), key=lambda mention: mention.start)
    before, between = text[max(first.start - 12, 0) : first.start], text[first.end : last.start]
    before += "-" * (first.written[0] in MINUS)
    if (
        _MORE_TO_IT.search(text)
        or re.search(rf"{_OPERATOR}[\s($]*-?$", before)
        or (spelled and (_BEFORE.search(before) or _AFTER.match(text, last.end)))
        or (not spelled and ("=" in between or _NO_QUANTITY.search(text)))
    ):
        raise Unusable("have more to them than two integers and one operation")
    return replace(own, op=own.op and _not_division(own.op), answer=answer)


def _parsed(text: str) -> tuple[str, list[Mention], list[Calculation], int | None]:
    """The text without its answer or a closing repeat of its sum; its numbers; what it spells out; and that answer."""
    found, answer = mentions(text := _WRAPPED.sub(r"\1", text)), None
    last = found[-1] if len(found) > 1 else None
    cue = _ANSWER_CUE if len(found) > 2 else _LAST_OF_TWO_CUE  # in "3 is 4" or "3\t4", both may be operands
    if last and not text[last.end :].strip(" \t.") and cue.search(text[max(last.start - 20, 0) : last.start]):
        text, found, answer = text[: last.start].rstrip(), found[:-1], last.value
    spelled = [each for pair in pairwise(found) if (each := _spelled(text, *pair))]
    if len(spelled) == 2 and len({(each.a.integer, each.op, each.b.integer) for each in spelled}) == 1:
        start = spelled[1].a.start
        if text[start - 1].isspace() and replace(spelled[1], text=" " * start + text[start:]).is_typed:
            return text[:start].rstrip(), found[:-2], [replace(spelled[0], text=text[:start].rstrip())], answer
    return text, found, spelled, answer


def final_number(cell: object) -> object:
    """Public sets put a worked solution or a sentence before an answer, or a unit in brackets after it."""
    if not isinstance(cell, str) or cell.isdigit():
        return cell
    text = re.sub(r"(?<=\d)\s*\([^\d()]*\)\s*$", "", cell.rpartition("####")[2][-4 * limits.DIGITS :])
    said = re.search(r"(?:.=|\b(?:[Aa]nswer:|equals|is)|\\boxed\{)[\s$*]*(-?\d(?:[\d,.]*\d)?)[\s$*}.!]*$", text)
    return said[1] if said else text


def check_one_step(question: str, working: str, a: int, b: int, answer: int) -> set[str]:
    """Refuses a question whose answer may follow from its two numbers by chance. Gives the working's operation."""
    working = working[-limits.PROMPT_CHARACTERS :]
    shown = (_spelled(working, *pair) for pair in pairwise(mentions(working)))
    steps = {(str(each.op), frozenset((each.a.integer, each.b.integer))) for each in shown if each}
    if len(steps) > 1 or any(operands != {a, b} for _, operands in steps):
        raise Unusable("take more than one step")
    others = set() if steps else values_in(question)
    orders = (order for other in others for order in permutations(map(Fraction, (a, b, other))))
    if len(others - {1}) > 1 or any(answer in _results(part, z) for x, y, z in orders for part in _results(x, y)):
        raise Unusable("have a further number in words, which could give their answer in two steps")
    return {_not_division(op) for op, _ in steps}


def _results(x: Fraction, y: Fraction) -> set[Fraction]:
    """Of one step that changes something."""
    return ({x + y, x - y, y - x, x * y} | ({x / y, y / x} if x and y else set())) - {x, y}


def locate(text: str, a: int, b: int) -> Calculation:
    """Known operands among a text's numbers: where it spells out their calculation, else at their first mentions."""
    for whole in dict.fromkeys((text, with_digits(text))):
        own, found, spelled, answer = _parsed(whole)
        for each in spelled:
            op, swapped = str(each.op), replace(each, a=each.b, b=each.a)
            for order in (each, swapped):
                if (order.a.integer, order.b.integer) == (a, b):
                    if sum(bool({each.a, each.b} & {other.a, other.b}) for other in spelled) > 1:
                        raise Unusable("take more than one step")
                    if order is swapped and not (each.either_order or OPERATIONS[_not_division(op)].commutes):
                        raise Unusable("have their operands in another order than their question")
                    return replace(order, op=_not_division(op), answer=answer, either_order=False)
        first = next((mention for mention in found if mention.integer == a), None)
        second = next((mention for mention in found if mention.integer == b and mention is not first), None)
        if first and second:
            return Calculation(own, first, second, None, answer)
    raise Unusable("have an operand that is not in their question")


def as_template(text: str, a: Mention, b: Mention) -> str:
    """The text with a field in place of each operand. One with commas keeps them."""
    if re.search(r"\{(?:[ab](?::,)?|op|phrase)\}", text):
        raise Unusable("have a question that marks only one operand")
    for name, mention in sorted((("a", a), ("b", b)), key=lambda each: -each[1].start):
        text = text[: mention.start] + "{" + name + ":," * ("," in mention.written) + "}" + text[mention.end :]
    return text


def _spelled(text: str, first: Mention, second: Mention) -> Calculation | None:
    between = " ".join(text[first.end : second.start].strip(" \t()$").lower().split())
    if between in _BETWEEN:
        return Calculation(text, first, second, _BETWEEN[between])
    before = text[max(first.start - 40, 0) : first.start].rstrip(" ($").lower()
    for op, lead, joint, is_reversed in _PHRASES:
        if re.fullmatch(joint, between) and re.search(rf"\b{lead}$" if lead else "", before):
            a, b = (second, first) if is_reversed else (first, second)
            return Calculation(text, a, b, op, either_order=lead.startswith("difference"))
    return None


def _goes_on(text: str, own: Calculation, found: list[Mention]) -> bool:
    """Whether another number may take part: one in the same sentence, or in a later one."""
    first = min(own.a.start, own.b.start)
    others = (mention for mention in found if mention not in (own.a, own.b))
    return any(m.start > first or not re.search(r"[.?!:)]\s|\n", text[m.end : first]) for m in others)


def _not_division(op: str) -> str:
    if op == DIVISION:
        raise Unusable("are divisions")
    return op
