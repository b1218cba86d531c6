"""Finished units of work, each stored under the hash of all that it depends on."""

import zlib
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from numlever.runs.files import write_atomically

Arrays = dict[str, np.ndarray]


class UnitStore:
    """A folder of units. A unit is a few named arrays, such as the tokens that some rows gave under some arms."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._sound: set[str] = set()  # The keys whose files are known to be undamaged.

    def has(self, key: str) -> bool:
        """Returns whether the unit is stored and undamaged. The first call for a key reads all of it."""
        if key not in self._sound:
            try:
                with safe_open(self._path(key), "np") as file:
                    stated = (file.metadata() or {}).get("checksum")
                if stated == checksum(key, load_file(self._path(key))):
                    self._sound.add(key)
            except (OSError, SafetensorError, ValueError, TypeError):
                pass
        return key in self._sound

    def put(self, key: str, arrays: Arrays) -> None:
        """Stores a unit, with a checksum."""
        arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        write_atomically(self._path(key), save(arrays, {"checksum": checksum(key, arrays)}))
        self._sound.add(key)

    def get(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        """Returns the stored unit, which is computed first if it is missing."""
        if not self.has(key):
            self.put(key, compute())
        return load_file(self._path(key))

    def part(self, key: str, name: str, *index: int) -> np.ndarray:
        """Returns one array of a unit, or one slice of it, without reading the rest."""
        with safe_open(self._path(key), "np") as file:
            return file.get_slice(name)[index] if index else file.get_tensor(name)

    def surplus(self, most_bytes: float) -> list[Path]:
        """Returns the largest files, without which the rest take no more than `most_bytes`."""
        sizes = sorted((path.stat().st_size, path) for path in self.folder.glob("*.safetensors"))
        totals = accumulate(size for size, _ in sizes)
        return [path for (_, path), total in zip(sizes, totals, strict=True) if total > most_bytes]

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"


def checksum(key: str, arrays: Arrays) -> str:
    """Returns a CRC of a key and of each array's name, type, shape and contents."""
    crc = zlib.crc32(key.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).data, crc)
    return str(crc)
