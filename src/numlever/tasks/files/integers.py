"""Integers as people and spreadsheets write them. None passes through a float."""

import re
import unicodedata
from collections.abc import Iterable

from numlever.errors import NumleverError
from numlever.tasks import limits

MINUS = "-−–‒﹣－"
EXACT_FLOATS = 2**53
_SPACERS = re.compile(r"(?<=\d)[ \u00a0\u202f\u2009'’_](?=\d{3}(?!\d))")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # This could have a thousands mark or three decimals.
# Each gives the whole part, the decimals and the exponent.
_EXPONENT = re.compile(r"(\d+)(?:[.,](\d*))?[eE]([-+]?\d{1,9})")
_POINT = re.compile(r"([1-9]\d{0,2}(?:,\d{2,3})*,\d{3}|\d+)(?:\.(\d*))?()")
_COMMA = re.compile(r"([1-9]\d{0,2}(?:\.\d{2,3})*\.\d{3}|\d+)(?:,(\d*))?()")


class Unusable(Exception):
    """The row is no two-operand integer problem. The message completes "3 rows ..."."""


def decimal_mark(cells: Iterable[object]) -> str | None:
    """Returns the decimal mark that a file's integers reveal, or None unless they agree on one."""
    marks = set()
    for cell in cells:
        if not (isinstance(cell, str) and len(cell) < 40 and re.search("[.,]", cell)):
            continue
        text = _bare(cell)
        if _EITHER.fullmatch(text):
            continue
        for mark, pattern in ((".", _POINT), (",", _COMMA)):
            parts = pattern.fullmatch(text)
            if parts and not (parts[2] or "").strip("0"):
                marks.add(mark)
    return marks.pop() if len(marks) == 1 else None


def to_integer(cell: object, mark: str | None = None) -> int:
    """Returns the integer in a cell, given the file's decimal `mark` if that is known.

    It raises `Unusable` for a value that is not an integer, and `NumleverError` for one that is ambiguous or has lost
    digits.
    """
    if isinstance(cell, str):
        written = cell.strip()
    else:
        written = str(cell)
        mark = "."
    text = _bare(written[: 4 * limits.DIGITS])
    if mark is None and _EITHER.fullmatch(text) and "." in text:
        raise NumleverError(
            f"{written} could be {text.replace('.', '')} with a thousands mark, or have three decimals. "
            "Save the numbers without thousands marks or decimals."
        )
    first, second = (_COMMA, _POINT) if mark == "," else (_POINT, _COMMA)
    if not (parts := _EXPONENT.fullmatch(text) or first.fullmatch(text) or second.fullmatch(text)):
        raise Unusable("have a value that is not a number")
    whole = re.sub("[.,]", "", parts[1])
    decimals = parts[2] or ""
    exponent = int(parts[3] or 0)
    if exponent < 0 or decimals[exponent:].strip("0"):
        raise Unusable("have a fraction")
    value = int(whole + decimals[:exponent])
    check_length(value, 2 * limits.DIGITS)  # A product can be twice as long as an operand.
    if exponent > len(decimals) or ((decimals or parts[3]) and value >= EXACT_FLOATS):
        raise NumleverError(
            f"{written} has been through a spreadsheet or a float, which rounds away digits. "
            "Write the number out in full, in a column that is formatted as text."
        )
    return -value if written.lstrip("'=\"$€£ ")[:1] in tuple(MINUS) else value


def check_length(number: int, digits: int = limits.DIGITS) -> None:
    """Refuses a number with more than `digits` digits."""
    if number.bit_length() > digits and abs(number) >= 10**digits:
        raise NumleverError(f"A number has more than {limits.DIGITS:,} digits, the limit. Shorten or remove it.")


def _bare(text: str) -> str:
    """Returns a number's text without its sign, spaces, currency, or a spreadsheet's marks for text cells."""
    text = text.strip()
    text = text[2:-1] if text.startswith('="') and text.endswith('"') else text.removeprefix("'")
    text = re.sub(rf"^[$€£]?\s*[{MINUS}+]?\s*[$€£]?\s*|\s*[€£]$", "", text)
    text = text if text.isascii() else "".join(str(unicodedata.decimal(char, char)) for char in text)
    return _SPACERS.sub("", text)
