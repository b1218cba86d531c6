"""The directions of `--direction` that contrast the states of right answers with those of wrong ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from numpy import ndarray
    from numpy.random import Generator

MOST_PAIRS = 4096  # for pca, which holds them all at once


class Group(Protocol):
    """One layer's training states at the last prompt token, which stay on disk until they are asked for."""

    def __len__(self) -> int: ...

    def mean(self) -> "ndarray":
        """(d_model,), in one streamed pass."""

    def sample(self, count: int, rng: "Generator") -> "ndarray":
        """(count, d_model): different rows, in a random order."""


@dataclass(frozen=True)
class Contrast:
    title: str  # begins a sentence
    vector: Callable[[Group, Group, "Generator"], "ndarray"]  # from the right and the wrong rows; of any length


def _pca(right: Group, wrong: Group, rng: "Generator") -> "ndarray":
    pairs = min(len(right), len(wrong), MOST_PAIRS)
    return first_component(right.sample(pairs, rng), wrong.sample(pairs, rng))


def first_component(right: "ndarray", wrong: "ndarray") -> "ndarray":
    """Of the paired differences, pointing toward the right rows.

    They are not centred: they are consistently ordered, so their mean is the signal.
    """
    from scipy.sparse.linalg import svds

    differences = right - wrong
    if len(differences) == 1 or not differences.any():
        return differences[0]
    first = svds(differences, k=1, random_state=0)[2][0]
    return first if differences.mean(axis=0) @ first >= 0 else -first


CONTRASTS = {
    "meandiff": Contrast(
        "The right-minus-wrong direction (meandiff)", lambda right, wrong, _: right.mean() - wrong.mean()
    ),
    "pca": Contrast("The first component of right-minus-wrong (pca)", _pca),
}
