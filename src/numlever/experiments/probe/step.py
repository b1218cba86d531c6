"""Measures what can be read from the activations, and at which layer and position."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numlever.errors import NumleverError, Unavailable, unknown
from numlever.experiments.probe import analyses, carry_potential, error_probe
from numlever.experiments.probe.headlines import headlines, remarks
from numlever.experiments.probe.metrics import ProbeMetrics
from numlever.experiments.probe.settings import ANALYSES, ProbeSettings
from numlever.experiments.probe.tables import reading_rows
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult
from numlever.framework.step import Step, StepContext
from numlever.methods.clean_run import origin
from numlever.methods.dataset import Dataset
from numlever.methods.probes import Binary, Magnitude, Number
from numlever.methods.probes.probe import describe_task
from numlever.methods.probes.scan import Reading, Ridge, scan
from numlever.methods.probes.targets import (
    OF_THE_ANSWER,
    Target,
    exact_targets,
    home_position,
    is_count,
    named_target,
    problem_target,
    target_names,
)
from numlever.methods.work import Activations, Work
from numlever.runs import digest
from numlever.tasks.builtin.arithmetic import OPERANDS, Arithmetic
from numlever.tasks.builtin.sums import Sums

OF_ARITHMETIC = ("partial", "transfer")  # These analyses are defined for arithmetic alone.
# The targets that are read at every step of the answer, with their headline figures.
STEPWISE = {
    "error": (error_probe.probe_errors, ("auc", "auc_confidence")),
    "potential": (carry_potential.probe_potential, ("r2", "pearson_within_carry")),
}


class UserTarget(NamedTuple):
    """The values of a user's function on every problem, with the name and the kind of their probe."""

    name: str
    values: list[Any]
    kind: str


@dataclass(frozen=True)
class ProbeStep(Step):
    """Fits a probe for each target at each layer, and runs the further analyses that the settings ask for."""

    command = "probe"
    topic = "probe"
    title = "Probing"
    generates = False

    settings: ProbeSettings
    user_target: UserTarget | None = None

    def targets(self, data: Dataset) -> list[str]:
        """Returns the names of the chosen targets that have one value for each problem."""
        known = target_names(data.task, data.is_numeric)
        stepwise = self.stepwise(data)
        requested = self.settings.target_names or [name for name in known if name not in data.hidden]
        names = [name for name in requested if name not in stepwise]
        for name in names:
            if name not in known:
                raise unknown("--target", name, known + _stepwise(data))
        if self.settings.at and not names:
            raise NumleverError(f"--target {stepwise[0]} is read at every step of the answer. Leave --at out.")
        return [self.user_target.name] if self.user_target else names

    def stepwise(self, data: Dataset) -> list[str]:
        """Returns the names of the chosen targets that are read at every step of the answer."""
        if self.user_target:
            return []
        requested = self.settings.target_names or ("potential",)
        return [name for name in _stepwise(data) if name in requested]

    def analyses(self, data: Dataset) -> set[str]:
        """Returns the names of the further analyses to run."""
        default = ["all"] if self.settings.problems.size == "full" else ["exact"]
        chosen = set(self.settings.analysis or default)
        if "all" in (self.settings.at or ()):
            chosen.add("positions")
        chosen = set(ANALYSES) if "all" in chosen else chosen - {"none"}
        return chosen & {"positions", "mlp"} if self.user_target else chosen

    def needs_answers(self, data: Dataset) -> bool:
        """Returns whether a target needs the model's answers. Generating them is several times slower than reading."""
        return not self.user_target and any(name in OF_THE_ANSWER for name in self.targets(data))

    def teacher_forces(self, data: Dataset) -> bool:
        return bool(self.stepwise(data)) or any(at.startswith("answer.") for at in self.clean_positions(data))

    def positions_of(self, data: Dataset, name: str) -> list[str]:
        """Returns the positions at which a target is read. Its headline figures come from the first."""
        positions = [at for at in self.settings.at or () if at != "all"] or [home_position(data.task, name)]
        if "positions" in self.analyses(data) and name not in OF_THE_ANSWER:
            landmarks = data.prompts[0].landmarks()
            positions += [at for at in landmarks if all(prompt.find(at) is not None for prompt in data.prompts)]
        return list(dict.fromkeys(positions))

    def clean_positions(self, data: Dataset) -> list[str]:
        return list(dict.fromkeys(at for name in self.targets(data) for at in self.positions_of(data, name)))

    def samples(self, problems: Sequence[Any]) -> dict[str, set[Hashable]]:
        """The intervals for a numeric input resample its values."""
        tested = [problem.inputs for problem in problems if problem.split == "test"]
        numeric = [name for name, value in problems[0].inputs.items() if not isinstance(value, str)]
        return super().samples(problems) | {f"probe.{name}.": {inputs[name] for inputs in tested} for name in numeric}

    def required_positions(self, data: Dataset) -> list[str]:
        return self.clean_positions(data)

    def recorded_settings(self) -> dict[str, Any]:
        return {"target": [self.user_target.name], "kind": self.user_target.kind} if self.user_target else {}

    def recorded_hashes(self) -> dict[str, str]:
        return {"hash of the target's values": digest(self.user_target)} if self.user_target else {}

    def user_functions(self) -> dict[str, Any]:
        target = self.settings.target_function
        return {"probe's target": target.function} if target else {}

    def run(self, context: StepContext) -> ExperimentResult:
        """Takes the activations from the clean run if the part has one, and otherwise reads them without generating."""
        clean_run = context.clean_run_if_any
        if clean_run is None:
            return self._probe(context.work, context.data, None, context.layers)
        answers = clean_run.answers.values if self.needs_answers(context.data) else ()
        return self._probe(context.work, context.data, clean_run.activations, context.layers, answers)

    def _probe(
        self,
        work: Work,
        data: Dataset,
        activations: Activations | None,
        layers: Sequence[int],
        answers: Sequence[Any] = (),
    ) -> ExperimentResult:
        """Fits all the probes. It reads the activations if none are given. `answers` are the model's, if needed."""
        settings = self.settings
        result = ExperimentResult()
        if settings.site:
            result.note("probe", f"The probes read the site {settings.site} of each layer, and not the block's output.")
        ridge = Ridge(settings.penalty, settings.problems.size)
        targets = []
        for target in self._targets(data, answers):
            result |= remarks(target)
            if not target.fault():
                targets.append(target)

        wanted = [(target, at) for target in targets for at in self.positions_of(data, target.name)]
        if not activations:
            prompts = data.prompts if wanted else []
            activations = work.read("Reading activations", prompts, self.clean_positions(data), layers)
        readings = scan(work, activations, wanted, layers, ridge, settings.problems.seed)
        home_readings: dict[Target, Reading] = {}  # These are at each target's first position.
        for (target, _), reading in zip(wanted, readings, strict=True):
            home_readings.setdefault(target, reading)
            result.add("probes", reading_rows(data, reading, is_home=home_readings[target] is reading))

        chosen_analyses = self.analyses(data)
        for target, reading in home_readings.items():
            is_of_the_answer = target.name in OF_THE_ANSWER and not self.user_target
            result |= headlines(data, reading, answers if is_of_the_answer else None)
            file = re.sub(r"[^\w.-]", "_", f"{target.name}.{target.code.kind}")
            fitted_on = origin(work, data) | {"task": describe_task(data.task)}
            result.saved[f"probes/{file}"] = reading.best.probe(fitted_on)
            if isinstance(target.code, Binary):
                result |= analyses.audit(data, activations, reading)
            if target.code.kind == "digits":
                result |= analyses.read_each_length(work, activations, reading, ridge)
            if "mlp" in chosen_analyses and isinstance(target.code, Magnitude | Number):
                result |= analyses.compare_mlp(work, data, activations, reading, settings.problems.seed)

        for name in self.stepwise(data):
            run_probe, figures = STEPWISE[name]
            try:
                result |= run_probe(work, data, layers, ridge, settings.problems.seed)
            except Unavailable as reason:
                text = f"The probe for {name} could not be fitted: {reason}."
                result.unmeasured(name, text, ProbeMetrics, figures, name)

        if not isinstance(data.task, Arithmetic):
            for name in set(OF_ARITHMETIC) & set(settings.analysis or ()):
                result.note("probe", f"--analysis {name} is left out: it is defined for arithmetic alone.")
        elif not self.user_target:
            operands = [reading for target, reading in home_readings.items() if target.name in OPERANDS]
            result |= self._of_arithmetic(work, data, operands, answers, layers)
        return result

    def _targets(self, data: Dataset, answers: Sequence[Any]) -> list[Target]:
        """Builds the targets: one for each name, and the digit-by-digit ones of the integer inputs."""
        if self.user_target:
            return [problem_target(data, *self.user_target)]
        names = self.targets(data)
        counts = [name for name in names if is_count(data.task, name) and "exact" in self.analyses(data)]
        exact = [target for name in counts for target in exact_targets(data, name)]
        return [named_target(data, name, answers) for name in names] + exact

    def _of_arithmetic(
        self, work: Work, data: Dataset, operands: list[Reading], answers: Sequence[Any], layers: Sequence[int]
    ) -> ExperimentResult:
        """Runs the analyses that need the operands of an arithmetic problem."""
        result = ExperimentResult()
        chosen_analyses = self.analyses(data)
        magnitudes = {
            reading.best.target.name: reading for reading in operands if isinstance(reading.best.target.code, Magnitude)
        }
        if len(magnitudes) == 2 and answers:
            result |= analyses.calculate_from_probes(data, answers, magnitudes["a"], magnitudes["b"])
        if "partial" in chosen_analyses:
            result |= analyses.probe_partial_numbers(work, data, self.settings, layers)
        if "transfer" in chosen_analyses and operands:
            result |= analyses.measure_transfer(work, data, self.settings, [reading.best for reading in operands])
        return result

    def costs(self, prices: Prices) -> Iterator[Cost]:
        if not prices.has_clean_run:
            yield self.cost_of_reading(prices)
        data = prices.sample
        rows = prices.rows
        layers = prices.layers
        chosen_analyses = self.analyses(data)

        columns = 2  # A number and its control take one column of the regression each.
        if "exact" in chosen_analyses:
            columns += 24 * int(data.lengths.max())  # A digit and its control each take 10 classes and 2 coordinates.
        if "positions" in chosen_analyses:
            columns *= 2
        fits = layers * len(self.clean_positions(data))
        yield Cost("linear probes", rows, fits, fits * prices.probe(columns))

        for name in self.stepwise(data):
            seconds_per_layer = prices.answer * prices.probe(24)
            seconds = rows * prices.clean_answer + layers * seconds_per_layer
            disk_bytes = rows * (prices.answer + 1) * prices.position_bytes
            yield Cost(f"probe {name}", rows, layers, seconds, disk_bytes)
        if "mlp" in chosen_analyses:
            seconds = 3 * layers * prices.train * prices.machine.width * 2e4 / prices.machine.cpu_rate
            yield Cost("MLP probes", rows, 3 * layers, seconds)
        if "partial" in chosen_analyses and isinstance(data.task, Arithmetic):
            digits = len(analyses.partial_problems(data, self.settings)[1])
            seconds = rows * prices.machine.token * max(digits - 2, 1) + layers * digits * prices.probe(2)
            if digits > 1:
                yield Cost("partial numbers", rows, layers * digits, seconds, rows * digits * prices.position_bytes)
        if "transfer" in chosen_analyses and isinstance(data.task, Arithmetic):
            transfer_rows = rows - prices.train - prices.val + analyses.TRANSFER_ROWS
            yield Cost("transfer", transfer_rows, 1, transfer_rows * prices.prompt)

    def cost_of_reading(self, prices: Prices) -> Cost:
        """Returns the cost of reading the activations when no clean run provides them."""
        positions = self.clean_positions(prices.sample)
        rows = prices.rows
        if not positions:
            return Cost("read states", 0, 0, 0)
        reach = np.mean([max(map(prompt.index, positions)) - prompt.first_input for prompt in prices.sample.prompts])
        seconds = rows * prices.machine.token * max(float(reach), 1)
        return Cost("read states", rows, 1, seconds, rows * len(positions) * prices.position_bytes)


def _stepwise(data: Dataset) -> list[str]:
    """Returns the stepwise targets that the task offers. A variable of the same name takes precedence."""
    names = ["error", "potential"] if isinstance(data.task, Sums) else ["error"]
    return [name for name in names if name not in data.task.names]
