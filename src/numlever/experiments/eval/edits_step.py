"""Scores the user's own arms against the clean run, and a circuit's ablation against random circuits."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import chain, islice
from typing import Any

import numpy as np
from torch import Tensor

from numlever.engine import Arm, Edit
from numlever.engine.sites import check_layers
from numlever.errors import NumleverError
from numlever.experiments.eval.metrics import EditMetrics
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.framework.step import Step, StepContext
from numlever.methods.circuits.circuit import Ablation
from numlever.methods.circuits.controls import kept_against_random
from numlever.methods.dataset import Dataset
from numlever.methods.outcomes import Outcome, outcome_of
from numlever.methods.stats import paired_difference, rate
from numlever.model import Model
from numlever.runs import digest


@dataclass(frozen=True, eq=False)
class EditsStep(Step):
    """Answers every problem under each of the user's arms, in one pass beside a clean arm.

    Attributes:
        arms: The arms, by the user's names for them.
        seed: The seed of the random circuits.
        rows: The number of problems.
        rows_are_as_given: Whether the problems are exactly those that the user listed, in the same order.
    """

    command = "eval"
    topic = "edits"
    title = "Your edits"
    is_evaluation = True

    arms: Mapping[str, Arm]
    seed: int
    rows: int
    rows_are_as_given: bool

    def __post_init__(self) -> None:
        for name, arm in self.arms.items():
            if not all(isinstance(edit, Edit) for edit in arm):
                raise NumleverError(
                    f"edits[{name!r}] is not one arm. Give a list of edits, as in [numlever.Add('0', vector)]."
                )

    def teacher_forces(self, data: Dataset) -> bool:
        return False

    def check(self, hf: Any, data: Dataset, layers: Sequence[int]) -> None:
        check_layers((edit.site.layer for edit in chain.from_iterable(self.arms.values())), len(layers))
        if kind_of := data.task.mechanism("kind"):
            for name in self.arms.keys() & {str(kind_of(values)) for values in data.values}:
                raise NumleverError(
                    f"{name!r} names both an edit and a kind of problem, so eval.{name}.accuracy would be two figures. "
                    "Rename the edit."
                )

    def check_weights(self, model: Model) -> None:
        for name, arm in self.arms.items():
            if isinstance(arm, Ablation):
                arm.circuit.require_model(model.hf)
            for edit in arm:
                shape = model.parts.shape(edit.site)
                if not edit.positions.needs_text:  # The others are checked once their tokens have been found.
                    edit.check(self.rows, shape)
                if not self.rows_are_as_given and edit.take([0]) is not edit:
                    raise NumleverError(
                        f"edits[{name!r}] has values or positions for each problem, but the problems are drawn or "
                        "sampled here. Give them as a list, in the same order and without n."
                    )

    def run(self, context: StepContext) -> ExperimentResult:
        data = context.data
        groups = {name: [arm, *self._controls(arm)] for name, arm in self.arms.items()}
        arms = context.work.model.prepare([(), *chain.from_iterable(groups.values())], data.prompts)
        clean, *edited = context.work.generate("Answering under your edits", data.prompts, arms)

        result = ExperimentResult()
        outcomes = (Outcome(data, clean, answers) for answers in edited)
        for name, group in groups.items():
            outcome, *random_outcomes = islice(outcomes, len(group))
            metrics = _scored(self.arms[name], outcome, random_outcomes)
            result.put(metrics, name)
            result.add("edits", estimate_rows(metrics, edit=name))
            result.add("edit_answers", _answer_rows(outcome, edit=name))
            for draw, random_outcome in enumerate(random_outcomes, start=1):
                result.add("random_circuit_answers", _answer_rows(random_outcome, edit=name, draw=draw))
            if isinstance(ablation := self.arms[name], Ablation):
                result.note(self.topic, _about_ablation(name, ablation, len(random_outcomes)))
        return result

    def costs(self, prices: Prices) -> Iterable[Cost]:
        arms = sum(1 + len(self._controls(arm)) for arm in self.arms.values())
        return [prices.sweep("answer under your edits", prices.rows, arms)]

    def recorded_settings(self) -> dict[str, Any]:
        return {"edits": list(self.arms)}

    def recorded_hashes(self) -> dict[str, str]:
        described = [[_described(edit) for edit in arm] for arm in self.arms.values()]
        return {"hash of the edits": digest(described)}

    def user_functions(self) -> dict[str, Any]:
        edits = list(chain.from_iterable(self.arms.values()))
        given = (value for edit in edits for value in _field_values(edit) if callable(value))
        own_classes = (type(edit).change for edit in edits if not type(edit).__module__.startswith("numlever."))
        functions = (*given, *own_classes)
        return {"edits' functions": functions} if functions else {}

    def _controls(self, arm: Arm) -> Sequence[Arm]:
        """Returns the same ablation of layer-matched random circuits, or nothing for any other arm."""
        return arm.controls(seed=self.seed) if isinstance(arm, Ablation) else ()


def _scored(arm: Arm, outcome: Outcome, random_outcomes: Sequence[Outcome]) -> EditMetrics:
    """Returns an arm's figures. Only a circuit's `kept` is judged, as no control is known for any other arm."""
    kept = rate(outcome.keeps)
    kept_random = None
    if isinstance(arm, Ablation):
        random_keeps = np.array([random_outcome.keeps for random_outcome in random_outcomes])
        kept, kept_random = kept_against_random(outcome.keeps, random_keeps, stands_alone=arm.keeps_circuit)
    return EditMetrics(
        accuracy=rate(outcome.after),
        gain=paired_difference(outcome.after, outcome.before),
        fixed=rate(outcome.fixes),
        kept=kept,
        kept_random=kept_random,
        unparsed=rate([value is None for value in outcome.edited.values]),
    )


def _about_ablation(name: str, ablation: Ablation, draws: int) -> str:
    """Returns a note on what a circuit's arm does, and on its control."""
    control = "Its layers have no other such components, so it has no control and no verdict."
    if draws:
        control = f"Its control is the mean of {draws} random circuits with as many components in each layer."
    return (
        f"In “{name}”, {ablation.description}. {control} Problems of every split count, also any on which the circuit "
        "was found."
    )


def _answer_rows(outcome: Outcome, **keys: Any) -> Iterator[TableRow]:
    """Yields a table's row for each problem, with `keys` and its true, clean ("plain") and edited answers."""
    for row, problem in enumerate(outcome.data.problems):
        yield {
            **keys,
            "row": row,
            "split": problem.split,
            "problem": str(problem),
            "answer": problem.answer,
            "plain": outcome.clean.values[row],
            "predicted": outcome.edited.values[row],
            "text": outcome.edited.texts[row],
            "correct": bool(outcome.after[row]),
            "outcome": outcome_of(outcome.edited.values[row], problem.answer),
        }


def _field_values(edit: Edit) -> list[Any]:
    return [getattr(edit, member.name) for member in fields(edit)]


def _described(value: Any) -> Any:
    """Returns what tells one edit from another in a run's identity. Unlike its digest, it recurs with a function."""
    if isinstance(value, Edit):
        return [type(value).__name__, *map(_described, _field_values(value))]
    if isinstance(value, Tensor):
        return value.detach().cpu().double().numpy()
    if isinstance(value, tuple | list):
        return [_described(item) for item in value]
    return value if isinstance(value, str | int | float | np.ndarray | None) else type(value).__name__
