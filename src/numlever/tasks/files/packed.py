"""Reads compressed files, workbooks and Parquet with pandas, which is imported late to keep --help fast."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from zipfile import ZipFile

from numlever.errors import NumleverError
from numlever.tasks import limits
from numlever.tasks.files.fields import SPLIT_NAMES, Columns, FileRow
from numlever.tasks.files.tables import sheet_rows

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "xz", b"PK\x03\x04": "zip"}
_WORKBOOK = re.compile(rb"\xd0\xcf\x11\xe0|PK\x03\x04.*?(?:xl/workbook\.|opendocument\.spreadsheet)", re.DOTALL)
_SHEET_DIGITS = 15  # A spreadsheet keeps this many digits of a number.


def unpacked(content: bytes) -> bytes:
    """Returns the content decompressed, if it is compressed and is not a workbook."""
    kind = next((kind for magic, kind in _COMPRESSIONS.items() if content.startswith(magic)), None)
    if kind and not _WORKBOOK.match(content):
        from pandas.io.common import get_handle

        with _as("compressed file"), get_handle(BytesIO(content), "rb", compression=kind, is_text=False) as opened:
            content = opened.handle.read(2 * limits.FILE_BYTES + 1)
    limits.check_unpacked(len(content))
    return content


def packed_rows(content: bytes, columns: Columns) -> Iterator[FileRow] | None:
    """Returns the rows of a Parquet file or a workbook, or None for any other content."""
    if content.startswith(b"PAR1"):
        return _parquet(content, columns)
    if _WORKBOOK.match(content):
        return _sheets(content, columns)
    return None


def _sheets(content: bytes, columns: Columns) -> Iterator[FileRow]:
    import pandas as pd

    with _as("workbook"):
        if content.startswith(b"PK"):
            _check_extent(ZipFile(BytesIO(content)))
        sheets = pd.read_excel(BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="calamine")
    for name, sheet in sheets.items():
        split = {"split": name} if name.strip().lower() in SPLIT_NAMES else {}
        for row in sheet_rows(sheet.loc[:, (sheet != "").any()].map(_as_shown).to_numpy().tolist(), columns):
            yield FileRow(f"sheet {name!r}, {row.where}", split | row.fields, row.source)


def _check_extent(book: ZipFile) -> None:
    """Refuses a sheet that spans too many cells.

    A sheet is loaded as a full rectangle, so one stray cell far away could take all memory.
    """
    limits.check_unpacked(sum(part.file_size for part in book.infolist()))
    for part in book.namelist():
        if cells := re.findall(rb'<c r="([A-Z]+)(\d+)"[^>/]*>', book.read(part)):
            limits.check_cells(max(int(row) for _, row in cells), 26 ** max(len(column) for column, _ in cells))


def _as_shown(cell: object) -> str:
    """Returns a cell as text, with an exponent where digits may be lost.

    Three decimals get a fourth, so that the point cannot pass for a thousands mark.
    """
    if isinstance(cell, int) and abs(cell) >= 10**_SHEET_DIGITS:
        return f"{cell:.5E}"
    return f"{cell}0" if isinstance(cell, float) and re.search(r"\.\d{3}$", str(cell)) else str(cell)


def _parquet(content: bytes, columns: Columns) -> Iterator[FileRow]:
    import pandas as pd
    from pyarrow.parquet import read_metadata

    with _as("Parquet file"):
        metadata = read_metadata(BytesIO(content))
        limits.check_rows(metadata.num_rows)
        limits.check_unpacked(
            sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
        )
        names = metadata.schema.to_arrow_schema().names
        if not columns.is_enough(fields := columns.places(names)):
            raise NumleverError(f"its columns are {', '.join(names[:20])}. {columns.advice}")
        wanted = list(dict.fromkeys(names[place] for place in fields.values()))
        if columns.are_verbatim:
            wanted = [name for name in names if not name.startswith("__index_level_")]
        elif not fields.keys() & {"question", "body"}:  # A text in any other column may be the question.
            schema = metadata.schema.to_arrow_schema()
            wanted += [
                column.name for column in schema if str(column.type).endswith("string") and column.name not in wanted
            ]
        # Dictionary encoding keeps a long text that many rows share from being copied before its size is checked.
        table = pd.read_parquet(BytesIO(content), columns=wanted, dtype_backend="pyarrow", read_dictionary=wanted)
        table = table.reset_index()[wanted]
        for name, column in table.items():
            exact_limit = {"float[pyarrow]": 2**24, "halffloat[pyarrow]": 2**11}.get(str(column.dtype))
            if exact_limit and (column.astype(float).abs() >= exact_limit).any():
                raise NumleverError(
                    f"its column {name} is a float that rounds from {exact_limit:,} on. Store integers."
                )
        for number, values in enumerate(table.itertuples(index=False), start=1):
            yield columns.row_of(f"row {number}", wanted, [None if value is pd.NA else value for value in values])


@contextmanager
def _as(kind: str) -> Iterator[None]:
    """Turns any failure to read a file of this `kind` into a `NumleverError`."""
    try:
        yield
    except (NumleverError, ImportError):
        raise
    except Exception as error:  # Each format's library raises different errors.
        raise NumleverError(f"it is a damaged {kind}, or not one table ({str(error)[:100]}). Save it again.") from None
