"""Study files: settings in TOML, with the models and seeds that they are for."""

import re
import tomllib
import warnings
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

from numlever.api.command_settings import SETTINGS, settings_of
from numlever.errors import NumleverError, unknown
from numlever.settings.kinds import items, ranges
from numlever.tasks import limits
from numlever.tasks.files.decoding import decode, read_bytes

MOST_SEEDS = 100

_Single = str | bool | int | float | date | datetime | time
_TEXT, _NAMES = "Give a text in quotes.", 'Give a list of names, such as ["first", "second"].'
# The keys that are not settings, each with the advice for a value of another shape.
_OWN_KEYS = {"model": _TEXT, "models": _NAMES, "revisions": _NAMES, "out": _TEXT}
# A file from someone else must not be able to run code, or send work to another machine.
_FLAGS_ONLY = ("trust_remote_code", "ray", "parse")


def read_study_file(path: str | Path, command: str) -> dict[str, Any]:
    """Keyword arguments for `command`. `models` and `revisions` are lists, and files lie beside the study."""
    try:
        try:
            text, assumed = decode(read_bytes(Path(path), limits.STUDY_FILE_BYTES))
            values = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError, ValueError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error).rstrip(".")
            raise error if isinstance(error, NumleverError) else NumleverError(f"{cause}. Write it as TOML.") from None
        values = {key.replace("-", "_"): value for key, value in values.items()}
        if ".py:" in str(values.get("task")):
            raise NumleverError(f"task is {values['task']!r}, which runs code, so pass --task yourself.")
        known = [*_OWN_KEYS, "seeds", *settings_of(command)]
        for key in values:
            if key not in known:
                raise unknown("key", key, known)
            if key in _FLAGS_ONLY:
                raise NumleverError(f"{key} cannot be set in a file. Pass --{key.replace('_', '-')} yourself.")
        _check_shape(values)
        listed = (*_OWN_KEYS, "seeds", "template")  # each may ask for several runs
        SETTINGS[command].of({key: value for key, value in values.items() if key not in listed})
        if "seeds" in values:
            values["seeds"] = seeds_of(values["seeds"], values.get("seed"))
    except NumleverError as error:
        raise NumleverError(f"In the study file {path}: {error}") from None
    if assumed:
        warnings.warn(f"{path} was read as Windows-1252. If its letters look wrong, save it as UTF-8.", stacklevel=2)
    for key in values.keys() & {"data", "start_from"}:
        values[key] = str(Path(path).parent / Path(str(values[key])).expanduser())
    if "model" in values:
        values["models"] = [values.pop("model")]
    return values


def seeds_of(value: Any, seed: Any) -> tuple[int, ...]:
    """The seeds that a key or a flag lists, if any. `seed` is what was given beside it."""
    if value is None:
        return ()
    if seed is not None:
        raise NumleverError("Both --seed and --seeds are given. Leave one out.")
    listed = items("--seeds", value)
    ends = (re.findall(r"\d{1,9}", str(item)) for item in listed)
    is_wide = any(int(own[1]) - int(own[0]) >= MOST_SEEDS for own in ends if len(own) == 2)  # before it is spelled out
    if is_wide or len(seeds := ranges(0, 999_999_999).convert("--seeds", listed)) > MOST_SEEDS:
        raise NumleverError(f"--seeds has more than {MOST_SEEDS} seeds. Give fewer.")
    return seeds


def _check_shape(values: dict[str, Any]) -> None:
    try:
        from pydantic import BaseModel, Field, ValidationError
    except ImportError:
        raise NumleverError("A study file needs pydantic. Run `pip install pydantic`, or give flags.") from None

    class Study(BaseModel, strict=True, extra="allow"):
        __pydantic_extra__: dict[str, _Single | list[_Single]]
        model: str | None = None
        models: list[str] | None = Field(None, min_length=1)
        revisions: list[str] | None = Field(None, min_length=1)
        out: str | None = None

    try:
        Study.model_validate(values)
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        if key in _OWN_KEYS:
            raise NumleverError(f"{key} is {values[key]!r}. {_OWN_KEYS[key]}") from None
        raise NumleverError(f"{key} is nested. Give one value or a flat list.") from None
    for one, many in (("model", "models"), ("revision", "revisions")):
        if one in values and many in values:
            raise NumleverError(f"Both {one} and {many} are given. Leave one out.")
