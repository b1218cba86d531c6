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
    summary: dict[str, dict[str, Any]] = field(default_factory=dict)
    tables: dict[str, list[TableRow]] = field(default_factory=dict)
    saved: dict[str, Any] = field(default_factory=dict)  # probes, levers and repairs, by folder and name
    shown: dict[str, tuple[Arm, np.ndarray | None]] = field(default_factory=dict)  # for the explorer; see `explore`
    choices: list["Choice"] = field(default_factory=list)  # These are tested once every step has chosen.

    def put(self, figures: Metrics, subject: str = "", variant: str = "") -> None:
        self.summary |= figures.entries(subject, variant)

    def add(self, table: str, rows: Iterable[TableRow]) -> None:
        self.tables.setdefault(table, []).extend(rows)

    def note(self, topic: str, text: str) -> None:
        """Something that a reader of the figures must know."""
        self.add("notes", [{"topic": topic, "text": text}])

    def unmeasured(self, topic: str, text: str, kind: type[Metrics], names: Sequence[str], subject: str = "") -> None:
        """Says what could not be measured and why, and leaves those headline figures null."""
        self.note(topic, text)
        untested = replace(UNMEASURED, verdict=NOT_TESTED, reason=text.partition(": ")[2].rstrip("."))
        self.put(kind(**{name: untested if name == "steerable" else UNMEASURED for name in names}), subject)

    def __or__(self, other: "ExperimentResult") -> "ExperimentResult":
        both = ExperimentResult()
        both |= self
        both |= other
        return both

    def __ior__(self, other: "ExperimentResult") -> Self:
        self.summary |= other.summary
        self.saved |= other.saved
        self.shown |= other.shown
        self.choices += other.choices
        for table, rows in other.tables.items():
            self.add(table, rows)
        return self


class Choice(NamedTuple):
    """What validation chose. The `arms` of a run's choices go through the test problems in one pass."""

    arms: list[Arm]
    test: Callable[[], ExperimentResult]
    saved: Mapping[str, Any] = {}  # before the test, so that a long fit is not lost with it

    def as_result(self) -> ExperimentResult:
        """Returns the result with which a step hands this choice to its part."""
        return ExperimentResult(saved=dict(self.saved), choices=[self])


def estimate_rows(estimates: Mapping[str, Estimate] | Metrics, **keys: Any) -> list[TableRow]:
    """Tidy rows, one for each metric."""
    own = estimates if isinstance(estimates, Mapping) else vars(estimates)
    return [{**keys, "metric": metric, **estimate.as_row()} for metric, estimate in own.items() if estimate]
