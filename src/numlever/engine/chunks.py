"""Decides where to cut a prompt into passes, so that what its lanes share is computed once."""

from math import ceil

import numpy as np

# The costs are in units of one token's trip through the model.
PASS_COST = {"cpu": 12.0}  # A pass on a processor reads all the weights once.
ACCELERATOR_PASS_COST = 200.0  # A pass on an accelerator launches all the kernels.
CACHE_COPY_COST = 0.15  # A pass pays this for each of its streams.
CPU_PASS_TOKENS = 2400  # Longer passes are no faster, and their activations take fresh memory.


def plan_chunks(widths: np.ndarray, device_type: str) -> list[range]:
    """Returns the cheapest split of the tokens into passes, given the number of different streams at each token.

    A pass costs as much at every token as at its last, since streams that differ anywhere in it are apart for all of
    it. So each cut saves tokens and costs a pass.
    """
    pass_cost = PASS_COST.get(device_type, ACCELERATOR_PASS_COST)
    cuts = np.array([0, *(np.flatnonzero(np.diff(widths)) + 1), len(widths)])
    lowest_cost = np.zeros(len(cuts))
    previous_cut = np.zeros(len(cuts), dtype=int)
    for end in range(1, len(cuts)):
        width = widths[cuts[end] - 1]
        costs = lowest_cost[:end] + pass_cost + width * (cuts[end] - cuts[:end] + CACHE_COPY_COST)
        previous_cut[end] = costs.argmin()
        lowest_cost[end] = costs.min()
    chunks = []
    end = len(cuts) - 1
    while end:
        chunks.append(range(cuts[previous_cut[end]], cuts[end]))
        end = previous_cut[end]
    if device_type != "cpu":
        return chunks[::-1]
    return [part for chunk in reversed(chunks) for part in _split(chunk, CPU_PASS_TOKENS / widths[chunk[-1]])]


def _split(chunk: range, longest: float) -> list[range]:
    """Cuts a chunk into even parts of at most `longest` tokens."""
    count = ceil(len(chunk) / max(int(longest), 1))
    return [chunk[k * len(chunk) // count : (k + 1) * len(chunk) // count] for k in range(count)]
