"""Finds the numbers in any text, with their exact values and their places."""

import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from numlever.tasks.text.number_words import IN_WORDS, value_of_words

MOST_DIGITS = 4000  # A longer run is taken for no number, as Python will not print it.
MINUS = r"[-−–‒﹣－]"
CURRENCY = r"(?:\\?\$|[€£¥₹₩₽])"
SEPARATOR = r"(?:\{,\}|,\\!|\\[,;: ]|\\thinspace ?|[,'’_\u00a0\u2009\u202f])"  # It stands between thousands.

_WHOLE = "|".join(
    [
        rf"(?<!\d,)\d{{1,3}}(?P<separator>{SEPARATOR})\d{{3}}(?:(?P=separator)\d{{3}}){{0,40}}+(?!,?\d)",
        r"(?<!\d,)\d{1,2}(?:,\d\d){1,6},\d{3}(?!,?\d)",  # This is the Indian grouping, as in 1,25,000.
        r"(?<!\d )[1-9]\d{0,2}(?=(?: \d{3}){0,5} 0\d\d(?!\d))(?: \d{3}(?!\d)){1,6}",  # 400 000, but not 400 500
        r"\d++",
    ]
)
_DECIMALS = r"(?:\.\d++(?!\.\d))"
_EXPONENT = r"(?:[eE][-+]?\d{1,2}(?![\w.]\w|\w))"
_IN_DIGITS = (
    rf"(?<=\d\.)\d++"  # This is a later part of a date or a version, such as 1.2.3.
    rf"|(?P<whole>{_WHOLE}){_DECIMALS}?(?P<exponent>{_EXPONENT})?|(?<![\w.)\]%]){_DECIMALS}"
)
_DIGIT_WORD = r"(?:zero|one|two|three|four|five|six|seven|eight|nine)\b"
_NUMBER = re.compile(
    rf"(?P<digits>{_IN_DIGITS})|(?P<words>{IN_WORDS})(?P<point>(?ai: point(?: {_DIGIT_WORD}){{1,20}}))?"
)

_LOOK_BACK = 24  # This many characters before a number decide its sign.
_SIGN = re.compile(rf"(?:{MINUS}{CURRENCY}?|(?<![\w-])[Nn]egative )\Z")
# After these, a dash subtracts, joins a range or hyphenates.
_BINDS_DASH = re.compile(rf"(?:[\d)\]%°²³][ \t]*|\d\}}+[ \t]*|(?<![\\A-Za-z])[A-Za-z]+{MINUS}?|\d[a-z] )\Z")
_ORDINAL = re.compile(r"(?i)-(?:first|second|third|fourth|fifth|sixth|seventh|eighth|ninth)\b")
_MAKES_PRONOUN = re.compile(r"(?i)\b(?:no|each|every|any|which|this|that|other|another)[ -]\Z")


@dataclass(frozen=True)
class WrittenNumber:
    """A number as it stands in a text.

    Attributes:
        value: Its exact value as written, so that "20%" is 20 and "2.5 million" is 5/2.
        text: Its characters. They include a minus sign, and a currency mark only where that follows the sign.
        span: The start and end of those characters in the whole text.
    """

    value: Fraction
    text: str
    span: tuple[int, int]

    @property
    def in_words(self) -> bool:
        """Whether it is written in words, such as "twenty-one"."""
        return not self.text[-1].isdecimal()

    @property
    def places(self) -> int:
        """How many digits follow its decimal point."""
        decimals = re.search(r"\.(\d+)", self.text)
        return len(decimals[1]) if decimals else 0

    @property
    def separator(self) -> str:
        """What stands between its thousands, or an empty string."""
        separator = re.search(rf"(?<=\d)(?:{SEPARATOR}| )(?=\d)", self.text)
        return separator[0] if separator else ""

    def rewritten(self, value: Fraction | int) -> str:
        """Returns another value in digits, with this number's separator and rounded to its decimal places."""
        whole, decimals = divmod(round(abs(value) * 10**self.places), 10**self.places)
        digits = f"{whole:,}".replace(",", self.separator)
        if self.places:
            digits += f".{decimals:0{self.places}}"
        currency = re.search(CURRENCY, self.text)
        return ("-" if value < 0 else "") + (currency[0] if currency else "") + digits


def find_numbers(text: str) -> list[WrittenNumber]:
    """Returns every number in a text, in order, in time that is linear in its length.

    A number is written in digits of any script or in English words. A comma separates thousands and a full stop starts
    the decimals. A dash is a minus sign unless it subtracts ("16-3"), joins a range ("5-10") or hyphenates ("GPT-2").
    A fraction, a time and a date are each several numbers.
    """
    numbers = []
    previous_end = 0
    for match in _NUMBER.finditer(text):
        value = _value_of_digits(match) if match["digits"] else _value_of_words(match)
        if value is not None:
            start = _start_with_sign(match, previous_end)
            signed_value = value if start == match.start() else -value
            numbers.append(WrittenNumber(signed_value, text[start : match.end()], (start, match.end())))
        previous_end = match.end()
    return numbers


def _value_of_digits(match: re.Match[str]) -> Fraction | None:
    """Returns the value of a number in digits, or None if it is too long."""
    if len(match[0]) > MOST_DIGITS:
        return None
    whole = match["whole"] or ""
    return Fraction(Decimal(re.sub(r"\D", "", whole) + match[0].removeprefix(whole)))


def _value_of_words(match: re.Match[str]) -> Fraction | None:
    """Returns the value of a number in words, or None for the pronoun "one" and for ordinals like "twenty-first"."""
    text = match.string
    words = match["words"].lower()
    if words.endswith("ty") and _ORDINAL.match(text, match.end()):
        return None
    follows_determiner = _MAKES_PRONOUN.search(text, max(match.start() - _LOOK_BACK, 0), match.start())
    if match[0].lower() == "one" and (follows_determiner or text.startswith(" another", match.end())):
        return None
    decimals = [value_of_words(word) for word in (match["point"] or "").split()[1:]]
    fraction = sum(Fraction(digit, 10**place) for place, digit in enumerate(decimals, start=1))
    return Fraction(value_of_words(words)) + fraction


def _start_with_sign(match: re.Match[str], previous_end: int) -> int:
    """Returns where a number's minus sign starts, or where the number does if it has none."""
    text = match.string
    window = max(match.start() - _LOOK_BACK, 0)
    sign = _SIGN.search(text, max(window, previous_end), match.start())
    if sign is None:
        return match.start()
    if sign[0].endswith("egative "):  # In "a negative 3-digit number", the word belongs to the noun.
        return match.start() if text.startswith("-digit", match.end()) else sign.start()
    is_sign = match["digits"] and not _BINDS_DASH.search(text, window, sign.start())
    return sign.start() if is_sign else match.start()
