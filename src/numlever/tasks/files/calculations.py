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
from numlever.tasks.operations import OPERATIONS
from numlever.tasks.text.number_words import values_in, with_digits

DIVISION = "div"
_SIGNS = {
    "add": ("＋", "added to"),
    "sub": (*MINUS, "take away", "less"),
    "mul": (*"x×·⋅∗", "\\times", "\\cdot", "multiplied by"),
}
_NAMES = {
    "add": "addition sum",
    "sub": "subtract subtraction difference",
    "mul": "multiply multiplication mult product",
}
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
        """Its value, or None if it is not a usable integer."""
        with suppress(Unusable, NumleverError):
            return self.value
        return None


@dataclass(frozen=True)
class Calculation:
    """Two operands in a text, with the operation and the answer where the text gives them.

    Attributes:
        text: The text, with number words as digits and without an answer at its end.
        a: The first operand.
        b: The second operand.
        op: The operation, or None if the text names none.
        answer: The answer that the text stated, if any.
        either_order: Whether the text leaves open which operand comes first.
    """

    text: str
    a: Mention
    b: Mention
    op: str | None
    answer: int | None = None
    either_order: bool = False

    @property
    def is_typed(self) -> bool:
        """Whether it is a bare calculation, such as "12 + 30 =", with no wording around it."""
        start = min(self.a.start, self.b.start)
        end = max(self.a.end, self.b.end)
        surrounding_text = self.text[:start] + self.text[end:].removesuffix(" equals")
        stands_alone = not surrounding_text.strip(" \t()=?_.□")
        return stands_alone and self.op is not None and self.a.start < self.b.start


def plain_name(cell: object) -> str:
    """Returns a cell's text in lower case and normal width, without stray spaces, quotes or full stops."""
    return unicodedata.normalize("NFKC", str(cell)[:100]).strip(" \t'.").lower()


def operation_named(name: object) -> str:
    """Returns the operation that a name, a word or a symbol stands for."""
    if not (op := _NAMED.get(plain_name(name))):
        raise Unusable(f"have an operation other than {', '.join(OPERATIONS)}")
    return _not_division(op)


def mentions(text: str) -> list[Mention]:
    """Returns every number in a text."""
    numbers: list[Mention] = []
    for match in _NUMBER.finditer(text):
        start = match.start()
        if text[start] in MINUS and numbers and not text[numbers[-1].end : start].strip():
            start += 1  # "5 -3" is a subtraction.
        numbers.append(Mention(start, match.end(), text[start : match.end()]))
    return numbers


def find_calculation(text: str) -> Calculation:
    """Returns the one calculation that a text spells out, or else its only two numbers."""
    if len(mentions(text)) <= 1:
        text = with_digits(text)
    text, numbers, spelled, answer = _parsed(text)
    if len(spelled) > 1 or (spelled and len(numbers) > 2 and _goes_on(text, spelled[0], numbers)):
        raise Unusable("take more than one step")
    if not spelled and len(numbers) > 2:
        raise Unusable("have more than two numbers and no equation")
    if not spelled and len(numbers) < 2:
        raise Unusable("have fewer than two numbers")
    calculation = spelled[0] if spelled else Calculation(text, numbers[0], numbers[1], None, either_order=True)
    first, last = sorted((calculation.a, calculation.b), key=lambda mention: mention.start)
    before = text[max(first.start - 12, 0) : first.start]
    if first.written[0] in MINUS:
        before += "-"
    between = text[first.end : last.start]
    if (
        _MORE_TO_IT.search(text)
        or re.search(rf"{_OPERATOR}[\s($]*-?$", before)
        or (spelled and (_BEFORE.search(before) or _AFTER.match(text, last.end)))
        or (not spelled and ("=" in between or _NO_QUANTITY.search(text)))
    ):
        raise Unusable("have more to them than two integers and one operation")
    return replace(calculation, op=calculation.op and _not_division(calculation.op), answer=answer)


def _parsed(text: str) -> tuple[str, list[Mention], list[Calculation], int | None]:
    """Takes a text apart.

    Returns:
        The text without its answer or a closing repeat of its calculation, the numbers that remain in it, the
        calculations that it spells out, and the answer, if it stated one.
    """
    text = _WRAPPED.sub(r"\1", text)
    numbers = mentions(text)
    answer = None
    if len(numbers) > 1:
        last = numbers[-1]
        cue = _ANSWER_CUE if len(numbers) > 2 else _LAST_OF_TWO_CUE  # In "3 is 4" or "3\t4", both may be operands.
        ends_text = not text[last.end :].strip(" \t.")
        if ends_text and cue.search(text[max(last.start - 20, 0) : last.start]):
            text = text[: last.start].rstrip()
            answer = numbers.pop().value
    spelled = [calculation for pair in pairwise(numbers) if (calculation := _spelled(text, *pair))]
    if len(spelled) == 2 and len({(copy.a.integer, copy.op, copy.b.integer) for copy in spelled}) == 1:
        original, repeat = spelled
        start = repeat.a.start
        if text[start - 1].isspace() and replace(repeat, text=" " * start + text[start:]).is_typed:
            text = text[:start].rstrip()
            return text, numbers[:-2], [replace(original, text=text)], answer
    return text, numbers, spelled, answer


def answer_in_cell(cell: object) -> object:
    """Returns the answer in a cell, without a worked solution or a sentence before it or a bracketed unit after it."""
    if not isinstance(cell, str) or cell.isdigit():
        return cell
    text = re.sub(r"(?<=\d)\s*\([^\d()]*\)\s*$", "", cell.rpartition("####")[2][-4 * limits.DIGITS :])
    stated = re.search(r"(?:.=|\b(?:[Aa]nswer:|equals|is)|\\boxed\{)[\s$*]*(-?\d(?:[\d,.]*\d)?)[\s$*}.!]*$", text)
    return stated[1] if stated else text


def check_one_step(question: str, working: str, a: int, b: int, answer: int) -> set[str]:
    """Refuses a question whose answer may follow from its two numbers by chance. Returns the working's operation."""
    working = working[-limits.PROMPT_CHARACTERS :]
    calculations = (_spelled(working, *pair) for pair in pairwise(mentions(working)))
    steps = {(str(step.op), frozenset((step.a.integer, step.b.integer))) for step in calculations if step}
    if len(steps) > 1 or any(operands != {a, b} for _, operands in steps):
        raise Unusable("take more than one step")
    in_words = set() if steps else values_in(question)
    if len(in_words - {1}) > 1 or any(_follows_in_two_steps(answer, (a, b, third)) for third in in_words):
        raise Unusable("have a further number in words, which could give their answer in two steps")
    return {_not_division(op) for op, _ in steps}


def _follows_in_two_steps(answer: int, numbers: tuple[int, int, int]) -> bool:
    """Returns whether two operations on the three numbers, in any order, can give the answer."""
    for first, second, third in permutations(map(Fraction, numbers)):
        if any(answer in _results(partial, third) for partial in _results(first, second)):
            return True
    return False


def _results(x: Fraction, y: Fraction) -> set[Fraction]:
    """Returns the results of any one operation on two numbers, except those equal to either number."""
    return ({x + y, x - y, y - x, x * y} | ({x / y, y / x} if x and y else set())) - {x, y}


def locate(text: str, a: int, b: int) -> Calculation:
    """Finds known operands in a text: where it spells out their calculation, or else at their first mentions."""
    for version in dict.fromkeys((text, with_digits(text))):
        question, numbers, spelled, answer = _parsed(version)
        for calculation in spelled:
            op = str(calculation.op)
            swapped = replace(calculation, a=calculation.b, b=calculation.a)
            for order in (calculation, swapped):
                if (order.a.integer, order.b.integer) != (a, b):
                    continue
                sharing_an_operand = [other for other in spelled if {order.a, order.b} & {other.a, other.b}]
                if len(sharing_an_operand) > 1:
                    raise Unusable("take more than one step")
                if order is swapped and not (calculation.either_order or OPERATIONS[_not_division(op)].commutes):
                    raise Unusable("have their operands in another order than their question")
                return replace(order, op=_not_division(op), answer=answer, either_order=False)
        first = next((mention for mention in numbers if mention.integer == a), None)
        second = next((mention for mention in numbers if mention.integer == b and mention is not first), None)
        if first and second:
            return Calculation(question, first, second, None, answer)
    raise Unusable("have an operand that is not in their question")


def as_template(text: str, a: Mention, b: Mention) -> str:
    """Returns the text with a field in place of each operand. An operand with commas keeps them."""
    if re.search(r"\{(?:[ab](?::,)?|op|phrase)\}", text):
        raise Unusable("have a question that marks only one operand")
    for name, mention in sorted((("a", a), ("b", b)), key=lambda operand: -operand[1].start):
        format_spec = ":," if "," in mention.written else ""
        text = text[: mention.start] + "{" + name + format_spec + "}" + text[mention.end :]
    return text


def _spelled(text: str, first: Mention, second: Mention) -> Calculation | None:
    """Returns the calculation that a text spells out on two neighbouring numbers, if any."""
    between = " ".join(text[first.end : second.start].strip(" \t()$").lower().split())
    if between in _BETWEEN:
        return Calculation(text, first, second, _BETWEEN[between])
    before = text[max(first.start - 40, 0) : first.start].rstrip(" ($").lower()
    for op, lead, joint, is_reversed in _PHRASES:
        if re.fullmatch(joint, between) and re.search(rf"\b{lead}$" if lead else "", before):
            a, b = (second, first) if is_reversed else (first, second)
            return Calculation(text, a, b, op, either_order=lead.startswith("difference"))
    return None


def _goes_on(text: str, calculation: Calculation, numbers: list[Mention]) -> bool:
    """Returns whether another number may take part in the calculation: one in the same sentence, or in a later one."""
    start = min(calculation.a.start, calculation.b.start)
    others = (mention for mention in numbers if mention not in (calculation.a, calculation.b))
    return any(other.start > start or not re.search(r"[.?!:)]\s|\n", text[other.end : start]) for other in others)


def _not_division(op: str) -> str:
    if op == DIVISION:
        raise Unusable("are divisions")
    return op
