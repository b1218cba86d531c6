"""Reads the files of `--texts`, and splits their texts."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numlever.errors import NumleverError
from numlever.experiments.probe.settings import ProbeSettings
from numlever.experiments.probe.texts.drawing import TASK, numbers_in_digits
from numlever.framework.problems import ProblemSource
from numlever.settings import flag_of
from numlever.tasks.files.texts import read_texts

MOST_CHARACTERS = 1000  # A longer text is cut after a word, so that it fits any model's context.
FEWEST_TEXTS = 3  # Each split needs one.
ALL_FILES = "all"  # This names the probe that is fitted on every file.
# These settings describe problems with answers, which texts are not.
_NOT_FOR_TEXTS = "target analysis at task data op digits operands split_by template shots prefill max_tokens stop parse"


@dataclass(frozen=True)
class TextSource(ProblemSource):
    """The user's texts, by the name of their file and then by split."""

    originals: dict[str, dict[str, list[str]]] = field(default_factory=dict)


def text_source(settings: ProbeSettings, given: list[Any] | None) -> tuple[TextSource, list[str]] | None:
    """Returns the texts of `--texts` and a sentence for each kind that is left out, or None without that flag."""
    if not settings.texts:
        return None
    values = settings.flat()
    for name in _NOT_FOR_TEXTS.split():
        if values[name] is not None and values[name] != settings.declared()[name].default:
            raise NumleverError(f"--texts reads every number in the texts as they stand. Leave out {flag_of(name)}.")
    if given is not None:
        raise NumleverError("Both problems and texts were given. Leave one out.")
    originals = {}
    remarks = []
    patterns: set[str] = set()
    for name, path in zip(_names_of(settings.texts), settings.texts, strict=True):
        texts, file_remarks = read_texts(path, settings.problems.encoding)
        usable, left_out = _usable(texts, patterns)
        counts = [f"{count:,} {cause}" for cause, count in left_out.items() if count]
        account = f"Of the {len(texts):,} texts in {Path(path).name}, {', and '.join(counts)}." if counts else ""
        if len(usable) < FEWEST_TEXTS:
            raise NumleverError(
                f"{path} has {len(usable)} different texts with a number in digits, and training, validation and "
                f"testing need one each. {account} Give more texts.".replace("  ", " ")
            )
        remarks += [*file_remarks, account] if account else file_remarks
        originals[name] = _split(usable)
    return TextSource(TASK, uses_every_row=True, originals=originals), remarks


def _names_of(paths: Sequence[str]) -> list[str]:
    """Returns a different name for each file, which can stand in the name of a figure."""
    names: list[str] = []
    for path in paths:
        stem = re.sub(r"\W+", "_", Path(path).name.partition(".")[0], flags=re.ASCII).strip("_") or "file"
        name = stem
        while name in (ALL_FILES, *names):
            name = f"{name}_{len(names) + 1}"
        names.append(name)
    return names


def _pattern(text: str) -> str:
    """Returns what a text has in common with any that differs only in its numbers, case or spacing."""
    return re.sub(r"\d+(?:[.,]\d+)*", "0", " ".join(text.lower().split()))


def _usable(texts: Sequence[str], patterns: set[str]) -> tuple[list[str], dict[str, int]]:
    """Returns the texts that have a number and a new pattern, and counts the others. It adds to `patterns`."""
    usable = []
    n_without = n_cut = 0
    for whole_text in texts:
        text = whole_text
        if len(text) > MOST_CHARACTERS:
            text = text[:MOST_CHARACTERS].rsplit(maxsplit=1)[0]
            n_cut += 1
        if not numbers_in_digits(text):
            n_without += 1
        elif _pattern(text) not in patterns:
            patterns.add(_pattern(text))
            usable.append(text)
    return usable, {
        f"are cut to {MOST_CHARACTERS:,} characters": n_cut,
        "have no number in digits": n_without,
        "repeat an earlier text but for its numbers": len(texts) - len(usable) - n_without,
    }


def _split(texts: Sequence[str]) -> dict[str, list[str]]:
    """Splits texts 60/20/20 in the order of their hashes, which no seed and no order of the file changes.

    A text can take any number of values, so it is the number of test texts that limits the intervals.
    """
    ordered = sorted(texts, key=lambda text: (zlib.crc32(_pattern(text).encode()), text))
    fifth = max(len(ordered) // 5, 1)
    return {"train": ordered[2 * fifth :], "val": ordered[fifth : 2 * fifth], "test": ordered[:fifth]}
