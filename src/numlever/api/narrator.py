"""Says what a run has found, as soon as it is known."""

from collections.abc import Callable
from dataclasses import dataclass, field

from numlever.experiments.registry import combined_view
from numlever.metrics import Estimate
from numlever.reporting.findings import findings, steps
from numlever.runs import RunResults

Say = Callable[[str], None]


@dataclass(frozen=True)
class Narrator:
    """For one run."""

    on_finding: Say | None = None
    on_step: Say | None = None
    lead: str = ""
    said: set[tuple[object, str]] = field(default_factory=set)

    def labelled(self, label: str) -> "Narrator":
        """For one run of several."""
        return Narrator(self.on_finding, self.on_step, f"{label}: ")

    def tell(self, results: RunResults) -> None:
        """Whatever is new in them."""
        for say, write in ((self.on_finding, findings), (self.on_step, steps)):
            for text in write(results, combined_view()) if say else ():
                if say and (write, text) not in self.said:
                    self.said.add((write, text))
                    say(self.lead + text)

    def early(self, accuracy: Estimate) -> None:
        """No step's table has it, as it would be a second accuracy."""
        if self.on_finding:
            interval = f"95% interval {accuracy.low:.1%} to {accuracy.high:.1%}"
            text = f"So far: {accuracy.value:.1%} right on the first {accuracy.n:,} test problems ({interval})."
            self.on_finding(self.lead + text)
