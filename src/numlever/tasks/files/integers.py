"""Integers as people and spreadsheets write them. None passes through a float."""

import re
import unicodedata
from collections.abc import Iterable

from numlever.errors import NumleverError
from numlever.tasks import limits

MINUS = "-−–‒﹣－"
EXACT_FLOATS = 2**53
_SPACERS = re.compile(r"(?<=\d)[ \u00a0\u202f\u2009'’_](?=\d{3}(?!\d))")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # a thousands mark, or three decimals
# Each gives the whole part, the decimals and the exponent.
_EXPONENT = re.compile(r"(\d+)(?:[.,](\d*))?[eE]([-+]?\d{1,9})")
_POINT = re.compile(r"([1-9]\d{0,2}(?:,\d{2,3})*,\d{3}|\d+)(?:\.(\d*))?()")
_COMMA = re.compile(r"([1-9]\d{0,2}(?:\.\d{2,3})*\.\d{3}|\d+)(?:,(\d*))?()")


class Unusable(Exception):
    """The row is no two-operand integer problem. The message completes "3 rows ..."."""


def decimal_mark(cells: Iterable[object]) -> str | None:
    """The decimal mark that a file's integers give away, if they agree on one."""
    texts = (_bare(cell) for cell in cells if isinstance(cell, str) and len(cell) < 40 and re.search("[.,]", cell))
    telling = (text for text in texts if not _EITHER.fullmatch(text))
    readings = (each for text in telling for each in ((".", _POINT.fullmatch(text)), (",", _COMMA.fullmatch(text))))
    found = {mark for mark, parts in readings if parts and not (parts[2] or "").strip("0")}
    return found.pop() if len(found) == 1 else None


def to_integer(cell: object, mark: str | None = None) -> int:
    """Raises `Unusable` for what is no integer, and `NumleverError` for one that may be another than it seems."""
    written, mark = (cell.strip(), mark) if isinstance(cell, str) else (str(cell), ".")
    text = _bare(written[: 4 * limits.DIGITS])
    if mark is None and _EITHER.fullmatch(text) and "." in text:
        raise NumleverError(
            f"{written} could be {text.replace('.', '')} with a thousands mark, or have three decimals. "
            "Save the numbers without thousands marks or decimals."
        )
    first, second = (_COMMA, _POINT) if mark == "," else (_POINT, _COMMA)
    if not (parts := _EXPONENT.fullmatch(text) or first.fullmatch(text) or second.fullmatch(text)):
        raise Unusable("have a value that is not a number")
    whole, decimals, exponent = re.sub("[.,]", "", parts[1]), parts[2] or "", int(parts[3] or 0)
    if exponent < 0 or decimals[exponent:].strip("0"):
        raise Unusable("have a fraction")
    value = int(whole + decimals[:exponent])
    check_length(value, 2 * limits.DIGITS)  # a product's
    if exponent > len(decimals) or ((decimals or parts[3]) and value >= EXACT_FLOATS):
        raise NumleverError(
            f"{written} has been through a spreadsheet or a float, which rounds away digits. "
            "Write the number out in full, in a column that is formatted as text."
        )
    return -value if written.lstrip("'=\"$€£ ")[:1] in tuple(MINUS) else value


def check_length(number: int, digits: int = limits.DIGITS) -> None:
    if number.bit_length() > digits and abs(number) >= 10**digits:
        raise NumleverError(f"A number has more than {limits.DIGITS:,} digits, the limit. Shorten or remove it.")


def _bare(text: str) -> str:
    """Without its sign, spaces, currency, or the marks with which a spreadsheet keeps a number as text."""
    text = text.strip()
    text = text[2:-1] if text.startswith('="') and text.endswith('"') else text.removeprefix("'")
    text = re.sub(rf"^[$€£]?\s*[{MINUS}+]?\s*[$€£]?\s*|\s*[€£]$", "", text)
    text = text if text.isascii() else "".join(str(unicodedata.decimal(char, char)) for char in text)
    return _SPACERS.sub("", text)
