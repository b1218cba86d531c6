"""What a row can hold, and the names that files give those things."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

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
    "third": _THIRD,  # which may be an operand as well as an answer
    "unnamed": "column3",  # likewise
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
    where: str  # such as "line 3"
    fields: dict[str, Any]  # without those that are empty; "fault" says why it could not be taken apart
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


@lru_cache(maxsize=64)
def places(names: tuple[object, ...]) -> dict[str, int]:
    """The place of each field among a header's names."""
    keys, found = [re.sub(r"[\W_]", "", str(name)[:100].lower()) for name in names], {}
    for field, known in _NAMES.items():
        if key := next((key for key in known.split() if key in keys), None):
            if keys.count(key) > 1:
                raise NumleverError(f"two columns are named {key!r}. Rename or remove one.")
            found[field] = keys.index(key)
    return found


def is_enough(fields: Iterable[str]) -> bool:
    """Whether a problem can be made of these."""
    return {"a", "b"} <= (own := set(fields)) or bool(own & {"question", "body", "equation"})


def row_of(where: str, names: Sequence[object], values: Sequence[Any], source: object = None) -> FileRow:
    """The fields of a record. Without a question, "prose" is its longest text in a column of an unknown name."""
    known = places(tuple(names))
    if not is_enough(known):
        columns = ", ".join(str(name)[:30] for name in names[:20])
        return FileRow(where, {"fault": "have no column that gives a problem"}, f"columns: {columns}")
    fields = {}
    for field, place in known.items():
        value = values[place] if place < len(values) else None
        value = value[0] if isinstance(value, list) and len(value) == 1 and not turns(value) else value
        if value is not None and value == value and not (isinstance(value, str) and value.strip().lower() in _EMPTY):
            fields[field] = value
    if not known.keys() & {"question", "body"}:
        others = (value for place, value in enumerate(values) if place not in known.values())
        if texts := [value for value in others if isinstance(value, str) and _PROSE.search(value[:200])]:
            fields["prose"] = max(texts, key=lambda text: ("?" in text, len(text)))
    return FileRow(where, fields, values if source is None else source)


def turns(value: object) -> list[tuple[str, Any]]:
    """Who says what, if this is a conversation."""
    if not isinstance(value, list) or not all(isinstance(t, dict) and t.keys() & {"role", "from"} for t in value):
        return []
    return [(str(t.get("role", t.get("from"))).lower(), t.get("content", t.get("value"))) for t in value]
