"""Rows from a table in text, or from lines of plain text."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from numlever.errors import NumleverError
from numlever.problems import limits
from numlever.problems.files.fields import Row, filled, is_enough, places

DELIMITERS = (",", ";", "\t", "|", " ")
HEAD_ROWS = 60  # a header is looked for among these
_NUMBERING = re.compile(r"\s*(?:\(?\d{1,7}[.)]|[*•])\s+")
_NUMBER = re.compile(r"\s*[-−+]?\d[\d.,]*(?:[eE][-+]?\d+)?\s*")
_UNNAMED = {"nn": ("a", "b"), "nnn": ("a", "b", "answer"), "non": ("a", "op", "b"), "nonn": ("a", "op", "b", "answer")}

Record = tuple[int, list[str]]  # a line number and its cells


def delimited_rows(text: str) -> Iterator[Row]:
    if len(re.findall(r"\n\s*+", text[: 40 * limits.ROWS])) > limits.ROWS + HEAD_ROWS:
        raise NumleverError(f"it has more than {limits.ROWS:,} rows, which is the limit. Keep a part of it.")
    heads = {delimiter: _head(text, delimiter) for delimiter in DELIMITERS}
    headers = [
        (len(places(tuple(cells))), -line, delimiter, cells)
        for delimiter, head in heads.items()
        for line, cells in head
        if _is_header(cells, delimiter)
    ]
    if headers:
        _, line, delimiter, cells = max(headers, key=lambda header: header[:2])
        return _table(text, delimiter, -line, cells)
    for delimiter in DELIMITERS[2:0:-1] + DELIMITERS[:1] + DELIMITERS[3:]:
        shapes = [_shape(cells) for _, cells in heads[delimiter]]
        if shapes and shapes[0] in _UNNAMED and len(set(shapes)) == 1 and (delimiter != " " or "o" not in shapes[0]):
            return _table(text, delimiter, 0, list(_UNNAMED[shapes[0]]))
    return _lines(text)


def _head(text: str, delimiter: str) -> list[Record]:
    try:
        return list(
            islice(_records(text[:100_000].rpartition("\n")[0] if len(text) > 100_000 else text, delimiter), HEAD_ROWS)
        )
    except NumleverError:
        return []


def _is_header(cells: list[str], delimiter: str) -> bool:
    """Words apart are a header only if they are all names of fields, since any sentence has words."""
    if any(re.search(r"\d\s*[-+*=]|\?", cell) for cell in cells if len(cell) < 1000) and delimiter == " ":
        return False
    known = [bool(places((cell,))) for cell in cells[:1000]]
    if delimiter == " " and not all(known):
        return False
    return is_enough(field for cell in cells[:1000] for field in places((cell,))) and not any(
        map(_NUMBER.fullmatch, cells)
    )


def _shape(cells: list[str]) -> str:
    return "".join("n" if _NUMBER.fullmatch(cell) else "o" if len(cell.strip()) == 1 else "?" for cell in cells[:5])


def _records(text: str, delimiter: str) -> Iterator[Record]:
    """Without empty rows, and without empty cells at the end of a row."""
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise NumleverError(f"line {line} has a very long cell, or a quote that is never closed. Correct it.") from None


def _table(text: str, delimiter: str, header_line: int, header: list[str]) -> Iterator[Row]:
    fields = places(tuple(header))
    if len(header) == 1:  # a lone column of questions may have commas that nobody quoted
        delimiter = "\0"
    records = [record for record in _records(text, delimiter) if record[0] > header_line and record[1] != header]
    # R leaves its column of row names out of the header.
    shift = bool(records) and all(len(cells) == len(header) + 1 for _, cells in records)
    shift = shift and [cells[0].strip() for _, cells in records] == [str(n + 1) for n in range(len(records))]
    for line, cells in records:
        cells, shown = cells[shift:], delimiter.join(cells)
        if any(cell.count("\n") > 1 and cell.count(delimiter) >= cell.count("\n") * (len(header) - 1) > 0 and
               re.search(r"\d" + re.escape(delimiter) + r"\d", cell) for cell in cells):  # fmt: skip
            raise NumleverError(f"line {line} has a quote that is never closed. Correct it.")
        if len(cells) > len(header):
            yield Row(
                f"line {line}", {"fault": f"have more cells than the header, as from an unquoted {delimiter!r}"}, shown
            )
        elif not shown.lstrip().startswith("#") and re.search(r"\w", shown):
            yield Row(
                f"line {line}", filled({name: cells[at] for name, at in fields.items() if at < len(cells)}), shown
            )


def _lines(text: str) -> Iterator[Row]:
    for number, line in enumerate(io.StringIO(text), start=1):
        own = line.strip()
        if own and not own.startswith("#"):
            own = own[1:-1].replace('""', '"') if len(own) > 1 and own[0] == own[-1] == '"' else own
            yield Row(
                f"line {number}", {"line": own[numbering.end() :] if (numbering := _NUMBERING.match(own)) else own}, own
            )
