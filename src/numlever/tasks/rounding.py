"""Gives a calculation on decimals the result that it has on paper."""

import math
from collections.abc import Sequence
from typing import Any

SURE_DIGITS = 12  # A result with at most this many significant digits has no rounding error to remove.
MOST_DIGITS = 14  # The decimal that replaces a result has at most this many significant digits.
MOST_ULPS = 8  # This is the error of a few steps of arithmetic, in units of the last place of their largest number.
MOST_RELATIVE_ERROR = 1e-6
CANCELLED_BITS = 10  # A result with at most this many significant bits is what remains of terms that cancel.


def without_float_error(result: Any, arguments: Sequence[Any]) -> Any:
    """Returns the shortest decimal within the rounding error of a function's result, such as 0.3 for 0.1 + 0.2.

    A difference inherits the error of its terms, so the function's `arguments` set the scale. Anything but a float is
    returned as it is.
    """
    if not isinstance(result, float) or not math.isfinite(result) or result in arguments:
        return result
    if float(f"{result:.{SURE_DIGITS}g}") == result:
        return result
    floats = [number for number in (result, *arguments) if isinstance(number, float) and math.isfinite(number)]
    error = MOST_ULPS * math.ulp(max(map(abs, floats)))
    if abs(result) <= error and result.as_integer_ratio()[0].bit_length() <= CANCELLED_BITS:
        return 0.0
    error = min(error, MOST_RELATIVE_ERROR * abs(result))
    decimals = (float(f"{result:.{digits}g}") for digits in range(1, MOST_DIGITS + 1))
    return next((decimal for decimal in decimals if abs(decimal - result) <= error), result)
