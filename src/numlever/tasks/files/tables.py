"""Rows from delimited text or a sheet: a table, or else one problem to a line."""

import csv
import re
from collections.abc import Iterable, Iterator
from io import StringIO
from itertools import chain, islice

from numlever.errors import NumleverError
from numlever.tasks import limits
from numlever.tasks.files.fields import UNNAMED, FileRow, is_enough, places, row_of

HEAD_ROWS = 60  # a header is looked for among these
SUM = r"\d *[+*×=]|\d +- +\d"
_NUMBERING = re.compile(r"^\s*(?:\(?\d{1,7}[.)]|#\d{1,7}[.:]?|[*•])\s+")
_NUMBER = re.compile(r"\s*[-−+]?\d[\d.,]*(?:[eE][-+]?\d+)?\s*")
_ANSWER_LINE = re.compile(r"(?i:a:|ans(?:wer)?:|the answer is|=|####)?\s*([-−]?\$?\d(?:[\d.,]*\d)?)\.?")

Record = tuple[int, list[str]]  # a line number and its cells


def text_rows(text: str) -> Iterator[FileRow]:
    limits.check_rows(text.count("\n") - text.count("\n\n") - HEAD_ROWS)
    heads = {d: _numbered(csv.reader(StringIO(text[:100_000]), delimiter=d, skipinitialspace=True)) for d in ",;\t| "}
    headers = {delimiter: found for delimiter, head in heads.items() if (found := _header(head, delimiter))}
    if not headers:
        return _lines(enumerate(text.split("\n"), start=1))
    delimiter = max(headers, key=lambda delimiter: _merit(headers[delimiter]))
    header = headers[delimiter]
    if len(header[1]) == 1:  # a lone column of questions may have unquoted commas, and empty columns after it
        title = text.split("\n", header[0])[header[0] - 1]
        text, delimiter = (text + "\n").replace(title[len(title.rstrip(",;")) :] + "\n", "\n"), "\x1f"
    return _table(_numbered(_cells(text, delimiter)), header, delimiter)


def sheet_rows(cells: list[list[str]]) -> Iterator[FileRow]:
    records = list(_numbered(cells, spans_lines=False))
    if header := _header(records, "\t"):
        return _table(((row, own[: len(header[1])]) for row, own in records), header, "\t")
    return _lines((row, "\t".join(own)) for row, own in records)


def _cells(text: str, delimiter: str) -> list[list[str]]:
    import pandas as pd  # here, so that --help does not wait for it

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
    """Without empty rows, and without empty cells at the end of a row."""
    line = 1
    for cells in rows:
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield line, cells
        line += 1 + spans_lines * "".join(cells).count("\n")


def _header(records: Iterable[Record], delimiter: str) -> Record | None:
    """The row that names most fields, or one at line 0 for rows that are all numbers of one shape."""
    head = list(islice(records, HEAD_ROWS))
    shape, *others = {"".join(map(_kind, cells[:5])) for _, cells in head} or {""}
    if shape in UNNAMED and not others and (delimiter != " " or "o" not in shape):
        return 0, UNNAMED[shape]
    return max((record for record in head if _is_header(record[1], delimiter)), key=_merit, default=None)


def _kind(cell: str) -> str:
    return "n" if _NUMBER.fullmatch(cell) else "o" if len(cell.strip()) == 1 else "?"


def _merit(header: Record) -> tuple[int, int]:
    return len(set(places(tuple(header[1])).values())), -header[0]


def _is_header(cells: list[str], delimiter: str) -> bool:
    """Words apart are a header only if they are all names of fields, since any sentence has words."""
    fields = [places((cell,)) for cell in cells[:1000]]
    return not any(map(_NUMBER.fullmatch, cells)) and (delimiter != " " or all(fields)) and is_enough(chain(*fields))


def _table(records: Iterable[Record], header: Record, delimiter: str) -> Iterator[FileRow]:
    (top, names), records = header, list(records)
    below = enumerate(islice((cells for line, cells in records if line > top), HEAD_ROWS), start=1)
    shift = all(len(cells) == len(names) + 1 and cells[0] == str(n) for n, cells in below)  # R's unnamed row names
    joint = re.escape(delimiter)
    swallowed = re.compile(rf"\n(?=.*\d{joint}\d)(?:[^\n{joint}]*+{joint}){{{len(names) - 1}}}.*\n")  # a whole row
    for line, cells in records:
        where, shown = f"line {line}", delimiter.join(cells)
        if not re.search(r"\d", shown) and _is_header(cells, delimiter):
            if len(cells) > 1 and places(tuple(cells)) != places(tuple(names)):
                raise NumleverError(f"lines {top} and {line} are different headers. Keep one table in a file.")
        elif line < top:
            if re.search(SUM, shown) or sum(map(bool, map(_NUMBER.fullmatch, cells))) > 1:
                yield FileRow(where, {"fault": "stand above the header"}, shown)
        elif "\n" in shown and any(map(swallowed.search, cells)):
            raise NumleverError(f"line {line} has a quote that is never closed. Correct it.")
        elif len(cells) - shift > len(names):
            yield FileRow(
                where, {"fault": f"have more cells than the header, as from an unquoted {delimiter!r}"}, shown
            )
        elif line > top and not shown.lstrip().startswith("# ") and re.search(r"\w", shown):
            yield row_of(where, names, cells[shift:], shown)


def _lines(lines: Iterable[tuple[int, str]]) -> Iterator[FileRow]:
    """One row for each line, except that a lone number is the answer to the question on the line before it.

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
