"""Reads the result that follows an equals sign."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import takewhile

from numlever.tasks.text.steps.senses import EDGE
from numlever.tasks.text.steps.tokens import Token, TokenKind
from numlever.tasks.text.steps.vocabulary import ALGEBRA_WORDS, APPROXIMATELY, CLAUSE_WORDS, UNIT_OF

_LONGEST = 40  # Only this many tokens after the equals sign are looked at.
_LEADING_WORDS = APPROXIMATELY | {"a", "total", "of", "just", "only", "exactly", "simply"}
_ORDINAL_ENDINGS = ("st", "nd", "rd", "th")
_LATEX_FRACTION = "{{0}/{0}}"  # These are its tokens' texts, with 0 for a number.


@dataclass(frozen=True)
class StatedResult:
    """The number after an equals sign.

    Attributes:
        value: Its value as written.
        span: Where it stands in the text.
        places: Its decimal places, or None for a fraction, which is never rounded.
        unit: The words after it. A currency mark counts as "dollars".
        is_percentage: Whether a percent sign follows it.
        is_approximate: Whether "≈", "about" or the like stands before it.
        is_sure: False if what follows may be a part of it, as in "2 hours 30 minutes".
        goes_on: Whether it only starts a longer expression, as the 7 does in "= 7 + x".
    """

    value: Fraction
    span: tuple[int, int]
    places: int | None
    unit: tuple[str, ...]
    is_percentage: bool
    is_approximate: bool
    is_sure: bool
    goes_on: bool


def result_after(equals: Token, side: Sequence[Token], whole_fraction: bool = True) -> StatedResult | None:
    """Returns the number with which the tokens after an equals sign start, if they do.

    Unless `whole_fraction` is False, "3/4" is one number.
    """
    lead = [token.text for token in takewhile(lambda token: token.text in _LEADING_WORDS, side[:_LONGEST])]
    tokens = [*side[len(lead) : _LONGEST], EDGE, EDGE, EDGE]
    start = tokens[0].start
    sign = 1
    if tokens[0].is_operator("-"):
        sign = -1
        tokens = tokens[1:]
    length, value = _leading_value(tokens, whole_fraction)
    if value is None:
        return None
    number = tokens[0]
    end = tokens[length - 1].end
    is_percentage = tokens[length].kind is TokenKind.PERCENT
    rest = tokens[length + is_percentage :]
    words = list(takewhile(lambda token: token.kind is TokenKind.WORD and token.text not in CLAUSE_WORDS, rest))
    is_decimal = length == 1 and (value * 10**number.places).denominator == 1
    goes_on = _goes_on(end, words, rest[len(words) :])
    may_continue = not goes_on and _may_continue(words, rest[len(words) :])
    return StatedResult(
        value=sign * value,
        span=(start, end),
        places=number.places if is_decimal else None,
        unit=("dollars",) * bool(number.currency) + tuple(word.text for word in words),
        is_percentage=is_percentage,
        is_approximate=equals.text == "≈" or not APPROXIMATELY.isdisjoint(lead),
        is_sure=not (equals.is_doubtful or number.is_doubtful or may_continue),
        goes_on=goes_on,
    )


def _leading_value(tokens: Sequence[Token], whole_fraction: bool) -> tuple[int, Fraction | None]:
    """Returns the length in tokens and the value of the number or fraction with which some tokens start."""
    shape = "".join("0" if token.kind is TokenKind.NUMBER else token.text for token in tokens[: len(_LATEX_FRACTION)])
    if whole_fraction and shape == _LATEX_FRACTION and tokens[6].value:
        return len(_LATEX_FRACTION), tokens[2].value / tokens[6].value
    if tokens[0].kind is not TokenKind.NUMBER:
        return 0, None
    if whole_fraction and tokens[1].is_bar and tokens[2].value:
        return 3, tokens[0].value / tokens[2].value
    return 1, tokens[0].value


def _goes_on(end: int, words: Sequence[Token], rest: Sequence[Token]) -> bool:
    """Returns whether a number that ends at `end` is the first term of an expression."""
    if rest[0].kind is TokenKind.OPERATOR:
        is_punctuation = rest[0].text in "-*" and rest[1].kind in (TokenKind.WORD, TokenKind.STOP)
        return not is_punctuation
    if words:
        return False
    return rest[0].kind in (TokenKind.UNKNOWN, TokenKind.OPEN) and rest[0].start == end


def _may_continue(words: Sequence[Token], rest: Sequence[Token]) -> bool:
    """Returns whether the words after a number, or the tokens after those, may change its meaning."""
    texts = [word.text for word in words]
    if rest[0].kind is TokenKind.OPERATOR or (rest[0].kind is TokenKind.UNKNOWN and not words):
        return True
    if words and words[0].is_doubtful and texts[0] not in _ORDINAL_ENDINGS:
        return True
    if texts[:1] == ["times"] and rest[0].kind is TokenKind.NUMBER:
        return True
    if (texts and texts[0] in ALGEBRA_WORDS) or texts[:2] == ["out", "of"]:
        return True
    if rest[0].kind is not TokenKind.NUMBER:
        return False
    if texts[-1:] == ["than"]:
        return True
    is_smaller_unit = texts[:1] and texts[0] in UNIT_OF and texts[1:] in ([], ["and"]) and rest[1].text in UNIT_OF
    return bool(is_smaller_unit) or not texts or (texts[-1] == "and" and rest[1].is_bar)
