"""A direction that the user brings: a vector, a probe, a lever or a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from numlever.engine.identity import require_same_model
from numlever.engine.sites import Site
from numlever.errors import NumleverError
from numlever.methods.lever import Lever
from numlever.methods.probes import Probe
from numlever.runs import kind_of


@dataclass(frozen=True, eq=False)
class UserDirection:
    """Steering vectors for the residual stream, and the position `at` which they are added."""

    vectors: np.ndarray  # Its shape is (d_model,) if all layers share one vector, and otherwise (layers, d_model).
    layers: tuple[int, ...] | None = None  # The vectors belong to these layers, or to all if this is None.
    at: str = "answer"
    source: Probe | Lever | None = None  # It tells which model the vectors were fitted on.

    @classmethod
    def of(cls, given: Any) -> "UserDirection":
        """Returns the direction in a vector, a dict of vectors by layer, a probe, a lever, or the file of one."""
        if isinstance(given, str | PathLike):
            given = _loaded(Path(given).expanduser())
        if isinstance(given, Lever) and given.heads:
            raise NumleverError("This lever acts on attention heads, and steer adds to a block's output. Use ask.")
        if isinstance(given, Probe) and given.site and Site.of(given.site).part not in ("attention", "mlp"):
            raise NumleverError(f"This probe reads {given.site}, and steer adds to a block's output. Probe that.")
        if isinstance(given, Probe):
            return cls(given.direction, source=given)
        if isinstance(given, Lever):
            given.require_model()
            vectors = np.stack([_array(edit.values) for edit in given.edits])
            if len(vectors) == 1:
                return cls(vectors[0], None, given.at, given)
            return cls(vectors, given.layers, given.at, given)
        if isinstance(given, Mapping):
            return cls(_array([_array(vector) for vector in given.values()]), tuple(map(int, given)))
        return cls(_array(given))

    def by_layer(self, hf: Any, layers: Sequence[int]) -> dict[int, np.ndarray]:
        """Returns the vector for each of these layers that has one. Refuses a direction that does not fit the model."""
        config = hf.config.get_text_config(decoder=True)
        width = config.hidden_size
        vector_layers = self.layers or range(config.num_hidden_layers)
        full_shape = (len(vector_layers), width)
        if self.source:
            require_same_model(hf, self.source.model, type(self.source).__name__.lower())
        if self.vectors.shape not in ((width,), full_shape):
            raise NumleverError(
                f"The direction has shape {self.vectors.shape}. Give ({width},), or {full_shape} with a row "
                "for each layer."
            )
        vectors = dict(zip(vector_layers, np.broadcast_to(self.vectors, full_shape), strict=True))
        if not any(layer in vectors and vectors[layer].any() for layer in layers):
            raise NumleverError("The direction is zero, or has no vector for any of the layers that are swept.")
        return {layer: vectors[layer] for layer in layers if layer in vectors}


def _loaded(path: Path) -> Any:
    """Returns the probe, lever or array in a file."""
    if path.suffix != ".npy":
        return Probe.load(path) if kind_of(path) == "probe" else Lever.load(path)
    try:
        return np.load(path)
    except (OSError, ValueError, EOFError):
        raise NumleverError(f"{path} is missing, or is not an array of numbers as numpy.save writes it.") from None


def _array(given: Any) -> np.ndarray:
    """Returns a tensor, array or list as an array of floats. Refuses anything else, and numbers that are not finite."""
    try:
        array = np.asarray(given.detach().cpu().double() if hasattr(given, "detach") else given, dtype=float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not np.isfinite(array).all():
        raise NumleverError(f"The direction is {given!r:.60}. Give a name, a probe, a lever or a finite vector.")
    return array
