"""Computes the result of `read` on texts: what a probe reads at each of their numbers."""

import re
import warnings
from collections.abc import Iterable, Sequence
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from numlever.api.arguments import with_saved_prompt
from numlever.engine.identity import require_same_model
from numlever.engine.trace import Trace, TraceNumber
from numlever.errors import NumleverError
from numlever.experiments.probe.texts.forms import AT, form_of
from numlever.methods.probes import Digits, Probe
from numlever.model import Model, load_model
from numlever.tasks.files.texts import read_texts

TEXTS_AT_ONCE = 1024  # The activations of so many texts are in memory at a time.
_FILE_NAME = re.compile(r"\S+\.(?:txt|csv|tsv|jsonl?|parquet|xlsx?|ods|md|gz|zip)", re.IGNORECASE)


def texts_for(probe: Probe, given: Any) -> list[Any] | None:
    """Returns what was given to `read` as a list of texts, or None if it is problems for a task's probe."""
    is_one = isinstance(given, str | PathLike | Trace) or not isinstance(given, Iterable)
    items = [given] if is_one else given
    if probe.at != AT and not (items and all(isinstance(item, str | Trace) for item in items)):
        return None
    if probe.at != AT and isinstance(given, str) and (names_a_file(given) or len(given.split()) == 1):
        return None
    if names_a_file(given):
        return texts_in(given)
    if probe.at != AT and not (probe.at.endswith(".last") and probe.code.kind in ("digits", "circular", "magnitude")):
        raise NumleverError(
            f"The probe of {probe.target} is read at {probe.at} of a problem, and not at a number in a text. Give it "
            "problems, or fit a probe with `numlever probe --texts FILE`."
        )
    if given is None or not items:
        raise NumleverError("No text was given. Give one, a list of them or a file.")
    return items


def names_a_file(given: Any) -> bool:
    """Returns whether something is a path, or a string that is a file's name and no text."""
    if not isinstance(given, str):
        return isinstance(given, PathLike)
    try:
        return bool(_FILE_NAME.fullmatch(given)) or Path(given).expanduser().is_file()
    except (OSError, ValueError, RuntimeError):  # No file has so long or so odd a name.
        return False


def texts_in(path: Any) -> list[str]:
    """Returns a file's texts, and warns of the rows that are left out."""
    texts, remarks = read_texts(path)
    for remark in remarks:
        warnings.warn(remark, stacklevel=4)
    return texts


def read_texts_with(
    source: Any, tokenizer: Any, given: dict[str, Any], probe: Probe, texts: Sequence[Any]
) -> pd.DataFrame:
    """Returns a row for each number in the texts, with what the probe reads at its last token.

    `given` has the settings that the user gave. The others are those of the probe's training prompts.
    """
    for name in ("template", "shots", "prefill"):
        if given.get(name):
            raise NumleverError(f"Texts are read as they stand. Leave out --{name}, and put its words in the text.")
    settings = with_saved_prompt(probe.prompt, given)
    model = load_model(source, tokenizer, settings.loading)
    require_same_model(model.hf, probe.model, "probe")
    wording = {name: getattr(settings.prompt, name) for name in ("chat", "chat_options", "bos")}
    site = probe.site or probe.layer
    rows = []
    for first in range(0, len(texts), TEXTS_AT_ONCE):
        traced = [
            (row, *_trace_and_numbers(model, text, wording))
            for row, text in enumerate(texts[first : first + TEXTS_AT_ONCE], start=first)
            if not isinstance(text, str) or text.strip()
        ]
        traced = [(row, trace, numbers) for row, trace, numbers in traced if numbers]
        if not traced:
            continue
        last_tokens = [[number.tokens[-1] for number in numbers] for _, _, numbers in traced]
        traces = [trace[: tokens[-1] + 1] for (_, trace, _), tokens in zip(traced, last_tokens, strict=True)]
        readings = iter(probe(model.activations(traces, site, at=last_tokens)[site]))
        for row, _, numbers in traced:
            for number in numbers:
                read = _as_written(next(readings), number, probe)
                rows.append((row, number.text, form_of(number), _plain(number.value), read))
    return pd.DataFrame(rows, columns=["row", "written", "form", "value", "read"])


def _trace_and_numbers(model: Model, text: Any, wording: dict[str, Any]) -> tuple[Trace, list[TraceNumber]]:
    """Returns a text's trace and its numbers, without any that a chat template adds, such as a date."""
    trace = text if isinstance(text, Trace) else model.tokenize(text, **wording)
    start = trace.text.rfind(text.strip()) if isinstance(text, str) and wording["chat"] else -1
    if start < 0:
        return trace, trace.numbers
    return trace, [number for number in trace.numbers if start <= number.span[0] < start + len(text.strip())]


def _as_written(reading: Any, number: TraceNumber, probe: Probe) -> int | float:
    """Returns a reading with the text's sign and, for digits, its decimal point. The probe reads neither."""
    size = _plain(Fraction(reading, 10**number.places)) if isinstance(probe.code, Digits) else reading
    return -size if number.value < 0 else size


def _plain(value: Fraction) -> int | float:
    """Returns a whole number exactly, and any other as the nearest float."""
    return int(value) if value.denominator == 1 or abs(value) > 10**300 else float(value)
