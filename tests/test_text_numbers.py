"""The numbers in ordinary text."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numlever.tasks.text.numbers import find_numbers

WRITTEN = {
    "She paid $1,234.50 for 3 hats.": {"1,234.50": "1234.5", "3": "3"},
    "16-3, 17 - 4, 18 -5 and (1)-2": {text: text for text in ["16", "3", "17", "4", "18", "5", "1", "2"]},
    "It fell to -17, then to −2.5, a loss of -$40.": {"-17": "-17", "−2.5": "-2.5", "-$40": "-40"},
    r"5--3 = 8 \times-1": {"5": "5", "-3": "-3", "8": "8", "-1": "-1"},
    "GPT-2 costs $5-$10, or 20%-30%--4 in all": {text: text for text in ["2", "5", "10", "20", "30"]} | {"-4": "-4"},
    "1,2,3 and 45,6789": {text: text for text in ["1", "2", "3", "45", "6789"]},
    r"1{,}000 or 2\,500 or 1,25,000": {"1{,}000": "1000", r"2\,500": "2500", "1,25,000": "125000"},
    "$400 000 for 120 350": {"400 000": "400000", "120": "120", "350": "350"},
    "Add .5 to it.7 is version 1.2.3.": {".5": "0.5", "7": "7", "1": "1", "2": "2", "3": "3"},
    "3e-4 at 9:05, in 2eggs": {"3e-4": "0.0003", "9": "9", "05": "5", "2": "2"},
    "４２ and ٣": {"４２": "42", "٣": "3"},
    "Twenty-one of a hundred and five": {"Twenty-one": "21", "a hundred and five": "105"},
    "between two hundred and twelve hundred": {"two hundred": "200", "twelve hundred": "1200"},
    "negative three point one four": {"negative three point one four": "-3.14"},
    "a non-negative 5 or a negative 3-digit number": {"5": "5", "3": "3"},
    "No one gave one another one pear on the twenty-first; someone often does": {},
}


@pytest.mark.parametrize("text", WRITTEN)
def test_numbers_have_their_exact_values(text):
    expected = [(written, Fraction(value)) for written, value in WRITTEN[text].items()]
    assert [(number.text, number.value) for number in find_numbers(text)] == expected


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(-(10**12), 10**12), st.sampled_from(["7", "1,000", "-$1,000.00", "0.125", r"1{,}000", "nine"]))
def test_a_rewritten_number_is_found_again(units, style):
    (model,) = find_numbers(style)
    value = Fraction(units, 10**model.places)
    (number,) = find_numbers(f"It is {model.rewritten(value)}.")
    assert (number.value, number.places) == (value, model.places)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*"0159,.-−$e _", "000", "one", " hundred", "a", "negative ", " point "])).map("".join))
def test_spans_are_in_order_and_cover_every_digit(text):
    end = 0
    for number in find_numbers(text):
        assert end <= number.span[0] and text[slice(*number.span)] == number.text
        assert not any(char.isdigit() for char in text[end : number.span[0]])
        end = number.span[1]
    assert not any(char.isdigit() for char in text[end:])


def test_a_run_of_digits_that_python_cannot_print_is_no_number():
    assert [number.value for number in find_numbers("9" * 100_000 + " and 4")] == [4]
