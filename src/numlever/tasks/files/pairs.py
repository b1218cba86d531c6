"""Reads a user's own pairs of a clean and a corrupted prompt, from any format that holds problems."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from numlever.errors import NumleverError, unknown
from numlever.tasks.files import read_rows, remarks_on_skipped
from numlever.tasks.files.fields import SPLIT_NAMES, Columns, FileRow, cell_at, column_key
from numlever.tasks.files.integers import Unusable, decimal_mark, to_integer
from numlever.tasks.limits import PROMPT_CHARACTERS, SURROGATE
from numlever.tasks.mechanisms import Values
from numlever.tasks.problem import SPLITS

TEXT_ANSWERS = ("answer", "wronganswer")
TOKEN_ANSWERS = ("correctidx", "incorrectidx")
_DECIMAL = re.compile(r"\s*[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?\s*")


class PairColumns(Columns):
    """The columns of a file of pairs. A row's fields are all its columns, each under its `column_key`."""

    names = {  # noqa: RUF012
        "clean": "clean cleanprompt",
        "corrupted": "corrupted corrupt corruptedprompt corruptprompt",
        "answer": "answer correctanswer",
        "wronganswer": "wronganswer incorrectanswer",
        "split": "split",
    }
    advice = "Name them clean, corrupted, answer and wrong_answer."
    are_verbatim = True

    def is_enough(self, fields: Iterable[str]) -> bool:
        return {"clean", "corrupted"} <= set(fields)

    def row_of(self, where: str, names: Sequence[object], values: Sequence[Any], source: object = None) -> FileRow:
        places = {column_key(name): place for place, name in enumerate(names)} | self.places(names)
        cells = {key: cell_at(values, place) for key, place in places.items() if key != "fault"}
        fields = {key: cell for key, cell in cells.items() if cell is not None and cell != ""}
        return FileRow(where, fields, values if source is None else source)


@dataclass(frozen=True)
class PairRow:
    """One usable row of a file of pairs.

    Attributes:
        number: Its index among the rows.
        where: Its place in the file, such as "line 3".
        clean: The clean prompt.
        corrupted: The corrupted prompt.
        answers: The right and the wrong answer, as texts or as token ids. There are none if a metric is the score.
        split: The split that the file gives it, or "".
        cells: The values of the columns that the metric names, by those names.
    """

    number: int
    where: str
    clean: str
    corrupted: str
    answers: tuple[str | int, ...]
    split: str
    cells: Values


def read_pair_rows(
    path: str | Path, encoding: str | None, required: Sequence[str] | None = None, optional: Sequence[str] = ()
) -> tuple[list[PairRow], list[str]]:
    """Returns a file's pairs in order, and a sentence for each assumption and each kind of skipped row.

    `required` and `optional` are the columns that a metric names. Without a metric, `required` is None, and the rows
    need answers instead.
    """
    rows, remarks = read_rows(path, encoding, PairColumns())
    keys = list(dict.fromkeys(key for row in rows for key in row.fields if key != "fault"))
    if not PairColumns().is_enough(keys):
        seen = f"Its first row is {rows[0].shown}" if rows else "It has no rows"
        raise NumleverError(f"{path} needs prompts in the columns clean and corrupted. {seen}. {PairColumns.advice}")
    for name in required or ():
        if column_key(name) not in keys:
            raise NumleverError(
                f"The task's metric names {name!r}, and {path} has no such column. It has {', '.join(keys[:20])}."
            )
    names = [name for name in (*(required or ()), *optional) if column_key(name) in keys]
    answer_keys = _answer_keys(path, keys) if required is None else ()

    pairs = []
    skipped: dict[str, list[FileRow]] = defaultdict(list)
    for number, row in enumerate(rows):
        try:
            pairs.append(_pair_row(number, row, answer_keys, names))
        except Unusable as reason:
            skipped[str(reason)].append(row)
        except NumleverError as error:
            raise NumleverError(f"{path}, {row.where}: {error}") from None
    remarks += remarks_on_skipped(skipped, len(rows), Path(path).name)
    if not pairs:
        raise NumleverError(" ".join([f"{path} holds no pairs.", *remarks]))
    if unsplit := [pair for pair in pairs if bool(pair.split) != bool(pairs[0].split)]:
        raise NumleverError(f"Only one of {pairs[0].where} and {unsplit[0].where} of {path} has a split. Give all one.")
    return pairs, remarks + _remark_on_joined_words(pairs)


def with_numbers(pairs: Sequence[PairRow], names: Iterable[str]) -> list[PairRow]:
    """Returns the pairs with each of those columns as numbers, if most of its cells are numbers."""
    columns = {name: _as_numbers(pairs, name) for name in names}
    return [
        replace(pair, cells=pair.cells | {name: column[row] for name, column in columns.items()})
        for row, pair in enumerate(pairs)
    ]


def _as_numbers(pairs: Sequence[PairRow], name: str) -> list[Any]:
    """Returns a column as integers, as floats or as it is. A stray word among numbers is refused, as is 1.234 alone."""
    cells = [pair.cells[name] for pair in pairs]
    mark = decimal_mark(cells)
    numbers: list[int | float | None] = []
    doubts = []
    for pair, cell in zip(pairs, cells, strict=True):
        try:
            numbers.append(to_integer(cell, mark))
        except (Unusable, NumleverError) as fault:
            numbers.append(float(str(cell).replace(",", ".")) if _DECIMAL.fullmatch(str(cell)) else None)
            if isinstance(fault, NumleverError):
                doubts.append(f"In {pair.where} of the pairs, the {name} {fault}")
    if 2 * numbers.count(None) >= len(numbers):
        return cells
    if None in numbers:
        stray = pairs[numbers.index(None)]
        raise NumleverError(f"In {stray.where} of the pairs, the {name} {stray.cells[name]!r:.40} is not a number.")
    floats = sum(isinstance(number, float) for number in numbers)
    if doubts and len(doubts) == floats:  # No other cell shows that the column has decimals.
        raise NumleverError(doubts[0])
    return [float(number or 0) for number in numbers] if floats else numbers


def _answer_keys(path: str | Path, keys: Sequence[str]) -> tuple[str, ...]:
    """Returns the two columns that hold the answers. Token ids take precedence, as they are exact."""
    for answer_keys in (TOKEN_ANSWERS, TEXT_ANSWERS):
        if set(answer_keys) <= set(keys):
            return answer_keys
    raise NumleverError(
        f"{path} needs the columns answer and wrong_answer, or correct_idx and incorrect_idx, and has "
        f"{', '.join(keys[:20])}. Add them, or give a --task whose metric scores the pairs."
    )


def _pair_row(number: int, row: FileRow, answer_keys: Sequence[str], names: Sequence[str]) -> PairRow:
    """Returns the pair in a row, or raises `Unusable`. `names` are the columns that the metric takes."""
    fields = row.fields
    if "fault" in fields:
        raise Unusable(fields["fault"])
    if not all(str(fields.get(key, "")).strip() for key in ("clean", "corrupted")):
        raise Unusable("lack a prompt")
    if any(key not in fields for key in answer_keys):
        raise Unusable("lack an answer")
    for name in names:
        if column_key(name) not in fields:
            raise Unusable(f"have no {name}")
    read_answer = _token_id if answer_keys == TOKEN_ANSWERS else _answer
    answers = tuple(read_answer(fields[key]) for key in answer_keys)
    split = column_key(fields.get("split", ""))
    if split and split not in SPLIT_NAMES:
        raise unknown("split", str(fields["split"])[:40], SPLITS)
    cells = {name: fields[column_key(name)] for name in names}
    clean = _text(fields["clean"])
    return PairRow(number, row.where, clean, _text(fields["corrupted"]), answers, SPLIT_NAMES.get(split, ""), cells)


def _text(cell: object) -> str:
    """Returns a prompt or an answer as it is written, but for no-break spaces, after checking it."""
    if not isinstance(cell, str | int | float | Decimal):
        raise Unusable("have a list or an object in place of a text")
    text = str(cell)
    if len(text) > PROMPT_CHARACTERS:
        raise NumleverError(f"A text has more than {PROMPT_CHARACTERS:,} characters, the limit. Shorten it.")
    if SURROGATE.search(text):
        raise Unusable("have a lone surrogate, which is no character")
    return re.sub("[\u00a0\u202f]", " ", text).rstrip("\0")


def _answer(cell: object) -> str:
    """Returns an answer's text. A column of integers with a gap in it may have been stored as floats."""
    is_whole_float = isinstance(cell, float) and cell.is_integer()
    return _text(f"{cell:.0f}" if is_whole_float else cell)


def _token_id(cell: object) -> int:
    try:
        return to_integer(cell)
    except Unusable:
        raise Unusable("have a token id that is not one integer") from None


def _remark_on_joined_words(pairs: Sequence[PairRow]) -> list[str]:
    """Returns a warning if answers lack the space that would part them from their prompt's last word."""
    joined = [
        (pair.where, pair.clean[-20:] + answer)
        for pair in pairs
        for answer in pair.answers[:1]
        if isinstance(answer, str) and pair.clean[-1].isalpha() and answer[0].isalnum()
    ]
    if not joined:
        return []
    where, example = joined[0]
    return [
        f"In {len(joined):,} rows the answer is scored as the end of the prompt's last word, as in {example!r} "
        f"({where}). If it is a new word, begin it with a space."
    ]
