"""A fitted edit that makes the model calculate better, and is not told the answer."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from numlever.engine import Arm, Gate, attached
from numlever.engine.attaching import Plan
from numlever.engine.identity import require_same_model
from numlever.errors import unknown
from numlever.experiments.repair.catalogue import REPAIRS
from numlever.experiments.repair.training_data import TrainingData
from numlever.methods.dataset import Dataset
from numlever.methods.work import Work
from numlever.model import Model
from numlever.runs import Arrays, open_fitted, save_fitted

Read = Callable[[str, int], np.ndarray]  # the prompts' activations at a position and a layer


@dataclass(frozen=True)
class ControlRung:
    """A rung that shows why a repair works. It stands behind that repair's gate."""

    arms: Callable[[Dataset], Sequence[Arm]]  # Several arms are random draws, which the problems take in turn.
    work: Work | None = None  # on a changed copy of the model
    by_length: bool = False  # whether it is scored on other lengths too
    ablation: Arm = ()  # the edits that it adds to the repair, if they are also to be tried on copying


@dataclass(frozen=True, eq=False)
class Repair:
    """See docs/repair.md for what each method may know.

    `layers` are those that it edits, and `settings` the numbers that go with its `arrays`.
    """

    method: str
    layers: tuple[int, ...]
    arrays: Arrays = field(repr=False)
    settings: dict[str, Any] = field(repr=False)
    model: dict[str, Any] = field(repr=False)  # the model that it belongs to
    prompt: dict[str, Any] = field(repr=False)  # the template, shots, chat and seed that it was scored on

    @property
    def size(self) -> int:
        """Its fitted numbers, the gate's included."""
        return sum(array.size for array in self.arrays.values())

    @property
    def gate(self) -> Gate | None:
        if "gate" not in self.arrays:
            return None
        return Gate(self.settings["gate_layer"], torch.tensor(self.arrays["gate"][:-1]), float(self.arrays["gate"][-1]))

    @property
    def edits(self) -> Arm:
        return method_named(self.method).edits(self.layers, {name: torch.tensor(x) for name, x in self.arrays.items()})

    def attach(
        self, model: Any, *, tokenizer: Any = None, prompt_length: int | None = None
    ) -> AbstractContextManager[None]:
        """Inside the block, the transformers model's `generate` runs repaired, unless the gate passes a prompt over.

        The pointer finds the operands with the `tokenizer`, by default the one that goes by the model's name.
        """
        hf, tokenizer = (model.hf, tokenizer or model.tokenizer) if isinstance(model, Model) else (model, tokenizer)
        require_same_model(hf, self.model, "repair")
        return attached(hf, method_named(self.method).attachable(self, hf, tokenizer), self.gate, prompt_length)

    def plan(self, model: Model, data: Dataset, read: Read) -> tuple[Arm, np.ndarray]:
        """The edits for these problems, and the rows that get them."""
        gate, method = self.gate, method_named(self.method)
        on = method.reaches(self, data) & (
            gate.fires(torch.from_numpy(read("last", gate.layer))).numpy() if gate else True
        )
        return method.arm(self, model, data, read) if on.any() else (), on

    def save(self, path: str | Path) -> None:
        about = {name: getattr(self, name) for name in ("method", "layers", "settings", "model", "prompt")}
        save_fitted(Path(path), "repair", about, self.arrays)

    @classmethod
    def load(cls, path: str | Path) -> "Repair":
        with open_fitted(Path(path), "repair") as (about, arrays):
            return cls(arrays=arrays, layers=tuple(about.pop("layers")), **about)


@dataclass(frozen=True)
class FitOptions:
    """What the user asks of a fit. None leaves a choice to the method."""

    steps: int | None = None
    rank: int | None = None
    hardness: float | None = None
    start: Repair | None = None
    digits: int = 6  # the longest operands, for a method that draws lengths of its own
    random_heads: bool = False
    random_mlps: bool = False


@dataclass(frozen=True)
class Fitted:
    repair: Repair
    losses: Mapping[int, float] = field(default_factory=dict)  # by the number of problems seen
    notes: Sequence[str] = ()
    controls: Mapping[str, ControlRung] = field(default_factory=dict)  # by the names of their rungs


@dataclass(frozen=True, kw_only=True)
class Method:
    name: str
    gated: bool = False
    edits_inside: bool = False  # its blocks, and not their outputs
    steps: int = 0  # of gradient descent, by default
    goes_on: bool = False  # whether a saved one can be fitted further
    lengths: tuple[int, ...] = ()  # at which it is worth scoring, beside the run's own and their neighbours
    not_fixed: str | None = None  # why it is not one fixed vector at every token, which is all that GGUF can hold

    def fit(self, material: TrainingData, fitting: FitOptions) -> Fitted:
        raise TypeError("Method is abstract.")

    def edits(self, layers: Sequence[int], tensors: Mapping[str, torch.Tensor]) -> Arm:
        """Those that serve any text."""
        raise TypeError("Method is abstract.")

    def gated_on(self, material: TrainingData) -> TrainingData:
        """What its gate is fitted on."""
        return material

    def attachable(self, repair: Repair, hf: Any, tokenizer: Any) -> Arm | Plan:
        return repair.edits

    def reaches(self, repair: Repair, data: Dataset) -> np.ndarray:
        """The problems that it can edit."""
        return np.ones(len(data), dtype=bool)

    def arm(self, repair: Repair, model: Model, data: Dataset, read: Read) -> Arm:
        """Those for some problems."""
        return repair.edits

    def passes(self, fitting: FitOptions) -> float:
        """About what a fit costs, in problems taken through the whole model."""
        raise TypeError("Method is abstract.")


def method_named(name: str) -> Method:
    if name not in REPAIRS:
        raise unknown("repair method", name, REPAIRS)
    return import_module(f"numlever.experiments.repair.methods.{name}").METHOD
