"""A run's estimates and tables, with what a report has to know about its task."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from numlever.metrics import Summary, says_something
from numlever.runs import RunResults

# For each prefix that results are stored under, these are the words that begin their titles and sentences.
_LEADS = {"": "", "sub.": "Subtraction: "}


@dataclass(frozen=True)
class ReportedRun:
    """The results of a run, or those on the subtraction problems that a full study adds.

    Attributes:
        prefix: What the results' names begin with on disk: nothing, or "sub." for the subtraction problems.
        record: The contents of run.json.
        summary: The estimates that have a value or a verdict, by their names without the prefix.
        tables: The tables, by their names without the prefix.
    """

    prefix: str
    record: Mapping[str, Any]
    summary: Summary
    tables: dict[str, pd.DataFrame]

    @classmethod
    def of(cls, results: RunResults, prefix: str = "") -> "ReportedRun":
        """Returns the results that are stored under the prefix."""
        measured = {name: estimate for name, estimate in results.summary.items() if says_something(estimate)}
        return cls(prefix, results.record, _under(prefix, measured), _under(prefix, results.tables))

    @property
    def lead(self) -> str:
        """The words that begin each title and sentence on these results, such as "Subtraction: "."""
        return _LEADS[self.prefix]

    @property
    def task(self) -> str:
        """The task's name."""
        return self.record["task"]["name"]

    @property
    def is_arithmetic(self) -> bool:
        """Whether the problems are calculations with two operands."""
        return self.task == "arithmetic"

    @property
    def draws_by_length(self) -> bool:
        """Whether the settings `op` and `digits` describe the problems. A run of any other task ignores `op`."""
        return self.is_arithmetic

    @property
    def input_noun(self) -> str:
        """What a sentence calls one of the task's inputs."""
        return "operand" if self.is_arithmetic else "input"

    @property
    def inputs(self) -> list[str]:
        """The names of the task's inputs. For arithmetic these are the operands, without the operation."""
        return ["a", "b"] if self.is_arithmetic else self.record["task"]["inputs"]

    def lengths(self, command: str) -> list[int]:
        """Returns the numbers of digits in the problems that the named experiment ran on."""
        for part in self.record["parts"]:
            if command in part["steps"] and part["prefix"] == self.prefix:
                return part["digits"]
        return self.record["problems"]["digits"]

    @property
    def has_lengths(self) -> bool:
        """Whether an input is an integer, whose digits can be counted."""
        return any(self.record["problems"]["digits"])

    def holds_words(self, table: str, column: str) -> bool:
        """Returns whether the run has the table, and the column holds words instead of numbers."""
        return table in self.tables and any(isinstance(cell, str) for cell in self.tables[table][column].head(1))

    def notes(self, topic: str | None = None) -> list[str]:
        """Returns the run's notes on one topic, or all of them, without repeats."""
        rows = self.tables["notes"].itertuples() if "notes" in self.tables else ()
        return list(dict.fromkeys(row.text for row in rows if topic in (None, row.topic)))


def reported_runs(results: RunResults) -> Iterator[ReportedRun]:
    """Yields the run's main results, and then those on subtraction, which are empty unless it is a full study."""
    return (ReportedRun.of(results, prefix) for prefix in _LEADS)


def _under(prefix: str, by_name: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the entries whose names begin with the prefix, with the prefix removed."""
    return {name.removeprefix(prefix): value for name, value in by_name.items() if name.startswith(prefix)}
