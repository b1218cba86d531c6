"""Compressed files, workbooks and Parquet, through pandas, which is imported late so that --help need not wait."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from zipfile import ZipFile

from numlever.errors import NumleverError
from numlever.tasks import limits
from numlever.tasks.files.fields import SPLIT_NAMES, FileRow, is_enough, places, row_of
from numlever.tasks.files.tables import sheet_rows

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "xz", b"PK\x03\x04": "zip"}
_WORKBOOK = re.compile(rb"\xd0\xcf\x11\xe0|PK\x03\x04.*?(?:xl/workbook\.|opendocument\.spreadsheet)", re.DOTALL)
_SHEET_DIGITS = 15  # that a spreadsheet keeps of a number


def unpacked(content: bytes) -> bytes:
    kind = next((kind for magic, kind in _COMPRESSIONS.items() if content.startswith(magic)), None)
    if kind and not _WORKBOOK.match(content):
        from pandas.io.common import get_handle

        with _as("compressed file"), get_handle(BytesIO(content), "rb", compression=kind, is_text=False) as opened:
            content = opened.handle.read(2 * limits.FILE_BYTES + 1)
    limits.check_unpacked(len(content))
    return content


def packed_rows(content: bytes) -> Iterator[FileRow] | None:
    """None if it is neither Parquet nor a workbook."""
    return _parquet(content) if content.startswith(b"PAR1") else _sheets(content) if _WORKBOOK.match(content) else None


def _sheets(content: bytes) -> Iterator[FileRow]:
    import pandas as pd

    with _as("workbook"):
        if content.startswith(b"PK"):
            _check_extent(ZipFile(BytesIO(content)))
        sheets = pd.read_excel(BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="calamine")
    for name, sheet in sheets.items():
        split = {"split": name} if name.strip().lower() in SPLIT_NAMES else {}
        for row in sheet_rows(sheet.loc[:, (sheet != "").any()].map(_as_shown).to_numpy().tolist()):
            yield FileRow(f"sheet {name!r}, {row.where}", split | row.fields, row.source)


def _check_extent(book: ZipFile) -> None:
    """A sheet is held as a full rectangle, so one stray cell far away could take all memory."""
    limits.check_unpacked(sum(part.file_size for part in book.infolist()))
    for part in book.namelist():
        if cells := re.findall(rb'<c r="([A-Z]+)(\d+)"[^>/]*>', book.read(part)):
            limits.check_cells(max(int(row) for _, row in cells), 26 ** max(len(column) for column, _ in cells))


def _as_shown(cell: object) -> str:
    """With its exponent where digits may be lost, and with decimals that no thousands mark could explain."""
    if isinstance(cell, int) and abs(cell) >= 10**_SHEET_DIGITS:
        return f"{cell:.5E}"
    return f"{cell}0" if isinstance(cell, float) and re.search(r"\.\d{3}$", str(cell)) else str(cell)


def _parquet(content: bytes) -> Iterator[FileRow]:
    import pandas as pd
    from pyarrow.parquet import read_metadata

    with _as("Parquet file"):
        about = read_metadata(BytesIO(content))
        limits.check_rows(about.num_rows)
        limits.check_unpacked(sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups)))
        names = about.schema.to_arrow_schema().names
        if not is_enough(fields := places(tuple(names))):
            raise NumleverError(f"its columns are {', '.join(names[:20])}. Name them a and b, or question.")
        wanted = list(dict.fromkeys(names[place] for place in fields.values()))
        if not fields.keys() & {"question", "body"}:  # a text in any other column may be the question
            schema = about.schema.to_arrow_schema()
            wanted += [
                column.name for column in schema if str(column.type).endswith("string") and column.name not in wanted
            ]
        # As dictionaries, so that one long text on many rows is not copied before it is found.
        table = pd.read_parquet(BytesIO(content), columns=wanted, dtype_backend="pyarrow", read_dictionary=wanted)
        table = table.reset_index()[wanted]
        for name, column in table.items():
            exact = {"float[pyarrow]": 2**24, "halffloat[pyarrow]": 2**11}.get(str(column.dtype))
            if exact and (column.astype(float).abs() >= exact).any():
                raise NumleverError(f"its column {name} is a float that rounds from {exact:,} on. Store integers.")
        for number, values in enumerate(table.itertuples(index=False), start=1):
            yield row_of(f"row {number}", wanted, [None if value is pd.NA else value for value in values])


@contextmanager
def _as(kind: str) -> Iterator[None]:
    try:
        yield
    except (NumleverError, ImportError):
        raise
    except Exception as error:  # each format's library has errors of its own
        raise NumleverError(f"it is a damaged {kind}, or not one table ({str(error)[:100]}). Save it again.") from None
