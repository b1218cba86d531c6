"""What a step of an experiment returns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from numlever.engine import Arm
from numlever.metrics import NOT_TESTED, UNMEASURED, Estimate, Metrics

TableRow = dict[str, Any]


@dataclass
class ExperimentResult:
    """What a step has measured or fitted. Two results are joined with `|`.

    Attributes:
        summary: Its entries for summary.json.
        tables: The rows of each table, by the table's name.
        saved: Probes, levers, repairs and codes to save, each under "folder/name".
        shown: The arms that the report's explorer shows, each with a mask of the test rows in which it acts.
        choices: The edits that validation chose, which are tested once every step has chosen.
    """

    summary: dict[str, dict[str, Any]] = field(default_factory=dict)
    tables: dict[str, list[TableRow]] = field(default_factory=dict)
    saved: dict[str, Any] = field(default_factory=dict)
    shown: dict[str, tuple[Arm, np.ndarray | None]] = field(default_factory=dict)
    choices: list["Choice"] = field(default_factory=list)

    def put(self, figures: Metrics, subject: str = "", variant: str = "") -> None:
        """Adds estimates to the summary. `subject` and `variant` go into their names, as in `Metrics.entries`."""
        self.summary |= figures.entries(subject, variant)

    def add(self, table: str, rows: Iterable[TableRow]) -> None:
        """Appends rows to a table, which is made if it is new."""
        self.tables.setdefault(table, []).extend(rows)

    def note(self, topic: str, text: str) -> None:
        """Adds a sentence that a reader of a topic's figures must know."""
        self.add("notes", [{"topic": topic, "text": text}])

    def unmeasured(self, topic: str, text: str, kind: type[Metrics], names: Sequence[str], subject: str = "") -> None:
        """Notes that some metrics could not be measured, and leaves them null. `text` has the reason after a colon."""
        self.note(topic, text)
        estimates = dict.fromkeys(names, UNMEASURED)
        if "steerable" in estimates:
            reason = text.partition(": ")[2].rstrip(".")
            estimates["steerable"] = replace(UNMEASURED, verdict=NOT_TESTED, reason=reason)
        self.put(kind(**estimates), subject)

    def __or__(self, other: "ExperimentResult") -> "ExperimentResult":
        joined = ExperimentResult()
        joined |= self
        joined |= other
        return joined

    def __ior__(self, other: "ExperimentResult") -> Self:
        self.summary |= other.summary
        self.saved |= other.saved
        self.shown |= other.shown
        self.choices += other.choices
        for table, rows in other.tables.items():
            self.add(table, rows)
        return self


class Choice(NamedTuple):
    """The arms that a step chose on the validation problems. All steps' arms go through the test problems together."""

    arms: list[Arm]
    test: Callable[[], ExperimentResult]  # This scores the arms, once they have run on the test problems.
    saved: Mapping[str, Any] = {}  # These are saved before the test, so that a crash in it loses no long fit.

    def as_result(self) -> ExperimentResult:
        """Returns the result with which a step hands this choice to its part."""
        return ExperimentResult(saved=dict(self.saved), choices=[self])


def estimate_rows(estimates: Mapping[str, Estimate] | Metrics, **keys: Any) -> list[TableRow]:
    """Returns a table row for each estimate. Every row begins with the columns in `keys`."""
    by_metric = estimates if isinstance(estimates, Mapping) else vars(estimates)
    return [{**keys, "metric": metric, **estimate.as_row()} for metric, estimate in by_metric.items() if estimate]
