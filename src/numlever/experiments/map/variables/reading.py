"""What the activations hold about each variable, at its own position."""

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

MOST_VALUES = 100  # each needs a mean activation of its own


@dataclass(frozen=True, eq=False)
class VariableProbes:
    """The slots that vary, and a probe for each at every layer."""

    plain: CleanRun
    readings: dict[Slot, Reading]
    _means: dict[tuple[Slot, int], dict[Any, np.ndarray]] = field(default_factory=dict)

    def slots(self, group: str) -> list[Slot]:
        return [slot for slot in self.readings if slot.name in self.plain.data.task.groups.get(group, ())]

    def target(self, slot: Slot) -> Target:
        return self.readings[slot].fits[0].target

    def value(self, slot: Slot, row: int) -> Any:
        """None if that problem lacks it."""
        return self.target(slot).values[row]

    def options(self, slot: Slot) -> list[Any]:
        """The values that occur in training."""
        code = self.target(slot).code
        assert isinstance(code, Classes)
        return list(code.classes)

    def fits(self, group: str, *, control: bool = False) -> list[tuple[ProbeFit, ...]]:
        """For each layer, the fits of the group's slots."""
        own = (self.readings[slot] for slot in self.slots(group))
        return list(zip(*(each.controls if control else each.fits for each in own), strict=True))

    def activations(self, slot: Slot, layer: int, rows: Sequence[int]) -> dict[int, np.ndarray]:
        data = self.plain.data
        chunks = self.plain.activations.chunks(layer, data.position(slot), np.isin(range(len(data)), rows))
        return {row: each for own, found in chunks for row, each in zip(own.tolist(), found, strict=True)}

    def means(self, slot: Slot, layer: int) -> dict[Any, np.ndarray]:
        """The mean training activation for each value."""
        if (slot, layer) not in self._means:
            target = self.target(slot)
            train, position = target.mask("train"), self.plain.data.position(slot)
            sums = sum(target.truth[rows].T @ x for rows, x in self.plain.activations.chunks(layer, position, train))
            means = np.asarray(sums) / target.truth[train].sum(axis=0)[:, None]
            self._means[slot, layer] = dict(zip(self.options(slot), means.astype(np.float32), strict=True))
        return self._means[slot, layer]


def best_layer(fits: Sequence[Sequence[ProbeFit]]) -> Sequence[ProbeFit]:
    """The fits at the layer where all of them together do best on validation."""
    return max(fits, key=lambda own: sum(fit.merit for fit in own))


def positions_of(data: Dataset) -> list[str]:
    """Where the task's variables are read."""
    own = {variable.at: None for variable in data.task.variables.values()}
    steps = step_positions(data.prompts) if COLUMNS in own and data.digit_tokens else []  # for `final_outputs`
    return list(
        dict.fromkeys([*(at for at in own if at != COLUMNS), *steps, *data.column_positions * (COLUMNS in own)])
    )


def targets_of(data: Dataset) -> dict[Slot, Target]:
    task, columns = data.task, len(data.column_positions)
    families = [name for name, variable in task.variables.items() if variable.at == COLUMNS]
    slots = [Slot(name) for name in task.variables if name not in families]
    targets = {}
    for slot in slots + [Slot(name, column) for column in range(columns) for name in families]:
        values = [
            None if prompt.find(task.position(slot)) is None else task.value(own, slot)
            for own, prompt in zip(data.values, data.prompts, strict=True)
        ]
        targets[slot] = Target(slot.name, classes_of(data, values), values, data.lengths, data.splits)
    return targets


def read_variables(work: Work, plain: CleanRun, targets: dict[Slot, Target], ridge: Ridge, seed: int) -> VariableProbes:
    wanted = [(target, plain.data.position(slot)) for slot, target in targets.items()]
    found = scan(work, plain.activations, wanted, plain.layers, ridge, seed)
    return VariableProbes(plain, dict(zip(targets, found, strict=True)))
