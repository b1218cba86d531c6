"""The checksums of a finished run's files."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from numlever.errors import NumleverError
from numlever.runs.files import REBUILD, read_json, write_json

CHECKSUMS = "checksums.json"
_RESULT_FILE = re.compile(r"(run|summary)\.json|tables/[^/\\]+\.parquet")
_FITTED_FILE = re.compile(r"\w+/[^/\\]+\.safetensors")  # Such a file holds a checksum too, and may be moved away.
_MOST_FAULTS_NAMED = 3


def digest(*parts: Any) -> str:
    """Returns a hash of JSON values and numpy arrays, as 32 hexadecimal digits."""
    text = json.dumps(parts, sort_keys=True, default=_numpy_as_json)
    return _sha256(text.encode())[:32]


def _numpy_as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [str(value.dtype), value.shape, _sha256(value.tobytes())]
    return value.item()


@dataclass(frozen=True)
class Checksums:
    """The contents of checksums.json."""

    run: str  # The digest of the run's identity, which says whose files these are even if run.json is lost.
    files: dict[str, str]  # The SHA-256 of each file, by its path inside the folder.

    @classmethod
    def write(cls, folder: Path, identity: dict[str, Any], names: Iterable[str], summary: bytes) -> None:
        """Writes the checksums. Call it before the summary is written, which marks the run as finished."""
        files = {name: _sha256((folder / name).read_bytes()) for name in sorted(names)}
        files["summary.json"] = _sha256(summary)
        contents = asdict(cls(digest(identity), files))
        write_json(folder / CHECKSUMS, contents | {"checksum": digest(contents)})

    @classmethod
    def read(cls, folder: Path) -> "Checksums":
        """Returns a folder's checksums. Refuses a list that is missing or damaged, or that names a file elsewhere."""
        path = folder / CHECKSUMS
        contents = read_json(path) if path.is_file() else {}
        stated_checksum = contents.pop("checksum", None)
        files = contents.get("files")
        if stated_checksum != digest(contents) or not isinstance(files, dict) or not all(map(_is_run_file, files)):
            raise NumleverError(f"{path} is missing or damaged. {REBUILD}")
        return cls(contents.get("run", ""), files)

    @classmethod
    def read_if_sound(cls, folder: Path) -> "Checksums":
        """Returns a folder's checksums, or an empty list if they are missing or damaged."""
        try:
            return cls.read(folder)
        except NumleverError:
            return cls("", {})

    def fault(self, folder: Path, name: str) -> str | None:
        """Returns "is missing" or "has changed" for a file, or None if it is as it was written."""
        if not (folder / name).is_file():
            return "is missing"
        return None if _sha256((folder / name).read_bytes()) == self.files.get(name) else "has changed"

    def verified(self, folder: Path) -> list[str]:
        """Returns the paths of the record, the summary and the tables. Refuses a run in which any has changed."""
        names = [name for name in self.files if _RESULT_FILE.fullmatch(name)]
        faults = [f"{name} {fault}" for name in names if (fault := self.fault(folder, name))]
        if faults:
            listing = ", ".join(faults[:_MOST_FAULTS_NAMED])
            if len(faults) > _MOST_FAULTS_NAMED:
                listing += f", and {len(faults) - _MOST_FAULTS_NAMED} more"
            raise NumleverError(f"The run in {folder} is damaged: {listing}. {REBUILD}")
        return names


def _is_run_file(name: str) -> bool:
    return bool(_RESULT_FILE.fullmatch(name) or _FITTED_FILE.fullmatch(name))


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
