"""Reads rows from JSON and JSON Lines. It avoids pandas, whose parser turns long integers into floats."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import accumulate, chain
from typing import Any

from numlever.errors import NumleverError
from numlever.tasks import limits
from numlever.tasks.files.fields import SPLIT_NAMES, UNNAMED, Columns, FileRow, turns
from numlever.tasks.files.tables import SUM

# JSON may begin after up to ten lines of title, comment or Markdown fence.
_OPENING = re.compile(rf"""(?:\s*+(?!.{{0,200}}(?:{SUM}))[^\s{{[].*+\n){{0,10}}+\s*+(?=\{{\s*["'}}]|\[\s*[\[{{"\]])""")
_GAP = re.compile(r"(?:[\s,]++|(?://|#|```).*+)*+")
_NO_MARK = re.compile(r'(?:"(?:[^"\\\n]++|\\.)*+"?|[^][{},"]++)++')
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, strict=False)


def json_rows(text: str, columns: Columns) -> Iterator[FileRow] | None:
    """Returns the rows of one JSON value or of several in sequence, or None if the text is not JSON."""
    if not (opening := _OPENING.match(text)):
        return None
    if len(marks := _NO_MARK.sub("", text)) > limits.JSON_VALUES:
        raise NumleverError(f"it has more than {limits.JSON_VALUES:,} JSON values, the limit. Keep a part of it.")
    if max(accumulate(1 if mark in "[{" else -1 for mark in marks if mark != ","), default=0) > limits.NESTING:
        raise NumleverError(f"its JSON is nested more than {limits.NESTING} deep, or is not closed. Give flat rows.")
    values = _values(text, opening.end())
    first = next(values)
    second = next(values, None)
    if second is None:
        return _unpacked(first[1], columns)
    return (_row(where, record, columns) for where, record in chain([first, second], values))


def _values(text: str, start: int) -> Iterator[tuple[str, Any]]:
    """Yields each top-level JSON value from the character `start` on, with the line on which it begins."""
    line = 1
    counted = 0
    while start < len(text):
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (json.JSONDecodeError, ArithmeticError, RecursionError) as error:
            line = getattr(error, "lineno", line)
            cause = getattr(error, "msg", "out of range")
            raise NumleverError(f"line {line} is not valid JSON ({cause}). Correct or remove it.") from None
        yield f"line {line}", value
        start = _GAP.match(text, end).end()  # type: ignore[union-attr]


def _unpacked(value: Any, columns: Columns) -> Iterator[FileRow]:
    """Yields the rows of a list, of an object that holds lists, of an object of columns or rows, or of one row."""
    if isinstance(value, dict):
        names = list(value)
        fields = columns.places(names)
        known = {names[place]: value[names[place]] for place in fields.values()}
        lists = {name: member for name, member in value.items() if isinstance(member, list) and member}
        tables = {name: member for name, member in lists.items() if isinstance(member[0], dict)}
        splits = {
            name: member
            for name, member in value.items()
            if name.lower() in SPLIT_NAMES and isinstance(member, list | dict)
        }
        if columns.is_enough(fields):
            are_columns = all(isinstance(member, list | dict) and not turns(member) for member in known.values())
            if columns.are_verbatim:
                known = {name: member for name, member in value.items() if isinstance(member, list | dict)}
            value = _transposed(known) if are_columns else [value]
        elif {"columns", "data"} <= lists.keys():
            header = list(map(str, value["columns"]))
            value = [dict(zip(header, row, strict=False)) if isinstance(row, list) else row for row in value["data"]]
        elif splits:
            if others := tables.keys() - splits.keys():
                raise NumleverError(f"its list {min(others)!r} is no split. Name it train, val or test, or remove it.")
            for split, rows in splits.items():
                for row in _unpacked(rows, columns):
                    yield FileRow(f"{split} {row.where}", {"split": split} | row.fields, row.source)
            return
        elif lists:
            candidates = tables or lists
            if len(candidates) > 1:
                shown = ", ".join(list(candidates)[:5])
                raise NumleverError(f"it has several lists ({shown}). Keep the one of problems.")
            (value,) = candidates.values()
        else:
            value = list(value.values()) if all(isinstance(member, dict) for member in value.values()) else [value]
    yield from (_row(f"row {number}", record, columns) for number, record in enumerate(value, start=1))


def _transposed(columns: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Returns the records of a table that is stored by column."""
    limits.check_rows(max(map(len, columns.values())))
    keyed = {name: cells if isinstance(cells, dict) else dict(enumerate(cells)) for name, cells in columns.items()}
    return ({name: column.get(key) for name, column in keyed.items()} for key in dict.fromkeys(chain(*keyed.values())))


def _row(where: str, record: Any, columns: Columns) -> FileRow:
    if isinstance(record, dict):
        return columns.row_of(where, list(record), list(record.values()))
    if isinstance(record, str) or turns(record):
        return FileRow(where, {"question": record}, record)
    values = record if isinstance(record, list) and len(record) in (2, 3) else []
    return columns.row_of(where, UNNAMED["nnn"], values, record)
