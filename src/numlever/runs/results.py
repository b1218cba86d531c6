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
from numlever.runs.upgrade import early_circuit_procedures, upgraded, upgraded_tables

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
_OPTIONAL_IN_FIGURE = {"setting": dict, "verdict": str, "reason": str, "control": str, "bounds": list}
_FIGURE = {"value": int | float | None, "low": int | float | None, "high": int | float | None, "n": int}


@dataclass
class RunResults:
    """The contents of a run folder, in memory. Reports are drawn from this alone."""

    folder: Path
    record: dict[str, Any]  # The contents of run.json.
    summary: dict[str, dict[str, Any]] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    fitted: set[str] = field(default_factory=set)  # The paths of the fitted files that this process has saved.

    def add_rows(self, name: str, rows: list[dict[str, Any]]) -> None:
        """Appends rows to a table, which is made if it is new."""
        if rows:
            earlier = [self.tables[name]] if name in self.tables else []
            self.tables[name] = pd.concat([*earlier, frame(rows)], ignore_index=True)

    def add_fitted(self, name: str, fitted: Any) -> None:
        """Saves a probe, lever, repair or code at once, at a path inside the folder.

        If that changes the file, any earlier summary no longer describes the folder, which then counts as unfinished.
        """
        path = self.folder / name
        earlier = path.read_bytes() if path.is_file() else None
        fitted.save(path)
        if earlier not in (None, path.read_bytes()):
            (self.folder / "summary.json").unlink(missing_ok=True)
        self.fitted.add(name)

    def save(self) -> None:
        """Writes the tables, the record and the checksums, and last the summary, which marks the run as finished."""
        folder = self.folder
        tables = {f"tables/{name}.parquet": table for name, table in self.tables.items()}
        (folder / "summary.json").unlink(missing_ok=True)
        stale_files = set(Checksums.read_if_sound(folder).files) - {"run.json", *tables, *self.fitted}
        for name in stale_files:
            (folder / name).unlink(missing_ok=True)
        for name, table in tables.items():
            write_table(folder / name, table)
        write_json(folder / "run.json", self.record)
        Checksums.write(folder, self.record["identity"], ["run.json", *tables, *self.fitted], as_json(self.summary))
        write_json(folder / "summary.json", self.summary)

    @classmethod
    def load(cls, folder: Path) -> "RunResults":
        """Returns a finished run, in today's format. Refuses one that is unfinished or damaged."""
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
        return cls(folder, record | early_circuit_procedures(tables), summary, upgraded_tables(tables))


def _faults(record: dict[str, Any], summary: dict[str, Any]) -> Iterator[str]:
    """Yields a phrase for each entry of run.json or summary.json that lacks the shape that reports need."""
    record_shape = _RECORD | {"task": _TASK} if "task" in record else _RECORD
    for name, shape in record_shape.items():
        if not _fits(record, {name: shape}):
            yield f"in run.json, {name!r} is missing or malformed"
    for name, figure in summary.items():
        if not _is_figure(figure):
            yield f"in summary.json, {name!r} is malformed"


def _is_figure(figure: Any) -> bool:
    """Returns whether an entry of summary.json has all the keys that it needs, and no unknown one."""
    if not isinstance(figure, dict):
        return False
    shape = _FIGURE | {key: kind for key, kind in _OPTIONAL_IN_FIGURE.items() if key in figure}
    return _fits(figure, shape) and len(figure) == len(shape)


def _fits(value: Any, shape: Any) -> bool:
    """Returns whether a JSON value has a shape, which is a type, or a dict or list of shapes."""
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(key in value and _fits(value[key], shape[key]) for key in shape)
    if isinstance(shape, list):
        return isinstance(value, list) and bool(value) and all(_fits(item, shape[0]) for item in value)
    return isinstance(value, shape)
