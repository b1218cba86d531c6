"""The one file format of probes, levers, repairs, codes and circuits: safetensors, with a JSON header."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from numlever.errors import NumleverError
from numlever.runs.files import check_format, write_atomically
from numlever.runs.units import Arrays, checksum
from numlever.runs.version2 import with_line_breaks
from numlever.tasks import OPERATIONS

FORMAT_VERSION = 2
FOLDERS = {"probe": "probes", "lever": "directions", "repair": "repairs", "code": "codes", "circuit": "circuits"}


def save_fitted(path: Path, kind: str, about: dict[str, Any], arrays: Arrays) -> None:
    """Writes a fitted file. `kind` is a key of `FOLDERS`, and `about` is the description for its header."""
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    about = {"format_version": FORMAT_VERSION, "checksum": _checksum(about, arrays), **about}
    write_atomically(path, save(arrays, {f"numlever.{kind}": json.dumps(about)}))


def kind_of(path: Path) -> str | None:
    """Returns what a file holds, as a key of `FOLDERS`, or None if it holds none of those."""
    try:
        with safe_open(path, "np") as file:
            header = file.metadata() or {}
    except (OSError, SafetensorError):
        return None
    return next((kind for kind in FOLDERS if f"numlever.{kind}" in header), None)


@contextmanager
def open_fitted(path: Path, kind: str) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """Yields a fitted file's description and arrays, in today's format.

    If the caller fails on them inside the `with` block, as on a missing key, the file is reported as damaged.
    """
    advice = f"Give a file from a run's {FOLDERS[kind]}/ folder."
    stored_kind = kind_of(path)
    if stored_kind != kind:
        fault = f"is a {stored_kind}, not a {kind}" if stored_kind else f"is missing, damaged or not a {kind}"
        raise NumleverError(f"{path} {fault}. {advice}")
    try:
        with safe_open(path, "np") as file:
            about = json.loads(file.metadata()[f"numlever.{kind}"])
        format_version = about.pop("format_version")
        check_format(format_version, FORMAT_VERSION, path)
        stated_checksum = about.pop("checksum", None)
        arrays = load_file(path)
        if stated_checksum not in (None, _checksum(about, arrays)):
            raise ValueError
        if not {"name", "signature"} <= about["model"].keys():
            raise ValueError
        if format_version == 1:
            _restore_line_breaks(about)
            _add_calculator_shapes(about)
        yield about, arrays
    except NumleverError:
        raise
    except (OSError, SafetensorError, LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise NumleverError(f"{path} is damaged. {advice}") from None


def _restore_line_breaks(about: dict[str, Any]) -> None:
    """Version 1 stored templates and prefills in which a backslash and an n stood for a line break."""
    for prompt in (about.get("prompt", {}), *about.get("settings", {}).get("earlier", ())):
        prompt.update(with_line_breaks(prompt))


def _add_calculator_shapes(about: dict[str, Any]) -> None:
    """A calculator of version 1 records only its longest operands, so it is held to problems of that length."""
    if about.get("method") == "calculator":
        operand = "0" * about["settings"]["places"]
        about["settings"]["shapes"] = [f"{op} {operand} {operand}" for op in OPERATIONS]


def _checksum(about: dict[str, Any], arrays: Arrays) -> str:
    return checksum(json.dumps(about, sort_keys=True), arrays)
