"""Cuts plain text, Markdown and LaTeX into the tokens of arithmetic. Markup leaves no token."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction

from numlever.tasks.text.numbers import CURRENCY, MINUS, find_numbers


class TokenKind(Enum):
    """What a token is."""

    NUMBER = auto()
    WORD = auto()
    OPERATOR = auto()  # Its text is one of + - * / ^, or "of", as in "20% of 50".
    PERCENT = auto()
    OPEN = auto()
    CLOSE = auto()
    EQUALS = auto()  # Its text is "=", "≈" or "is".
    STOP = auto()  # This is punctuation that no expression crosses. A line's end has the text "\n".
    UNKNOWN = auto()  # This is mathematics that is not evaluated, such as a root or a variable.


@dataclass(frozen=True)
class Token:
    """One piece of a text.

    Attributes:
        kind: What it is.
        text: A word in lower case, an operator in its plain form, or a number as written.
        start: Where it starts in the text.
        end: Where it ends.
        value: A number's value.
        places: A number's decimal places.
        currency: The length of the currency mark that stands before a number, or 0.
        is_bar: Whether it is the bar of a fraction, which may bind more tightly than a division does.
        is_doubtful: Whether it could be read in another way, so that a step with it is never called wrong.
    """

    kind: TokenKind
    text: str
    start: int
    end: int
    value: Fraction = Fraction(0)
    places: int = 0
    currency: int = 0
    is_bar: bool = False
    is_doubtful: bool = False

    @property
    def is_integer(self) -> bool:
        """Whether it is a whole number in digits, without separators."""
        return self.kind is TokenKind.NUMBER and self.text.lstrip("-−").isdecimal()

    def is_operator(self, *symbols: str) -> bool:
        """Returns whether it is one of these operators."""
        return self.kind is TokenKind.OPERATOR and self.text in symbols


_END = r"(?![A-Za-z])"
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_VULGAR = "¼½¾⅐-⅞"
_LETTER = rf"[^\W\d_{_SUPERSCRIPTS}{_VULGAR}π]"
_MARKUP = "|".join(
    [
        r"[^\S\r\n]+",
        r"<<[^<>\n]{0,200}>>",  # GSM8K repeats each calculation in such a mark.
        r"</?(?:b|i|em|strong|code|span|sup|u)>|&nbsp;",
        r"\\(?:color|textcolor|phantom|hspace|tag|label)\{[^{}]{0,30}\}|\\(?:begin|end)\{[a-z*]{1,12}\}",
        r"\\(?:text(?:bf|it|rm|tt|sf)?|math(?:bf|it|rm|tt|sf)|mbox|boxed|fbox|left|right|[bB]igg?[lr]?|underline"
        rf"|displaystyle|cancel|bm|boldsymbol){_END}",
        r"\\[][(),;:! ]|\*\*+|__+|[`&\"“”°]|\^\{?\\circ\}?",
        r"(?<=\d)(?:\.\.\.|…|\\[lc]?dots ?)(?=\\?%)",
        r"(?<=\w)\*(?=[.,]?(?:\n|\Z)|[.,] )",  # This asterisk ends italics.
        r"(?<=[a-z])\.(?= [a-z]| ?[+*/=×÷]| [-−–] |[a-z]\.)",  # This full stop ends an abbreviation.
    ]
)
# The first pattern that matches decides. Each has the kind and the text of its token.
_PATTERNS: list[tuple[str, TokenKind | None, str]] = [
    (r"(?<=[\d)])\*\*(?=[\d(])|(?<=[\d)] )\*\*(?= [\d(])", TokenKind.OPERATOR, "^"),
    (r"(?:\r\n?|\n|\\\\|<br ?/?>|\A)[^\S\r\n]*+(?:[-*•–>] |\*(?=\w))|\r\n?|\n|\\\\|<br ?/?>", TokenKind.STOP, "\n"),
    (_MARKUP, None, ""),
    (r"[<>!]=|=/=|=>|->|[<>≤≥≠→⇒]", TokenKind.STOP, ""),
    (rf"\\(?:[lg]eq?|neq?|[lg]t|[rR]ightarrow|implies|to|q?quad|therefore){_END}", TokenKind.STOP, ""),
    (rf"[≈≅≃]|~=|=~|\\(?:approx|simeq|sim){_END}", TokenKind.EQUALS, "≈"),
    (r"==?|＝|(?:, )?(?:which |that )?(?:equals|is equal to|equal to)\b", TokenKind.EQUALS, "="),
    (r"(?:, )?(?:which|that) (?:is|gives(?: us)?|makes)\b", TokenKind.EQUALS, "is"),
    (r"[+＋➕]|plus\b", TokenKind.OPERATOR, "+"),
    (rf"{MINUS}|minus\b", TokenKind.OPERATOR, "-"),
    (rf"\\?\*|[×·⋅∙∗✕✖＊]|\\(?:times|cdot|ast){_END}|multiplied by\b", TokenKind.OPERATOR, "*"),
    (rf"[/÷⁄∕]|\\div{_END}|divided by\b", TokenKind.OPERATOR, "/"),
    (r"\^", TokenKind.OPERATOR, "^"),
    (r"\\?[%％]|per ?cent\b", TokenKind.PERCENT, "%"),
    (r"[(\[（]|\\\{", TokenKind.OPEN, "("),
    (r"[)\]）]|\\\}", TokenKind.CLOSE, ")"),
    (r"(?<=\d)[:,.](?=\d)|(?<=[\d)])!(?= ?[-+*/=×)])|\.\.\.+(?= ?[-+*×])|\?(?= ?[-+*/=×])", TokenKind.UNKNOWN, ""),
    (r"(?:(?<=\$\d)|(?<=\$\d\d)),(?= \d{3}(?!\d))", TokenKind.UNKNOWN, ""),  # It may be a separator, as in "$1, 200".
    (r"[.,;:!?|—…。，；：#]", TokenKind.STOP, ""),
    (rf"{_LETTER}+(?:['’]{_LETTER}*)?|[¢'’~]", TokenKind.WORD, ""),
]
_SPECIAL = {
    "currency": CURRENCY,
    "fraction": r"\\[dtc]?frac ?\{",
    "brace": r"\{",
    "bar": r"\} ?\{",
    "unbrace": r"\}",
    "power": rf"[{_SUPERSCRIPTS}]{{1,6}}",
    "vulgar": rf"[{_VULGAR}]",
}
_TOKEN = re.compile(
    "|".join(
        [
            *(f"(?P<p{index}>{pattern})" for index, (pattern, _, _) in enumerate(_PATTERNS)),
            *(f"(?P<{name}>{pattern})" for name, pattern in _SPECIAL.items()),
            r"(?P<unknown>\\[A-Za-z]+|\d+|(?s:.))",
        ]
    )
)
_CURRENCY_BEFORE = re.compile(rf"{CURRENCY}\Z")


def tokenize(text: str) -> Iterator[Token]:
    """Yields a text's tokens. A LaTeX fraction becomes a division in brackets."""
    numbers = {number.span[0]: number for number in find_numbers(text)}
    braces: list[str] = []  # For each open brace, this says what it holds: a numerator, a group and so on.
    position = 0
    while position < len(text):
        if number := numbers.get(position):
            currency = _CURRENCY_BEFORE.search(text, max(position - 2, 0), position)
            currency_length = len(currency[0]) if currency else 0
            yield Token(TokenKind.NUMBER, number.text, *number.span, number.value, number.places, currency_length)
            position = number.span[1]
            continue
        match = _TOKEN.match(text, position)
        assert match and match.lastgroup
        position = match.end()
        if match.lastgroup in _SPECIAL:
            yield from _special_tokens(match, braces)
        elif match.lastgroup == "unknown":
            yield Token(TokenKind.UNKNOWN, match[0], *match.span())
        else:
            _, kind, plain = _PATTERNS[int(match.lastgroup[1:])]
            if kind is not None:
                yield Token(kind, plain or match[0].lower(), *match.span())


def _special_tokens(match: re.Match[str], braces: list[str]) -> Iterator[Token]:
    """Yields the tokens of a brace, a superscript or a character such as ½, and keeps `braces` up to date."""
    start, end = match.span()
    opening = Token(TokenKind.OPEN, "{", start, end)
    closing = Token(TokenKind.CLOSE, "}", start, start + 1)
    if match.lastgroup == "fraction":
        braces.append("numerator")
        yield from (opening, opening)
    elif match.lastgroup == "bar" and braces[-1:] == ["numerator"]:
        braces[-1] = "denominator"
        yield from (closing, Token(TokenKind.OPERATOR, "/", start, end, is_bar=True), opening)
    elif match.lastgroup == "brace":
        is_argument = match.string[max(start - 2, 0) : start].rstrip()[-1:].isalpha()  # as in \text{eggs}
        braces.append("markup" if is_argument else "group")
        if not is_argument:
            yield opening
    elif match.lastgroup in ("unbrace", "bar"):
        content = braces.pop() if braces else "markup"
        yield from [closing] * {"markup": 0, "denominator": 2}.get(content, 1)
        if match.lastgroup == "bar":
            braces.append("markup")
    elif match.lastgroup == "power":
        yield Token(TokenKind.OPERATOR, "^", start, start)
        yield Token(TokenKind.NUMBER, match[0], start, end, Fraction(unicodedata.normalize("NFKC", match[0])))
    elif match.lastgroup == "vulgar":
        value = Fraction(unicodedata.numeric(match[0])).limit_denominator(10)
        yield Token(TokenKind.NUMBER, match[0], start, end, value)
