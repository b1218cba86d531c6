"""Finds the expression that ends at an equals sign, among the words of its sentence."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise

from numlever.tasks.text.steps.tokens import Token, TokenKind
from numlever.tasks.text.steps.vocabulary import (
    ALGEBRA_WORDS,
    CHANGES_BY_SHARE,
    CLAUSE_WORDS,
    FUNCTION_WORDS,
    LABELS,
    PREPOSITIONS,
)

_OPERATOR_NAMES = {"+": "add", "-": "sub", "*": "mul", "of": "mul", "/": "div", "^": "pow"}
_ARTICLES = ("the", "a", "an", "his", "her", "their", "another")
_LONGEST_LAST_UNIT = 9  # More words than this before the equals sign may be a clause of their own.


@dataclass(frozen=True)
class Expression:
    """A well-formed expression with two operands or more.

    Attributes:
        terms: Its numbers, operators, brackets and percent signs, with each implied multiplication written out.
        units: The words after each operand.
        end: Where it ends in the text, with its last unit.
        is_sure: False if it may have been read otherwise than its writer meant.
        has_unknown: Whether it is only the end of an expression with an unknown, such as "x + 3 + 4".
    """

    terms: tuple[Token, ...]
    units: tuple[tuple[str, ...], ...]
    end: int
    is_sure: bool
    has_unknown: bool

    @cached_property
    def operands(self) -> list[Token]:
        return [term for term in self.terms if term.kind is TokenKind.NUMBER]

    @cached_property
    def operators(self) -> set[str]:
        """The names of its operators. A sign is none."""
        return {
            _OPERATOR_NAMES[term.text]
            for previous, term in pairwise(self.terms)
            if term.kind is TokenKind.OPERATOR and previous.kind not in (TokenKind.OPEN, TokenKind.OPERATOR)
        }

    @property
    def start(self) -> int:
        return self.terms[0].start - self.terms[0].currency


class Skip(Enum):
    """Which numbers are taken as a part of a unit, like the 15 in "20 cars that came in the last 15 minutes"."""

    NONE = auto()
    AFTER_AN_OPERATOR = auto()
    ALL = auto()


def expressions_ending(side: Sequence[Token], follows_equals: bool) -> list[Expression]:
    """Returns the ways to read the expression with which some tokens end, the plainest first.

    Where the tokens follow an equals sign, their first number is an earlier result, and describes no later number.
    """
    plainest = _Reader(Skip.NONE, side[0] if follows_equals and side else None).read(side)
    others = [_Reader(skip).read(side) for skip in (Skip.AFTER_AN_OPERATOR, Skip.ALL)]
    for index, token in enumerate(side[:-2]):
        if token.text in LABELS and side[index + 1].is_integer and side[index + 2].is_operator("-"):
            others.append(_Reader(Skip.NONE).read(side[index + 3 :]))  # In "Day 1 - 3 + 4", the dash is punctuation.
            break
    readings = [plainest] if plainest else []
    for other in others:
        if other and all(other.terms != reading.terms for reading in readings):
            readings.append(replace(other, is_sure=False))
    return readings


@dataclass
class _Reader:
    """Reads tokens from the left, and starts again wherever those so far cannot be a part of one expression."""

    skip: Skip
    earlier_result: Token | None = None
    terms: list[Token] = field(default_factory=list)
    units: list[list[str]] = field(default_factory=list)
    words: list[Token] = field(default_factory=list)  # These are the words since the last term.
    open_brackets: list[int] = field(default_factory=list)  # These are indices into `terms`.
    has_operator: bool = False
    in_new_clause: bool = False
    is_sure: bool = True
    has_unknown: bool = False
    skipped_depth: int = 0  # This many brackets are open in a remark that is being skipped.
    last_unknown: Token | None = None  # This is set until something shows that the expression does not contain it.

    def read(self, side: Sequence[Token]) -> Expression | None:
        """Returns the expression with which the tokens end, if there is one."""
        for index, token in enumerate(side):
            if self.skipped_depth:
                self.skipped_depth += (token.kind is TokenKind.OPEN) - (token.kind is TokenKind.CLOSE)
            elif token.kind is TokenKind.WORD:
                self._take_word(token)
            elif token.kind in (TokenKind.NUMBER, TokenKind.OPEN):
                self._take_value(token)
            elif token.kind is TokenKind.OPERATOR:
                self._take_operator(token)
            elif (
                token.kind is TokenKind.PERCENT
                and self._ends_with_value
                and self.terms[-1].kind is not TokenKind.PERCENT
            ):
                self._append(token)
            elif token.kind is TokenKind.CLOSE and self._ends_with_value and self.open_brackets:
                self.open_brackets.pop()
                self._append(token)
            else:
                ends_list_marker = token.kind is TokenKind.CLOSE and index == 1
                self._restart(is_sure=ends_list_marker)
                self.last_unknown = None if ends_list_marker else token
        return self._finished(side[-1].end) if self._ends_with_value and not self.skipped_depth else None

    @property
    def _ends_with_value(self) -> bool:
        return bool(self.terms) and self.terms[-1].kind in (TokenKind.NUMBER, TokenKind.CLOSE, TokenKind.PERCENT)

    @property
    def _follows_operator(self) -> bool:
        return self.last_unknown is not None and self.last_unknown.kind is TokenKind.OPERATOR

    def _append(self, term: Token) -> None:
        self.is_sure &= not term.is_doubtful and not self._unit_is_doubtful()
        self.terms.append(term)
        self.words = []
        self.in_new_clause = False

    def _restart(self, is_sure: bool) -> None:
        self.terms = []
        self.units = []
        self.words = []
        self.open_brackets = []
        self.has_operator = False
        self.in_new_clause = False
        self.is_sure = is_sure
        self.has_unknown = False

    def _unit_is_doubtful(self) -> bool:
        """Returns whether the words after the last value may be more than its unit."""
        if not (self.words and self._ends_with_value):
            return False
        texts = [word.text for word in self.words]
        is_share = self.terms[-1].kind is TokenKind.PERCENT or (len(self.terms) > 1 and self.terms[-2].is_bar)
        multiplies = texts[0] == "times" and texts[1:2] not in ([], ["a"], ["per"], ["each"], ["every"])
        is_algebra = multiplies or (is_share and texts[0] in CHANGES_BY_SHARE) or not ALGEBRA_WORDS.isdisjoint(texts)
        return is_algebra or self.in_new_clause or any(word.is_doubtful for word in self.words)

    def _take_word(self, word: Token) -> None:
        self.words.append(word)
        self.in_new_clause |= word.text in CLAUSE_WORDS
        if self._ends_with_value:
            self.units[-1].append(word.text)
        elif not self.terms and (self.in_new_clause or not self._follows_operator):
            self.last_unknown = None
            self.is_sure = True

    def _take_operator(self, operator: Token) -> None:
        if self._ends_with_value:
            self.has_operator = True
            self._append(operator)
        elif operator.text == "-" and not self.words and not self.last_unknown:
            self._append(replace(operator, is_doubtful=not self.terms and not self.is_sure))
        else:  # Its left operand is a name or an unknown.
            self._restart(is_sure=False)
            self.last_unknown = operator

    def _take_value(self, token: Token) -> None:
        """Takes a number or an opening bracket."""
        if self._ends_with_value:
            if not self._continues_with(token):
                return
        elif self.terms and self.in_new_clause:
            self._restart(is_sure=True)
        elif self.terms:
            self.is_sure &= all(word.text in _ARTICLES for word in self.words)
        else:
            self.has_unknown = self.last_unknown is not None
            self.is_sure &= not self.has_unknown and not _applies_function(self.words, token)
        self.last_unknown = None
        self.words = []
        if token.kind is TokenKind.OPEN:
            self.open_brackets.append(len(self.terms))
        else:
            self.units.append([])
        self._append(token)

    def _continues_with(self, token: Token) -> bool:
        """Handles a value that follows another with no operator between, and returns False if it is to be skipped."""
        previous = self.terms[-1]
        may_skip = self.skip is Skip.ALL or (self.skip is Skip.AFTER_AN_OPERATOR and self.has_operator)
        is_remark = token.kind is TokenKind.OPEN and previous.end < token.start
        if may_skip and not self.in_new_clause and (self.words or is_remark):
            self.skipped_depth = int(token.kind is TokenKind.OPEN)
            return False
        if not self.words and (token.kind is TokenKind.OPEN or previous.kind is TokenKind.CLOSE):
            is_apart = previous.end < token.start - token.currency
            self._take_operator(Token(TokenKind.OPERATOR, "*", token.start, token.start, is_doubtful=is_apart))
            return True
        last_words = [word.text for word in self.words[-3:] if word.text not in _ARTICLES]
        describes = len(self.words) <= 3 and (len(last_words) < 2 or last_words[-1] in PREPOSITIONS)
        follows_result = previous is self.earlier_result and last_words[-1:] == ["and"]
        starts_afresh = self.in_new_clause or follows_result or last_words[-2:] == ["total", "of"]
        is_apart = starts_afresh or not (self.has_operator or self.has_unknown or describes)
        self._restart(is_sure=is_apart and not _applies_function(self.words, token))
        return True

    def _finished(self, end: int) -> Expression | None:
        """Returns what has been read, from after the last bracket that is still open."""
        first = self.open_brackets[-1] + 1 if self.open_brackets else 0
        terms = tuple(self.terms[first:])
        operand_count = sum(term.kind is TokenKind.NUMBER for term in terms)
        if operand_count < 2:
            return None
        is_sure = self.is_sure and first <= 1 and not self._unit_is_doubtful() and len(self.words) <= _LONGEST_LAST_UNIT
        units = tuple(tuple(unit) for unit in self.units[-operand_count:])
        return Expression(terms, units, end, is_sure, self.has_unknown)


def _applies_function(words: Sequence[Token], first: Token) -> bool:
    """Returns whether the words before an expression may act on it, as "half of" and "sqrt" do."""
    last_words = [word.text for word in words[-3:] if word.text not in ("of", "as", *_ARTICLES)]
    is_attached = bool(words) and words[-1].end == first.start and words[-1].text.isascii()
    return is_attached or (bool(last_words) and last_words[-1] in FUNCTION_WORDS)
