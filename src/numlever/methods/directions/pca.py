"""The principal-component direction, from Zhang's post, *Vanilla Steering for LLM Arithmetic*."""

import numpy as np
from scipy.sparse.linalg import svds

from numlever.methods.directions import ActivationGroup

MOST_PAIRS = 4096  # All the pairs are in memory at once.


def vector(right: ActivationGroup, wrong: ActivationGroup, rng: np.random.Generator) -> np.ndarray:
    """Returns the first component of the differences between right and wrong problems, which are paired at random."""
    pairs = min(len(right), len(wrong), MOST_PAIRS)
    return first_component(right.sample(pairs, rng), wrong.sample(pairs, rng))


def first_component(right: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Returns the first principal component of the rows' differences, signed to point toward the right rows.

    The differences are not centred. Each is a right row less a wrong one, so their mean is the signal.
    """
    differences = right - wrong
    if len(differences) == 1 or not differences.any():
        return differences[0]
    _, _, components = svds(differences, k=1, random_state=0)
    component = components[0]
    return component if differences.mean(axis=0) @ component >= 0 else -component
