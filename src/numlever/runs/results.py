"""What a run found: its headline figures and the tables behind them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from numlever.errors import NumleverError
from numlever.runs.files import check_format, read_json, write_json
from numlever.runs.tables import frame, read_table, write_table

# Other spellings that format version 1 allows.
_FIGURE_ALIAS = ("patch.effect", "patch.mean_effect")
_COLUMN_ALIASES = {"clean": "plain", "place": "column", "told_truth": "told_answer"}


@dataclass
class Results:
    folder: Path
    record: dict[str, Any]  # run.json
    summary: dict[str, dict[str, Any]] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    def add_rows(self, name: str, rows: list[dict[str, Any]]) -> None:
        if rows:
            parts = [self.tables[name]] if name in self.tables else []
            self.tables[name] = pd.concat([*parts, frame(rows)], ignore_index=True)

    def save(self) -> None:
        """The summary goes last: it marks the run as finished."""
        for name, table in self.tables.items():
            write_table(self.folder / "tables" / f"{name}.parquet", table)
        write_json(self.folder / "summary.json", self.summary)

    @classmethod
    def load(cls, folder: Path) -> "Results":
        if not (folder / "run.json").is_file():
            raise NumleverError(f"{folder} is not a run: it has no run.json. Give a folder that --out named.")
        record = read_json(folder / "run.json")
        check_format(record.get("format_version"), folder / "run.json")
        if not (folder / "summary.json").is_file():
            raise NumleverError(f"The run in {folder} is not finished. Run its command again to go on.")
        tables = {path.stem: read_table(path) for path in sorted((folder / "tables").glob("*.parquet"))}
        summary = read_json(folder / "summary.json")
        return cls(
            folder,
            record,
            {name.replace(*_FIGURE_ALIAS): figure for name, figure in summary.items()},
            {name: table.rename(columns=_COLUMN_ALIASES) for name, table in tables.items()},
        )
