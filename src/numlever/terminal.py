"""Formats text for a terminal, so that control characters from a model or a file cannot act on it."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size


def printable(text: str) -> str:
    """Returns the text with every control character escaped, except line breaks."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns the lines of a table whose first row is the header. A column with no values is left out."""
    padded_columns = []
    for column in zip(*rows, strict=True):
        if not any(column[1:]):
            continue
        cells = [printable(cell).replace("\n", "\\n") for cell in column]
        width = max(map(cell_len, cells))
        padded_columns.append([set_cell_size(cell, width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*padded_columns, strict=True)]
