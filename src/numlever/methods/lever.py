"""A direction that moves the answer, at the layers and strength that validation chose."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from numlever.engine import Add, attached
from numlever.engine.identity import require_same_model
from numlever.engine.sites import Site
from numlever.errors import NumleverError
from numlever.model import Model
from numlever.runs import open_fitted, save_fitted
from numlever.tasks import COLUMNS, Slot, task_of
from numlever.tasks.mechanisms import plain


@dataclass(frozen=True, eq=False)
class Lever:
    """`vectors` (layers, d_model) are added to the outputs of `layers`, at the steps that `at` names.

    A lever for a variable holds a mean activation for each column and value (columns, values, d_model), and `writing`
    makes one vector of that. For a digit or a carry, `at` is "column". A learnt subspace's lever has those means'
    projections on its `basis`.
    """

    name: str
    layers: tuple[int, ...]
    at: str
    vectors: np.ndarray = field(repr=False)
    model: dict[str, Any] = field(repr=False)  # the model that it belongs to
    prompt: dict[str, Any] = field(repr=False)  # the template, shots, chat and seed of its training rows
    values: tuple[Any, ...] | None = None  # a variable's, unless they are digits
    joins_digits: bool = False  # whether a token holds several, so that only a prompt knows a column's step
    heads: int = 0  # if not 0, it is added to the outputs of its block's so many heads, which lie side by side
    basis: np.ndarray | None = field(default=None, repr=False)  # a subspace's, orthonormal: (columns, width, rank)

    def __post_init__(self) -> None:
        object.__setattr__(self, "vectors", np.asarray(self.vectors, dtype=np.float32))  # some devices have no float64

    def writing(self, value: Any, column: int | None = None, problem: Any = None) -> "Lever":
        """The lever that writes `value`; for a digit or a carry, into a column, counted from 0 at the units.

        Given the problem, it replaces that problem's own value, at the variable's position alone. Otherwise it moves
        from the average toward the value, and for a column at every step.
        """
        if self.vectors.ndim != 3 or (self.at != COLUMNS and column is not None):
            raise NumleverError(
                f"The lever {self.name} has no columns. Leave column out, and for a direction value too."
            )
        if self.at == COLUMNS and column is None:
            raise NumleverError("--column and --value go together. Give both.")
        known = ~np.isnan(self.vectors[:, :, 0])
        if (column or 0) not in range(len(known)) or not known[column or 0].any():
            raise NumleverError(
                f"{self.name} has no column {column}. Choose from {_listed(np.flatnonzero(known.any(1)))}."
            )
        pairs = zip(self.values or range(10), self.vectors[column or 0], strict=True)
        means = {each: mean for each, mean in pairs if not np.isnan(mean[0])}
        if value not in means:
            raise NumleverError(f"{self.name} has no value {value!r} there. Choose from {_listed(means)}.")
        if problem is None:
            at, old = "answer" if self.at == COLUMNS else self.at, np.mean(list(means.values()), axis=0)
        else:
            task = task_of(problem)
            own = (
                task.value(task.evaluate(problem.inputs), Slot(self.name, column)) if self.name in task.names else None
            )
            if own not in means:
                raise NumleverError(f"{problem} has no {self.name} there that this lever knows. Try another.")
            at, old = self.at if column is None else f"answer.step[{len(str(problem.answer)) - 1 - column}]", means[own]
            at = f"answer.column[{column}]" if self.joins_digits else at
        return replace(self, at=at, vectors=(means[value] - old)[None], values=None)

    def scaled(self, factor: float) -> "Lever":
        """At a multiple of its strength. A negative one reverses it."""
        if not np.isfinite(factor):
            raise NumleverError(f"The scale is {factor}. Give a finite number.")
        return replace(self, vectors=factor * self.vectors)

    def at_every_token(self) -> "Lever":
        """Returns the lever as llama.cpp would apply it. That is another edit, so score it with `steer`."""
        return replace(self, at="all")

    @property
    def edits(self) -> tuple[Add, ...]:
        """As an arm for `Model`."""
        if self.vectors.ndim == 3:
            needs = "a column and a value" if self.at == COLUMNS else "a value"
            raise NumleverError(f"The lever {self.name} needs {needs} to write. In Python, use its `writing`.")
        part, shape = ("head", (1, self.heads, -1)) if self.heads else ("output", (-1,))
        pairs = zip(self.layers, self.vectors, strict=True)
        return tuple(Add(Site(layer, part), vector.reshape(shape), at=self.at) for layer, vector in pairs)

    def attach(self, model: Any, *, prompt_length: int | None = None) -> AbstractContextManager[None]:
        """Inside the block, the model runs with the lever on every prompt.

        A plain forward takes all its tokens for the prompt, unless `prompt_length` says that some follow it.
        """
        hf = model.hf if isinstance(model, Model) else model
        self.require_model()
        require_same_model(hf, self.model, "lever")
        return attached(hf, self.edits, None, prompt_length)

    def require_model(self) -> None:
        """Refuses a lever that was made by hand without the description of its model."""
        if not (isinstance(self.model, dict) and {"name", "signature"} <= self.model.keys()):
            raise NumleverError(
                f"The lever {self.name} does not say which model it belongs to. Take `model` from a probe or a lever "
                "of that model, or give the bare vector to `Add` or to steer(direction=...)."
            )

    def save(self, path: str | Path) -> None:
        self.require_model()
        arrays = {name: own for name, own in vars(self).items() if isinstance(own, np.ndarray)}
        about = {name: own for name, own in vars(self).items() if name not in arrays and own not in (None, False)}
        save_fitted(Path(path), "lever", about, arrays)

    @classmethod
    def load(cls, path: str | Path) -> "Lever":
        with open_fitted(Path(path), "lever") as (about, arrays):
            fields: dict[str, Any] = {name: plain(own) for name, own in about.items() if isinstance(own, list)}
            fields.update(arrays)
            return cls(**about | fields)


def _listed(values: Iterable[Any]) -> str:
    return ", ".join(map(str, values))
