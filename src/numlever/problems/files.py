"""Reads problems from JSON Lines: the paper's files, and what `numlever data` prints."""

import json
from decimal import Decimal
from pathlib import Path
from typing import Any

from numlever.errors import NumleverError, unknown
from numlever.problems.operations import OPERATIONS
from numlever.problems.problem import Problem

_SPLIT_NAMES = {"validation": "val", "valid": "val", "dev": "val"}
_EXAMPLE = '{"a": 12, "b": 30}'


def read_problems(path: str | Path, default_op: str = "add") -> list[Problem]:
    """Every row of the file, in order. A row that is not a problem stops the reading."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise NumleverError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise NumleverError(f"{path} is not UTF-8 text. Save it as JSON Lines in UTF-8.") from None
    problems = []
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            try:
                problems.append(_problem(line, default_op))
            except NumleverError as error:
                raise NumleverError(f"{path}, line {number}: {error}") from None
    if not problems:
        raise NumleverError(f"{path} holds no problems. Write one object a line, such as {_EXAMPLE}.")
    return problems


def _problem(line: str, default_op: str) -> Problem:
    try:
        row = json.loads(line, parse_float=Decimal)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict) or not {"a", "b"} <= row.keys():
        raise NumleverError(f"Expected a JSON object with a and b, such as {_EXAMPLE}.")
    a, b = _integer(row, "a"), _integer(row, "b")
    answer = next((_integer(row, key) for key in ("answer", "golden") if row.get(key) is not None), None)
    split = str(row.get("split") or "").lower()
    question = row.get("question")
    if question is not None and not (isinstance(question, str) and "{a}" in question and "{b}" in question):
        raise NumleverError("The question does not mark its operands. Write {a} and {b} in their places.")
    op = _operation(row.get("op"), a, b, answer, default_op)
    return Problem(a, b, op, _SPLIT_NAMES.get(split, split), question)


def _integer(row: dict[str, Any], key: str) -> int:
    value = row[key]
    if isinstance(value, bool) or not isinstance(value, int):
        shown = value if isinstance(value, Decimal) else repr(value)
        raise NumleverError(f"{key} is {shown}. Write it as an integer, with no quotes, point or exponent.")
    return value


def _operation(stated: object, a: int, b: int, answer: int | None, default: str) -> str:
    """The stated operation, else the one that gives the answer, else the default."""
    if stated is None:
        candidates = [default, *OPERATIONS]
    else:
        candidates = [name for name, op in OPERATIONS.items() if stated in (name, op.symbol)]
        if not candidates:
            raise unknown("operation", stated, OPERATIONS)
    for name in candidates:
        if answer is None or OPERATIONS[name].apply(a, b) == answer:
            return name
    tried = " or ".join(f"{a} {OPERATIONS[name].symbol} {b}" for name in dict.fromkeys(candidates))
    raise NumleverError(f"The answer {answer} is not {tried}. Correct or remove the row.")
