"""What a step of a run has to say: for the terminal, the report and a paper alike. Nothing here needs a library
that draws."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from numlever.metrics import LEVER, NO_LEVER, NOT_TESTED, Estimate
from numlever.reporting.charts import Chart
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.words import layers, listed, rough, value_of

NO_VERDICT = "no verdict"
COLUMNS = ("", "figure (95%)", "n", "control", "verdict")


@dataclass(frozen=True)
class VerdictRow:
    """One line of the table of verdicts."""

    what: str  # without the layer, so that runs can stand side by side
    figure: Estimate
    control: Estimate | None = None
    against: str = ""  # what the control is, in a word or two
    verdict: str = ""
    form: str = "%"  # for a share; or a format, such as ".2f"
    minor: bool = False  # left out of the report's first screen
    at: str = ""  # a position, where that was chosen too
    control_form: str = ""  # where it is not the figure's

    def text(self, value: float | None, form: str = "") -> str:
        if value is None:
            return ""
        form = form or (".4f" if self.form.endswith("f") and 0.9995 <= value_of(self.figure) < 1 else self.form)
        return (rough(value) if form == "%" else format(value, f"z{form}")).replace("-", "−")

    @property
    def place(self) -> str:
        """What validation chose, or what a count is out of."""
        if "of" in self.figure.setting:
            return f"out of {self.figure.setting['of']:,}"
        return layers(self.figure) + (self.at and f" at {self.at}") if "layer" in self.figure.setting else ""

    @property
    def value(self) -> str:
        return self.text(self.figure.value)

    @property
    def interval(self) -> str:
        low, high = (self.text(end).removesuffix("%") for end in (self.figure.low, self.figure.high))
        return f"({low}{' to ' if low.startswith('−') else '–'}{high})" if low and high else ""

    @property
    def count(self) -> str:
        return f"{self.figure.n:,}" if self.figure.n else ""

    @property
    def rival(self) -> str:
        return f"{self.text(self.control.value, self.control_form)} {self.against}".strip() if self.control else ""

    @property
    def cells(self) -> tuple[str, ...]:
        """Under `COLUMNS`."""
        what = ", ".join(filter(None, (self.what, self.place)))
        return what, f"{self.value} {self.interval}".strip(), self.count, self.rival, self.verdict


@dataclass(frozen=True)
class Conclusion:
    sentence: str  # one, and plain
    rows: Sequence[VerdictRow] = ()
    story: str = ""  # a few more, for under the chart, and for the terminal if the run is of this step alone


@dataclass(frozen=True)
class Topic:
    """Each function gives nothing for a run that lacks the step."""

    name: str  # the step's notes are stored under it
    title: str  # a word or two, for the contents
    question: str
    answer: Callable[[ReportedRun], Conclusion | None]
    findings: Callable[[ReportedRun], Iterable[str]] = lambda run: ()  # every figure in sentences, with its interval
    figures: Callable[[ReportedRun], Iterable[Chart]] = lambda run: ()  # the first is shown, and the rest are folded
    terms: Mapping[str, str] = field(default_factory=dict)  # beside those of `glossary.py`
    cover: Callable[[ReportedRun], Chart | None] = lambda part: None  # a picture for the report's first screen
    order: int = 1000  # Topics with a lower number come earlier in a report.


@dataclass(frozen=True)
class Section:
    """What a topic came to in one run."""

    title: str
    question: str
    answer: Conclusion | None
    figures: Sequence[Chart]
    findings: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def rows(self) -> Sequence[VerdictRow]:
        return self.answer.rows if self.answer else ()


def versus(what: str, figure: Estimate, controls: Mapping[str, Estimate | None], form: str = "%") -> VerdictRow:
    """Returns a figure's row, with the verdict that its study gave it and the control that decided that verdict.

    A figure that was stored without a verdict shows none, and stands beside the highest of its controls.
    """
    measured = {name: control for name, control in controls.items() if control}
    highest = max(measured, key=lambda name: value_of(measured[name]), default="")
    name = figure.control if figure.control in measured else highest
    return VerdictRow(what, figure, measured.get(name), name, figure.verdict or NO_VERDICT, form)


def judged(what: str, figure: Estimate, control: Estimate | None, against: str = "random") -> VerdictRow:
    """An edit, with the verdict that its study gave it."""
    told = (
        " (oracle)" if figure.setting.get("oracle") else " (told the answer)" * bool(figure.setting.get("told_answer"))
    )
    return VerdictRow(what + told, figure, control, against, figure.verdict or NO_VERDICT)


def standing(edits: Sequence[tuple[str, VerdictRow]], begins: bool = True) -> str:
    """A sentence, or the end of one, on which of these edits are levers, each under its title."""
    levers = {title: row.figure for title, row in edits if row.verdict == LEVER}
    refuted = {title: row.figure for title, row in edits if row.verdict == NO_LEVER}
    untested = {
        title: row.figure for title, row in edits if row.figure.reason and row.verdict in (NOT_TESTED, NO_VERDICT)
    }
    places = [
        f"{title} ({layers(own)}{', the oracle' * bool(own.setting.get('oracle'))})" for title, own in levers.items()
    ]
    clauses = [f"{listed(places)} {'are levers' if len(places) > 1 else 'is a lever'}"] if levers else []
    clauses += [f"no lever was found in {listed(refuted, 'or')}"] if refuted else []
    if untested:
        reason, *others = {own.reason for own in untested.values()}
        clauses.append(f"there is no verdict on {listed(untested, 'or')}{'' if others else f', as {reason}'}")
    text = "; ".join(clauses) or "these edits have one control each, which gives no verdict"
    is_name = bool(levers) and not text.startswith(("the ", "an "))  # a name keeps its case
    return f"{text if is_name or not begins else text[0].upper() + text[1:]}."
