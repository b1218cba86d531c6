"""Rows from JSON and JSON Lines. Not through pandas, whose parser turns long integers into floats."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import accumulate, chain
from typing import Any

from numlever.errors import NumleverError
from numlever.tasks import limits
from numlever.tasks.files.fields import SPLIT_NAMES, UNNAMED, FileRow, is_enough, places, row_of, turns
from numlever.tasks.files.tables import SUM

# After up to ten lines of title, comment or Markdown fence.
_OPENING = re.compile(rf"""(?:\s*+(?!.{{0,200}}(?:{SUM}))[^\s{{[].*+\n){{0,10}}+\s*+(?=\{{\s*["'}}]|\[\s*[\[{{"\]])""")
_GAP = re.compile(r"(?:[\s,]++|(?://|#|```).*+)*+")
_NO_MARK = re.compile(r'(?:"(?:[^"\\\n]++|\\.)*+"?|[^][{},"]++)++')
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, strict=False)


def json_rows(text: str) -> Iterator[FileRow] | None:
    """None if the text is not JSON. One value, or several in a row, whatever the line breaks."""
    if not (opening := _OPENING.match(text)):
        return None
    if len(marks := _NO_MARK.sub("", text)) > limits.JSON_VALUES:
        raise NumleverError(f"it has more than {limits.JSON_VALUES:,} JSON values, the limit. Keep a part of it.")
    if max(accumulate(1 if mark in "[{" else -1 for mark in marks if mark != ","), default=0) > limits.NESTING:
        raise NumleverError(f"its JSON is nested more than {limits.NESTING} deep, or is not closed. Give flat rows.")
    values = _values(text, opening.end())
    first, second = next(values), next(values, None)
    return (_row(*each) for each in chain([first, second], values)) if second else _unpacked(first[1])


def _values(text: str, start: int) -> Iterator[tuple[str, Any]]:
    line, counted = 1, 0
    while start < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (json.JSONDecodeError, ArithmeticError, RecursionError) as error:
            line, cause = getattr(error, "lineno", line), getattr(error, "msg", "out of range")
            raise NumleverError(f"line {line} is not valid JSON ({cause}). Correct or remove it.") from None
        yield f"line {line}", value
        start = _GAP.match(text, end).end()  # type: ignore[union-attr]


def _unpacked(value: Any) -> Iterator[FileRow]:
    """A list of rows, an object that holds such lists, an object of columns or of rows, or one row."""
    if isinstance(value, dict):
        fields, names = places(tuple(value)), list(value)
        own = {names[place]: value[names[place]] for place in fields.values()}
        lists = {name: each for name, each in value.items() if isinstance(each, list) and each}
        tables = {name: each for name, each in lists.items() if isinstance(each[0], dict)}
        if is_enough(fields):
            are_columns = all(isinstance(each, list | dict) and not turns(each) for each in own.values())
            value = _transposed(own) if are_columns else [value]
        elif {"columns", "data"} <= lists.keys():
            header = list(map(str, value["columns"]))
            value = [dict(zip(header, row, strict=False)) if isinstance(row, list) else row for row in value["data"]]
        elif splits := {k: v for k, v in value.items() if k.lower() in SPLIT_NAMES and isinstance(v, list | dict)}:
            if others := tables.keys() - splits.keys():
                raise NumleverError(f"its list {min(others)!r} is no split. Name it train, val or test, or remove it.")
            for split, rows in splits.items():
                yield from (
                    FileRow(f"{split} {r.where}", {"split": split} | r.fields, r.source) for r in _unpacked(rows)
                )
            return
        elif lists:
            if len(held := tables or lists) > 1:
                raise NumleverError(f"it has several lists ({', '.join(list(held)[:5])}). Keep the one of problems.")
            (value,) = held.values()
        else:
            value = list(value.values()) if all(isinstance(each, dict) for each in value.values()) else [value]
    yield from (_row(f"row {number}", record) for number, record in enumerate(value, start=1))


def _transposed(columns: dict[str, Any]) -> Iterator[dict[str, Any]]:
    limits.check_rows(max(map(len, columns.values())))
    keyed = {name: each if isinstance(each, dict) else dict(enumerate(each)) for name, each in columns.items()}
    return ({name: column.get(key) for name, column in keyed.items()} for key in dict.fromkeys(chain(*keyed.values())))


def _row(where: str, record: Any) -> FileRow:
    if isinstance(record, dict):
        return row_of(where, list(record), list(record.values()))
    if isinstance(record, str) or turns(record):
        return FileRow(where, {"question": record}, record)
    values = record if isinstance(record, list) and len(record) in (2, 3) else []
    return row_of(where, UNNAMED["nnn"], values, record)
