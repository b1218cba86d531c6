"""Defines a repair, a fitted intervention that is not told the answer, and what a method of fitting one provides."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from numlever.engine import Arm, Gate, Owner, attached
from numlever.engine.attaching import Plan
from numlever.engine.identity import require_same_model
from numlever.errors import unknown
from numlever.experiments.repair.catalogue import REPAIRS
from numlever.experiments.repair.training_data import TrainingData
from numlever.methods.dataset import Dataset
from numlever.methods.work import Work
from numlever.model import Model
from numlever.runs import Arrays, open_fitted, save_fitted

# Is given a position and a layer, and returns the prompts' activations there.
ActivationReader = Callable[[str, int], np.ndarray]


@dataclass(frozen=True)
class ControlRung:
    """A control that shows why a repair works. It acts on the rows for which that repair's gate fires.

    Attributes:
        arms: Returns its edits for some problems. Several arms are random draws, which the problems take in turn.
        work: If given, it runs on this changed copy of the model.
        by_length: Whether it is scored on other lengths too.
        ablation: The edits that it adds to the repair, if they are also to be tried on a copying task.
    """

    arms: Callable[[Dataset], Sequence[Arm]]
    work: Work | None = None
    by_length: bool = False
    ablation: Arm = ()


@dataclass(frozen=True, eq=False)
class Repair:
    """A fitted intervention that makes one model calculate better, without being told the answer.

    `numlever.repair` fits repairs and saves them in the run's `repairs/` folder. docs/repair.md says what each method
    may know, and what it works out outside the model.

    Attributes:
        method: How it was fitted, such as "vector", "lowrank" or "pointer_blind".
        layers: The layers that it edits.
        arrays: The fitted parameters, by name.
        settings: The record of its fit, such as the number of steps and the gate's layer.
        model: The name and fingerprint of the model that it belongs to.
        prompt: The template, shots, chat and seed that it was scored on.

    Example:
        >>> repair = numlever.Repair.load("runs/fix/repairs/vector.safetensors")
        >>> with repair.attach(hf):
        ...     tokens = hf.generate(**inputs)
    """

    method: str
    layers: tuple[int, ...]
    arrays: Arrays = field(repr=False)
    settings: dict[str, Any] = field(repr=False)
    model: dict[str, Any] = field(repr=False)
    prompt: dict[str, Any] = field(repr=False)

    @property
    def size(self) -> int:
        """The number of fitted parameters, including the gate's."""
        return sum(array.size for array in self.arrays.values())

    @property
    def gate(self) -> Gate | None:
        """The classifier that decides which prompts are edited, or None if the repair has no gate."""
        if "gate" not in self.arrays:
            return None
        weight_and_bias = self.arrays["gate"]
        return Gate(self.settings["gate_layer"], torch.tensor(weight_and_bias[:-1]), float(weight_and_bias[-1]))

    @property
    def edits(self) -> Arm:
        """The edits without the gate, as one arm (intervention) that `Model`'s methods take. Another model refuses it.

        The edits of the pointers and the calculator depend on the prompt, so for those this raises a `NumleverError`.
        """
        tensors = {name: torch.tensor(array) for name, array in self.arrays.items()}
        edits = method_named(self.method).edits(self.layers, tensors)
        return tuple(edit.owned_by(Owner(self.model, "repair")) for edit in edits)

    def attach(
        self, model: Any, *, tokenizer: Any = None, prompt_length: int | None = None
    ) -> AbstractContextManager[None]:
        """Applies the repair to a model for the length of a `with` block. The calculator cannot be attached.

        Args:
            model: A transformers model or a `numlever.Model`, with the weights that the repair was fitted on.
            tokenizer: What a pointer finds the operands with. By default it is that of the `numlever.Model`, or the
                one that goes by the model's name.
            prompt_length: The number of leading tokens that are the prompt, for an input that holds an answer too.

        Returns:
            A context manager. Inside it the model runs repaired, except on prompts for which the gate stays off.

        Example:
            >>> with repair.attach(hf, tokenizer=tokenizer):
            ...     tokens = hf.generate(**inputs)
        """
        hf = model
        if isinstance(model, Model):
            hf = model.hf
            tokenizer = tokenizer or model.tokenizer
        require_same_model(hf, self.model, "repair")
        edits = method_named(self.method).attachable(self, hf, tokenizer)
        return attached(hf, edits, self.gate, prompt_length)

    def plan(self, model: Model, data: Dataset, read: ActivationReader) -> tuple[Arm, np.ndarray]:
        """Returns the edits for these problems, and a mask of the rows that get them.

        `read` is given a position and a layer, and returns the problems' clean activations there.
        """
        method = method_named(self.method)
        is_edited = method.reaches(self, data)
        if gate := self.gate:
            is_edited = is_edited & gate.fires(torch.from_numpy(read("last", gate.layer))).numpy()
        arm = method.arm(self, model, data, read) if is_edited.any() else ()
        return arm, is_edited

    def save(self, path: str | Path) -> None:
        """Writes the repair to one safetensors file.

        Args:
            path: The file to write.

        Example:
            >>> repair.save("vector.safetensors")
        """
        metadata = {name: getattr(self, name) for name in ("method", "layers", "settings", "model", "prompt")}
        save_fitted(Path(path), "repair", metadata, self.arrays)

    @classmethod
    def load(cls, path: str | Path) -> "Repair":
        """Reads a saved repair. It needs no model.

        Args:
            path: A file that `save` or `numlever repair` wrote.

        Returns:
            The repair in that file.

        Example:
            >>> numlever.Repair.load("runs/fix/repairs/vector.safetensors").method
            'vector'
        """
        with open_fitted(Path(path), "repair") as (metadata, arrays):
            layers = tuple(metadata.pop("layers"))
            return cls(arrays=arrays, layers=layers, **metadata)


@dataclass(frozen=True)
class FitOptions:
    """What the user asks of a fit. None leaves a choice to the method."""

    steps: int | None = None
    rank: int | None = None
    hardness: float | None = None
    start: Repair | None = None
    digits: int = 6  # A method that draws its own lengths fits on operands of at most so many digits.
    random_heads: bool = False
    random_mlps: bool = False


@dataclass(frozen=True)
class Fitted:
    """The result of a fit. `losses` is keyed by the number of problems seen, and `controls` by their rungs' names."""

    repair: Repair
    losses: Mapping[int, float] = field(default_factory=dict)
    notes: Sequence[str] = ()
    controls: Mapping[str, ControlRung] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Method:
    """One way to fit a repair and to apply it.

    Attributes:
        name: Its name for `--method`.
        gated: Whether its repairs get a gate.
        edits_inside: Whether it edits inside its blocks, and not at their outputs.
        steps: The default number of steps of gradient descent.
        can_continue: Whether a saved repair can be fitted further, with `--start-from`.
        lengths: The lengths at which it is scored by default, beside the run's and their neighbours.
        not_fixed: The reason why it is not one fixed vector at every token, which is all that a GGUF file can hold.
    """

    name: str
    gated: bool = False
    edits_inside: bool = False
    steps: int = 0
    can_continue: bool = False
    lengths: tuple[int, ...] = ()
    not_fixed: str | None = None

    def fit(self, training: TrainingData, options: FitOptions) -> Fitted:
        """Fits a repair, without its gate. Raises `Unavailable` if the model or the problems do not allow it."""
        raise TypeError("Method is abstract.")

    def edits(self, layers: Sequence[int], tensors: Mapping[str, torch.Tensor]) -> Arm:
        """Returns the edits that these parameters make, for a method whose edits are the same on every prompt."""
        raise TypeError("Method is abstract.")

    def gated_on(self, training: TrainingData) -> TrainingData:
        """Returns the problems on which its gate learns to fire."""
        return training

    def attachable(self, repair: Repair, hf: Any, tokenizer: Any) -> Arm | Plan:
        """Returns what `attach` applies: fixed edits, or a function from prompts to their edits."""
        return repair.edits

    def reaches(self, repair: Repair, data: Dataset) -> np.ndarray:
        """Returns a mask of the problems that the repair can edit."""
        return np.ones(len(data), dtype=bool)

    def arm(self, repair: Repair, model: Model, data: Dataset, read: ActivationReader) -> Arm:
        """Returns the repair's edits for these problems."""
        return repair.edits

    def passes(self, options: FitOptions) -> float:
        """Returns the rough cost of a fit, counted in problems taken through the whole model."""
        raise TypeError("Method is abstract.")


def method_named(name: str) -> Method:
    """Returns the method of that name, and imports its module if this is its first use."""
    if name not in REPAIRS:
        raise unknown("repair method", name, REPAIRS)
    return import_module(f"numlever.experiments.repair.methods.{name}").METHOD
