"""What a run found: its headline figures and the tables behind them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from numlever.errors import NumleverError
from numlever.runs import version1
from numlever.runs.checksums import CHECKSUMS, Checksums
from numlever.runs.files import REBUILD, as_json, check_format, read_json, write_json
from numlever.runs.tables import frame, read_table, write_table
from numlever.runs.upgrade import upgraded

FORMAT_VERSION = 2
# What a report reads, with the type of each value. A list holds at least one value, of the type shown.
_RECORD = {
    "command": str,
    "model": {"name": str, "layers": int, "revision": str | None},
    "dtype": str,
    "device": str,
    "batch": object,
    "checks": dict,
    "problems": {"ops": [str], "digits": [int], "train": int, "val": int, "test": int},
    "settings": dict,
    "versions": dict,
}
_TASK = {"name": str, "inputs": [str]}
_OPTIONAL = {"setting": dict, "verdict": str, "reason": str, "control": str, "bounds": list}
_FIGURE = {"value": int | float | None, "low": int | float | None, "high": int | float | None, "n": int}


@dataclass
class RunResults:
    folder: Path
    record: dict[str, Any]  # run.json
    summary: dict[str, dict[str, Any]] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    fitted: set[str] = field(default_factory=set)  # the files of probes, levers and repairs that were just saved

    def add_rows(self, name: str, rows: list[dict[str, Any]]) -> None:
        if rows:
            parts = [self.tables[name]] if name in self.tables else []
            self.tables[name] = pd.concat([*parts, frame(rows)], ignore_index=True)

    def add_fitted(self, name: str, fitted: Any) -> None:
        fitted.save(self.folder / name)
        self.fitted.add(name)

    def save(self) -> None:
        """The summary goes last: it marks the run as finished."""
        folder, tables = self.folder, {f"tables/{name}.parquet": table for name, table in self.tables.items()}
        (folder / "summary.json").unlink(missing_ok=True)
        for name in set(Checksums.read_if_sound(folder).files) - {*tables, *self.fitted}:
            (folder / name).unlink(missing_ok=True)  # an earlier pass gave it, and this one does not
        for name, table in tables.items():
            write_table(folder / name, table)
        write_json(folder / "run.json", self.record)
        Checksums.write(folder, self.record["identity"], ["run.json", *tables, *self.fitted], as_json(self.summary))
        write_json(folder / "summary.json", self.summary)

    @classmethod
    def load(cls, folder: Path) -> "RunResults":
        if not (folder / "run.json").is_file():
            raise NumleverError(f"{folder} is not a run: it has no run.json. Give a folder that --out named.")
        record = read_json(folder / "run.json")
        check_format(record.get("format_version"), FORMAT_VERSION, folder / "run.json")
        if not (folder / "summary.json").is_file():
            raise NumleverError(
                f"The run in {folder} is not finished: it has no summary.json. Run its command again to go on."
            )
        if record["format_version"] == 1 and not (folder / CHECKSUMS).exists():
            summary, tables = version1.read(folder)
        else:
            names = Checksums.read(folder).verified(folder)
            summary = read_json(folder / "summary.json")
            tables = {Path(name).stem: read_table(folder / name) for name in names if name.startswith("tables/")}
        if fault := next(_faults(record, summary), None):
            raise NumleverError(f"The files of {folder} are not as numlever wrote them: {fault}. {REBUILD}")
        record, summary = upgraded(record, summary)
        return cls(folder, record, summary, tables)


def _faults(record: dict[str, Any], summary: dict[str, Any]) -> Iterator[str]:
    for name, shape in (_RECORD | ({"task": _TASK} if "task" in record else {})).items():
        if not _fits(record, {name: shape}):
            yield f"in run.json, {name!r} is missing or malformed"
    for name, figure in summary.items():
        shape = _FIGURE | {key: kind for key, kind in _OPTIONAL.items() if isinstance(figure, dict) and key in figure}
        if not _fits(figure, shape) or len(figure) > len(shape):
            yield f"in summary.json, {name!r} is malformed"


def _fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(key in value and _fits(value[key], own) for key, own in shape.items())
    if isinstance(shape, list):
        return isinstance(value, list) and bool(value) and all(_fits(each, shape[0]) for each in value)
    return isinstance(value, shape)
