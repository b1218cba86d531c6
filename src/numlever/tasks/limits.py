"""Limits on the size of input. Each is far above real use, and is checked before the work that it bounds."""

import re

from numlever.errors import NumleverError

FILE_BYTES = 100_000_000
ROWS = 1_000_000
COLUMNS = 20_000
CELLS = 50_000_000
DIGITS = 1000  # This is the length of the longest operand.
PROMPT_CHARACTERS = 10_000
NESTING = 50  # This is the greatest depth of JSON.
JSON_VALUES = 12_000_000
STUDY_FILE_BYTES = 1_000_000
# A lone surrogate is half of a character, which no tokenizer takes and no file can hold.
SURROGATE = re.compile(r"[\ud800-\udfff]")


def require_unicode(text: str, role: str) -> None:
    """Refuses a text with a lone surrogate. `role` names the text in the error message."""
    if surrogate := SURROGATE.search(text):
        raise NumleverError(
            f"The {role} {text!r:.80} has the lone surrogate {surrogate[0]!r}, which is no character. It comes from "
            "a cut emoji, or from text in another encoding. Remove it."
        )


def check_rows(count: int) -> None:
    """Refuses a file with too many rows. The message continues "Cannot read FILE: "."""
    if count > ROWS:
        raise NumleverError(f"it has more than {ROWS:,} rows, which is the limit. Keep a part of it.")


def check_cells(rows: int, columns: int) -> None:
    """Refuses a table with too many columns or cells."""
    if columns > COLUMNS or rows * columns > CELLS:
        raise NumleverError(f"it spans more than {COLUMNS:,} columns or {CELLS:,} cells, the limit. Remove stray ones.")


def check_unpacked(size: int) -> None:
    """Refuses a file whose unpacked size, in bytes, is too large."""
    if size > 2 * FILE_BYTES:
        raise NumleverError(f"it unpacks past the limit of {2 * FILE_BYTES // 10**6} MB. Keep a part of it.")
