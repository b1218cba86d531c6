"""Reads a file's bytes, and decodes them as text."""

import codecs
import re
from math import inf
from pathlib import Path

from numlever.errors import NumleverError

# Left to choose among more, charset-normalizer misreads short files: "4+65=" passes for Chinese in unmarked UTF-16.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_bytes(path: Path, most: int) -> bytes:
    """Returns a file's content, and refuses a file of more than `most` bytes."""
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(most + 1)
    except OSError as error:
        raise NumleverError(f"{error.strerror}. Check the path.") from None
    if len(content) > most:
        raise NumleverError(f"it is larger than {most // 10**6} MB, which is the limit. Keep a part of it.")
    return content


def decode(content: bytes, encoding: str | None = None) -> tuple[str, bool]:
    """Returns the text, with every kind of line break as `\\n`, and whether Windows-1252 was assumed."""
    from charset_normalizer import from_bytes

    try:
        allowed = [codecs.lookup(encoding).name.removesuffix("-sig")] if encoding else _ENCODINGS
    except (LookupError, ValueError):
        raise NumleverError(f"--encoding {encoding!r} is unknown. Give one such as cp1251 or utf-16-le.") from None
    # It judges a sample by its likeness to prose, which sums lack. With one byte and no threshold, validity decides.
    match = from_bytes(content, 1, 1, threshold=inf, cp_isolation=allowed, preemptive_behaviour=False).best()
    text = str(match).rstrip("\0\x1a")
    # A NUL beside every character is only padding, which is all that unmarked UTF-16 adds to Western text.
    if match is None or ("\0" in text and re.search("[^\0]{2}", text)):
        raise NumleverError(
            f"it is not text in {encoding or 'UTF-8, Windows-1252 or UTF-16 with a byte-order mark'}. "
            "Save it as UTF-8, or give its --encoding, such as cp932 or utf-16-le."
        )
    assumed = match.encoding == "cp1252" and not encoding and "\0" not in text
    return re.sub("\r\r\n|\r\n?", "\n", re.sub("[\0\ufeff]", "", text)), assumed
