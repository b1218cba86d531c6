"""What the public functions return."""

import html
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from numlever.reporting.findings import findings
from numlever.runs import Results
from numlever.terminal import printable


@dataclass(frozen=True, repr=False)
class Result:
    """Findings in sentences, headline figures, and the tables behind them.

    `folder` and `report` are None for `inspect` and for a dry run, which write nothing.
    """

    findings: list[str]
    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    folder: Path | None = None
    report: Path | None = None
    record: dict[str, Any] = field(default_factory=dict)  # run.json

    @classmethod
    def load(cls, folder: str | Path) -> "Result":
        """A finished run."""
        results = Results.load(Path(folder))
        report = results.folder / "report.html"
        return cls(findings(results), results.summary, results.tables, results.folder, report, results.record)

    def __repr__(self) -> str:
        lines = [*self.findings, *([f"Report: {self.report}"] if self.report else [])]
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        if self.report and self.report.is_file():
            page = html.escape(self.report.read_text(encoding="utf-8"))
            frame = 'sandbox="allow-scripts allow-downloads" style="width:100%;height:42em;border:0"'
            return f'<iframe title="numlever report" {frame} srcdoc="{page}"></iframe>'
        return f"<pre>{html.escape(repr(self))}</pre>"
