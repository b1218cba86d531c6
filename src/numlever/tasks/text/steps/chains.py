"""Finds the chains of equals signs in a text, and pairs each expression in them with its result."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from numlever.tasks.text.steps.expressions import Expression, expressions_ending
from numlever.tasks.text.steps.formulas import Formula
from numlever.tasks.text.steps.judging import Equation, has_unknown_letters, judge
from numlever.tasks.text.steps.results import result_after
from numlever.tasks.text.steps.senses import read_tokens
from numlever.tasks.text.steps.tokens import Token, TokenKind
from numlever.tasks.text.steps.vocabulary import CLAUSE_WORDS


@dataclass
class Chain:
    """The tokens of a clause, cut at its equals signs. It has one side more than it has signs."""

    sides: list[list[Token]] = field(default_factory=lambda: [[]])
    signs: list[Token] = field(default_factory=list)


@dataclass(frozen=True)
class JudgedEquation:
    """An equation with its verdict, and the formula by which it was reached."""

    equation: Equation
    correct: bool | None
    formula: Formula


def judged_equations(text: str) -> Iterator[JudgedEquation]:
    """Yields each calculation that a text states, in order."""
    for chain in _with_repeated_names_joined(_chains(text)):
        judged: list[JudgedEquation | None] = [None]
        for index in reversed(range(len(chain.signs))):
            judged.append(_judge_link(chain, index, judged[-1], text))
        yield from filter(None, reversed(judged))


def _chains(text: str) -> Iterator[Chain]:
    """Yields each clause that has any token."""
    chain = Chain()
    for token in read_tokens(text):
        if token.kind is TokenKind.EQUALS:
            chain.signs.append(token)
            chain.sides.append([])
        elif token.kind is not TokenKind.STOP:
            chain.sides[-1].append(token)
        elif chain.signs or chain.sides[0]:
            yield chain
            chain = Chain()
    yield chain


def _with_repeated_names_joined(chains: Iterator[Chain]) -> Iterator[Chain]:
    """Makes one chain of lines such as "Total = 3 * 4 + 2", "Total = 12 + 2" and "Total = 14"."""
    current = next(chains)
    for chain in chains:
        name = [token.text for token in chain.sides[0]]
        is_named = (
            chain.signs
            and current.signs
            and any(token.kind in (TokenKind.WORD, TokenKind.UNKNOWN) for token in chain.sides[0])
        )
        if is_named and _ends_with(current.sides[0], name) and _whole_expression(current.sides[-1]):
            current.signs += chain.signs
            current.sides += chain.sides[1:]
        else:
            yield current
            current = chain
    yield current


def _ends_with(side: list[Token], name: list[str]) -> bool:
    """Returns whether a side is a name, perhaps after a word such as "the" or "so"."""
    before = side[-len(name) - 1 : -len(name)]
    return [token.text for token in side[-len(name) :]] == name and all(
        token.text in CLAUSE_WORDS | {"the"} for token in before
    )


def _whole_expression(side: list[Token]) -> Expression | None:
    """Returns the expression that a side is, if it has nothing before it."""
    return next((reading for reading in expressions_ending(side, True) if reading.terms[0] is side[0]), None)


def _judge_link(chain: Chain, index: int, next_link: JudgedEquation | None, text: str) -> JudgedEquation | None:
    """Judges the expression before one equals sign of a chain, given the verdict on the expression after it."""
    sign = chain.signs[index]
    right = chain.sides[index + 1]
    readings = expressions_ending(chain.sides[index], follows_equals=index > 0)
    if not readings:
        return None
    if next_link and next_link.equation.expression.terms[0].start != right[0].start:
        next_link = None
    # In a running chain, such as "3 + 4 = 7 * 2 = 14", the result is also the next step's first operand.
    leading = [result_after(sign, right, whole_fraction) for whole_fraction in (True, False)]
    results = [next_link.equation.result, *leading] if next_link else leading[:1]
    candidates = [
        JudgedEquation(equation, *judge(equation))
        for reading in readings
        for result in dict.fromkeys(filter(None, results))
        for equation in [Equation(reading, result, text)]
    ]
    if holding := next((candidate for candidate in candidates if candidate.correct), None):
        return holding
    if not candidates or readings[0].has_unknown:
        return None
    if next_link:
        return _failed_link([c for c in candidates if c.equation.expression is readings[0]], next_link, sign)
    failed = candidates[0]
    if failed.equation.result.goes_on or has_unknown_letters(failed.equation):
        return None
    if sign.text == "is" and not _is_plain(failed.equation):
        return None
    return replace(failed, correct=None) if sign.is_doubtful else failed


def _is_plain(equation: Equation) -> bool:
    """Returns whether an expression before "is" can only be a calculation, and no fraction, range or description."""
    expression = equation.expression
    is_tight_pair = len(expression.terms) == 3 and expression.terms[2].start - expression.terms[0].end == 1
    is_fraction_or_range = is_tight_pair and expression.operators <= {"sub", "div"}
    return expression.is_sure and not is_fraction_or_range and not any(expression.units)


def _failed_link(candidates: list[JudgedEquation], next_link: JudgedEquation, sign: Token) -> JudgedEquation | None:
    """Returns the verdict on an expression that equals neither the next one's result nor its first operand.

    The first candidate takes the next expression as a restatement, and the last as the next step of a running chain.
    """
    restated, running = candidates[0], candidates[-1]
    left = restated.equation
    right = next_link.equation
    value = restated.formula.evaluate(left.operands)
    right_value = next_link.formula.evaluate(right.operands)
    is_restated = value == right_value or len(left.operands) > len(right.operands)
    failed = restated if is_restated else running
    if sign.text == "is" and value != right_value:
        return None
    has_rounded_term = any(operand.places for operand in right.expression.operands)
    is_near = value is not None and right_value is not None and 0 < abs(value - right_value) * 50 < abs(value)
    feeds_next = value in right.operands and value != right_value
    is_unsure = any(candidate.correct is None for candidate in candidates[: 1 if is_restated else None])
    if is_unsure or sign.is_doubtful or feeds_next or (has_rounded_term and is_near):
        return replace(failed, correct=None)
    return failed
