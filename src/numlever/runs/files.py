"""Reads a run's JSON files, and writes files so that a crash never leaves half of one."""

import json
import os
from pathlib import Path
from typing import Any

from numlever.errors import NumleverError

PARTIAL = ".partial"
REBUILD = "Copy the folder again, or run its command again to rebuild it."


def write_atomically(path: Path, content: bytes) -> None:
    """Writes a file under another name, and renames it once it is safely on disk."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)  # It could be a link to somewhere else.
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if partial.is_file():
            partial.unlink()
        raise NumleverError(
            f"Cannot write {path}: {error.strerror}. Put that right and run the same command; finished work is kept."
        ) from None


def as_json(value: Any) -> bytes:
    """Returns the bytes that `write_json` writes."""
    return (json.dumps(value, indent=2, allow_nan=False) + "\n").encode()


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, as_json(value))


def read_json(path: Path) -> dict[str, Any]:
    """Returns the JSON object in a file, and refuses a file with anything else."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise NumleverError(f"{path} is damaged or unreadable. {REBUILD}")
    return value


def check_format(version: object, newest: int, path: Path) -> None:
    """Refuses a file that states no format version, or a later one than `newest`."""
    if not isinstance(version, int):
        raise NumleverError(f"{path} was not written by numlever. Check the path.")
    if version > newest:
        raise NumleverError(
            f"{path} has format version {version}, and this numlever reads up to {newest}. Upgrade numlever."
        )
