"""Decides how many lanes go through the model at once. A lane is one prompt under one arm."""

from math import ceil, prod
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

FEWEST_TOKENS = 48  # Each lane is given room for at least this many tokens, as some answers run on.
CPU_BUDGET = 4.4e9  # A batch would take this many bytes if its lanes shared nothing. A sweep's share about half.
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
MOST_LANES = 4096
CPU_READ_LANES = 128  # A read of one length has no decoding to amortise, and small batches reuse their memory.
BATCHES_TOGETHER = 4  # This many batches finish their long answers in the same passes.
# These are torch's words for it on a GPU, on Linux and macOS, on Windows, from C++ on either, and from cuBLAS.
OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "bad_alloc",
    "bad allocation",
    "status_alloc_failed",
)


def weight_bytes(hf: Any) -> int:
    """Returns the memory that the model's parameters take."""
    return sum(parameter.nbytes for parameter in hf.parameters())


def bytes_per_lane(config: Any, itemsize: int) -> int:
    """Returns the memory for one short run's cache and logits. Layers may differ in size, as in Gemma 4."""
    layers = getattr(config, "per_layer_config", None) or [config] * config.num_hidden_layers
    cache_bytes = sum(max(_key_value_entries(layer) * itemsize, _recurrent_bytes(layer)) for layer in layers)
    return itemsize * config.vocab_size + cache_bytes


def _key_value_entries(layer: Any) -> int:
    """Returns how many numbers a short run puts into one attention layer's cache."""
    heads = getattr(layer, "num_attention_heads", None) or 1
    head_width = getattr(layer, "head_dim", None) or layer.hidden_size // heads
    return 2 * (getattr(layer, "num_key_value_heads", None) or heads) * head_width * FEWEST_TOKENS


def _recurrent_bytes(layer: Any) -> int:
    """Returns the size of a recurrent layer's state, which is float32 and far exceeds a short run's keys and values."""
    delta = [getattr(layer, f"linear_{size}", 0) or 0 for size in ("num_value_heads", "key_head_dim", "value_head_dim")]
    mamba = max(getattr(layer, name, 0) or 0 for name in ("state_size", "ssm_state_size", "mamba_d_state"))
    return 4 * max(prod(delta), 2 * layer.hidden_size * mamba)


def _has_device_memory(device: torch.device) -> bool:
    return hasattr(torch.get_device_module(device), "mem_get_info")


def free_bytes(device: torch.device) -> int:
    """Returns the memory that is free on a device. In a container, that is no more than its limit leaves."""
    if _has_device_memory(device):
        backend = torch.get_device_module(device)
        return backend.mem_get_info(device)[0] + backend.memory_reserved(device) - backend.memory_allocated(device)
    free = psutil.virtual_memory().available
    try:
        return min(free, max(int(CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss, 0))
    except (OSError, ValueError):
        return free


def lanes_that_fit(hf: Any, device: torch.device) -> int:
    """Returns how many short lanes fit in one batch.

    The number is a power of two, so that small changes in free memory do not change the batches.
    """
    if _has_device_memory(device):
        budget = free_bytes(device) / 2
    else:
        weights = weight_bytes(hf)
        budget = min(max(CPU_BUDGET, 0.8 * weights), free_bytes(device) / 2)
    lanes = int(budget // bytes_per_lane(hf.config.get_text_config(decoder=True), hf.dtype.itemsize))
    return min(2 ** (max(lanes, 1).bit_length() - 1), MOST_LANES)


def pack(rows: np.ndarray, lanes: np.ndarray, most_rows: int, most_lanes: int) -> list[np.ndarray]:
    """Cuts `rows` into as few consecutive groups as both limits allow, and makes them even if that takes no more.

    `lanes[row]` is the number of lanes that a row needs. A row that alone exceeds `most_lanes` is a group by itself.
    """
    lanes_before = np.concatenate([[0], np.cumsum(lanes[rows])])

    def groups(row_limit: int) -> list[np.ndarray]:
        parts = []
        first = 0
        while first < len(rows):
            end_by_lanes = int(np.searchsorted(lanes_before, lanes_before[first] + most_lanes, "right")) - 1
            end = min(end_by_lanes, first + row_limit)
            parts.append(rows[first : max(end, first + 1)])
            first += len(parts[-1])
        return parts

    fullest = groups(most_rows)
    if not fullest:
        return []
    even = groups(min(most_rows, ceil(len(rows) / len(fullest))))
    return even if len(even) == len(fullest) else fullest


def split_evenly(indices: np.ndarray, max_size: int) -> list[np.ndarray]:
    """Cuts `indices` into as few parts of at most `max_size` as possible, all of about one size."""
    return np.array_split(indices, ceil(len(indices) / max_size))


def batches_of_whole_rows(rows: np.ndarray, max_lanes: int, shares: np.ndarray | None = None) -> list[np.ndarray]:
    """Returns the lanes of each batch, as indices into `rows`, which holds each lane's row with equal rows adjacent.

    A row's arms share their work and their rounding, so they stay in one batch if they number at most `max_lanes`.
    With `shares`, a batch takes no further row once those of its lanes would add up to more than 1.
    """
    edges = np.append(np.flatnonzero(np.diff(rows, prepend=-1)), len(rows))
    sizes = np.diff(edges)
    if shares is not None:
        sizes = np.maximum(sizes, max_lanes * np.add.reduceat(shares, edges[:-1]))
    batches = []
    for group in pack(np.arange(len(sizes)), sizes, len(edges), max_lanes):
        batches += split_evenly(np.arange(edges[group[0]], edges[group[-1] + 1]), max_lanes)
    return batches


def is_out_of_memory(error: BaseException) -> bool:
    """Returns whether an error means that memory ran out, on any device or system."""
    text = str(error).lower()
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(words in text for words in OUT_OF_MEMORY)
