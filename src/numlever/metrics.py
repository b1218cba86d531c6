"""The headline figures of every study, as types. Studies make them, `summary.json` holds them, reports read them.

A figure's stored name is its topic, its subject if it has one, a variant and its field: `steer.pca.random_fixed`.
A field is None where it does not apply.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

# The verdicts on an intervention.
LEVER = "lever"
NO_LEVER = "no lever"
NOT_TESTED = "not tested"
# The verdicts on a figure that is compared with controls.
BEATS_CONTROL = "beats control"
BELOW_CONTROL = "below control"
NOT_CLEAR = "not clear"
TOO_FEW_CASES = "too few cases"


@dataclass(frozen=True)
class Estimate:
    """A figure, its 95% interval and the rows behind it. The value is None where there is nothing to measure."""

    value: float | None
    low: float | None
    high: float | None
    n: int
    setting: Mapping[str, Any] = field(default_factory=dict, compare=False)  # what validation chose
    verdict: str | None = None  # on a figure that is judged; only `methods/verdict.py` gives one
    reason: str | None = None  # why an intervention is no lever, or was not tested
    control: str | None = None  # the name of the control that decided a comparison
    bounds: Sequence[float | None] | None = field(default=None, compare=False)  # its range, if it is no share

    def at(self, **setting: Any) -> "Estimate":
        return replace(self, setting=setting)

    def as_row(self) -> dict[str, Any]:
        return {"value": self.value, "low": self.low, "high": self.high, "n": self.n}

    def as_entry(self) -> dict[str, Any]:
        more: dict[str, Any] = {
            "setting": dict(self.setting),
            "verdict": self.verdict,
            "reason": self.reason,
            "control": self.control,
        }
        more["bounds"] = list(self.bounds or ())
        return self.as_row() | {name: own for name, own in more.items() if own}


UNMEASURED = Estimate(None, None, None, 0)
Summary = Mapping[str, Mapping[str, Any]]  # summary.json


def says_something(entry: Mapping[str, Any]) -> bool:
    """A figure that could not be measured may still have a verdict, with its reason."""
    return entry["value"] is not None or "verdict" in entry


@dataclass(frozen=True)
class Metrics:
    """The figures about one subject: a target, a direction, a variable or a repair method."""

    topic: ClassVar[str]

    def at(self, **setting: Any) -> Self:
        """With that setting on each figure."""
        return type(self)(**{name: own.at(**setting) for name, own in vars(self).items() if own})

    def entries(self, subject: str = "", variant: str = "") -> dict[str, dict[str, Any]]:
        """As `summary.json` holds them."""
        return {
            self._name(subject, variant + name): own.as_entry() for name, own in vars(self).items() if own is not None
        }

    @classmethod
    def read(cls, summary: Summary, subject: str = "", variant: str = "") -> Self:
        """With None for what could not be measured, too, unless it has a verdict."""
        stored = {each.name: summary.get(cls._name(subject, variant + each.name)) for each in fields(cls)}
        return cls(**{name: Estimate(**own) for name, own in stored.items() if own and says_something(own)})

    @classmethod
    def by_subject(cls, summary: Summary) -> Iterator[tuple[str, Self]]:
        """Every subject that has a figure of this kind, measured or not, in the order of the run."""
        names, lead = {each.name for each in fields(cls)}, f"{cls.topic}."
        parts = (name.removeprefix(lead).rpartition(".") for name in summary if name.startswith(lead))
        for subject in dict.fromkeys(subject for subject, _, name in parts if name in names):
            yield subject, cls.read(summary, subject)

    @classmethod
    def _name(cls, subject: str, name: str) -> str:
        return ".".join(filter(None, (cls.topic, subject, name)))
