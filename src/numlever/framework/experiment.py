"""The declaration of an experiment. It imports neither numpy nor torch, so that `--help` is quick."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from numlever.metrics import Metrics
from numlever.settings import RunSettings, Settings

if TYPE_CHECKING:
    from numlever.framework.part import Part
    from numlever.framework.problems import ProblemSource
    from numlever.framework.result import ExperimentResult
    from numlever.methods.work import Work
    from numlever.reporting.view import View


@dataclass(frozen=True)
class Experiment:
    """All that numlever needs to give an experiment its command, function, dry run, seeds, comparison and report.

    Attributes:
        name: The name of its folder under `experiments/`, its command and its function.
        question: One line for `--help`, which also begins the function's docstring.
        settings: Its class of settings, which contains the four groups that `RunSettings` names.
        plan: Where the function from its settings and a `ProblemSource` to its `Part`s is, as ".module:name".
        view: Where its `View` is, in the same form. Reports import it, so its module must not import torch.
        metrics: The classes that declare its entries in `summary.json`.
        details: Further paragraphs for the function's docstring.
        example: The flags of an example, as on the command line.
        takes_donor_for_each_problem: Whether two equal problems count twice if the user lists other donors for them.
        rewords_problems: Whether it asks problems in other wordings, so that a user's wording cannot tell two apart.
        source: Where a function from its settings and the user's list of problems, or None, to a `ProblemSource` and
            remarks on it is, in the form of `plan`. Only an experiment with its own kind of problem has one.
            The function may return None, for the problems of a task.
        after_every_run: Where a function from the `Work` to an `ExperimentResult` or None is, in the form of `plan`.
            It is called at the end of the run of any experiment, for figures that need all of that run's work.
    """

    name: str
    question: str
    settings: type[Settings]
    plan: str
    view: str
    metrics: Sequence[type[Metrics]] = ()
    details: str = ""
    example: str = "--digits 3"
    takes_donor_for_each_problem: bool = False
    rewords_problems: bool = False
    source: str | None = None
    after_every_run: str | None = None

    def own_source(self, settings: RunSettings, given: list[Any] | None) -> "tuple[ProblemSource, list[str]] | None":
        """Returns the problems of an experiment that has a `source`, and a sentence for each kind that is left out."""
        return self._imported(self.source)(settings, given) if self.source else None

    def parts(self, settings: RunSettings, source: "ProblemSource") -> "list[Part]":
        """Returns the parts of a run with these settings. A dry run prices the same parts."""
        return self._imported(self.plan)(settings, source)

    def load_view(self) -> "View":
        """Returns what the experiment adds to the terminal's output, to reports and to comparisons."""
        return self._imported(self.view)

    def closing_result(self, work: "Work") -> "ExperimentResult | None":
        """Returns what the experiment adds at the end of any run, if it adds anything."""
        return self._imported(self.after_every_run)(work) if self.after_every_run else None

    def _imported(self, reference: str) -> Any:
        module, _, name = reference.partition(":")
        return getattr(import_module(module, f"numlever.experiments.{self.name}"), name)
