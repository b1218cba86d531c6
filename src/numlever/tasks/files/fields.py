"""The fields that a file's row can hold, and the column names by which each is recognised."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

from numlever.errors import NumleverError
from numlever.tasks.problem import SPLITS

_THIRD = "c z operand3 num3 number3 n3 op3 x3 thirdnumber thirdoperand third addend3"
# In order of preference, in lower case and without spaces or punctuation. A column may give several fields.
_NAMES = {
    "a": "a operanda operand1 num1 number1 numa numbera n1 op1 x1 firstnumber firstoperand first "
    "left lhs addend1 minuend x",
    "b": "b operandb operand2 num2 number2 numb numberb n2 op2 x2 secondnumber secondoperand second right rhs addend2 "
    "subtrahend y",
    "op": "op operation operator",
    "answer": "answer golden finalanswer correctanswer result ans gold target expected solution lsolutions label "
    f"output completion response sum difference product total {_THIRD} column3",
    "third": _THIRD,  # Such a column may hold a third operand or the answer.
    "unnamed": "column3",  # So may the third column of a table without a header.
    "working": "solution rationale reasoning explanation steps output response",
    "split": "split partition subset set",
    "question": "question squestion problem prompt query input text messages conversations conversation "
    "originaltext questiontext problemtext problemstatement wordproblem",
    "body": "body context instruction",
    "equation": "equation lequations formula expression",
    "numbers": "numbers nums",
}
NUMERIC = ("a", "b", "answer")
# The header of a table that has none, by where its numbers and its operation stand.
UNNAMED = {"nn": ["a", "b"], "nnn": ["a", "b", "column3"], "non": ["a", "op", "b"], "nonn": ["a", "op", "b", "answer"]}
SPLIT_NAMES = {name: name for name in SPLITS} | dict.fromkeys(("validation", "valid", "dev"), "val")
SPLIT_NAMES |= {"training": "train", "testing": "test"}
_PROSE = re.compile(r"[^\W\d]{2,} \S+ \S")
_EMPTY = ("", "na", "n/a", "nan", "null", "none", "#n/a", "\\n")


@dataclass(frozen=True, slots=True)
class FileRow:
    """One row of a file.

    Attributes:
        where: Its place, such as "line 3".
        fields: Its fields that are not empty. A field named "fault" says why it could not be split into fields.
        source: Its content as it was read, for messages.
    """

    where: str
    fields: dict[str, Any]
    source: object

    @property
    def shown(self) -> str:
        """Where the row stands, and the beginning of what it holds."""
        if isinstance(self.source, str):
            values = [self.source]
        elif "equation" in self.fields:
            values = [self.fields["equation"]]
        else:
            values = list(self.fields.values()) or [json.dumps(self.source, default=str)]
        text = ", ".join(dict.fromkeys(str(value)[:200].strip() for value in values))
        return f"{self.where} ({text if len(text) <= 70 else text[:69] + '…'!r})"


class Columns(ABC):
    """The columns of one kind of file, by which the reader of each format finds a header and makes rows."""

    names: ClassVar[dict[str, str]]  # Each field's column names, as in `_NAMES`.
    advice: ClassVar[str]  # What to do about a file that lacks them.
    are_verbatim: ClassVar[bool] = False  # Whether every column is kept, and a cell may be any text, with its spaces.

    def places(self, names: Sequence[object]) -> dict[str, int]:
        """Returns the index of each field's column among a header's names."""
        return _places(self, tuple(names))

    @abstractmethod
    def is_enough(self, fields: Iterable[str]) -> bool:
        """Returns whether a row with these fields can be used."""

    @abstractmethod
    def row_of(self, where: str, names: Sequence[object], values: Sequence[Any], source: object = None) -> FileRow:
        """Returns the row for a record's column names and values."""


class ProblemColumns(Columns):
    """The columns of a file of problems."""

    names = _NAMES
    advice = "Name them a and b, or question."

    def is_enough(self, fields: Iterable[str]) -> bool:
        names = set(fields)
        return {"a", "b"} <= names or bool(names & {"question", "body", "equation"})

    def row_of(self, where: str, names: Sequence[object], values: Sequence[Any], source: object = None) -> FileRow:
        """Without a question, the row's field "prose" has the likeliest one from the columns with unknown names."""
        known = self.places(names)
        if not self.is_enough(known):
            columns = ", ".join(str(name)[:30] for name in names[:20])
            return FileRow(where, {"fault": "have no column that gives a problem"}, f"columns: {columns}")
        fields = {}
        for field, place in known.items():
            value = cell_at(values, place)
            if value is not None and not (isinstance(value, str) and value.strip().lower() in _EMPTY):
                fields[field] = value
        if not known.keys() & {"question", "body"}:
            others = (value for place, value in enumerate(values) if place not in known.values())
            if texts := [value for value in others if isinstance(value, str) and _PROSE.search(value[:200])]:
                fields["prose"] = max(texts, key=lambda text: ("?" in text, len(text)))
        return FileRow(where, fields, values if source is None else source)


PROBLEM_COLUMNS = ProblemColumns()


def column_key(name: object) -> str:
    """Returns a column's name in lower case, and without spaces or punctuation."""
    return re.sub(r"[\W_]", "", str(name)[:100].lower())


def cell_at(values: Sequence[Any], place: int) -> Any:
    """Returns a record's value in a column, or None if it is missing or NaN. A list of one value is that value."""
    value = values[place] if place < len(values) else None
    value = value[0] if isinstance(value, list) and len(value) == 1 and not turns(value) else value
    return value if value == value else None


@lru_cache(maxsize=64)
def _places(columns: Columns, names: tuple[object, ...]) -> dict[str, int]:
    keys = list(map(column_key, names))
    column_of = {}
    for field, known in columns.names.items():
        if key := next((key for key in known.split() if key in keys), None):
            if keys.count(key) > 1:
                raise NumleverError(f"two columns are named {key!r}. Rename or remove one.")
            column_of[field] = keys.index(key)
    return column_of


def turns(value: object) -> list[tuple[str, Any]]:
    """Returns the (role, content) turns of a conversation, or an empty list for any other value."""
    if not isinstance(value, list) or not all(
        isinstance(turn, dict) and turn.keys() & {"role", "from"} for turn in value
    ):
        return []
    return [(str(turn.get("role", turn.get("from"))).lower(), turn.get("content", turn.get("value"))) for turn in value]
