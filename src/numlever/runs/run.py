"""Claims a folder for one run, or finds the same run already there."""

import json
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from numlever.errors import NumleverError
from numlever.runs.checksums import Checksums, digest
from numlever.runs.files import PARTIAL, check_format, read_json, write_json
from numlever.runs.results import FORMAT_VERSION, RunResults
from numlever.runs.units import UnitStore

KEPT_BYTES = 2e8  # A finished run keeps no more units than take this much room.
TOKENIZER = "hash of the tokenizer"  # The name of an entry in every run's identity.
_LOCK = ".lock"
_HOLDER = ".holder"


@dataclass(frozen=True)
class Run:
    """A run folder that this process has locked, with its results and its stored units."""

    results: RunResults
    units: UnitStore

    @classmethod
    @contextmanager
    def open(cls, folder: Path, record: dict[str, Any]) -> Iterator["Run"]:
        """Yields the run in a folder, under the folder's lock. Refuses a folder that holds anything else.

        `record["identity"]` says what makes two runs the same. A run that is resumed keeps its first record, and with
        it its batch size.
        """
        record = json.loads(json.dumps({"format_version": FORMAT_VERSION, **record}))
        _earlier_record(folder, record)  # A folder is refused before the lock could leave a file in it.
        _refuse_links(folder)
        lock = FileLock(folder / _LOCK, timeout=0)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise NumleverError(
                f"Another numlever process{_holder(folder)} is working in {folder}. "
                "Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise NumleverError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
        try:
            write_json(folder / _HOLDER, {"pid": os.getpid(), "host": socket.gethostname()})
            record = _earlier_record(folder, record) or record
            write_json(folder / "run.json", record)
            yield cls(RunResults(folder, record), UnitStore(folder / "units"))
        finally:
            (folder / _HOLDER).unlink(missing_ok=True)
            lock.release()

    def finish(self, code: str) -> None:
        """Saves the results, and then drops the largest units, which hold activations, until the rest fit.

        `code` is a hash of all the code that made the results.
        """
        surplus = self.units.surplus(KEPT_BYTES)
        self.results.record.update(format_version=FORMAT_VERSION, code=code, units_dropped=len(surplus))
        self.results.save()
        for path in surplus:
            path.unlink()

    def is_final(self, code: str) -> bool:
        """Returns whether the results are complete and sound, and a rerun would only compute dropped units again."""
        record = self.results.record
        folder = self.results.folder
        if not record.get("units_dropped") or record.get("code") != code:
            return False
        checksums = Checksums.read_if_sound(folder)
        return bool(checksums.files) and not any(checksums.fault(folder, name) for name in checksums.files)


def _holder(folder: Path) -> str:
    """Returns the process that holds a folder's lock, in parentheses, or "" if that is not known."""
    try:
        return " (pid {pid} on {host})".format_map(read_json(folder / _HOLDER))
    except (NumleverError, KeyError):
        return ""


def _refuse_links(folder: Path) -> None:
    """Refuses a folder with a link in it, by which someone else's run could send what is written to another place."""
    for path in folder.glob("*"):
        if path.is_symlink():
            raise NumleverError(f"{path} is a link, and a run writes only inside its folder. Replace it with a copy.")


def _earlier_record(folder: Path, record: dict[str, Any]) -> dict[str, Any] | None:
    """Returns the record of this same run, if it has begun in `folder`. Refuses a folder with anything else."""
    if folder.exists() and not folder.is_dir():
        raise NumleverError(f"{folder} is a file. Give --out a folder.")
    names = {path.name for path in folder.glob("*") if not path.name.endswith(PARTIAL)} - {_LOCK, _HOLDER}
    if names <= {"units"}:  # A unit is stored under all that it depends on, so no run can mistake another's.
        return None
    checksums = Checksums.read_if_sound(folder)
    if checksums.run == digest(record["identity"]) and checksums.fault(folder, "run.json"):
        return None  # The checksums vouch that it is this run, so its damaged record is written anew.
    if not names & {"run.json", "units", "tables"}:
        raise NumleverError(f"{folder} holds other files and no run. Give --out a new or empty folder.")
    try:
        earlier = read_json(folder / "run.json")
    except NumleverError:
        raise NumleverError(
            f"{folder} holds other files, and no readable run.json to show that they are this run's. Choose another "
            "--out, or delete all but its units/ folder, whose work is then used again."
        ) from None
    check_format(earlier.get("format_version"), FORMAT_VERSION, folder / "run.json")
    if names == {"run.json"}:  # The earlier run stopped before any work was done.
        return None
    if difference := first_difference(earlier.get("identity", {}), record["identity"]):
        raise NumleverError(
            f"{folder} holds another run: {difference}. "
            "Choose another --out, or repeat that run's settings to go on with it."
        )
    return earlier


def first_difference(earlier: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
    """Says how an earlier run's identity differs from this run's, if it does."""
    current = json.loads(json.dumps(current))
    changed = [name for name in {**current, **earlier} if earlier.get(name) != current.get(name)]
    if not changed:
        return None
    if TOKENIZER in current and TOKENIZER not in earlier:
        return "an earlier numlever made it, and did not record its tokenizer, so it cannot go on"
    name = changed[0]
    return f"its {name} is {json.dumps(earlier.get(name))}, and this one's is {json.dumps(current.get(name))}"
