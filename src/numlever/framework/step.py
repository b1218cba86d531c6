"""The unit of an experiment's computation, and what it is given to work with."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult
from numlever.methods.clean_run import CleanRun
from numlever.methods.dataset import Dataset
from numlever.methods.sweep import Sweep
from numlever.methods.work import Work
from numlever.model import Model
from numlever.tasks.prompts.prompt import MAY_LACK


@dataclass(frozen=True)
class StepContext:
    """What the steps of one part share: the model's work, the problems, the clean run and two sweeps."""

    work: Work
    data: Dataset
    layers: Sequence[Any]  # Block numbers, or the sites inside those blocks if the part names a site.
    clean_run_if_any: CleanRun | None
    search_rows: int | None
    test_rows: int | None
    # The summary and the saved files of the run's earlier steps. It has none of their tables.
    earlier: ExperimentResult = field(default_factory=ExperimentResult)

    @property
    def clean_run(self) -> CleanRun:
        """The unedited model's answers and activations, for a step that sets `needs_clean_run`."""
        assert self.clean_run_if_any is not None, "A step that uses the clean run must set needs_clean_run."
        return self.clean_run_if_any

    @cached_property
    def validation(self) -> Sweep:
        """Runs arms (sets of edits that act together) on the validation problems."""
        return Sweep(self.work, self.data, "val", self.search_rows)

    @cached_property
    def test(self) -> Sweep:
        """Runs arms on the test problems."""
        return Sweep(self.work, self.data, "test", self.test_rows)


class Step(ABC):
    """One computation on a set of problems. A step must define `run` and `costs`, and may override the rest."""

    command: ClassVar[str]  # The experiment that it belongs to.
    topic: ClassVar[str]  # The report's section under which its notes stand.
    title: ClassVar[str]  # Its name at the beginning of a sentence.

    needs_clean_run: ClassVar[bool] = False
    needs_clean_test_answers: ClassVar[bool] = True  # If False, the clean run may leave the test problems out.
    is_evaluation: ClassVar[bool] = False  # Whether it only scores the clean run's answers.
    generates: ClassVar[bool] = True  # Whether the model's context must have room for a whole answer.

    @abstractmethod
    def run(self, context: StepContext) -> ExperimentResult:
        """Returns the step's metrics, tables and files, or the choices that are still to be tested."""

    @abstractmethod
    def costs(self, prices: Prices) -> Iterable[Cost]:
        """Returns the lines that a dry run prints for this step."""

    def clean_positions(self, data: Dataset) -> list[str]:
        """Returns the positions at which the clean run is to keep activations for this step."""
        return []

    def samples(self, problems: Sequence[Any]) -> dict[str, set[Hashable]]:
        """Returns what its intervals take for a random sample, so that a series can tell how much its seeds share.

        Each key is the beginning of the names of the figures that rest on that sample.
        """
        return {f"{self.command}.": {inputs_of(problem) for problem in problems if problem.split == "test"}}

    def required_positions(self, data: Dataset) -> list[str]:
        """Returns the positions that every prompt must have."""
        return [position for position in self.clean_positions(data) if not position.startswith(MAY_LACK)]

    def teacher_forces(self, data: Dataset) -> bool:
        """Returns whether the step takes the answer to follow the prompt at once."""
        return True

    def check(self, hf: Any, data: Dataset, layers: Sequence[int]) -> None:  # noqa: B027
        """Refuses a mistake that shows before any work. `hf` may be a model without weights."""

    def check_weights(self, model: Model) -> None:  # noqa: B027
        """Refuses a mistake that shows only once the weights are loaded."""

    def recorded_settings(self) -> dict[str, Any]:
        """Returns the entries that run.json has in place of, or beside, the settings as the user gave them."""
        return {}

    def recorded_hashes(self) -> dict[str, str]:
        """Returns a hash of each kind of data that the user gave this step, which tells this run from others."""
        return {}

    def user_functions(self) -> dict[str, Any]:
        """Returns the user's functions that this step calls, by their role."""
        return {}


def inputs_of(problem: Any) -> Hashable:
    """Returns what tells a problem from the others of its task, whatever its split."""
    return *problem.inputs.items(), problem.question
