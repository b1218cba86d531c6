"""Parquet tables in which integers of any length stay exact."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from numlever.errors import NumleverError
from numlever.runs.files import REBUILD, write_atomically

# Columns that hold operands and answers. They have nulls, so pandas would make them floats.
EXACT = ("a", "b", "answer", "predicted", "plain", "clean", "donor")
DECIMAL_DIGITS = 76
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def exact(values: list[Any]) -> Any:
    """Returns integers as a column that loses no digit: nullable 64-bit ones if all fit, and else Python's.

    A list with words or decimals in it is returned as it is.
    """
    if not all(value is None or type(value) is int for value in values):
        return values
    fits = all(value is None or abs(value) < 2**63 for value in values)
    return pd.Series(values, dtype="Int64" if fits else object)


def frame(rows: list[dict[str, object]]) -> pd.DataFrame:
    """Returns rows as a data frame. A row may lack a column, and operands and answers stay exact."""
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        if name in ("value", "low", "high"):
            values = [float("nan") if value is None else value for value in values]
        columns[name] = exact(values) if name in EXACT or _has_long_integer(values) else values
    return pd.DataFrame(columns)


def fixed_rows(answers: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows of a table of answers in which the edited answer is right and the clean one is not."""

    def is_right(column: str) -> pd.Series:
        return answers[column].eq(answers["answer"]).fillna(False).astype(bool)

    return answers[is_right("predicted") & ~is_right("plain")]


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Writes a Parquet file. Integers past 64 bits are stored as decimals, and past 76 digits as text."""
    table = table.copy()
    long_columns = [name for name in table if table[name].dtype == object and _has_long_integer(table[name])]
    for name in long_columns:
        fits = all(value is None or abs(value) < 10**DECIMAL_DIGITS for value in table[name])
        kind = Decimal if fits else str
        table[name] = pd.Series([None if value is None else kind(value) for value in table[name]], dtype=object)
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pandas(table, preserve_index=False), sink)
    write_atomically(path, sink.getvalue().to_pybytes())


def read_table(path: Path) -> pd.DataFrame:
    """Returns the table in a Parquet file, with its long integers as integers again."""
    try:
        table = pq.read_table(path).to_pandas()
    except (OSError, pa.ArrowException, ValueError, LookupError, TypeError):
        raise NumleverError(f"{path} is damaged. {REBUILD}") from None
    long_columns = [name for name in table if _stores_long_integers(table[name])]
    for name in long_columns:
        table[name] = exact([None if pd.isna(value) else int(value) for value in table[name]])
    return table


def as_csv(table: pd.DataFrame) -> str:
    """Returns a table as CSV. Text that a spreadsheet would run as a formula gets an apostrophe before it."""

    def inert(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    texts = {name: table[name].map(inert) for name in table if not pd.api.types.is_numeric_dtype(table[name])}
    return table.assign(**texts).rename(columns=inert).to_csv(index=False, lineterminator="\r\n")


def _has_long_integer(values: Any) -> bool:
    return any(type(value) is int and abs(value) >= 2**63 for value in values)


def _stores_long_integers(column: pd.Series) -> bool:
    """Returns whether a column that was read holds the decimals or texts that `write_table` makes of long integers."""
    if not pd.api.types.is_string_dtype(column.dtype):
        return False
    values = column.dropna()
    if values.empty:
        return False
    if not isinstance(values.iloc[0], str):
        return isinstance(values.iloc[0], Decimal)
    if column.name == "text":  # A model's reply stays text, even if it is one long number.
        return False
    return values.str.len().max() > DECIMAL_DIGITS and values.str.fullmatch(r"-?\d+").all()
