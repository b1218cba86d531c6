"""What the public functions return."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from numlever.api.reports import draw, why_undrawn
from numlever.experiments.registry import combined_view
from numlever.reporting.findings import findings, in_short, steps
from numlever.runs import RunResults
from numlever.terminal import printable


@dataclass(frozen=True, repr=False)
class Result:
    """Findings in sentences, headline figures, and the tables behind them.

    `folder` and `report` are None for `inspect`, `ask` and a dry run, which write nothing. So is `report`
    where the chart libraries are not installed.
    """

    findings: list[str]
    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    folder: Path | None = None
    report: Path | None = None
    record: dict[str, Any] = field(default_factory=dict)  # run.json
    in_short: list[str] = field(default_factory=list)  # one sentence for each step, and what to try next
    steps: list[str] = field(default_factory=list)  # each step's table and sentence, as a terminal shows them

    @classmethod
    def load(cls, folder: str | Path) -> "Result":
        """A finished run."""
        results = RunResults.load(Path(folder))
        report = results.folder / "report.html"
        view = combined_view()
        short = in_short(results, view)
        if command := view.next_command(results):
            short.append(f"Try next: {command}")
        return cls(
            findings=findings(results, view),
            summary=results.summary,
            tables=results.tables,
            folder=results.folder,
            report=report,
            record=results.record,
            in_short=short,
            steps=list(steps(results, view)),
        )

    @classmethod
    def joining(cls, results: dict[str, "Result"], folder: Path | None) -> "Result":
        """Several runs' results as one: a `run` column in each table, and one report that compares them."""
        names = dict.fromkeys(name for result in results.values() for name in result.tables)
        parts = {
            name: [r.tables[name].assign(run=run) for run, r in results.items() if name in r.tables] for name in names
        }
        folders = [result.folder for result in results.values() if result.folder]
        report, undrawn = folder and folder / "comparison.html", why_undrawn(*folders) if folder else []
        if report:
            report.unlink(missing_ok=True)
            if not undrawn:
                draw(list(map(RunResults.load, folders)), report, compare=True)
        return cls(
            [f"{run}: {finding}" for run, result in results.items() for finding in result.findings],
            {run: result.summary for run, result in results.items()},
            {name: pd.concat(own, ignore_index=True) for name, own in parts.items()},
            folder,
            None if undrawn else report,
            in_short=undrawn,
            steps=[f"{run}: {step}" for run, result in results.items() for step in result.steps],
        )

    def closing(self, said: Sequence[str]) -> list[str]:
        """The lines that end a run, of which these texts were said already."""
        where = f"Report: {self.report}" if self.report else self.folder and f"Results: {self.folder}"
        new = [line for line in self.in_short if not any(text.endswith(line) for text in said)]
        return [*new, *([where] if where else [])]

    def __repr__(self) -> str:
        blocks = [*(self.steps or ["\n".join(self.findings)]), "\n".join(self.closing(self.steps))]
        return printable("\n\n".join(filter(None, blocks)))

    def _repr_html_(self) -> str:
        if self.report and self.report.is_file():
            page = html.escape(self.report.read_text(encoding="utf-8"))
            frame = 'sandbox="allow-scripts allow-downloads" style="width:100%;height:42em;border:0"'
            return f'<iframe title="numlever report" {frame} srcdoc="{page}"></iframe>'
        return f"<pre>{html.escape(repr(self))}</pre>"
