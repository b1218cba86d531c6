"""Reads rows from delimited text or a sheet, as a table or else as one problem to a line."""

import csv
import re
from collections.abc import Iterable, Iterator
from io import StringIO
from itertools import chain, islice

from numlever.errors import NumleverError
from numlever.tasks import limits
from numlever.tasks.files.fields import UNNAMED, FileRow, is_enough, places, row_of

HEAD_ROWS = 60  # A header is looked for among this many rows.
SUM = r"\d *[+*×=]|\d +- +\d"
_NUMBERING = re.compile(r"^\s*(?:\(?\d{1,7}[.)]|#\d{1,7}[.:]?|[*•])\s+")
_NUMBER = re.compile(r"\s*[-−+]?\d[\d.,]*(?:[eE][-+]?\d+)?\s*")
_ANSWER_LINE = re.compile(r"(?i:a:|ans(?:wer)?:|the answer is|=|####)?\s*([-−]?\$?\d(?:[\d.,]*\d)?)\.?")

Record = tuple[int, list[str]]  # A record is a line number and that line's cells.


def text_rows(text: str) -> Iterator[FileRow]:
    """Returns the rows of a text, split at the delimiter that gives the best header, or else into lines."""
    limits.check_rows(text.count("\n") - text.count("\n\n") - HEAD_ROWS)
    headers = {}
    for delimiter in ",;\t| ":
        head = csv.reader(StringIO(text[:100_000]), delimiter=delimiter, skipinitialspace=True)
        if candidate := _header(_numbered(head), delimiter):
            headers[delimiter] = candidate
    if not headers:
        return _lines(enumerate(text.split("\n"), start=1))
    delimiter = max(headers, key=lambda delimiter: _merit(headers[delimiter]))
    header = headers[delimiter]
    header_line, names = header
    if len(names) == 1:  # A lone column of questions may have unquoted commas, and empty columns after it.
        title = text.split("\n", header_line)[header_line - 1]
        trailing_delimiters = title[len(title.rstrip(",;")) :]
        text = (text + "\n").replace(trailing_delimiters + "\n", "\n")
        delimiter = "\x1f"  # Ordinary text lacks this character, so every line stays whole.
    return _table(_numbered(_cells(text, delimiter)), header, delimiter)


def sheet_rows(cells: list[list[str]]) -> Iterator[FileRow]:
    """Returns the rows of a sheet, as a table if it has a header and otherwise as lines."""
    records = list(_numbered(cells, spans_lines=False))
    if header := _header(records, "\t"):
        return _table(((row, row_cells[: len(header[1])]) for row, row_cells in records), header, "\t")
    return _lines((row, "\t".join(row_cells)) for row, row_cells in records)


def _cells(text: str, delimiter: str) -> list[list[str]]:
    import pandas as pd  # It is imported late to keep --help fast.

    width = 1 + max(line.count(delimiter) for line in text.split("\n"))
    limits.check_cells(text.count("\n"), width)
    as_written = {"dtype": object, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    try:
        return pd.read_csv(StringIO(text), sep=delimiter, names=range(width), **as_written).to_numpy().tolist()
    except pd.errors.ParserError as error:
        line = re.search(r"row (\d+)", str(error))
        where = f"line {int(line[1]) + 1}" if line else "it"
        raise NumleverError(f"{where} has a quote that is never closed. Correct it.") from None


def _numbered(rows: Iterable[list[str]], spans_lines: bool = True) -> Iterator[Record]:
    """Yields each row that is not empty with its line number, and without empty cells at its end."""
    line = 1
    for cells in rows:
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield line, cells
        line += 1
        if spans_lines:
            line += "".join(cells).count("\n")


def _header(records: Iterable[Record], delimiter: str) -> Record | None:
    """Returns the row that names the most fields.

    If all rows are numbers in one layout, it returns a made-up header at line 0.
    """
    head = list(islice(records, HEAD_ROWS))
    shape, *others = {"".join(map(_kind, cells[:5])) for _, cells in head} or {""}
    if shape in UNNAMED and not others and (delimiter != " " or "o" not in shape):
        return 0, UNNAMED[shape]
    return max((record for record in head if _is_header(record[1], delimiter)), key=_merit, default=None)


def _kind(cell: str) -> str:
    """Returns "n" for a number, "o" for one character that may be an operator, and "?" for anything else."""
    if _NUMBER.fullmatch(cell):
        return "n"
    return "o" if len(cell.strip()) == 1 else "?"


def _merit(header: Record) -> tuple[int, int]:
    """Returns a sort key that prefers the header with the most known columns, and then the earliest."""
    line, names = header
    known_columns = set(places(tuple(names)).values())
    return len(known_columns), -line


def _is_header(cells: list[str], delimiter: str) -> bool:
    """Returns whether these cells are a header.

    Words between spaces count only if all of them name fields, since any sentence has words.
    """
    fields = [places((cell,)) for cell in cells[:1000]]
    return not any(map(_NUMBER.fullmatch, cells)) and (delimiter != " " or all(fields)) and is_enough(chain(*fields))


def _table(records: Iterable[Record], header: Record, delimiter: str) -> Iterator[FileRow]:
    """Yields the rows of a table. One that does not fit the header gets a "fault", so that it is reported."""
    header_line, names = header
    records = list(records)
    below = enumerate(islice((cells for line, cells in records if line > header_line), HEAD_ROWS), start=1)
    # R writes row numbers in a first column that has no name.
    has_row_numbers = all(len(cells) == len(names) + 1 and cells[0] == str(number) for number, cells in below)
    first_column = 1 if has_row_numbers else 0
    separator = re.escape(delimiter)
    # This finds a whole row inside one cell, as an unclosed quote leaves it.
    swallowed = re.compile(rf"\n(?=.*\d{separator}\d)(?:[^\n{separator}]*+{separator}){{{len(names) - 1}}}.*\n")
    for line, cells in records:
        where = f"line {line}"
        shown = delimiter.join(cells)
        if not re.search(r"\d", shown) and _is_header(cells, delimiter):
            if len(cells) > 1 and places(tuple(cells)) != places(tuple(names)):
                raise NumleverError(f"lines {header_line} and {line} are different headers. Keep one table in a file.")
        elif line < header_line:
            if re.search(SUM, shown) or sum(map(bool, map(_NUMBER.fullmatch, cells))) > 1:
                yield FileRow(where, {"fault": "stand above the header"}, shown)
        elif "\n" in shown and any(map(swallowed.search, cells)):
            raise NumleverError(f"line {line} has a quote that is never closed. Correct it.")
        elif len(cells) - first_column > len(names):
            yield FileRow(
                where, {"fault": f"have more cells than the header, as from an unquoted {delimiter!r}"}, shown
            )
        elif line > header_line and not shown.lstrip().startswith("# ") and re.search(r"\w", shown):
            yield row_of(where, names, cells[first_column:], shown)


def _lines(lines: Iterable[tuple[int, str]]) -> Iterator[FileRow]:
    """Yields one row for each line, except that a lone number is the answer to the question on the line before it.

    In a file that begins with a lone number, such numbers count the questions instead.
    """
    question: FileRow | None = None
    is_first = True
    numbers_lead = False
    for number, line in lines:
        text = line.strip()
        answer = _ANSWER_LINE.fullmatch(text)
        if not text or (text.startswith("#") and not answer and not re.search(SUM, text)):
            continue
        if answer and question and not numbers_lead:
            yield FileRow(question.where, question.fields | {"answer": answer[1]}, f"{question.source} {text}")
            question = None
            continue
        if question:
            yield question
        if len(text) > 1 and text[0] == text[-1] == '"':
            text = text[1:-1].replace('""', '"')
        row = FileRow(f"line {number}", {"line": _NUMBERING.sub("", text)}, text)
        numbers_lead = numbers_lead or bool(answer and is_first)
        is_first = False
        question = None if answer else row
        if answer:
            yield row
    if question:
        yield question
