"""Parquet tables in which integers of any length stay exact."""

from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from numlever.errors import NumleverError
from numlever.runs.files import write_atomically

# Columns that hold operands and answers. They have nulls, so pandas would make them floats.
EXACT = ("a", "b", "answer", "predicted", "plain", "clean", "donor")
DECIMAL_DIGITS = 76


def exact(values: list[int | None]) -> pd.Series:
    """Nullable 64-bit integers if all values fit, else Python's own."""
    fits = all(value is None or abs(value) < 2**63 for value in values)
    return pd.Series(values, dtype="Int64" if fits else object)


def frame(rows: list[dict[str, object]]) -> pd.DataFrame:
    names = dict.fromkeys(name for row in rows for name in row)
    columns: dict[str, list] = {name: [row.get(name) for row in rows] for name in names}
    for name in {"value", "low", "high"} & names.keys():
        columns[name] = [float("nan") if value is None else value for value in columns[name]]
    return pd.DataFrame({name: exact(values) if name in EXACT else values for name, values in columns.items()})


def fixed_rows(answers: pd.DataFrame) -> pd.DataFrame:
    """Of a table of edited answers, those that are right where the plain one is not."""
    was, now = (answers[name].eq(answers["answer"]).fillna(False).astype(bool) for name in ("plain", "predicted"))
    return answers[now & ~was]


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Integers past 64 bits are stored as decimals, and past 76 digits as text."""
    table = table.copy()
    for name in _long_columns(table):
        fits = all(value is None or abs(value) < 10**DECIMAL_DIGITS for value in table[name])
        kind = Decimal if fits else str
        table[name] = pd.Series([None if value is None else kind(value) for value in table[name]], dtype=object)
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pandas(table, preserve_index=False), sink)
    write_atomically(path, sink.getvalue().to_pybytes())


def read_table(path: Path) -> pd.DataFrame:
    try:
        table = pq.read_table(path).to_pandas()
    except (OSError, pa.ArrowException):
        raise NumleverError(f"{path} is damaged. Run the same command again to rebuild it.") from None
    for name in _long_columns(table):
        table[name] = exact([None if pd.isna(value) else int(value) for value in table[name]])
    return table


def _long_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in EXACT if name in table and not pd.api.types.is_integer_dtype(table[name])]
