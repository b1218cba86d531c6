"""Random streams. Each purpose has its own, so that no control shares its numbers with a fit or another control."""

import zlib

import numpy as np


def stream(purpose: str, seed: int, *keys: int) -> np.random.Generator:
    return np.random.default_rng([*_tag(purpose), seed, *keys])


def _tag(purpose: str) -> list[int]:
    return [zlib.crc32(purpose.encode())]
