"""Random streams. Each purpose has its own, so that no control shares its numbers with a fit or another control."""

import zlib

import numpy as np


def stream(purpose: str, seed: int, *keys: int) -> np.random.Generator:
    """Returns a generator that depends only on the purpose's name, the run's seed and further keys, such as a layer."""
    return np.random.default_rng([zlib.crc32(purpose.encode()), seed, *keys])
