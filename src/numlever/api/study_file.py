"""Study files: settings in TOML, with the models and seeds that they are for."""

import re
import tomllib
import warnings
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

from numlever.api.command_settings import SETTINGS, settings_of
from numlever.errors import NumleverError, unknown
from numlever.settings import flag_of
from numlever.settings.kinds import items, ranges
from numlever.tasks import limits
from numlever.tasks.files.decoding import decode, read_bytes

MOST_SEEDS = 100

_Single = str | bool | int | float | date | datetime | time
_GIVE_TEXT = "Give a text in quotes."
_GIVE_NAMES = 'Give a list of names, such as ["first", "second"].'
# The keys that are not settings, each with the advice for a value of another shape.
_STUDY_KEYS = {"model": _GIVE_TEXT, "models": _GIVE_NAMES, "revisions": _GIVE_NAMES, "out": _GIVE_TEXT}
# A file from someone else must not be able to run code, or send work to another machine.
_FLAGS_ONLY = ("trust_remote_code", "ray", "parse")


def read_study_file(path: str | Path, command: str) -> dict[str, Any]:
    """Returns a study file's checked keys, as keyword arguments for `command`.

    `models` and `revisions` are lists. A relative path to an input is taken from the study file's folder.
    """
    try:
        values, encoding_is_assumed = _read_toml(Path(path))
        _check_keys(values, command)
        if "seeds" in values:
            values["seeds"] = seeds_of(values["seeds"], values.get("seed"))
    except NumleverError as error:
        raise NumleverError(f"In the study file {path}: {error}") from None
    if encoding_is_assumed:
        warnings.warn(f"{path} was read as Windows-1252. If its letters look wrong, save it as UTF-8.", stacklevel=2)

    def beside_the_file(name: object) -> str:
        return str(Path(path).parent / Path(str(name)).expanduser())

    for key in values.keys() & {"data", "pairs", "circuit", "start_from"}:
        values[key] = beside_the_file(values[key])
    if "texts" in values:
        values["texts"] = [beside_the_file(name) for name in items("texts", values["texts"])]
    if "model" in values:
        values["models"] = [values.pop("model")]
    return values


def _read_toml(path: Path) -> tuple[dict[str, Any], bool]:
    """Returns a file's values, with underscores in their keys, and whether its encoding had to be guessed."""
    try:
        text, encoding_is_assumed = decode(read_bytes(path, limits.STUDY_FILE_BYTES))
        values = tomllib.loads(text)
    except NumleverError:
        raise
    except RecursionError:
        raise NumleverError("it is nested too deeply. Write it as TOML.") from None
    except ValueError as error:  # This includes `tomllib.TOMLDecodeError`.
        raise NumleverError(f"{str(error).rstrip('.')}. Write it as TOML.") from None
    return {key.replace("-", "_"): value for key, value in values.items()}, encoding_is_assumed


def _check_keys(values: dict[str, Any], command: str) -> None:
    """Refuses a key that the command does not know, that a file may not set, or whose value is wrong."""
    for key in ("task", "tasks"):
        if ".py:" in str(values.get(key)):
            raise NumleverError(f"{key} is {values[key]!r}, which runs code, so pass --{key} yourself.")
    known_keys = [*_STUDY_KEYS, "seeds", *settings_of(command)]
    for key in values:
        if key not in known_keys:
            raise unknown("key", key, known_keys)
        if key in _FLAGS_ONLY:
            raise NumleverError(f"{key} cannot be set in a file. Pass --{key.replace('_', '-')} yourself.")
    _check_shape(values)
    series_keys = (*_STUDY_KEYS, "seeds", "template")  # These are not one run's settings, and are checked elsewhere.
    for key, value in values.items():
        if key not in series_keys:  # Whether the values suit each other shows only beside the flags.
            SETTINGS[command].flags()[key].kind.convert(flag_of(key), value)


def seeds_of(value: Any, seed: Any) -> tuple[int, ...]:
    """Returns the seeds that `--seeds` lists, if any. `seed` is the value of `--seed`, which excludes it."""
    if value is None:
        return ()
    if seed is not None:
        raise NumleverError("Both --seed and --seeds are given. Leave one out.")
    too_many = NumleverError(f"--seeds has more than {MOST_SEEDS} seeds. Give fewer.")
    listed = items("--seeds", value)
    for item in listed:  # A wide range is refused before it is spelled out.
        ends = re.findall(r"\d{1,9}", str(item))
        if len(ends) == 2 and int(ends[1]) - int(ends[0]) >= MOST_SEEDS:
            raise too_many
    seeds = ranges(0, 999_999_999).convert("--seeds", listed)
    if len(seeds) > MOST_SEEDS:
        raise too_many
    return seeds


def _check_shape(values: dict[str, Any]) -> None:
    """Refuses a nested value, a study key of the wrong type, and `model` together with `models`."""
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
        if key in _STUDY_KEYS:
            raise NumleverError(f"{key} is {values[key]!r}. {_STUDY_KEYS[key]}") from None
        raise NumleverError(f"{key} is nested. Give one value or a flat list.") from None
    for one, many in (("model", "models"), ("revision", "revisions")):
        if one in values and many in values:
            raise NumleverError(f"Both {one} and {many} are given. Leave one out.")
