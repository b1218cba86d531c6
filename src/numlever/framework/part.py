"""The steps that share one set of problems, and the order in which they run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from numlever.engine.sites import check_layers
from numlever.experiments.eval.step import evaluate
from numlever.experiments.probe.step import ProbeStep
from numlever.experiments.repair.step import RepairStep
from numlever.experiments.steer.steer_magnitude import MagnitudeStep
from numlever.experiments.steer.step import SteerStep
from numlever.framework.costs import Cost, Machine, Prices
from numlever.framework.explorer_tables import explore
from numlever.framework.replies import answered_elsewhere
from numlever.framework.result import Choice, ExperimentResult, Step
from numlever.methods.clean_run import CleanRun, run_clean
from numlever.methods.dataset import Dataset
from numlever.methods.sweep import Sweep
from numlever.methods.work import Work
from numlever.metrics import Estimate
from numlever.tasks.prompts.prompt import MAY_LACK


class Standalone(Protocol):
    """A step that needs no plain pass, and runs the model as it sees fit."""

    step: Step

    def check(self, data: Dataset) -> None:
        """Refuses a mistake that can be found before any work."""

    def run(self, work: Work, data: Dataset) -> ExperimentResult: ...

    def costs(self, prices: Prices, data: Dataset) -> Iterator[Cost]: ...


class Searcher(Protocol):
    """A step that chooses edits on the validation rows, and then tests them."""

    step: Step

    def positions(self, data: Dataset) -> list[str]:
        """The activations that it wants from the plain pass."""

    def choose(self, work: Work, plain: CleanRun, validation: Sweep, test: Sweep) -> Choice: ...

    def costs(self, prices: Prices, search_rows: int, test_rows: int) -> Iterator[Cost]: ...


@dataclass(frozen=True)
class Part:
    problems: Sequence[Any]
    layers: Sequence[int] | None = None
    evaluates: bool = False
    probing: ProbeStep | None = None
    standalone: Sequence[Standalone] = ()
    searchers: Sequence[Searcher] = ()
    search_rows: int | None = None
    test_rows: int | None = None
    prefix: str = ""  # of its tables' and figures' names, where a study repeats a step on other problems
    notes: Sequence[tuple[str, str]] = ()  # topics and texts
    stride: int = 1  # through the layers

    @property
    def steps(self) -> list[Step]:
        own = [each.step for each in (self.probing, *self.standalone, *self.searchers) if each]
        return [Step("eval", "eval", "Evaluation")] * self.evaluates + own

    def positions(self, data: Dataset) -> list[str]:
        steps = [step for step in (self.probing, *self.searchers) if step]
        return list(dict.fromkeys(position for step in steps for position in step.positions(data)))

    def teacher_forces(self, data: Dataset) -> bool:
        """Whether a step takes the answer to follow the prompt at once."""
        return bool(self.standalone or self.searchers or (self.probing and self.probing.teacher_forces(data)))

    def check(self, hf: Any, data: Dataset) -> None:
        """Finds mistakes in layers, positions and directions before any work."""
        n_layers = hf.config.get_text_config(decoder=True).num_hidden_layers
        check_layers(self.layers or (), n_layers)
        layers, shapes = (
            self.layers or range(n_layers),
            {(len(str(p)), len(p.question or "")): p for p in self.problems},
        )
        few = data.of(list(shapes.values()))
        prompts = few.prompts
        for position in self.positions(few):
            if not position.startswith(MAY_LACK) or position in (self.probing.positions(few) if self.probing else ()):
                for prompt in prompts:
                    prompt.index(position)
        for alone in self.standalone:
            alone.check(data)
        for step in (step for step in self.searchers if isinstance(step, SteerStep)):
            for own in step.own.values():
                own.by_layer(hf, layers)
            if step.settings.window:
                MagnitudeStep(step.settings, ()).widths(layers)

    def run(
        self, work: Work, data: Dataset, early: Callable[[Estimate], None], explores: bool
    ) -> Iterator[ExperimentResult]:
        """Gives each step's results as soon as they are known."""
        layers = work.model.parts.across(self.probing.settings.site if self.probing else None, self.layers)
        layers = layers[:: self.stride]
        for alone in self.standalone:
            yield alone.run(work, data)
        if not (self.evaluates or self.searchers):
            if self.probing:
                yield self.probing.run(work, data, None, layers)
            return
        plain = run_clean(work, data, self.positions(data), layers, with_test=self._answers_test, early=early)
        if self.evaluates:
            yield evaluate(plain, work.stop)
        if self.teacher_forces(data):
            yield answered_elsewhere(work, data)
        if self.probing:
            answers = plain.answers.values if self.probing.needs_answers(data) else ()
            yield self.probing.run(work, data, plain.activations, layers, answers)
        validation, test = Sweep(work, data, "val", self.search_rows), Sweep(work, data, "test", self.test_rows)
        choices, results = list[Choice](), ExperimentResult()
        for step in self.searchers:
            choices.append(step.choose(work, plain, validation, test))
            yield ExperimentResult(saved=dict(choices[-1].saved))
        test.outcomes("Steering test problems", (arm for choice in choices for arm in choice.arms))
        for choice in choices:
            yield (found := choice.test())
            results.shown |= found.shown
        if results.shown and explores:
            yield explore(work, plain, test.rows, results.shown)

    @property
    def _answers_test(self) -> bool:
        """A repair alone gets the plain answers to its many test problems beside the repaired ones."""
        return self.evaluates or not all(isinstance(step, RepairStep) for step in self.searchers)

    def costs(self, machine: Machine, data: Dataset) -> Iterator[Cost]:
        prices = Prices(machine, data, len(self.layers or range(machine.n_layers)) // self.stride)
        costs = [cost for alone in self.standalone for cost in alone.costs(prices, data)]
        if self.evaluates or self.searchers:
            rows = len(data) - (0 if self._answers_test else len(data.rows("test")))
            disk = rows * len(self.positions(prices.sample)) * prices.position_bytes
            costs.append(Cost("answer and read states", rows, 1, rows * prices.plain, disk))
        elif self.probing:
            costs.append(self.probing.cost_of_reading(prices))
        costs += self.probing.costs(prices) if self.probing else []
        for step in self.searchers:
            costs += step.costs(prices, len(data.rows("val", self.search_rows)), len(data.rows("test", self.test_rows)))
        return (replace(cost, step=self.prefix + cost.step) for cost in costs)
