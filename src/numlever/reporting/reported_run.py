"""A run's figures and tables, with what the wording has to know about its task."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from numlever.metrics import Summary, says_something
from numlever.runs import RunResults

_LEADS = {"": "", "sub.": "Subtraction: "}
_ANSWER_COLUMNS = {"answers": "answer", "patch_answers": "donor", "fixing_answers": "answer"}


@dataclass(frozen=True)
class ReportedRun:
    """A run, or the subtraction that a full study adds. Its names lack the prefix that they are stored under."""

    prefix: str
    record: Mapping[str, Any]
    summary: Summary  # only what has a value or a verdict
    tables: dict[str, pd.DataFrame]

    @classmethod
    def of(cls, results: RunResults, prefix: str = "") -> "ReportedRun":
        measured = {name: figure for name, figure in results.summary.items() if says_something(figure)}
        return cls(prefix, results.record, _under(prefix, measured), _under(prefix, results.tables))

    @property
    def lead(self) -> str:
        return _LEADS[self.prefix]

    @property
    def task(self) -> str:
        return self.record["task"]["name"]

    @property
    def is_arithmetic(self) -> bool:
        return self.task == "arithmetic"

    @property
    def inputs(self) -> list[str]:
        return ["a", "b"] if self.is_arithmetic else self.record["task"]["inputs"]

    def lengths(self, command: str) -> list[int]:
        """Of a step's problems, in digits."""
        own = (each for each in self.record["parts"] if command in each["steps"] and each["prefix"] == self.prefix)
        return next(own, self.record["problems"])["digits"]

    @property
    def has_lengths(self) -> bool:
        """Whether an input is an integer, whose digits can be counted."""
        return any(self.record["problems"]["digits"])

    @property
    def has_words(self) -> bool:
        """Whether the answers are words, which have no size."""
        columns = (self.tables[name][column] for name, column in _ANSWER_COLUMNS.items() if name in self.tables)
        return any(isinstance(answer, str) for column in columns for answer in column.head(1))

    def notes(self, topic: str | None = None) -> list[str]:
        """Those of one topic, or all."""
        rows = self.tables["notes"].itertuples() if "notes" in self.tables else ()
        return list(dict.fromkeys(row.text for row in rows if topic in (None, row.topic)))


def reported_runs(results: RunResults) -> Iterator[ReportedRun]:
    return (ReportedRun.of(results, prefix) for prefix in _LEADS)


def _under(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): each for name, each in named.items() if name.startswith(prefix)}
