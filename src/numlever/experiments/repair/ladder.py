"""Scores each repair, baseline and control (a "rung") by free generation, on the test problems and on others."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from numlever.engine import Arm, writing_tokens
from numlever.errors import NumleverError, Unavailable
from numlever.experiments.repair.baselines import FEWSHOT_DRAWS, copied_rightly, fewshot, restated, right_given_format
from numlever.experiments.repair.catalogue import REPAIRS
from numlever.experiments.repair.fresh_problems import carry_chains
from numlever.experiments.repair.metrics import GateMetrics, LengthMetrics, RepairMetrics
from numlever.experiments.repair.repair import ControlRung, Repair
from numlever.experiments.repair.settings import RepairSettings
from numlever.experiments.repair.training_data import TrainingData
from numlever.experiments.steer.scoring import fixing
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.methods.dataset import Dataset
from numlever.methods.outcomes import Outcome, outcome_of
from numlever.methods.stats import paired_difference, rate
from numlever.methods.stats.intervals import across_draws
from numlever.methods.sweep import Sweep
from numlever.methods.verdict import against_controls
from numlever.methods.work import Work
from numlever.metrics import Estimate
from numlever.tasks import Problem, draw_problems, other_operation
from numlever.tasks.prompts.templates import other_template

SHOWN_SETTINGS = ("steps", "wordings", "heads", "fit_digits")  # These are stored beside a repair's figures.
OTHER_ROWS = {"quick": 100, "full": 500}
# These give each rung the name that it has as a control in a verdict.
BASELINES = {"plain": "plain", "restated": "restating", "fewshot": "few-shot"}
REFITS = {"random_heads": "random heads", "random_mlps": "random MLPs"}


class RungPlan(NamedTuple):
    """A rung's edits for some problems. With several arms, which are random draws, the rows take them in turn."""

    arms: Sequence[Arm]
    is_edited: np.ndarray  # This marks the rows that get the edits.
    work: Work | None = None  # If given, the rung runs on this changed copy of the model.


class _Scored(NamedTuple):
    outcome: Outcome
    draws: int = 1  # The rows took so many random draws in turn.

    @property
    def accuracy(self) -> Estimate:
        return across_draws(rate(self.outcome.after), self.outcome.after, self.draws)

    def lead_over(self, rival: "_Scored") -> Estimate:
        """Returns the paired difference in accuracy, with an interval that covers the draws of either rung."""
        lead = paired_difference(self.outcome.after, rival.outcome.after)
        draws = max(self.draws, rival.draws)
        differences = self.outcome.after.astype(float) - rival.outcome.after
        return across_draws(lead, differences, draws, least=-1)


@dataclass(frozen=True)
class Ladder:
    """The rungs of one run. `controls` is keyed by rung, and names the method whose gate each control shares."""

    training: TrainingData
    repairs: Mapping[str, Repair]
    controls: Mapping[str, tuple[str, ControlRung]]
    oracle_strength: float | None

    @classmethod
    def of(
        cls, training: TrainingData, repairs: list[Repair], controls: Mapping[str, tuple[str, ControlRung]]
    ) -> "Ladder":
        oracle_strength = None
        with suppress(Unavailable):
            oracle_strength = training.oracle_strength
        return cls(training, {repair.method: repair for repair in repairs}, controls, oracle_strength)

    def plans(self, data: Dataset, control_names: Sequence[str]) -> dict[str, RungPlan]:
        """Returns the edits of every rung for these problems, with only the named controls."""
        work = self.training.work
        every_row = np.ones(len(data), dtype=bool)

        def read(position: str, layer: int) -> np.ndarray:
            return work.read("Reading activations", data.prompts, [position], [layer]).gather(layer, position)

        plans = {"plain": RungPlan([()], every_row)}
        for method, repair in self.repairs.items():
            arm, is_edited = repair.plan(work.model, data, read)
            plans[method] = RungPlan([arm], is_edited)
        for name in control_names:
            method, control = self.controls[name]
            plans[name] = RungPlan(control.arms(data), plans[method].is_edited, control.work)
        if self.oracle_strength is not None:
            tokens = [(*prompt.answer_ids, self.training.closing) for prompt in data.prompts]
            plans["oracle"] = RungPlan([(writing_tokens(work.model, tokens, self.oracle_strength),)], every_row)
        return plans

    def condition(self, name: str, sweep: Sweep, length: int | None) -> ExperimentResult:
        """Scores other problems than the test's. Those of another `length` also get the controls that go by length."""
        by_length = [rung for rung, (_, control) in self.controls.items() if control.by_length]
        plans = self.plans(sweep.data, by_length if length else [])
        scored = _score(sweep, plans)
        result = self._table({name: np.ones(len(sweep.rows), dtype=bool)}, scored, plans)
        for method in self.repairs if length else ():
            result.put(LengthMetrics(self._judged_accuracy(method, scored)), f"{method}.{length}")
        return result

    def test(self, test: Sweep, plans: dict[str, RungPlan]) -> ExperimentResult:
        """Scores the test problems, and returns the headline figures with their tables."""
        scored = _score(test, plans)
        lengths = test.data.lengths
        groups = {"test": lengths > 0}
        if len(set(lengths)) > 1:
            groups |= {f"test, {length} digits": lengths == length for length in np.unique(lengths)}
        result = self._table(groups, scored, plans)
        is_right_given_format = right_given_format(test.work, self.training.clean_run, test.rows)
        is_right_given_format |= scored["plain"].outcome.after
        result.put(RepairMetrics(rate(is_right_given_format)), "format_given")
        for name, (outcome, _) in scored.items():
            rows = test.answer_rows(outcome, method=name)
            result.add(
                "repair_answers", (row | {"outcome": outcome_of(row["predicted"], row["answer"])} for row in rows)
            )
            result.put(self._figures(name, scored, is_right_given_format), name)
        for draw in range(FEWSHOT_DRAWS):
            accuracy = rate(scored["fewshot"].outcome.after[draw::FEWSHOT_DRAWS])
            result.add("fewshot_draws", estimate_rows({"accuracy": accuracy}, draw=draw))
        for name, (method, control) in self.controls.items():
            if control.ablation:
                result |= _ablation_figures(test, scored, method, name, control.ablation)
        result.shown |= {method: (plans[method].arms[0], plans[method].is_edited) for method in self.repairs}
        if first_gated := next((method for method, repair in self.repairs.items() if repair.gate), None):
            result.put(GateMetrics(missed=rate(~plans[first_gated].is_edited)))
        return result

    def _figures(self, name: str, scored: Mapping[str, _Scored], is_right_given_format: np.ndarray) -> RepairMetrics:
        rung = scored[name]
        if name == "plain":
            return RepairMetrics(rung.accuracy)
        outcome = rung.outcome
        about = _about(name, self.repairs.get(name))
        changes = fixing(outcome.before, outcome.after).at(**about)
        figures = RepairMetrics(
            accuracy=self._judged_accuracy(name, scored).at(**about),
            fixed=changes.fixed,
            kept=changes.kept,
            gain=rung.lead_over(scored["plain"]),
            fixed_by_format=rate(is_right_given_format[outcome.after & ~outcome.before]),
            restated=outcome.restated(),
        )
        if name not in self.repairs:
            return figures
        leads = {f"over_{rival}": rung.lead_over(scored[rival]) for rival in ("fewshot", "restated")}
        for refit, control_name in REFITS.items():
            if f"{name}_{refit}" in scored:
                lead = rung.lead_over(scored[f"{name}_{refit}"])
                leads[f"over_{refit}"] = against_controls(lead, {control_name: lead})
        return replace(figures, **leads)

    def _judged_accuracy(self, name: str, scored: Mapping[str, _Scored]) -> Estimate:
        """A repair must beat every baseline. One that calculates outside the model shows nothing, and is not judged."""
        rung = scored[name]
        if name not in self.repairs or REPAIRS[name].calculates_outside:
            return rung.accuracy
        leads = {control_name: rung.lead_over(scored[baseline]) for baseline, control_name in BASELINES.items()}
        return against_controls(rung.accuracy, leads)

    def _table(
        self, groups: Mapping[str, np.ndarray], scored: Mapping[str, _Scored], plans: Mapping[str, RungPlan]
    ) -> ExperimentResult:
        result = ExperimentResult()
        for condition, rows in groups.items():
            for name, (outcome, draws) in scored.items():
                accuracy = across_draws(rate(outcome.after[rows]), outcome.after, draws, rows=rows)
                figures = vars(fixing(outcome.before[rows], outcome.after[rows])) | {"accuracy": accuracy}
                if name in self.repairs and self.repairs[name].gate:
                    figures = figures | {"fired": rate(plans[name].is_edited[rows])}
                result.add("repairs", estimate_rows(figures, condition=condition, method=name))
        return result


def _ablation_figures(
    test: Sweep, scored: Mapping[str, _Scored], method: str, name: str, ablation: Arm
) -> ExperimentResult:
    """Neurons do the adding if ablating them costs more sums than ablating random ones, and more sums than copies."""
    repaired = scored[method]
    ablated = scored[name]
    random_ablated = scored[f"{method}_random_knocked_out"]
    copies, ablated_copies = copied_rightly(test.work, test.data, [(), ablation])
    sums_lost = repaired.outcome.after.astype(float) - ablated.outcome.after
    copies_lost = copies.astype(float) - ablated_copies
    leads = {"random neurons": random_ablated.lead_over(ablated), "copying": paired_difference(sums_lost, copies_lost)}
    result = ExperimentResult()
    result.put(RepairMetrics(lost=against_controls(repaired.lead_over(ablated), leads)), name)
    result.put(RepairMetrics(lost=repaired.lead_over(random_ablated)), f"{method}_random_knocked_out")
    result.put(RepairMetrics(copied=rate(copies)), "plain")
    result.put(RepairMetrics(copied=rate(ablated_copies), copies_lost=paired_difference(copies, ablated_copies)), name)
    return result


def _about(name: str, repair: Repair | None) -> TableRow:
    if repair is None:
        return {"told_answer": True} if name == "oracle" else {}
    about: TableRow = {"layers": list(repair.layers), "size": repair.size}
    about |= {setting: value for setting, value in repair.settings.items() if setting in SHOWN_SETTINGS}
    if REPAIRS[name].outside_help:
        about["outside_help"] = REPAIRS[name].outside_help
    if REPAIRS[name].calculates_outside:
        about["calculates_outside"] = True
    return about


def arms_on_the_model(plans: Mapping[str, RungPlan]) -> list[Arm]:
    """Returns the arms that run on the model itself, and not on a changed copy."""
    return [arm for plan in plans.values() if plan.work is None for arm in plan.arms]


def _score(sweep: Sweep, plans: Mapping[str, RungPlan]) -> dict[str, _Scored]:
    """Returns the outcome of every rung. Where a gate stays off, the answer is that of the clean run."""
    data = sweep.data
    outcomes = sweep.outcomes("Scoring repairs", arms_on_the_model(plans))
    plain = outcomes[0].clean
    edited = (outcome.edited for outcome in outcomes)
    scored = {}
    for name, plan in plans.items():
        if plan.work is None:
            by_draw = [next(edited) for _ in plan.arms]
        else:
            work = replace(plan.work, max_tokens=sweep.work.max_tokens)
            by_draw = work.generate(f"Scoring {name}", data.prompts, plan.arms)
        answers = plain
        for draw, draw_answers in enumerate(by_draw):
            answers = draw_answers.where(plan.is_edited & (np.arange(len(data)) % len(by_draw) == draw), answers)
        scored[name] = _Scored(Outcome(data, plain, answers), len(by_draw))
    scored["restated"] = _Scored(Outcome(data, plain, restated(sweep.work, data)))
    scored["fewshot"] = _Scored(Outcome(data, plain, fewshot(sweep.work, data)), FEWSHOT_DRAWS)
    return scored


class Condition(NamedTuple):
    """Problems unlike the test's. `length` is given if they differ from those in their length alone."""

    name: str
    data: Dataset
    length: int | None = None


def other_conditions(
    training: TrainingData, test: Dataset, settings: RepairSettings, more_lengths: set[int]
) -> list[Condition]:
    """Returns other lengths, another template, another operation and long carry chains, all from the test split.

    A user's file has splits of its own, so the problems that it gives for training or validation are left out.
    """
    op = test.problems[0].op
    lengths = sorted(set(test.lengths.tolist()))
    count = min(OTHER_ROWS[settings.problems.size], len(test))

    def drawn(op: str, lengths: list[int]) -> list[Problem]:
        with suppress(NumleverError):  # There are too few problems of one digit.
            problems = draw_problems(op, lengths, {"test": count}, training.seed, training.split_by)
            return training.outside(problems, "train", "val")
        return []

    neighbours = {n for n in (lengths[0] - 1, lengths[-1] + 1) if n > 1 and settings.lengths is None}
    other_lengths = sorted(neighbours | more_lengths - set(lengths))
    conditions = [Condition(f"{n} digits", test.of(drawn(op, [n])), n) for n in other_lengths]
    template = other_template(settings.prompt.template or test.task.template)
    unworded = [replace(problem, question=None) for problem in test.problems[:count]]
    conditions.append(Condition(f"template {template}", test.of(unworded, template=template)))
    other_op = other_operation(op)
    conditions.append(Condition(f"operation {other_op}", test.of_another_operation(drawn(other_op, lengths))))
    if op == "add" and lengths[-1] > 2:
        chains = carry_chains(lengths[-1], count, training.seed, training.split_by)
        conditions.append(Condition("carry chains", test.of(training.outside(chains, "train", "val"))))
    return [condition for condition in conditions if condition.data.rows("test")]
