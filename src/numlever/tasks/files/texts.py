"""Reads texts from a file: one to a line, or a column of a table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from numlever.errors import NumleverError
from numlever.tasks.files import read_rows, remarks_on_skipped
from numlever.tasks.files.fields import Columns, FileRow, ProblemColumns, cell_at, turns
from numlever.tasks.limits import SURROGATE

_HARD_SPACE = re.compile(r"(?<!\d)[\u00a0\u202f]|[\u00a0\u202f](?!\d)")  # Between digits it is a separator.
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods")


class TextColumns(Columns):
    """The columns of a file of texts. A word problem's body and question make one text."""

    names = {  # noqa: RUF012
        "question": f"text texts sentence sentences passage paragraph document {ProblemColumns.names['question']}",
        "body": ProblemColumns.names["body"],
    }
    advice = "Name the column of texts text, sentence or question."

    def is_enough(self, fields: Iterable[str]) -> bool:
        return bool(self.names.keys() & set(fields))

    def row_of(self, where: str, names: Sequence[object], values: Sequence[Any], source: object = None) -> FileRow:
        known = self.places(names)
        if not known:
            columns = ", ".join(str(name)[:30] for name in names[:20])
            return FileRow(where, {"fault": "have no column of texts"}, f"columns: {columns}")
        cells = {field: cell_at(values, place) for field, place in known.items()}
        fields = {field: cell for field, cell in cells.items() if cell is not None}
        return FileRow(where, fields, values if source is None else source)


def read_texts(path: str | Path, encoding: str | None = None) -> tuple[list[str], list[str]]:
    """Returns a file's texts in order, and a sentence for each assumption and each kind of skipped row."""
    name = Path(path).name
    rows, remarks = read_rows(path, encoding, TextColumns())
    texts = []
    skipped: dict[str, list[FileRow]] = defaultdict(list)
    for row in rows:
        text = " ".join(_as_text(row.fields[field]) for field in ("body", "question", "line") if field in row.fields)
        if "fault" in row.fields:
            skipped[row.fields["fault"]].append(row)
        elif SURROGATE.search(text):
            skipped["have a lone surrogate, which is no character"].append(row)
        elif text.strip():
            texts.append(_HARD_SPACE.sub(" ", text.strip()))
    remarks += remarks_on_skipped(skipped, len(rows), name)
    if not texts:
        raise NumleverError(" ".join([f"{path} holds no texts.", *remarks, TextColumns.advice]))
    if Path(path).suffix.lower() in _TABLE_SUFFIXES and all("line" in row.fields for row in rows):
        remarks.append(f"{name} has no known column, so each whole row is a text. {TextColumns.advice}")
    return texts, remarks


def _as_text(cell: Any) -> str:
    """Returns a cell's text. A conversation gives a line for each turn."""
    return "\n".join(str(content) for _, content in turns(cell)) or str(cell).strip()
