"""The steps that share one set of problems, and the order in which they run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numlever.engine.sites import check_layers
from numlever.framework.costs import Cost, Machine, Prices
from numlever.framework.explorer_tables import explore
from numlever.framework.replies import answered_elsewhere
from numlever.framework.result import Choice, ExperimentResult
from numlever.framework.step import Step, StepContext
from numlever.methods.clean_run import run_clean
from numlever.methods.dataset import Dataset
from numlever.methods.work import Work
from numlever.metrics import Estimate
from numlever.settings import PromptSettings
from numlever.tasks import Task
from numlever.tasks.prompts.prompt import MAY_LACK


@dataclass(frozen=True)
class Part:
    """Steps on one set of problems. They share one clean run, and their chosen edits share one test pass."""

    problems: Sequence[Any]
    steps: Sequence[Step]
    layers: Sequence[int] | None = None  # None stands for all the model's layers.
    site: str | None = None  # The part of each block that is read in place of its output.
    stride: int = 1  # Only every so many layers are used.
    search_rows: int | None = None
    test_rows: int | None = None
    prefix: str = ""  # This begins the names of its tables and figures, where a study repeats a step.
    notes: Sequence[tuple[str, str]] = ()  # Each is a topic and a text.
    # A part whose task or wording is not the run's own has these.
    task: Task | None = None
    prompt: PromptSettings | None = None
    task_name: str = ""  # In a run that compares tasks, this names the part's task.

    @property
    def needs_clean_run(self) -> bool:
        """Whether the unedited model answers the problems before any step runs."""
        return any(step.needs_clean_run for step in self.steps)

    @property
    def generates(self) -> bool:
        """Whether any step has the model write whole answers."""
        return any(step.generates for step in self.steps)

    @property
    def _needs_clean_test_answers(self) -> bool:
        return any(step.needs_clean_run and step.needs_clean_test_answers for step in self.steps)

    def clean_positions(self, data: Dataset) -> list[str]:
        """Returns the positions at which the clean run keeps activations."""
        return list(dict.fromkeys(position for step in self.steps for position in step.clean_positions(data)))

    def teacher_forces(self, data: Dataset) -> bool:
        """Returns whether any step takes the answer to follow the prompt at once."""
        return any(step.teacher_forces(data) for step in self.steps)

    def check(self, hf: Any, data: Dataset) -> None:
        """Refuses mistakes in layers, positions and the steps' settings, before any work."""
        n_layers = hf.config.get_text_config(decoder=True).num_hidden_layers
        check_layers(self.layers or (), n_layers)
        problem_by_shape = {(len(str(problem)), len(problem.question or "")): problem for problem in self.problems}
        sample = data.of(list(problem_by_shape.values()))
        for step in self.steps:
            for position in step.required_positions(sample):
                # Problems of one shape may still have answers of different lengths.
                for prompt in data.prompts if position.startswith(MAY_LACK) else sample.prompts:
                    prompt.index(position)
            step.check(hf, data, self.layers or range(n_layers))

    def run(
        self,
        work: Work,
        data: Dataset,
        on_early_accuracy: Callable[[Estimate], None],
        explores: bool,
        earlier: ExperimentResult,
    ) -> Iterator[ExperimentResult]:
        """Yields each step's results as soon as they are known.

        `explores` asks for the explorer's tables too, and `earlier` has the figures and files of the parts before.
        """
        layers = work.model.parts.across(self.site, self.layers)[:: self.stride]
        clean_run = None
        if self.needs_clean_run:
            positions = self.clean_positions(data)
            with_test = self._needs_clean_test_answers
            clean_run = run_clean(work, data, positions, layers, with_test=with_test, early=on_early_accuracy)
        context = StepContext(work, data, layers, clean_run, self.search_rows, self.test_rows, earlier)

        yield from (step.run(context) for step in self.steps if step.is_evaluation)
        if clean_run and self.teacher_forces(data):
            yield answered_elsewhere(work, data)
        choices: list[Choice] = []
        for step in self.steps:
            if not step.is_evaluation:
                result = step.run(context)
                choices += result.choices
                yield result
        if choices:
            yield from _test_choices(context, choices, explores)

    def costs(self, machine: Machine, data: Dataset) -> list[Cost]:
        """Returns the lines that a dry run prints for this part."""
        n_layers = len(self.layers or range(machine.n_layers)) // self.stride
        prices = Prices(machine, data, n_layers, self.search_rows, self.test_rows, self.needs_clean_run)
        costs = []
        if self.needs_clean_run:
            rows = len(data) if self._needs_clean_test_answers else len(data) - len(data.rows("test"))
            disk_bytes = rows * len(self.clean_positions(prices.sample)) * prices.position_bytes
            costs.append(Cost("answer and read states", rows, 1, rows * prices.clean_answer, disk_bytes))
        for step in self.steps:
            costs += step.costs(prices)
        return [replace(cost, step=self.prefix + cost.step) for cost in costs]


def _test_choices(context: StepContext, choices: Sequence[Choice], explores: bool) -> Iterator[ExperimentResult]:
    """Takes the arms of all the choices through the test problems in one pass, and yields each choice's scores."""
    context.test.outcomes("Steering test problems", (arm for choice in choices for arm in choice.arms))
    shown = {}
    for choice in choices:
        result = choice.test()
        shown.update(result.shown)
        yield result
    if shown and explores:
        yield explore(context.work, context.clean_run, context.test.rows, shown)
