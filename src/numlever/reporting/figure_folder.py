"""Writes into the folder that `--figures` names. It may hold the user's files too, so a manifest lists numlever's."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from numlever.errors import NumleverError
from numlever.runs.files import read_json, write_atomically, write_json

MANIFEST = ".numlever-figures.json"  # It holds the SHA-256 of each file as it was written.


def replace_figures(folder: Path, files: Mapping[str, bytes]) -> None:
    """Writes the files in place of those that numlever wrote there before. A file that was edited is the user's."""
    if folder.exists() and not folder.is_dir():
        raise NumleverError(f"{folder} is a file. Give --figures a folder.")
    recorded = _read_manifest(folder)
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    present = [path for path in sorted(folder.glob("*")) if path.name in recorded or path.name in files]
    replaceable = [path for path in present if _checksum(path) in (recorded.get(path.name), checksums.get(path.name))]
    in_the_way = [path.name for path in present if path.name in files and path not in replaceable]
    if in_the_way:
        more = f" and {len(in_the_way) - 3} more" if len(in_the_way) > 3 else ""
        raise NumleverError(
            f"Nothing was written to {folder}, as that would overwrite files which were edited or which numlever has "
            f"no record of writing: {', '.join(in_the_way[:3])}{more}. Move them, or give --figures another folder."
        )
    # In this order, the manifest lists every file of numlever's even if the process is killed on the way.
    for path in replaceable:
        path.unlink()
    write_json(folder / MANIFEST, checksums)
    for name, content in files.items():
        write_atomically(folder / name, content)


def _read_manifest(folder: Path) -> dict[str, str]:
    """Returns each listed file's checksum. Without a readable manifest, no file is known to be numlever's."""
    try:
        return read_json(folder / MANIFEST)
    except NumleverError:
        return {}


def _checksum(path: Path) -> str:
    """Returns a file's SHA-256, or an empty text for a link or a folder, which numlever never writes."""
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() and not path.is_symlink() else ""
