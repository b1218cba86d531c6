"""Says what a run has found, as soon as it is known."""

from collections.abc import Callable
from dataclasses import dataclass, field

from numlever.experiments.registry import combined_view
from numlever.metrics import Estimate
from numlever.reporting.findings import findings, steps
from numlever.runs import RunResults

TextCallback = Callable[[str], None]


@dataclass(frozen=True)
class Narrator:
    """Passes one run's findings and tables to the user's callbacks, each of them once."""

    on_finding: TextCallback | None = None
    on_step: TextCallback | None = None
    prefix: str = ""
    passed_on: set[tuple[object, str]] = field(default_factory=set)

    def labelled(self, label: str) -> "Narrator":
        """Returns a narrator for one run of a series, which puts the run's label before each text."""
        return Narrator(self.on_finding, self.on_step, f"{label}: ")

    def tell(self, results: RunResults) -> None:
        """Passes on each finding and table of the results that has not been passed on yet."""
        for callback, texts_of in ((self.on_finding, findings), (self.on_step, steps)):
            if callback is None:
                continue
            for text in texts_of(results, combined_view()):
                if (texts_of, text) not in self.passed_on:
                    self.passed_on.add((texts_of, text))
                    callback(self.prefix + text)

    def early(self, accuracy: Estimate) -> None:
        """Passes on the accuracy over the first test problems. It stands in no table, which has the final one."""
        if self.on_finding:
            interval = f"95% interval {accuracy.low:.1%} to {accuracy.high:.1%}"
            text = f"So far: {accuracy.value:.1%} right on the first {accuracy.n:,} test problems ({interval})."
            self.on_finding(self.prefix + text)
