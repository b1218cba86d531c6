"""The calculations that a text states."""

import ast
import operator
import random
from fractions import Fraction

import pytest
import written_steps
from hypothesis import given, settings
from hypothesis import strategies as st

from bench import steps_fuzz
from numlever import NumleverError, find_steps

SEEDED = settings(derandomize=True, max_examples=150, deadline=None)
OPERATIONS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
SPELLINGS = {"*": ["*", "x", "×", r"\times", r"\cdot"], "/": ["/", "÷", r"\div"], "-": ["-", "−"], "+": ["+", "plus"]}
FRAMES = ["{} = {}", "So she has {} = {} left.", r"\[ {} = \boxed{{{}}} \]", "- **Total:** {} = **{}**", "${}\n= {}$"]


def verdicts(text):
    return "".join({True: "T", False: "F", None: "N"}[step.correct] for step in find_steps(text.replace("¶", "\n")))


@pytest.mark.parametrize(("kind", "expected"), [("RIGHT", "T"), ("WRONG", "F"), ("UNSURE", "N")])
def test_a_written_step_gets_its_verdict(kind, expected):
    assert [text for text in getattr(written_steps, kind).strip().splitlines() if verdicts(text) != expected] == []


def test_algebra_units_clocks_and_labels_are_never_called_wrong():
    assert [text for text in written_steps.NEVER_WRONG.strip().splitlines() if "F" in verdicts(text)] == []


def test_each_link_of_a_chain_is_judged():
    assert {text: verdicts(text) for text in written_steps.CHAINS} == written_steps.CHAINS


def test_a_step_says_where_its_parts_stand_and_can_be_calculated_again():
    text = "He saves 20% of $1,250 = $250, and 3 + 4 = 7 * 2 = 14."
    share, first, second = find_steps(text)
    assert (share.expression, share.operands, share.result, share.operator) == ("20% of $1,250", (20, 1250), 250, "mul")
    assert [text[slice(*span)] for span in (*share.operand_spans, share.result_span)] == ["20", "1,250", "250"]
    assert text[slice(*share.span)] == "20% of $1,250 = $250"
    assert first.result_span == second.operand_spans[0]
    assert (share.evaluate(), share.evaluate([30, 50])) == (250, 15)
    (percentage,) = find_steps("1 / 4 = 25%")
    assert (percentage.evaluate([1, 2]), percentage.evaluate([1, 0])) == (50, None)
    with pytest.raises(NumleverError, match="has 2 operands"):
        share.evaluate([1])
    with pytest.raises(NumleverError, match="takes one text"):
        find_steps([text])


def value_by_pythons_parser(expression):
    def value(node):
        if isinstance(node, ast.Constant):
            return Fraction(node.value)
        return OPERATIONS[type(node.op)](value(node.left), value(node.right))

    try:
        return value(ast.parse(expression, mode="eval").body)
    except ZeroDivisionError:
        return None


def joined(operands):
    pairs = st.tuples(operands, st.sampled_from("+-*/"), operands).map(" ".join)
    return pairs | pairs.map("({})".format)


EXPRESSIONS = joined(st.recursive(st.integers(0, 9999).map(str), joined, max_leaves=5))


@SEEDED
@given(EXPRESSIONS, st.sampled_from(FRAMES), st.integers(0, 99))
def test_any_spelling_of_an_expression_has_the_value_that_python_gives(expression, frame, seed):
    rng = random.Random(seed)
    written = " ".join(rng.choice(SPELLINGS.get(piece, [piece])) for piece in expression.split())
    value = value_by_pythons_parser(expression)
    (step,) = find_steps(frame.format(written, value or 0))
    assert step.evaluate() == value
    assert step.correct is (None if value is None else True)
    if value is not None:
        (altered,) = find_steps(frame.format(written, round(value) * 7 + 13 * (1 if value >= 0 else -1)))
        assert altered.correct is False


@SEEDED
@given(st.integers(1, 10**6), st.integers(1, 999), st.integers(0, 4))
def test_a_quotient_may_be_rounded_to_the_places_shown(dividend, divisor, places):
    units = (2 * dividend * 10**places + divisor) // (2 * divisor)
    for excess, expected in ((0, "T"), (2, "F")):
        whole, decimals = divmod(units + excess, 10**places)
        assert verdicts(f"{dividend} ÷ {divisor} = {whole}" + (f".{decimals:0{places}}" if places else "")) == expected


def test_random_text_raises_nothing_and_gives_consistent_steps():
    assert steps_fuzz.fuzz(1500, seed=0) > 100


@pytest.mark.parametrize("name", steps_fuzz.HOSTILE)
def test_hostile_text_meets_no_limit_of_python(name):
    steps_fuzz.check(steps_fuzz.HOSTILE[name](1500))


def test_a_huge_power_is_not_calculated_and_deep_brackets_are():
    assert verdicts("9^99999999 = 1") == "N"
    assert verdicts("(" * 3000 + "1" + " + 1)" * 3000 + " = 3001") == "T"
