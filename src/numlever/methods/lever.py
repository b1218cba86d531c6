"""A saved intervention that moves the answer, with the layers and the strength that were chosen on validation."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from numlever.engine import Add, Owner, attached
from numlever.engine.identity import require_same_model
from numlever.engine.sites import Site
from numlever.errors import NumleverError
from numlever.model import Model
from numlever.runs import open_fitted, save_fitted
from numlever.tasks import COLUMNS, Slot, task_of
from numlever.tasks.mechanisms import plain


@dataclass(frozen=True, eq=False)
class Lever:
    """A steering intervention: vectors that are added to the residual stream, or to the outputs of attention heads.

    `steer` and `map` save levers in their run's folder. A lever for a direction is ready to use. A lever for a variable
    holds the mean activation for each of the variable's values, and `writing` makes one that sets a chosen value.

    Args:
        name: The name of the direction or of the variable.
        layers: The blocks at which the vectors are added.
        at: The token positions at which they are added. For a digit or a carry it is "column".
        vectors: For a direction, one vector for each layer, at the chosen strength: (layers, d_model). For a variable,
            its mean activations, which are NaN for a value that never occurred: (columns, values, d_model).
        model: The description of the model that the lever belongs to.
        prompt: The template, shots, chat and seed of the prompts that it was made from.
        values: The variable's values, unless they are digits.
        joins_digits: Whether one token holds several digits, so that a column's step depends on the prompt.
        heads: If it is not 0, the vectors are added to the concatenated outputs of the block's heads, of which there
            are so many.
        basis: For a learnt subspace, its orthonormal basis: (columns, width, rank). `vectors` are then the means'
            projections on that subspace.

    Example:
        lever = numlever.Lever.load("runs/steer/directions/meandiff.safetensors")
        model.generate([numlever.Problem(47, 38)], [[], lever.edits, lever.scaled(-1).edits])
    """

    name: str
    layers: tuple[int, ...]
    at: str
    vectors: np.ndarray = field(repr=False)
    model: dict[str, Any] = field(repr=False)
    prompt: dict[str, Any] = field(repr=False)
    values: tuple[Any, ...] | None = None
    joins_digits: bool = False
    heads: int = 0
    basis: np.ndarray | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        # The vectors are kept in float32, because some devices have no float64.
        object.__setattr__(self, "vectors", np.asarray(self.vectors, dtype=np.float32))

    def writing(self, value: Any, column: int | None = None, problem: Any = None) -> "Lever":
        """Returns the lever that gives this lever's variable a counterfactual value.

        Args:
            value: The value to write.
            column: For a digit or a carry, the column to write into, counted from 0 at the units.
            problem: The problem that the lever will be used on. With it, the lever moves the activation from the mean
                for that problem's own value, at the variable's position alone. Without it, the lever moves it from the
                average over all values, and for a column it does so at every step of the answer.

        Returns:
            A lever with one vector, the difference of the two means.

        Example:
            problem = numlever.Problem(123, 456)
            model.generate([problem], [[], carry_lever.writing(1, column=2, problem=problem).edits])
        """
        means = self._means_by_value(column)
        if value not in means:
            raise NumleverError(f"{self.name} has no value {value!r} there. Choose from {_listed(means)}.")
        if problem is None:
            old_mean = np.mean(list(means.values()), axis=0)
            position = "answer" if self.at == COLUMNS else self.at
        else:
            old_value = self._value_in(problem, column)
            if old_value not in means:
                raise NumleverError(f"{problem} has no {self.name} there that this lever knows. Try another.")
            old_mean = means[old_value]
            position = self._position_in(problem, column)
        return replace(self, at=position, vectors=(means[value] - old_mean)[None], values=None)

    def _means_by_value(self, column: int | None) -> dict[Any, np.ndarray]:
        """Returns the mean activation for each value that occurred in the column. An unknown column is refused."""
        if self.vectors.ndim != 3 or (self.at != COLUMNS and column is not None):
            raise NumleverError(
                f"The lever {self.name} has no columns. Leave column out, and for a direction value too."
            )
        if self.at == COLUMNS and column is None:
            raise NumleverError("--column and --value go together. Give both.")
        known_columns = np.flatnonzero(~np.isnan(self.vectors[:, :, 0]).all(axis=1)).tolist()
        index = column or 0  # A variable without columns is stored as one column.
        if index not in known_columns:
            raise NumleverError(f"{self.name} has no column {column}. Choose from {_listed(known_columns)}.")
        means = zip(self.values or range(10), self.vectors[index], strict=True)
        return {value: mean for value, mean in means if not np.isnan(mean[0])}

    def _value_in(self, problem: Any, column: int | None) -> Any:
        """Returns the variable's true value in the problem, or None if the problem's task has no such variable."""
        task = task_of(problem)
        if self.name not in task.names:
            return None
        return task.value(task.evaluate(problem.inputs), Slot(self.name, column))

    def _position_in(self, problem: Any, column: int | None) -> str:
        """Returns the one token position at which the variable is written in this problem."""
        if self.joins_digits:
            return f"answer.column[{column}]"
        if column is None:
            return self.at
        return f"answer.step[{len(str(problem.answer)) - 1 - column}]"

    def scaled(self, factor: float) -> "Lever":
        """Returns the lever at a multiple of its strength.

        Args:
            factor: The multiple. A negative one reverses the lever.

        Example:
            weaker = lever.scaled(0.5)
        """
        if not np.isfinite(factor):
            raise NumleverError(f"The scale is {factor}. Give a finite number.")
        return replace(self, vectors=factor * self.vectors)

    def at_every_token(self) -> "Lever":
        """Returns the lever applied at every token, as llama.cpp applies a control vector.

        That is a different intervention from the one that was tested, so score it again.

        Example:
            numlever.steer(model, direction=lever.at_every_token())
        """
        return replace(self, at="all")

    @property
    def edits(self) -> tuple[Add, ...]:
        """The lever as an arm for the methods of `Model`: one `Add` for each layer. Another model refuses it.

        Example:
            clean, steered = model.generate(problems, [[], lever.edits])
        """
        if self.vectors.ndim == 3:
            needs = "a column and a value" if self.at == COLUMNS else "a value"
            raise NumleverError(f"The lever {self.name} needs {needs} to write. In Python, use its `writing`.")
        part = "head" if self.heads else "output"
        shape = (1, self.heads, -1) if self.heads else (-1,)
        owner = Owner(self.model, "lever") if self._names_its_model else None
        return tuple(
            Add(Site(layer, part), vector.reshape(shape), at=self.at).owned_by(owner)
            for layer, vector in zip(self.layers, self.vectors, strict=True)
        )

    @property
    def _names_its_model(self) -> bool:
        return isinstance(self.model, dict) and {"name", "signature"} <= self.model.keys()

    def attach(self, model: Any, *, prompt_length: int | None = None) -> AbstractContextManager[None]:
        """Returns a context manager, inside which plain transformers code runs with the lever on every prompt.

        Args:
            model: The transformers model or the `Model` that the lever belongs to. Any other is refused.
            prompt_length: How many tokens of a plain forward pass are the prompt. By default all of them are.

        Example:
            with lever.attach(hf_model):
                hf_model.generate(**inputs, max_new_tokens=10)
        """
        hf = model.hf if isinstance(model, Model) else model
        self.require_model()
        require_same_model(hf, self.model, "lever")
        return attached(hf, self.edits, None, prompt_length)

    def require_model(self) -> None:
        """Refuses a lever that was made by hand without the description of its model."""
        if not self._names_its_model:
            raise NumleverError(
                f"The lever {self.name} does not say which model it belongs to. Take `model` from a probe or a lever "
                "of that model, or give the bare vector to `Add` or to steer(direction=...)."
            )

    def save(self, path: str | Path) -> None:
        """Writes the lever to one safetensors file, which `Lever.load` reads.

        Args:
            path: The file to write.

        Example:
            lever.scaled(0.5).save("weaker.safetensors")
        """
        self.require_model()
        fields = vars(self)
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        metadata = {name: value for name, value in fields.items() if name not in arrays and value not in (None, False)}
        save_fitted(Path(path), "lever", metadata, arrays)

    @classmethod
    def load(cls, path: str | Path) -> "Lever":
        """Returns the lever in a file that a run or `save` wrote.

        Args:
            path: The safetensors file.

        Example:
            lever = numlever.Lever.load("runs/steer/directions/meandiff.safetensors")
        """
        with open_fitted(Path(path), "lever") as (metadata, arrays):
            # JSON turned the lever's tuples into lists.
            fields: dict[str, Any] = {name: plain(value) for name, value in metadata.items() if isinstance(value, list)}
            fields.update(arrays)
            return cls(**metadata | fields)


def _listed(values: Iterable[Any]) -> str:
    return ", ".join(map(str, values))
