"""Fitting edits that fix answers without being told them, and scoring each against what it may know."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from numlever.engine.identity import require_same_model
from numlever.errors import Unavailable
from numlever.experiments.repair.catalogue import REPAIRS
from numlever.experiments.repair.gating.gate import Gating, perplexity, prompts_read
from numlever.experiments.repair.ladder import OTHER_ROWS, Ladder, arms_on_the_model, other_conditions
from numlever.experiments.repair.metrics import GateMetrics, RepairMetrics
from numlever.experiments.repair.repair import ControlRung, FitOptions, Method, Repair, method_named
from numlever.experiments.repair.settings import RepairSettings
from numlever.experiments.repair.training_data import GATE_DEPTH, TrainingData
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import Choice, ExperimentResult, estimate_rows
from numlever.framework.step import Step, StepContext
from numlever.methods.clean_run import CleanRun
from numlever.methods.dataset import Dataset
from numlever.methods.stats.intervals import clustered_rate
from numlever.methods.sweep import Sweep
from numlever.methods.work import Work
from numlever.model import Model
from numlever.runs import digest


@dataclass(frozen=True)
class RepairStep(Step):
    command = "repair"
    topic = "repair"
    title = "Repair"
    needs_clean_run = True
    needs_clean_test_answers = False  # It gets them beside the repaired answers, in the test pass.

    settings: RepairSettings
    generated: bool  # whether the problems were drawn, so that more like them can be
    start: Repair | None = None
    short_steps: int | None = None  # in place of each method's own number, unless the user gives one
    gate_share: float = 1  # of the usual prompts
    tries_other_problems: bool = True

    @property
    def methods(self) -> list[Method]:
        return list(map(method_named, self.settings.method or REPAIRS))

    @property
    def fitting(self) -> FitOptions:
        settings = self.settings
        steps = settings.fit_steps or self.short_steps
        return FitOptions(
            steps,
            settings.rank,
            settings.hardness,
            self.start,
            settings.fit_digits,
            settings.random_heads,
            settings.random_mlps,
        )

    @property
    def lengths(self) -> set[int]:
        """Those that are scored beside the run's own and, if the user names none, their neighbours."""
        given = self.settings.lengths
        return {n for method in self.methods for n in method.lengths} if given is None else set(given)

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

    def material(self, work: Work, plain: CleanRun, validation: Sweep) -> TrainingData:
        settings = self.settings
        return TrainingData(
            work,
            plain,
            validation,
            self.generated,
            settings.problems.seed,
            settings.problems.split_by,
            settings.wordings,
        )

    def gating(self, material: TrainingData, method: str) -> Gating:
        """A user's own problems are what a gate must know."""
        own = method_named(method).gated_on(material) if self.generated else material
        return Gating(own, self.gate_share)

    def fit(self, material: TrainingData) -> tuple[ExperimentResult, dict[str, tuple[str, ControlRung]]]:
        """The repairs are among what it saves."""
        found = ExperimentResult()
        controls: dict[str, tuple[str, ControlRung]] = {}
        gate_at = cache(Gating.fit)
        for method in self.methods:
            try:
                material.data.require_splits()
                fitted = method.fit(material, self.fitting)
            except Unavailable as reason:
                text = f"The {method.name} repair could not be fitted: {reason}."
                found.unmeasured("repair", text, RepairMetrics, ["accuracy", "fixed", "kept"], method.name)
                continue
            repair, losses = fitted.repair, fitted.losses.items()
            if method.gated:
                layer = min(material.layer_at(GATE_DEPTH), min(repair.layers) - method.edits_inside)  # before any edit
                arrays = repair.arrays | {"gate": gate_at(self.gating(material, method.name), layer)}
                repair = replace(repair, arrays=arrays, settings=repair.settings | {"gate_layer": layer})
            controls |= {name: (method.name, control) for name, control in fitted.controls.items()}
            found.saved[f"repairs/{method.name}"] = repair
            found.add("repair_losses", ({"method": method.name, "problems": n, "value": loss} for n, loss in losses))
            for text in fitted.notes:
                found.note("repair", text)
            if method.steps and self.short_steps and not self.settings.fit_steps:
                text = f"A quick study fits {method.name} for {self.short_steps} steps"
                found.note("repair", f"{text}; the repair command takes {method.steps}.")
        return found, controls

    def run(self, context: StepContext) -> ExperimentResult:
        return self.choose(context.work, context.clean_run, context.validation, context.test).as_result()

    def choose(self, work: Work, plain: CleanRun, validation: Sweep, test: Sweep) -> Choice:
        material = self.material(work, plain, validation)
        found, controls = self.fit(material)
        if not found.saved:
            return Choice([], lambda: found)
        ladder = Ladder.of(material, list(found.saved.values()), controls)
        plans = ladder.plans(test.data, list(controls))

        def score() -> ExperimentResult:
            scored = found | ladder.test(test, plans)
            others = other_conditions(test.data, self.settings, self.lengths) if self.tries_other_problems else []
            for name, data, length in others:
                more_digits = int(data.lengths.max() - test.data.lengths.max())
                roomy = replace(work, max_tokens=work.max_tokens + 2 * more_digits) if more_digits > 1 else work
                scored |= ladder.condition(name, Sweep(roomy, data, "test"), length)
            return scored | self._side_effects(material, list(ladder.repairs.values()))

        return Choice(arms_on_the_model(plans), score, found.saved)

    def costs(self, prices: Prices) -> Iterator[Cost]:
        test_rows = prices.test_rows
        for method in self.methods:
            passes = method.passes(self.fitting)
            yield Cost(f"repair: fit {method.name}", round(passes), 1, passes * prices.clean_answer)
        if any(method.gated for method in self.methods):
            reads = round(prompts_read(self.settings.wordings) * self.gate_share)
            yield Cost(
                "repair: gate", reads, 1, 1.5 * reads * prices.prompt * GATE_DEPTH, reads * 4 * prices.machine.width
            )
        rows = test_rows + (
            (5 + sum(self.lengths) // 5) * min(test_rows, OTHER_ROWS[self.settings.problems.size])
            if self.tries_other_problems
            else 0
        )
        yield Cost(
            "repair: score", rows, len(self.methods) + 4, rows * prices.clean_answer * (4 + 0.6 * len(self.methods))
        )

    def _side_effects(self, material: TrainingData, repairs: list[Repair]) -> ExperimentResult:
        """A prompt on which the gate stays off continues exactly as before, so each firing counts as a change.

        The first gate's figures have no subject, and those of any other are under its method."""
        found, model = ExperimentResult(), material.work.model
        gated = {repair.arrays["gate"].tobytes(): repair for repair in reversed(repairs) if repair.gate}
        for number, repair in enumerate(sorted(gated.values(), key=repairs.index)):
            gating, gate = self.gating(material, repair.method), repair.gate
            assert gate is not None
            kinds, patterns, fired = gating.false_firings(gate)
            groups = {kind: kinds == kind for kind in kinds.tolist()}
            groups |= {"all": np.ones(len(kinds), dtype=bool), "unseen": np.isin(kinds, list(gating.recipe.unseen))}
            rates = {name: clustered_rate(fired[own], patterns[own].tolist()) for name, own in groups.items()}
            found.put(
                GateMetrics(rates.pop("all").at(layer=gate.layer), rates.pop("unseen")), repair.method * bool(number)
            )
            for kind, own in () if number else rates.items():
                found.add("repair_gate", estimate_rows({"fired": own}, kind=kind, seen=kind in gating.recipe.fitted))
        found.put(RepairMetrics(perplexity=perplexity(model, (), None)), "plain")
        for repair in (repair for repair in repairs if not REPAIRS[repair.method].calculates_outside):
            edits = method_named(repair.method).attachable(repair, model.hf, model.tokenizer)
            ungated = perplexity(model, edits, None) if repair.gate else None
            figures = RepairMetrics(perplexity=perplexity(model, edits, repair.gate), perplexity_ungated=ungated)
            found.put(figures, repair.method)
        return found
