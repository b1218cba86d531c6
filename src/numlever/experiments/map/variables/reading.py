"""Fits a probe for each of a task's variables at its own position, and averages the activations of each value.

A slot is one variable, or one column of a variable that has a value for each digit of the answer. A group is the
variables that the map reports together, such as the digits of both operands.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numlever.methods.clean_run import CleanRun, step_positions
from numlever.methods.dataset import Dataset
from numlever.methods.probes import Classes
from numlever.methods.probes.fitting import ProbeFit
from numlever.methods.probes.scan import Reading, Ridge, scan
from numlever.methods.probes.targets import Target, classes_of
from numlever.methods.work import Work
from numlever.tasks import COLUMNS, Slot

MOST_VALUES = 100  # A variable with more values is not mapped, as each needs a mean activation.


@dataclass(frozen=True, eq=False)
class VariableProbes:
    """The probes at every layer for each slot whose value varies, and the clean run that they were fitted on."""

    clean_run: CleanRun
    readings: dict[Slot, Reading]
    _means: dict[tuple[Slot, int], dict[Any, np.ndarray]] = field(default_factory=dict)

    @property
    def data(self) -> Dataset:
        return self.clean_run.data

    def slots(self, group: str) -> list[Slot]:
        """Returns the slots of a group that have probes."""
        return [slot for slot in self.readings if slot.name in self.data.task.groups.get(group, ())]

    def target(self, slot: Slot) -> Target:
        return self.readings[slot].fits[0].target

    def value(self, slot: Slot, row: int) -> Any:
        """Returns a slot's value in one problem, or None if that problem lacks the slot."""
        return self.target(slot).values[row]

    def options(self, slot: Slot) -> list[Any]:
        """Returns the values that a slot takes in the training problems."""
        code = self.target(slot).code
        assert isinstance(code, Classes)
        return list(code.classes)

    def has_known_value(self, slot: Slot, row: int) -> bool:
        """Returns whether a problem has the slot, with a value that occurs in training."""
        return self.value(slot, row) in self.options(slot)

    def fits(self, group: str, *, control: bool = False) -> list[tuple[ProbeFit, ...]]:
        """Returns, for each layer, the probes of a group's slots. With `control`, those of shuffled labels."""
        readings = [self.readings[slot] for slot in self.slots(group)]
        fits_by_slot = [reading.controls if control else reading.fits for reading in readings]
        return list(zip(*fits_by_slot, strict=True))

    def activations(self, slot: Slot, layer: int, rows: Sequence[int]) -> dict[int, np.ndarray]:
        """Returns the clean run's residual stream at a slot's position, for each of these rows."""
        is_wanted = np.isin(range(len(self.data)), rows)
        by_row: dict[int, np.ndarray] = {}
        for chunk_rows, chunk in self.clean_run.activations.chunks(layer, self.data.position(slot), is_wanted):
            by_row.update(zip(chunk_rows.tolist(), chunk, strict=True))
        return by_row

    def means(self, slot: Slot, layer: int) -> dict[Any, np.ndarray]:
        """Returns the class means: the mean training activation for each value of a slot."""
        if (slot, layer) not in self._means:
            target = self.target(slot)
            is_training = target.mask("train")
            chunks = self.clean_run.activations.chunks(layer, self.data.position(slot), is_training)
            sums = sum(target.truth[rows].T @ activations for rows, activations in chunks)
            means = np.asarray(sums) / target.truth[is_training].sum(axis=0)[:, None]
            self._means[slot, layer] = dict(zip(self.options(slot), means.astype(np.float32), strict=True))
        return self._means[slot, layer]


def best_layer(fits_by_layer: Sequence[Sequence[ProbeFit]]) -> Sequence[ProbeFit]:
    """Returns the probes of the layer at which they do best together on the validation rows."""
    return max(fits_by_layer, key=lambda fits: sum(fit.merit for fit in fits))


def positions_of(data: Dataset) -> list[str]:
    """Returns the positions at which the clean run must keep activations for the task's variables."""
    declared = [variable.at for variable in data.task.variables.values()]
    positions = [at for at in declared if at != COLUMNS]
    if COLUMNS in declared:
        if data.digit_tokens:
            positions += step_positions(data.prompts)  # These tell which teacher-forced digits the model has right.
        positions += data.column_positions
    return list(dict.fromkeys(positions))


def targets_of(data: Dataset) -> dict[Slot, Target]:
    """Returns a probe's target for every slot of the task."""
    task = data.task
    by_column = [name for name, variable in task.variables.items() if variable.at == COLUMNS]
    slots = [Slot(name) for name in task.variables if name not in by_column]
    slots += [Slot(name, column) for column in range(len(data.column_positions)) for name in by_column]
    targets = {}
    for slot in slots:
        values = [
            None if prompt.find(task.position(slot)) is None else task.value(problem_values, slot)
            for problem_values, prompt in zip(data.values, data.prompts, strict=True)
        ]
        targets[slot] = Target(slot.name, classes_of(data, values), values, data.lengths, data.splits)
    return targets


def read_variables(
    work: Work, clean_run: CleanRun, targets: dict[Slot, Target], ridge: Ridge, seed: int
) -> VariableProbes:
    """Fits a probe for each target at every layer of the clean run."""
    placed_targets = [(target, clean_run.data.position(slot)) for slot, target in targets.items()]
    readings = scan(work, clean_run.activations, placed_targets, clean_run.layers, ridge, seed)
    return VariableProbes(clean_run, dict(zip(targets, readings, strict=True)))
