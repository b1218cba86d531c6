"""Reads rows from delimited text or a sheet, as a table or else as one problem to a line."""

import csv
import re
from collections.abc import Iterable, Iterator
from io import StringIO
from itertools import chain, islice

from numlever.errors import NumleverError
from numlever.tasks import limits
from numlever.tasks.files.fields import UNNAMED, Columns, FileRow

HEAD_ROWS = 60  # A header is looked for among this many rows.
SUM = r"\d *[+*×=]|\d +- +\d"
_NUMBERING = re.compile(r"^\s*(?:\(?\d{1,7}[.)]|#\d{1,7}[.:]?|[*•])\s+")
_NUMBER = re.compile(r"\s*[-−+]?\d[\d.,]*(?:[eE][-+]?\d+)?\s*")
_ANSWER_LINE = re.compile(r"(?i:a:|ans(?:wer)?:|the answer is|=|####)?\s*([-−]?\$?\d(?:[\d.,]*\d)?)\.?")

Record = tuple[int, list[str]]  # A record is a line number and that line's cells.


def text_rows(text: str, columns: Columns) -> Iterator[FileRow]:
    """Returns the rows of a text, split at the delimiter that gives the best header, or else into lines."""
    limits.check_rows(text.count("\n") - text.count("\n\n") - HEAD_ROWS)
    headers = {}
    for delimiter in ",;\t| ":
        head = csv.reader(StringIO(text[:100_000]), delimiter=delimiter, skipinitialspace=True)
        if candidate := _header(_numbered(head), delimiter, columns):
            headers[delimiter] = candidate
    if not headers:
        return _lines(enumerate(text.split("\n"), start=1))
    delimiter = max(headers, key=lambda delimiter: _merit(headers[delimiter], columns))
    header = headers[delimiter]
    header_line, names = header
    title = text.split("\n", header_line)[header_line - 1]
    # Where the header has no space after its delimiters, one at the start of a cell is part of the text.
    keeps_spaces = columns.are_verbatim and delimiter != " " and f"{delimiter} " not in title
    if len(names) == 1:  # A lone column of questions may have unquoted commas, and empty columns after it.
        trailing_delimiters = title[len(title.rstrip(",;")) :]
        text = (text + "\n").replace(trailing_delimiters + "\n", "\n")
        delimiter = "\x1f"  # Ordinary text lacks this character, so every line stays whole.
    return _table(_numbered(_cells(text, delimiter, keeps_spaces)), header, delimiter, columns)


def sheet_rows(cells: list[list[str]], columns: Columns) -> Iterator[FileRow]:
    """Returns the rows of a sheet, as a table if it has a header and otherwise as lines."""
    records = list(_numbered(cells, spans_lines=False))
    if header := _header(records, "\t", columns):
        return _table(((row, row_cells[: len(header[1])]) for row, row_cells in records), header, "\t", columns)
    return _lines((row, "\t".join(row_cells)) for row, row_cells in records)


def _cells(text: str, delimiter: str, keeps_spaces: bool) -> list[list[str]]:
    import pandas as pd  # It is imported late to keep --help fast.

    width = 1 + max(line.count(delimiter) for line in text.split("\n"))
    limits.check_cells(text.count("\n"), width)
    as_written = {"dtype": object, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": not keeps_spaces}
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


def _header(records: Iterable[Record], delimiter: str, columns: Columns) -> Record | None:
    """Returns the row that names the most fields.

    If all rows are numbers in one layout, it returns a made-up header at line 0.
    """
    head = list(islice(records, HEAD_ROWS))
    shape, *others = {"".join(map(_kind, cells[:5])) for _, cells in head} or {""}
    if shape in UNNAMED and not others and (delimiter != " " or "o" not in shape):
        return 0, UNNAMED[shape]
    headers = (record for record in head if _is_header(record[1], delimiter, columns))
    return max(headers, key=lambda header: _merit(header, columns), default=None)


def _kind(cell: str) -> str:
    """Returns "n" for a number, "o" for one character that may be an operator, and "?" for anything else."""
    if _NUMBER.fullmatch(cell):
        return "n"
    return "o" if len(cell.strip()) == 1 else "?"


def _merit(header: Record, columns: Columns) -> tuple[int, int]:
    """Returns a sort key that prefers the header with the most known columns, and then the earliest."""
    line, names = header
    known_columns = set(columns.places(names).values())
    return len(known_columns), -line


def _is_header(cells: list[str], delimiter: str, columns: Columns) -> bool:
    """Returns whether these cells are a header.

    Words between spaces count only if all of them name fields, since any sentence has words.
    """
    fields = [columns.places([cell]) for cell in cells[:1000]]
    are_names = not any(map(_NUMBER.fullmatch, cells)) and (delimiter != " " or all(fields))
    return are_names and columns.is_enough(chain(*fields))


def _table(records: Iterable[Record], header: Record, delimiter: str, columns: Columns) -> Iterator[FileRow]:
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
        is_whole_text_row = columns.are_verbatim and len(cells) - first_column == len(names)
        is_comment = shown.lstrip().startswith("# ") and not is_whole_text_row
        if not re.search(r"\d", shown) and _is_header(cells, delimiter, columns):
            if len(cells) > 1 and columns.places(cells) != columns.places(names):
                raise NumleverError(f"lines {header_line} and {line} are different headers. Keep one table in a file.")
        elif line < header_line:
            if re.search(SUM, shown) or sum(map(bool, map(_NUMBER.fullmatch, cells))) > 1:
                yield FileRow(where, {"fault": "stand above the header"}, shown)
        elif "\n" in shown and not is_whole_text_row and any(map(swallowed.search, cells)):
            raise NumleverError(f"line {line} has a quote that is never closed. Correct it.")
        elif len(cells) - first_column > len(names):
            yield FileRow(
                where, {"fault": f"have more cells than the header, as from an unquoted {delimiter!r}"}, shown
            )
        elif line > header_line and not is_comment and re.search(r"\w", shown):
            yield columns.row_of(where, names, cells[first_column:], shown)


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
