"""The numbers in `summary.json`: an `Estimate` is one measurement, and a `Metric` declares what kind of number it is.

A stored name joins a topic, a subject if there is one, a variant and a metric, as in `steer.pca.random_fixed`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    """A measured value with its 95% interval.

    Attributes:
        value: The value, or None where there is nothing to measure.
        low: The lower end of the interval, if there is one.
        high: The upper end of the interval, if there is one.
        n: The number of cases behind the value.
        setting: What validation chose, such as the layer.
        verdict: The verdict, if the figure is judged. Only `methods/verdict.py` gives one.
        reason: Why an intervention is no lever, or was not tested.
        control: The name of the control that decided a comparison.
        bounds: The range of possible values, if the statistic is not a share.
    """

    value: float | None
    low: float | None
    high: float | None
    n: int
    setting: Mapping[str, Any] = field(default_factory=dict, compare=False)
    verdict: str | None = None
    reason: str | None = None
    control: str | None = None
    bounds: Sequence[float | None] | None = field(default=None, compare=False)

    def at(self, **setting: Any) -> "Estimate":
        """Returns a copy that records the setting at which it was measured."""
        return replace(self, setting=setting)

    def as_row(self) -> dict[str, Any]:
        """Returns the four columns that an estimate has in a table."""
        return {"value": self.value, "low": self.low, "high": self.high, "n": self.n}

    def as_entry(self) -> dict[str, Any]:
        """Returns the estimate as `summary.json` stores it, without the optional fields that are empty."""
        optional: dict[str, Any] = {
            "setting": dict(self.setting),
            "verdict": self.verdict,
            "reason": self.reason,
            "control": self.control,
            "bounds": list(self.bounds or ()),
        }
        return self.as_row() | {name: value for name, value in optional.items() if value}


UNMEASURED = Estimate(None, None, None, 0)
Summary = Mapping[str, Mapping[str, Any]]  # These are the contents of summary.json.


def says_something(entry: Mapping[str, Any]) -> bool:
    """Returns whether a stored entry has a value, or at least a verdict that says why it has none."""
    return entry["value"] is not None or "verdict" in entry


Bounds = tuple[float | None, float | None]  # The lowest and the highest possible value. None is no limit.
ZERO_TO_ONE: Bounds = (0, 1)
MINUS_ONE_TO_ONE: Bounds = (-1, 1)
AT_MOST_ONE: Bounds = (None, 1)
NOT_NEGATIVE: Bounds = (0, None)
ANY_NUMBER: Bounds = (None, None)


@dataclass(frozen=True)
class Metric:
    """What is known of a metric before it is measured.

    Attributes:
        bounds: The range of its values, which no interval over seeds leaves. An estimate with `bounds` of its own
            overrides it, for a metric that is a share for some subjects and not for others.
        headline: Whether it stands in the short table that compares seeds or templates.
    """

    bounds: Bounds
    headline: bool = False


def declare(bounds: Bounds, *, headline: bool = False) -> Any:
    """Returns a field of a `Metrics` class. It holds an `Estimate`, or None where the metric does not apply."""
    return field(default=None, metadata={"metric": Metric(bounds, headline)})


@dataclass(frozen=True)
class Metrics:
    """The base of the classes that hold the estimates about one subject, such as a probe's target or a direction."""

    topic: ClassVar[str]  # This begins each stored name.
    variants: ClassVar[tuple[str, ...]] = ()  # The prefixes under which the metrics are also stored, as for a control.

    @classmethod
    def has_headlines(cls, subject: str, variant: str) -> bool:
        """Returns whether the headline metrics count as headlines for this subject and variant."""
        return not variant

    @classmethod
    def declaration_of(cls, stored_name: str) -> Metric | None:
        """Returns the declaration behind a name in `summary.json`, or None if the name is not one of this class."""
        if not stored_name.startswith(f"{cls.topic}."):
            return None
        subject, _, last_word = stored_name.removeprefix(f"{cls.topic}.").rpartition(".")
        for variant in ("", *cls.variants):
            for member in fields(cls):
                if variant + member.name == last_word:
                    declared = member.metadata["metric"]
                    return replace(declared, headline=declared.headline and cls.has_headlines(subject, variant))
        return None

    def at(self, **setting: Any) -> Self:
        """Returns a copy in which every estimate records the setting at which it was measured."""
        return type(self)(**{name: estimate.at(**setting) for name, estimate in vars(self).items() if estimate})

    def entries(self, subject: str = "", variant: str = "") -> dict[str, dict[str, Any]]:
        """Returns the estimates by their stored names, as `summary.json` holds them."""
        return {
            self._name(subject, variant + name): estimate.as_entry()
            for name, estimate in vars(self).items()
            if estimate is not None
        }

    @classmethod
    def read(cls, summary: Summary, subject: str = "", variant: str = "") -> Self:
        """Reads one subject's estimates from a summary. One that has neither a value nor a verdict becomes None."""
        stored = {member.name: summary.get(cls._name(subject, variant + member.name)) for member in fields(cls)}
        return cls(**{name: Estimate(**entry) for name, entry in stored.items() if entry and says_something(entry)})

    @classmethod
    def by_subject(cls, summary: Summary) -> Iterator[tuple[str, Self]]:
        """Yields each subject that has an entry of this class, measured or not, with its estimates, in stored order."""
        metric_names = {member.name for member in fields(cls)}
        prefix = f"{cls.topic}."
        split_names = (name.removeprefix(prefix).rpartition(".") for name in summary if name.startswith(prefix))
        for subject in dict.fromkeys(subject for subject, _, metric in split_names if metric in metric_names):
            yield subject, cls.read(summary, subject)

    @classmethod
    def _name(cls, subject: str, name: str) -> str:
        return ".".join(filter(None, (cls.topic, subject, name)))


def find_metric(stored_name: str, classes: Iterable[type[Metrics]]) -> Metric | None:
    """Returns the declaration behind a name in `summary.json`. The class with the longest topic is asked first."""
    for metrics_class in sorted(classes, key=lambda metrics_class: -len(metrics_class.topic)):
        if declared := metrics_class.declaration_of(stored_name):
            return declared
    return None
