"""Reads problems from tables, workbooks, JSON or plain text, compressed or not, told apart by their content."""

from collections import defaultdict
from pathlib import Path

from numlever.errors import NumleverError
from numlever.tasks import limits
from numlever.tasks.files.decoding import decode, read_bytes
from numlever.tasks.files.fields import NUMERIC, PROBLEM_COLUMNS, Columns, FileRow
from numlever.tasks.files.integers import Unusable, decimal_mark
from numlever.tasks.files.json_rows import json_rows
from numlever.tasks.files.packed import packed_rows, unpacked
from numlever.tasks.files.rows import RowReadings, readings
from numlever.tasks.files.tables import text_rows
from numlever.tasks.problem import Problem

_WRONG = "have an answer that does not follow from their operands"
_CHANCE = "name no operation, and may fit one by chance as most such rows fit none"
_UNNAMED = "name no operation and have no answer, so they need --op"
_AMBIGUOUS = "name no operation and have an answer that fits several, so they need --op"


def read_problems(
    path: str | Path, default_op: str | None = None, encoding: str | None = None
) -> tuple[list[Problem], list[str]]:
    """Returns a file's problems in order, and a sentence for each assumption and each kind of skipped row.

    `default_op` is the operation of the rows that neither name one nor fix it by their answer.
    """
    name = Path(path).name
    rows, remarks = read_rows(path, encoding)
    mark = decimal_mark(row.fields.get(field) for row in rows for field in NUMERIC)
    usable: list[RowReadings] = []
    skipped: dict[str, list[FileRow]] = defaultdict(list)
    for row in rows:
        try:
            usable.append(readings(row, mark))
        except Unusable as reason:
            skipped[str(reason)].append(row)
        except NumleverError as error:
            raise NumleverError(f"{path}, {row.where}: {error}") from None
    _check_third(path, [reading for reading in usable if reading.row.fields.keys() & {"third", "unnamed"}])
    problems = _settled(usable, default_op, skipped)

    remarks += remarks_on_skipped(skipped, len(rows), name)
    if unused := sum(reading.has_unused_text for reading in usable):
        remarks.append(
            f"{unused:,} rows of {name} have a text with both operands in a column of an unknown name. It is left "
            "out: name that column question if it is the prompt."
        )
    if problems:
        return problems, remarks
    if skipped.keys() & {_UNNAMED, _AMBIGUOUS}:
        fix = "Give --op add, sub or mul, or a column named op."
    else:
        fix = "Give columns named a and b, sums such as 12 + 30 =, or a column named question."
    raise NumleverError(" ".join([f"{path} holds no problems.", *remarks, fix]))


def remarks_on_skipped(skipped: dict[str, list[FileRow]], n_rows: int, name: str) -> list[str]:
    """Returns a sentence for each cause for which rows were skipped, with the commonest cause first."""
    remarks = []
    for cause, lost in sorted(skipped.items(), key=lambda item: -len(item[1])):
        examples = ", ".join(row.shown for row in lost[:2])
        if len(lost) > 2:
            examples += f" and {len(lost) - 2:,} more"
        remarks.append(f"Skipped {len(lost):,} of {n_rows:,} rows of {name} that {cause}: {examples}.")
    return remarks


def _settled(usable: list[RowReadings], default_op: str | None, skipped: dict[str, list[FileRow]]) -> list[Problem]:
    """Returns the one problem that each row stands for. A row whose operation is in doubt is added to `skipped`.

    An answer may fit several operations, as 4 does for 2 and 2. It takes the only one of them that other rows have.
    """
    fits = [bool(reading.problems) for reading in usable if reading.answered and not reading.names_op]
    fit_by_chance = 4 * sum(fits) < len(fits)
    file_ops = {reading.problems[0].op for reading in usable if len({problem.op for problem in reading.problems}) == 1}
    problems = []
    for reading in usable:
        by_op = {problem.op: problem for problem in reversed(reading.problems)}
        ops = by_op.keys() & file_ops if reading.answered and len(by_op) > 1 else set(by_op)
        if not by_op:
            skipped[_WRONG].append(reading.row)
        elif fit_by_chance and reading.answered and not reading.names_op:
            skipped[_CHANCE].append(reading.row)
        elif len(ops) == 1:
            problems.append(by_op[ops.pop()])
        elif default_op is not None and default_op in by_op:
            problems.append(by_op[default_op])
        else:
            skipped[_AMBIGUOUS if reading.answered else _UNNAMED].append(reading.row)
    return problems


def problem_in(text: str) -> Problem:
    """Returns the problem in one typed sum or question."""
    try:
        reading = readings(FileRow("", {"question": text}, text), None)
        if not reading.problems or not (reading.answered or reading.names_op):
            raise Unusable("name no operation" if reading.problems else _WRONG)
    except Unusable as reason:
        raise NumleverError(f"Cannot use {text[:70]!r}: it is among texts that {reason}. Try '12 + 30'.") from None
    return reading.problems[0]


def read_rows(
    path: str | Path, encoding: str | None, columns: Columns = PROBLEM_COLUMNS
) -> tuple[list[FileRow], list[str]]:
    """Returns a file's rows, and a remark if its encoding had to be assumed."""
    try:
        return _rows(Path(path), encoding, columns)
    except NumleverError as error:
        raise NumleverError(f"Cannot read {path}: {error}") from None


def _rows(path: Path, encoding: str | None, columns: Columns) -> tuple[list[FileRow], list[str]]:
    content = unpacked(read_bytes(path, limits.FILE_BYTES))
    encoding_is_assumed = False
    row_stream = packed_rows(content, columns)
    if not row_stream:
        text, encoding_is_assumed = decode(content, encoding)
        row_stream = json_rows(text, columns) or text_rows(text, columns)
    rows = []
    size = 0
    for row in row_stream:
        rows.append(row)
        limits.check_rows(len(rows))
        size += sum(len(value) for value in row.fields.values() if isinstance(value, str))
        limits.check_unpacked(size)
    if not encoding_is_assumed:
        return rows, []
    fix = "If its letters look wrong, give its --encoding, such as cp1251."
    return rows, [f"{path.name} is not Unicode, and was read as Windows-1252 (cp1252). {fix}"]


def _check_third(path: str | Path, with_third: list[RowReadings]) -> None:
    """Refuses a file whose third number could be an operand.

    It counts as the answer only if it fits most rows and, where the header calls it c, fits them all by one operation.
    """
    fitting = [reading for reading in with_third if reading.problems]
    ops = [
        {problem.op for problem in reading.problems}
        for reading in fitting
        if not reading.names_op and "third" in reading.row.fields
    ]
    if with_third and (2 * len(fitting) <= len(with_third) or (ops and not set.intersection(*ops))):
        raise NumleverError(
            f"In {path}, the third number (c) of {with_third[0].row.shown} could be the answer or a third operand: "
            "no one operation on a and b explains the rows. If it is the answer, name its column answer. "
            "Three operands need a --task of your own."
        )
