"""The difference-of-means direction, from Zhang's post, *Vanilla Steering for LLM Arithmetic*."""

import numpy as np

from numlever.methods.directions import ActivationGroup


def vector(right: ActivationGroup, wrong: ActivationGroup, rng: np.random.Generator) -> np.ndarray:
    """Returns the mean activation of the rightly answered problems less that of the wrongly answered ones."""
    return right.mean() - wrong.mean()
