"""The forms in which a number may be written. A probe's figures are given for each form apart."""

from numlever.tasks.text.numbers import WrittenNumber

PLACES = 6  # The probe reads this many digits.
AT = "numbers"  # It reads them at each number's last token.

WHOLE = "whole"
ONE_DIGIT = "one_digit"
LONGER = "longer"
DECIMAL = "decimal"
SEPARATED = "separated"
IN_WORDS = "in_words"
AS_WRITTEN = "as_written"  # These are the whole numbers of up to four digits that the test texts have themselves.

TITLES = {
    WHOLE: "whole numbers of 2–4 digits",
    ONE_DIGIT: "one digit (seen values)",
    LONGER: "5–6 digits",
    DECIMAL: "with two decimals",
    SEPARATED: "with separators",
    AS_WRITTEN: "as written, 1–4 digits (mostly seen values)",
}


def form_of(number: WrittenNumber) -> str:
    """Returns the form in which a number is written."""
    if number.in_words:
        return IN_WORDS
    if number.places or number.value.denominator > 1:
        return DECIMAL
    if number.separator:
        return SEPARATED
    if abs(number.value) < 10:
        return ONE_DIGIT
    return WHOLE if abs(number.value) < 10_000 else LONGER


def digits_of(number: WrittenNumber) -> int:
    """Returns the whole number that a number's digits make without its sign and point: 1250 for "-12.50"."""
    return int(abs(number.value) * 10**number.places)
