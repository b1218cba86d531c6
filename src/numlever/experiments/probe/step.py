"""What can be read from the activations, at which layer and position."""

import re
from collections.abc import Iterator, Sequence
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

OF_ARITHMETIC = ("partial", "transfer")
# The targets that are read at every step of the answer, with their headline figures.
STEPWISE = {
    "error": (error_probe.probe_errors, ("auc", "auc_confidence")),
    "potential": (carry_potential.probe_potential, ("r2", "pearson_within_carry")),
}


class UserTarget(NamedTuple):
    """A user's function of the problem."""

    name: str
    values: list[Any]
    kind: str


@dataclass(frozen=True)
class ProbeStep(Step):
    command = "probe"
    topic = "probe"
    title = "Probing"
    generates = False

    settings: ProbeSettings
    user_target: UserTarget | None = None

    def targets(self, data: Dataset) -> list[str]:
        """Those that have one value for each problem."""
        known, stepwise = target_names(data.task, data.is_numeric), self.stepwise(data)
        shown = (name for name in known if name not in data.hidden)
        names = [name for name in self.settings.target_names or shown if name not in stepwise]
        for name in set(names) - set(known):
            raise unknown("--target", name, known + _stepwise(data))
        if self.settings.at and not names:
            raise NumleverError(f"--target {stepwise[0]} is read at every step of the answer. Leave --at out.")
        return [self.user_target.name] if self.user_target else names

    def stepwise(self, data: Dataset) -> list[str]:
        wanted = () if self.user_target else self.settings.target_names or ("potential",)
        return [name for name in _stepwise(data) if name in wanted]

    def analyses(self, data: Dataset) -> set[str]:
        chosen = set(self.settings.analysis or (["all"] if self.settings.problems.size == "full" else ["exact"]))
        chosen |= {"positions"} if "all" in (self.settings.at or ()) else set()
        chosen = set(ANALYSES) if "all" in chosen else chosen - {"none"}
        return chosen & {"positions", "mlp"} if self.user_target else chosen

    def needs_answers(self, data: Dataset) -> bool:
        """Reading alone is several times quicker than generating."""
        return not self.user_target and any(name in OF_THE_ANSWER for name in self.targets(data))

    def teacher_forces(self, data: Dataset) -> bool:
        return bool(self.stepwise(data)) or any(at.startswith("answer.") for at in self.clean_positions(data))

    def positions_of(self, data: Dataset, name: str) -> list[str]:
        """Where a target is read. Its headline figures come from the first."""
        positions = [at for at in self.settings.at or () if at != "all"] or [home_position(data.task, name)]
        if "positions" in self.analyses(data) and name not in OF_THE_ANSWER:
            positions += [at for at in data.prompts[0].landmarks() if all(p.find(at) is not None for p in data.prompts)]
        return list(dict.fromkeys(positions))

    def clean_positions(self, data: Dataset) -> list[str]:
        return list(dict.fromkeys(at for name in self.targets(data) for at in self.positions_of(data, name)))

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
        self, work: Work, data: Dataset, held: Activations | None, layers: Sequence[int], answers: Sequence[Any] = ()
    ) -> ExperimentResult:
        """`held` has the activations at `clean_positions` if read, and `answers` the model's if needed."""
        settings, extras, found = self.settings, self.analyses(data), ExperimentResult()
        if settings.site:
            found.note("probe", f"The probes read the site {settings.site} of each layer, and not the block's output.")
        ridge, targets = Ridge(settings.penalty, settings.problems.size), []
        for target in self._targets(data, answers):
            found |= remarks(target)
            targets += [] if target.fault() else [target]
        wanted = [(target, at) for target in targets for at in self.positions_of(data, target.name)]
        held = held or work.read("Reading activations", data.prompts * bool(wanted), self.clean_positions(data), layers)
        homes: dict[Target, Reading] = {}
        for (target, _), reading in zip(
            wanted, scan(work, held, wanted, layers, ridge, settings.problems.seed), strict=True
        ):
            found.add("probes", reading_rows(data, reading, homes.setdefault(target, reading) is reading))
        for target, reading in homes.items():
            is_of_the_answer = target.name in OF_THE_ANSWER and not self.user_target
            found |= headlines(data, reading, answers if is_of_the_answer else None)
            file = re.sub(r"[^\w.-]", "_", f"{target.name}.{target.code.kind}")
            found.saved[f"probes/{file}"] = reading.best.probe(origin(work, data) | {"task": describe_task(data.task)})
            if isinstance(target.code, Binary):
                found |= analyses.audit(data, held, reading)
            if target.code.kind == "digits":
                found |= analyses.read_each_length(work, held, reading, ridge)
            if "mlp" in extras and isinstance(target.code, Magnitude | Number):
                found |= analyses.compare_mlp(work, data, held, reading, settings.problems.seed)
        for name in self.stepwise(data):
            study, figures = STEPWISE[name]
            try:
                found |= study(work, data, layers, ridge, settings.problems.seed)
            except Unavailable as reason:
                found.unmeasured(
                    name, f"The probe for {name} could not be fitted: {reason}.", ProbeMetrics, figures, name
                )
        if not isinstance(data.task, Arithmetic):
            for name in set(OF_ARITHMETIC) & set(settings.analysis or ()):
                found.note("probe", f"--analysis {name} is left out: it is defined for arithmetic alone.")
        elif not self.user_target:
            found |= self._of_arithmetic(
                work, data, [own for t, own in homes.items() if t.name in OPERANDS], answers, layers
            )
        return found

    def _targets(self, data: Dataset, answers: Sequence[Any]) -> list[Target]:
        if self.user_target:
            return [problem_target(data, *self.user_target)]
        names = self.targets(data)
        counts = [name for name in names if is_count(data.task, name) and "exact" in self.analyses(data)]
        exact = [target for name in counts for target in exact_targets(data, name)]
        return [named_target(data, name, answers) for name in names] + exact

    def _of_arithmetic(
        self, work: Work, data: Dataset, operands: list[Reading], answers: Sequence[Any], layers: Sequence[int]
    ) -> ExperimentResult:
        found, extras = ExperimentResult(), self.analyses(data)
        sizes = {own.best.target.name: own for own in operands if isinstance(own.best.target.code, Magnitude)}
        if len(sizes) == 2 and answers:
            found |= analyses.calculate_from_probes(data, answers, sizes["a"], sizes["b"])
        if "partial" in extras:
            found |= analyses.probe_partial_numbers(work, data, self.settings, layers)
        if "transfer" in extras and operands:
            found |= analyses.measure_transfer(work, data, self.settings, [own.best for own in operands])
        return found

    def costs(self, prices: Prices) -> Iterator[Cost]:
        if not prices.has_clean_run:
            yield self.cost_of_reading(prices)
        data, n, layers = prices.sample, prices.rows, prices.layers
        extras, fits = self.analyses(data), layers * len(self.clean_positions(data))
        exact = 24 * int(data.lengths.max()) * ("exact" in extras)
        yield Cost("linear probes", n, fits, fits * prices.probe((2 + exact) * (1 + ("positions" in extras))))
        for name in self.stepwise(data):
            steps = prices.answer * prices.probe(24)
            yield Cost(
                f"probe {name}",
                n,
                layers,
                n * prices.clean_answer + layers * steps,
                n * (prices.answer + 1) * prices.position_bytes,
            )
        if "mlp" in extras:
            seconds = 3 * layers * prices.train * prices.machine.width * 2e4 / prices.machine.cpu_rate
            yield Cost("MLP probes", n, 3 * layers, seconds)
        if "partial" in extras and isinstance(data.task, Arithmetic):
            digits = len(analyses.partial_problems(data, self.settings)[1])
            seconds = n * prices.machine.token * max(digits - 2, 1) + layers * digits * prices.probe(2)
            if digits > 1:
                yield Cost("partial numbers", n, layers * digits, seconds, n * digits * prices.position_bytes)
        if "transfer" in extras and isinstance(data.task, Arithmetic):
            rows = n - prices.train - prices.val + analyses.TRANSFER_ROWS
            yield Cost("transfer", rows, 1, rows * prices.prompt)

    def cost_of_reading(self, prices: Prices) -> Cost:
        positions, n = self.clean_positions(prices.sample), prices.rows
        if not positions:
            return Cost("read states", 0, 0, 0)
        reach = np.mean([max(map(prompt.index, positions)) - prompt.first_input for prompt in prices.sample.prompts])
        seconds = n * prices.machine.token * max(float(reach), 1)
        return Cost("read states", n, 1, seconds, n * len(positions) * prices.position_bytes)


def _stepwise(data: Dataset) -> list[str]:
    """A task's own names go first."""
    return [name for name in ["error"] + ["potential"] * isinstance(data.task, Sums) if name not in data.task.names]
