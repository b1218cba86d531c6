"""Decides whether a stated result is right. It is called wrong only where no habit of writing explains it."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from itertools import permutations

from numlever.tasks.text.steps.expressions import Expression
from numlever.tasks.text.steps.formulas import Formula, formulas_of
from numlever.tasks.text.steps.results import StatedResult
from numlever.tasks.text.steps.tokens import TokenKind
from numlever.tasks.text.steps.vocabulary import CALENDAR_FACTORS, CLOCK_WORDS, UNIT_OF

_CONTEXT = 80  # This many characters on each side of a step are searched for words such as "remainder".
_ESTIMATE_ERROR = Fraction(1, 10)  # A result that is given as an estimate may be this far off, as a share.
_REMAINDER = re.compile(
    r"(?i)[a-z ,(\\{}]{0,24}?(?<![a-z])(?:r|rem\.?|remainder)(?: of| is)?[ :=}]{0,3}(\d{1,30})(?![.,]?\d)"
)
_ROUNDED_OPERAND = re.compile(r"\.\d*(?:33|66|67)$|\.\d{3,}$|^3\.14$|^(?:33\.3|66\.[67]|16\.7)$")


@dataclass(frozen=True)
class Equation:
    """An expression beside its stated result, in the text that has both."""

    expression: Expression
    result: StatedResult
    text: str

    @property
    def before(self) -> str:
        """The text just before it, in lower case."""
        return self.text[max(self.expression.start - _CONTEXT, 0) : self.expression.start].lower()

    @property
    def after(self) -> str:
        """The text just after it, in lower case."""
        return self.text[self.result.span[1] : self.result.span[1] + _CONTEXT].lower()

    @property
    def operands(self) -> list[Fraction]:
        return [operand.value for operand in self.expression.operands]

    @property
    def first_unit_words(self) -> list[str]:
        """The first word of each operand's unit, or an empty string. A currency mark counts as "dollars"."""
        words = ["".join(unit[:1]) for unit in self.expression.units]
        pairs = zip(self.expression.operands, words, strict=True)
        return ["dollars" if operand.currency and word not in UNIT_OF else word for operand, word in pairs]

    def mentions(self, pattern: str) -> bool:
        """Returns whether the words around it match a pattern."""
        return bool(re.search(pattern, f"{self.before} {self.after}"))


def judge(equation: Equation) -> tuple[bool | None, Formula]:
    """Returns whether an equation holds, or None where that cannot be told, and the formula that comes nearest."""
    result = equation.result
    formulas = formulas_of(equation.expression.terms, result.is_percentage)
    values = {formula: value for formula in formulas if (value := formula.evaluate(equation.operands)) is not None}
    if not values:
        return None, formulas[0]
    nearest = min(values, key=lambda formula: abs(values[formula] - result.value))
    holds = _holds_with_remainder(equation)
    if holds is None:
        holds = rounds_to(values[nearest], result)
    if holds:
        return True, nearest
    is_sure = equation.expression.is_sure and result.is_sure and not has_unknown_letters(equation)
    is_explained = any(habit(equation, value) for habit in _HABITS for value in values.values())
    return (False if is_sure and not is_explained else None), nearest


def has_unknown_letters(equation: Equation) -> bool:
    """Returns whether letters that could be units are more likely unknowns, as in "2s + 16 = 32"."""
    result_word = "".join(equation.result.unit[:1])
    words = equation.first_unit_words
    if not any(len(word) == 1 and word in UNIT_OF for word in [*words, result_word]):
        return False
    has_unit = [word in UNIT_OF for word in words]
    is_additive = bool(equation.expression.operators & {"add", "sub"})
    return result_word not in UNIT_OF or not (all(has_unit) if is_additive else any(has_unit))


def rounds_to(value: Fraction, result: StatedResult) -> bool:
    """Returns whether a result is the value, exactly or rounded to the places shown. A half rounds away from zero."""
    if result.places is None or value == result.value:
        return value == result.value
    step = Fraction(1, 10**result.places)
    if result.is_approximate and result.value:
        step = Fraction(10 ** min(_trailing_zeros(result.value), 12)) if not result.places else step
    rounded = math.floor(abs(value) / step + Fraction(1, 2)) * step
    return result.value == (rounded if value > 0 else -rounded)


def _trailing_zeros(whole: Fraction) -> int:
    digits = str(whole.numerator % 10**13)
    return len(digits) - len(digits.rstrip("0"))


def _holds_with_remainder(equation: Equation) -> bool | None:
    """Checks "17 / 5 = 3 remainder 2". It returns None for any other kind of equation."""
    remainder = _REMAINDER.match(equation.after)
    is_division = equation.expression.operators == {"div"} and len(equation.operands) == 2
    if not (remainder and is_division and equation.result.places == 0):
        return None
    dividend, divisor = equation.operands
    return dividend == equation.result.value * divisor + int(remainder[1])


def _is_rounded_otherwise(equation: Equation, value: Fraction) -> bool:
    """The result is cut short, rounded up to whole things, or given as an estimate."""
    result = equation.result
    error = abs(result.value - value)
    is_estimate = result.is_approximate or equation.mentions(
        r"\b(?:round(?:ed|ing|s| up| down| off| to| it| this)|nearest|estimat\w+)\b"
    )
    if is_estimate and error and error <= abs(value) * _ESTIMATE_ERROR:
        return True
    if result.places is None or not 0 < error < Fraction(1, 10**result.places) or _REMAINDER.match(equation.after):
        return False
    return abs(result.value) < abs(value) or is_estimate or bool(result.unit and not result.places)


def _has_rounded_operands(equation: Equation, value: Fraction) -> bool:
    """An operand such as 0.33 stands for a longer number, from which the result was calculated."""
    rounded = [operand for operand in equation.expression.operands[:20] if _ROUNDED_OPERAND.search(operand.text)]
    share = sum(Fraction(1, 10**operand.places) / abs(operand.value) for operand in rounded if operand.value)
    return 0 < abs(equation.result.value - value) <= abs(value) * min(share, _ESTIMATE_ERROR)


def _converts_units(equation: Equation, value: Fraction) -> bool:
    """The step adds different units, or its result is in another unit than its operands."""
    expression = equation.expression
    result = equation.result
    operand_units = {UNIT_OF[word] for word in equation.first_unit_words if word in UNIT_OF}
    result_units = {UNIT_OF[word] for word in result.unit[:2] if word in UNIT_OF}
    units = operand_units | result_units
    dimensions = [dimension.removeprefix("imperial ").replace("calendar", "time") for dimension, _ in units]
    is_mixed = len(set(dimensions)) < len(dimensions)
    counts_in_groups = "count" in dimensions and len({*equation.first_unit_words, *result.unit[:1]}) > 1
    if (is_mixed or counts_in_groups) and expression.operators & {"add", "sub"}:
        return True
    units |= {UNIT_OF[word] for unit in expression.units for word in unit if word in UNIT_OF}
    dimensions = [dimension for dimension, _ in units]
    sizes = {unit for unit in UNIT_OF.values() if unit[0] in dimensions} | {("count", Fraction(1))}
    factors = {a[1] / b[1] for a, b in permutations(sizes, 2) if a[0] == b[0] and (a in units or b in units)}
    if is_mixed and {"time", "calendar"} <= set(dimensions):
        factors |= {Fraction(days) ** power for days in CALENDAR_FACTORS for power in (1, -1)}
    if not is_mixed:  # With one unit named, only a large factor is unlikely to fit by chance.
        factors = {factor for factor in factors if not Fraction(1, 12) < factor < 12 or "count" in dimensions}
    return bool(result.value) and any(factor != 1 and rounds_to(value * factor, result) for factor in factors)


def _adds_names(equation: Equation, value: Fraction) -> bool:
    """The nouns stand for prices or parts, as in "2 cows + 3 hens = 14 legs" and "3 packs + 2 packs = 60 cards"."""
    words = equation.first_unit_words
    result_word = "".join(equation.result.unit[:1])
    if not all(words) or result_word in words or not equation.expression.operators <= {"add", "sub"} or value <= 0:
        return False
    factor = equation.result.value / value
    return factor >= Fraction(3, 2) if len(set(words)) > 1 else bool(result_word) and factor.denominator == 1


def _mixes_percentages(equation: Equation, value: Fraction) -> bool:
    """A percentage is written as its number alone, or a share as a percentage."""
    has_percent = any(term.kind is TokenKind.PERCENT for term in equation.expression.terms)
    if not (has_percent or equation.result.is_percentage or equation.mentions("percent|%")):
        return False
    return bool(equation.result.value) and any(rounds_to(x, equation.result) for x in (value * 100, value / 100))


def _names_a_share(equation: Equation, value: Fraction) -> bool:
    """A share of something is equated with its amount, as in "1/4 = 5 pupils" and "20% + 30% = $15"."""
    terms = equation.expression.terms
    shares = sum(2 * term.is_bar + (term.kind is TokenKind.PERCENT) for term in terms)
    is_amount = equation.result.value > 1 and not equation.result.is_percentage
    return shares == len(equation.operands) and 0 < value <= 1 and is_amount


def _is_time_or_range(equation: Equation, value: Fraction) -> bool:
    """The numbers are hours on a clock, or the ends of a range, as in "9-5 = 8 hours" and "pages 10-20 = 11 pages"."""
    expression = equation.expression
    result = equation.result
    if not CLOCK_WORDS.isdisjoint([*equation.first_unit_words, *result.unit[:1]]):
        return True
    if expression.operators != {"sub"} or len(expression.terms) != 3:
        return False
    first, last = expression.operands
    is_hours = result.unit[:1] == ("hours",) and -value % 12 == result.value and first.value <= 12
    return is_hours or (last.start - first.end == 1 and value < 0 < result.value)


def _has_dash_as_bullet(equation: Equation, value: Fraction) -> bool:
    """The dash before the first operand was read as a sign but is a bullet, or the other way round."""
    if re.search(r"(?:\A|\n) *[$\d,.]+ *\n *- \Z", equation.before):
        return True  # It may subtract from the line above.
    first, *others = equation.operands
    if not re.search(r"(?:\A|\n) *-? ?\Z", equation.before) or not (first < 0 or "-" in equation.before[-2:]):
        return False
    formula = formulas_of(equation.expression.terms, equation.result.is_percentage)[0]
    return formula.evaluate([-first, *others]) == equation.result.value


def _is_other_arithmetic(equation: Equation, value: Fraction) -> bool:
    """The result is one digit of a column, a remainder, a numerator, or in another base."""
    result = equation.result
    if equation.mentions(r"\b(?:carr(?:y|ies|ied)|borrow|digit)") and result.value == value % 10 != value:
        return True
    if equation.mentions(r"\b(?:remainder|left over)\b") and equation.expression.operators == {"div"}:
        dividend, divisor = equation.operands[:2]
        if divisor and result.value == dividend % divisor:
            return True
    is_numerator = result.places is None and equation.text.startswith(f"{value.numerator % 10**9}/", result.span[0])
    return is_numerator or equation.mentions(r"mod(?:ulo)?\b|\b(?:binary|octal|hex\w*|base[- ]\d)")


# Each of these returns whether a habit of writing may explain why a result is not the expression's value.
_HABITS = (
    _is_rounded_otherwise,
    _has_rounded_operands,
    _converts_units,
    _adds_names,
    _mixes_percentages,
    _names_a_share,
    _is_time_or_range,
    _has_dash_as_bullet,
    _is_other_arithmetic,
)
