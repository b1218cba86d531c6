"""The repair step: it fits each method's repair and gate, and scores them beside the baselines."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from numlever.engine.identity import require_same_model
from numlever.errors import Unavailable
from numlever.experiments.repair.catalogue import REPAIRS
from numlever.experiments.repair.gating.gate import Gating, prompts_read
from numlever.experiments.repair.ladder import OTHER_ROWS, Ladder, arms_on_the_model, other_conditions
from numlever.experiments.repair.metrics import RepairMetrics
from numlever.experiments.repair.repair import ControlRung, FitOptions, Method, Repair, method_named
from numlever.experiments.repair.settings import RepairSettings
from numlever.experiments.repair.side_effects import false_firing_figures, perplexity_figures
from numlever.experiments.repair.training_data import GATE_DEPTH, TrainingData
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import Choice, ExperimentResult
from numlever.framework.step import Step, StepContext
from numlever.methods.clean_run import CleanRun
from numlever.methods.dataset import Dataset
from numlever.methods.sweep import Sweep
from numlever.methods.work import Work
from numlever.model import Model
from numlever.runs import digest


@dataclass(frozen=True)
class RepairStep(Step):
    """Fits and scores the repairs that the settings name.

    Attributes:
        generated: Whether numlever drew the problems, so that it can draw more like them.
        start: A saved repair to fit further.
        short_steps: Replaces each method's default number of steps, unless the user gives a number.
        gate_share: The share of the usual prompts on which gates are fitted and tested.
        tries_other_problems: Whether other lengths, wordings and operations are scored too.
    """

    command = "repair"
    topic = "repair"
    title = "Repair"
    needs_clean_run = True
    needs_clean_test_answers = False  # It gets them beside the repaired answers, in the test pass.

    settings: RepairSettings
    generated: bool
    start: Repair | None = None
    short_steps: int | None = None
    gate_share: float = 1
    tries_other_problems: bool = True

    @property
    def methods(self) -> list[Method]:
        return [method_named(name) for name in self.settings.method or REPAIRS]

    @property
    def fit_options(self) -> FitOptions:
        settings = self.settings
        return FitOptions(
            steps=settings.fit_steps or self.short_steps,
            rank=settings.rank,
            hardness=settings.hardness,
            start=self.start,
            digits=settings.fit_digits,
            random_heads=settings.random_heads,
            random_mlps=settings.random_mlps,
        )

    @property
    def lengths(self) -> set[int]:
        """The further operand lengths to score: those that the user names, or else those that the methods ask for."""
        if self.settings.lengths is not None:
            return set(self.settings.lengths)
        return {length for method in self.methods for length in method.lengths}

    def clean_positions(self, data: Dataset) -> list[str]:
        return ["last"]

    def check_weights(self, model: Model) -> None:
        if self.start:
            require_same_model(model.hf, self.start.model, "repair")

    def recorded_settings(self) -> dict[str, Any]:
        return {"method": [self.start.method]} if self.start else {}

    def recorded_hashes(self) -> dict[str, str]:
        if not self.start:
            return {}
        return {"hash of the starting repair": digest(self.start.layers, self.start.arrays, self.start.settings)}

    def run(self, context: StepContext) -> ExperimentResult:
        training = self.training_data(context.work, context.clean_run, context.validation)
        return self._choose(training, context.test).as_result()

    def training_data(self, work: Work, clean_run: CleanRun, validation: Sweep) -> TrainingData:
        problems = self.settings.problems
        return TrainingData(
            work, clean_run, validation, self.generated, problems.seed, problems.split_by, self.settings.wordings
        )

    def fit(self, training: TrainingData) -> tuple[ExperimentResult, dict[str, tuple[str, ControlRung]]]:
        """Fits every method. Returns a result that saves the repairs, and each control with its method's name."""
        result = ExperimentResult()
        controls: dict[str, tuple[str, ControlRung]] = {}
        if training.wordings == "many" and training.data.wording.shots:
            result.note("repair", "The solved examples are in the tested template, so the fits have seen it there.")
        fit_gate = cache(Gating.fit)  # Methods that read the same layer on the same problems share a gate.
        for method in self.methods:
            try:
                training.data.require_splits()
                fitted = method.fit(training, self.fit_options)
            except Unavailable as reason:
                text = f"The {method.name} repair could not be fitted: {reason}."
                result.unmeasured("repair", text, RepairMetrics, ["accuracy", "fixed", "kept"], method.name)
                continue
            repair = fitted.repair
            if method.gated:
                repair = self._with_gate(repair, training, fit_gate)
            controls |= {name: (method.name, control) for name, control in fitted.controls.items()}
            result.saved[f"repairs/{method.name}"] = repair
            losses = [{"method": method.name, "problems": n, "value": loss} for n, loss in fitted.losses.items()]
            result.add("repair_losses", losses)
            for text in fitted.notes:
                result.note("repair", text)
            if method.steps and self.short_steps and not self.settings.fit_steps:
                text = f"A quick study fits {method.name} for {self.short_steps} steps"
                result.note("repair", f"{text}; the repair command takes {method.steps}.")
        return result, controls

    def _gating(self, training: TrainingData, method: str) -> Gating:
        """Returns what fits and tests a method's gate. If the user gave the problems, the gate learns those."""
        if self.generated:
            training = method_named(method).gated_on(training)
        return Gating(training, self.gate_share)

    def _with_gate(
        self, repair: Repair, training: TrainingData, fit_gate: Callable[[Gating, int], np.ndarray]
    ) -> Repair:
        """Returns the repair with a fitted gate, which reads the residual stream before any of its edits."""
        highest_unedited = min(repair.layers)
        if method_named(repair.method).edits_inside:
            highest_unedited -= 1
        layer = min(training.layer_at(GATE_DEPTH), highest_unedited)
        gate = fit_gate(self._gating(training, repair.method), layer)
        return replace(repair, arrays=repair.arrays | {"gate": gate}, settings=repair.settings | {"gate_layer": layer})

    def _choose(self, training: TrainingData, test: Sweep) -> Choice:
        """Fits the repairs, and returns their arms for the shared test pass with the function that scores them."""
        fit_result, controls = self.fit(training)
        if not fit_result.saved:
            return Choice([], lambda: fit_result)
        repairs = list(fit_result.saved.values())
        ladder = Ladder.of(training, repairs, controls)
        plans = ladder.plans(test.data, list(controls))

        def score() -> ExperimentResult:
            result = fit_result | ladder.test(test, plans)
            if self.tries_other_problems:
                for name, data, length in other_conditions(training, test.data, self.settings, self.lengths):
                    work = _with_room_for(training.work, data, test.data)
                    result |= ladder.condition(name, Sweep(work, data, "test"), length)
            gatings = {repair.method: self._gating(training, repair.method) for repair in repairs if repair.gate}
            result |= false_firing_figures(repairs, gatings)
            return result | perplexity_figures(training.work.model, repairs, test.data.wording.bos)

        return Choice(arms_on_the_model(plans), score, fit_result.saved)

    def costs(self, prices: Prices) -> Iterator[Cost]:
        methods = self.methods
        for method in methods:
            passes = method.passes(self.fit_options)
            yield Cost(f"repair: fit {method.name}", round(passes), 1, passes * prices.clean_answer)
        if any(method.gated for method in methods):
            reads = round(prompts_read(self.settings.wordings) * self.gate_share)
            read_cost = 1.5 * reads * prices.prompt * GATE_DEPTH
            stored_bytes = reads * 4 * prices.machine.width
            yield Cost("repair: gate", reads, 1, read_cost, stored_bytes)
        rows = prices.test_rows
        if self.tries_other_problems:
            n_conditions = 5 + sum(self.lengths) // 5  # A long condition counts as several of five digits.
            rows += n_conditions * min(prices.test_rows, OTHER_ROWS[self.settings.problems.size])
        yield Cost("repair: score", rows, len(methods) + 4, rows * prices.clean_answer * (4 + 0.6 * len(methods)))


def _with_room_for(work: Work, data: Dataset, test_data: Dataset) -> Work:
    """Returns the work with a higher limit on new tokens, if these problems are much longer than the test's."""
    more_digits = int(data.lengths.max() - test_data.lengths.max())
    if more_digits <= 1:
        return work
    return replace(work, max_tokens=work.max_tokens + 2 * more_digits)
