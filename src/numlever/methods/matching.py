"""Draws the random components that stand in for chosen ones in a control."""

import numpy as np


def layer_matched(
    layers: np.ndarray, is_chosen: np.ndarray, rng: np.random.Generator, disjoint: bool = True
) -> np.ndarray:
    """Returns a mask of random components, with as many in each layer as `is_chosen` marks there.

    `layers` has each component's layer. The chosen components themselves are drawn only where a layer has too few
    others, so the control always has the size of the treatment. Unless `disjoint`, they are as likely as any other.
    """
    is_drawn = np.zeros(len(layers), dtype=bool)
    for layer in np.unique(layers[is_chosen]):
        others = np.flatnonzero((layers == layer) & ~is_chosen)
        chosen = np.flatnonzero((layers == layer) & is_chosen)
        candidates = np.concatenate([rng.permutation(others), rng.permutation(chosen)])
        if not disjoint:
            candidates = rng.permutation(candidates)
        is_drawn[candidates[: len(chosen)]] = True
    return is_drawn
