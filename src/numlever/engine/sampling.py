"""Chooses each next token: the likeliest, or a sample whose noise no batch and no other arm can change."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, isfinite, sqrt
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from numlever.engine.transfers import sent
from numlever.errors import NumleverError
from numlever.tasks import Prompt

COLDEST = 1e-20  # A lower temperature would round to zero in float32.
GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # This is the step of SplitMix64's counter.


@dataclass(frozen=True)
class Sampling:
    """How each token is chosen. A prompt's tokens depend on the seed, the prompt and its sample number alone.

    Every arm gets the same noise, so two arms part only where an edit changes which token wins.

    Attributes:
        temperature: The logits are divided by it. At 0 the likeliest token is taken.
        top_p: Only the fewest likeliest tokens that together have this probability can be drawn.
        seed: The seed of the noise.
        samples: Each row's sample number. By default that is the number of equal prompts before the row.
    """

    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    samples: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if not (_is_number(self.temperature, Real) and isfinite(self.temperature) and self.temperature >= 0):
            raise NumleverError(
                f"temperature is {self.temperature!r}. Give 0 for greedy decoding, or a number above 0."
            )
        if not (_is_number(self.top_p, Real) and 0 < self.top_p <= 1):
            raise NumleverError(f"top_p is {self.top_p!r}. Give a probability above 0, and at most 1.")
        if not _is_number(self.seed, Integral):
            raise NumleverError(f"seed is {self.seed!r}. Give a whole number.")

    def numbered(self, prompts: Sequence[Prompt]) -> Self:
        """Returns the same sampling with a sample number for each of these prompts."""
        if self.samples is not None:
            return self
        seen: Counter[tuple[int, ...]] = Counter()
        samples = []
        for prompt in prompts:
            samples.append(seen[prompt.ids])
            seen[prompt.ids] += 1
        return replace(self, samples=tuple(samples))

    def take(self, rows: Sequence[int]) -> Self:
        """Returns the sampling of some rows. Call `numbered` first, so that they keep their noise."""
        return self if self.samples is None else replace(self, samples=tuple(self.samples[row] for row in rows))

    def row_seeds(self, prompts: Sequence[Prompt]) -> np.ndarray:
        """Returns the 64 bits from which each row's noise follows."""
        if not self.temperature:
            return np.zeros(len(prompts), dtype=np.uint64)
        seeds = []
        for prompt, sample in zip(prompts, self.numbered(prompts).samples or (), strict=True):
            name = " ".join(str(int(number)) for number in (self.seed, sample, *prompt.ids))
            seeds.append(int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little"))
        return np.array(seeds, dtype=np.uint64)

    def choose(self, logits: Tensor, streams: np.ndarray, seeds: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Returns each lane's next token, or -1 where its logits are not finite. It waits for the device once.

        Args:
            logits: The logits (streams, vocabulary).
            streams: Each lane's row of the logits.
            seeds: Each lane's entry of `row_seeds`.
            positions: The position at which each lane's token will stand.
        """
        if not self.temperature:
            return likeliest(logits)[streams]
        logits = logits.float()
        largest = logits.amax(dim=-1, keepdim=True)
        weights = (logits - largest).div_(max(float(self.temperature), COLDEST)).exp_()
        if self.top_p < 1:
            weights.masked_fill_(weights < _least_in_nucleus(weights, float(self.top_p)), 0)
        lane_streams = sent(streams, logits.device)
        tokens = _race(weights, lane_streams, _mixed(seeds + _mixed(positions.astype(np.uint64))))
        return torch.where(largest[lane_streams, 0].isfinite(), tokens, -1).cpu().numpy()


def likeliest(logits: Tensor) -> np.ndarray:
    """Returns each row's likeliest token, or -1 where its logit is not finite. It waits for the device once."""
    if logits.is_cpu and logits.dtype == torch.float32:  # numpy's search is vectorised, and several times as fast.
        values = logits.numpy()
        tokens = values.argmax(axis=-1)
        return np.where(np.isfinite(values[np.arange(len(values)), tokens]), tokens, -1)
    largest, token = logits.max(dim=-1)
    return torch.where(largest.isfinite(), token, -1).cpu().numpy()


def _least_in_nucleus(weights: Tensor, top_p: float) -> Tensor:
    """Returns the weight (rows, 1) of the least likely token that `top_p` keeps."""
    # numpy's sort is vectorised, and needs no indices.
    rising = torch.from_numpy(np.sort(weights.numpy())) if weights.is_cpu else weights.sort().values
    mass = rising.cumsum(dim=-1)
    dropped = torch.searchsorted(mass, (1 - top_p) * mass[:, -1:], right=True)
    return rising.gather(-1, dropped.clamp(max=weights.shape[1] - 1))


def _race(weights: Tensor, streams: Tensor, seeds: np.ndarray) -> Tensor:
    """Draws a token for each seed, in proportion to the `weights` (streams, vocabulary) of its stream.

    The winner has the largest ratio of weight to exponential noise, which is the Gumbel-max trick. Unlike a search of
    the cumulative sum, that is hardly ever changed by the rounding of other tokens' weights. One race picks a block of
    tokens and a second picks within it, so the noise grows only with the root of the vocabulary.
    """
    side = ceil(sqrt(weights.shape[1]))
    blocks = pad(weights, (0, side * side - weights.shape[1])).view(-1, side, side)
    bits = _mixed(seeds[:, None] + GOLDEN_GAMMA * np.arange(1, 2 * side + 1, dtype=np.uint64))
    uniform = ((bits >> np.uint64(12)).astype(np.float64) + 0.5) / 2**52
    block_noise, token_noise = sent(-np.log(uniform).astype(np.float32), weights.device).split(side, dim=1)
    block = (blocks.sum(dim=-1)[streams] / block_noise).argmax(dim=-1)
    return block * side + (blocks[streams, block] / token_noise).argmax(dim=-1)


def _mixed(counters: np.ndarray) -> np.ndarray:
    """Returns 64 random bits for each counter, by the output function of the SplitMix64 generator."""
    bits = (counters ^ (counters >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _is_number(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


GREEDY = Sampling()
