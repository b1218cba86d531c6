"""Settles the tokens whose sense depends on their neighbours.

An "x" may multiply or be an unknown, a slash may divide or belong to a unit, and a dash may subtract or hyphenate.
"""

import re
from dataclasses import replace
from fractions import Fraction

from numlever.tasks.text.steps.tokens import Token, TokenKind, tokenize
from numlever.tasks.text.steps.vocabulary import APPROXIMATELY, CLAUSE_WORDS, LABELS, PREPOSITIONS, UNIT_OF

EDGE = Token(TokenKind.STOP, "", -1, -1)  # It stands before the first token and after the last.
_ENDS_VALUE = (TokenKind.NUMBER, TokenKind.CLOSE, TokenKind.PERCENT)
_STARTS_VALUE = (TokenKind.NUMBER, TokenKind.OPEN)
_LONGEST_UNIT = 8  # A unit, such as "pieces of straw per hamster cage", has at most this many words.
_FRACTION_PART = re.compile(
    r"(?: | and )(\d{1,2})/(\d{1,2})(?![\d/]|[.,]\d)| ?\\[dt]?frac\{(\d{1,2})\}\{(\d{1,2})\}| ?[¼½¾⅐-⅞]"
)


def read_tokens(text: str) -> list[Token]:
    """Returns a text's tokens, each in the sense that its neighbours give it."""
    tokens = _without_remarks(_with_lines_joined(_with_mixed_numbers(list(tokenize(text)), text)))
    settled = [EDGE]
    for token, following in zip(tokens, [*tokens[1:], EDGE], strict=False):
        if token.kind is TokenKind.WORD:
            settled.append(_settle_word(token, settled, following))
        elif token.kind is TokenKind.OPERATOR:
            settled.append(_settle_operator(token, settled[-1], following, text))
        elif token.kind is TokenKind.NUMBER:
            settled += _settle_number(token, settled, following)
        else:
            settled.append(token)
    return settled[1:]


def _with_mixed_numbers(tokens: list[Token], text: str) -> list[Token]:
    """Returns the tokens with each mixed number, such as "2 1/2" or "2½", as one number."""
    merged = [EDGE]
    mixed_end = 0
    for index, token in enumerate(tokens):
        if token.start < mixed_end:
            continue
        previous = merged[-1]
        is_bound = previous.text in LABELS or (previous.is_operator("/", "^") and previous.end == token.start)
        part = _FRACTION_PART.match(text, token.end) if token.is_integer and not is_bound else None
        if part:
            terms = [int(group) for group in part.groups() if group]
            fraction = Fraction(terms[0], terms[1] or 1) if terms else tokens[index + 1].value
            if 0 < fraction < 1:
                mixed_end = part.end()
                value = token.value + (fraction if token.text.isdecimal() else -fraction)
                written = text[token.start : mixed_end]
                token = replace(token, text=written, end=mixed_end, value=value, is_doubtful="and" in written)
        merged.append(token)
    return merged[1:]


def _with_lines_joined(tokens: list[Token]) -> list[Token]:
    """Returns the tokens without the line ends that a calculation runs over."""
    joined = [EDGE]
    for token in tokens:
        previous = joined[-1]
        if token.text == "\n" and (previous.kind is TokenKind.EQUALS or previous.is_operator("+", "-", "/")):
            joined[-1] = replace(previous, is_doubtful=True)  # It may be a blank that was left open, as in "3 + 4 =".
        elif previous.text == "\n" and token.kind is TokenKind.EQUALS:
            joined[-1] = token
        elif not previous.text == token.text == "\n":
            joined.append(token)
    return joined[1:]


def _without_remarks(tokens: list[Token]) -> list[Token]:
    """Returns the tokens without the brackets around a remark or a unit, as in "5 (red apples)"."""
    kept = [EDGE]
    for token in tokens:
        kept.append(token)
        if token.kind is not TokenKind.CLOSE:
            continue
        opening = len(kept) - 2
        while kept[opening].kind is TokenKind.WORD and len(kept) - opening < 2 * _LONGEST_UNIT:
            opening -= 1
        words = kept[opening + 1 : -1]
        is_apart = kept[opening].kind is TokenKind.OPEN and kept[opening - 1].end < kept[opening].start
        if is_apart and any(len(word.text) > 1 for word in words):
            kept[opening:] = [word for word in words if word.text not in CLAUSE_WORDS]
    return kept[1:]


def _follows_value(settled: list[Token]) -> bool:
    """Returns whether the last tokens are a value, perhaps with its unit."""
    for token in reversed(settled[-_LONGEST_UNIT - 1 :]):
        if token.kind is not TokenKind.WORD:
            return token.kind in _ENDS_VALUE
    return False


def _settle_word(word: Token, settled: list[Token], following: Token) -> Token:
    """Returns a word as an operator, an equals sign or an unknown, where it is one."""
    previous = settled[-1]
    is_attached = previous.kind in _ENDS_VALUE and previous.end == word.start
    if following.kind in _STARTS_VALUE and _follows_value(settled):
        if word.text in ("x", "times"):
            may_be_unknown = word.text == "x" and is_attached and not following.text[0].isdecimal()
            return replace(
                word, kind=TokenKind.OPERATOR, text="*", is_doubtful=may_be_unknown and not following.currency
            )
        is_denominator = previous.kind is TokenKind.NUMBER and settled[-2].is_bar
        is_share = previous.kind in (TokenKind.PERCENT, TokenKind.CLOSE) or is_denominator or 0 < previous.value < 1
        if word.text == "of" and is_share:
            return replace(word, kind=TokenKind.OPERATOR)
    if word.text in ("is", "gives", "makes", "yields") and previous.kind in _ENDS_VALUE:
        leads_to_value = following.kind in _STARTS_VALUE or following.text in APPROXIMATELY
        return replace(word, kind=TokenKind.EQUALS, text="is") if leads_to_value else word
    if word.text in UNIT_OF or not word.text.isalpha() or not word.text.isascii():
        return word
    is_english = word.text in ("a", "i") and following.kind is TokenKind.WORD and not is_attached
    if len(word.text) == 1 and not is_english and (previous.kind is not TokenKind.WORD or word.text in "xy"):
        return replace(word, kind=TokenKind.UNKNOWN)
    return replace(word, is_doubtful=is_attached)  # It may be a product of unknowns, as in "3xy".


def _settle_operator(operator: Token, previous: Token, following: Token, text: str) -> Token:
    """Returns a slash, a dash or a caret as a part of a unit, where it is one."""
    is_tight = previous.end == operator.start and operator.end == following.start
    joins_word = following.kind is TokenKind.WORD and (len(following.text) > 1 or following.text in UNIT_OF)
    if operator.text == "/" and joins_word:
        may_divide = previous.kind is not TokenKind.WORD and not previous.currency
        return replace(operator, kind=TokenKind.WORD, text="per", is_doubtful=may_divide)
    if operator.text == "-" and joins_word and is_tight:
        return replace(operator, kind=TokenKind.WORD, is_doubtful=previous.kind is not TokenKind.WORD)
    if operator.text == "^" and previous.kind is TokenKind.WORD and previous.text in UNIT_OF:
        return replace(operator, kind=TokenKind.WORD)
    if text[operator.start : operator.end] in ("/", "⁄") and is_tight and previous.is_integer and following.is_integer:
        return replace(operator, is_bar=True)
    return operator


def _settle_number(number: Token, settled: list[Token], following: Token) -> list[Token]:
    """Returns a number as a word if it only describes, and apart from its sign in "16 eggs -3" and "-3^2"."""
    previous = settled[-1]
    is_unit_exponent = previous.kind is TokenKind.WORD and previous.text == "^"
    is_calculated = TokenKind.OPERATOR in (previous.kind, following.kind) or TokenKind.EQUALS in (
        previous.kind,
        following.kind,
    )
    in_words = number.text[0].isalpha()
    if is_unit_exponent or (in_words and not is_calculated and following.text not in ("x", "times")):
        return [replace(number, kind=TokenKind.WORD, is_doubtful=in_words and number.value != 1)]
    follows_unit = previous.kind is TokenKind.WORD and previous.text not in CLAUSE_WORDS | PREPOSITIONS | APPROXIMATELY
    subtracts = previous.kind is TokenKind.UNKNOWN or (follows_unit and _follows_value(settled))
    if number.value < 0 and not in_words and (subtracts or following.is_operator("^")):
        minus = Token(TokenKind.OPERATOR, "-", number.start, number.start + 1)
        return [minus, replace(number, text=number.text[1:], start=minus.end, value=-number.value)]
    return [number]
