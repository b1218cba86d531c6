"""How many lanes go through the model at once."""

from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

FEWEST_TOKENS = 48  # allowed for in each lane, as some answers run on
CPU_BUDGET = 4.4e9  # bytes, if every lane ran every layer; a sweep's lanes share about half
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
MOST_LANES = 4096
BATCHES_TOGETHER = 4  # that finish their long answers in the same passes
# What torch says on a GPU, on Linux and macOS, on Windows, from C++ on either, and from cuBLAS.
OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "bad_alloc",
    "bad allocation",
    "status_alloc_failed",
)
CPU_READ_LANES = 128  # a read has no decoding to amortise, and small batches reuse their memory


def weight_bytes(hf: Any) -> int:
    return sum(parameter.nbytes for parameter in hf.parameters())


def bytes_per_lane(config: Any, itemsize: int) -> int:
    """The cache of one short run through every layer, and its logits. Layers may differ, as in Gemma 4."""
    layers = getattr(config, "per_layer_config", None) or [config] * config.num_hidden_layers
    return itemsize * config.vocab_size + sum(max(_keys_and_values(each) * itemsize, _state(each)) for each in layers)


def _keys_and_values(layer: Any) -> int:
    heads = getattr(layer, "num_attention_heads", None) or 1
    head_width = getattr(layer, "head_dim", None) or layer.hidden_size // heads
    return 2 * (getattr(layer, "num_key_value_heads", None) or heads) * head_width * FEWEST_TOKENS


def _state(layer: Any) -> int:
    """The bytes of a recurrent layer's state, which is float32 and many times a short run's keys and values."""
    delta = [getattr(layer, f"linear_{size}", 0) or 0 for size in ("num_value_heads", "key_head_dim", "value_head_dim")]
    mamba = max(getattr(layer, name, 0) or 0 for name in ("state_size", "ssm_state_size", "mamba_d_state"))
    return 4 * max(prod(delta), 2 * layer.hidden_size * mamba)


def _has_own_memory(device: torch.device) -> bool:
    return hasattr(torch.get_device_module(device), "mem_get_info")


def free_bytes(device: torch.device) -> int:
    """In a container, no more than its limit leaves."""
    if _has_own_memory(device):
        own = torch.get_device_module(device)
        return own.mem_get_info(device)[0] + own.memory_reserved(device) - own.memory_allocated(device)
    free = psutil.virtual_memory().available
    try:
        return min(free, max(int(CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss, 0))
    except (OSError, ValueError):
        return free


def lanes_that_fit(hf: Any, device: torch.device) -> int:
    """Of short lanes. A power of two, so that small changes in free memory do not change the layout."""
    if _has_own_memory(device):
        budget = free_bytes(device) / 2
    else:
        weights = weight_bytes(hf)
        budget = min(max(CPU_BUDGET, 0.8 * weights), free_bytes(device) / 2)
    lanes = int(budget // bytes_per_lane(hf.config.get_text_config(decoder=True), hf.dtype.itemsize))
    return min(2 ** (max(lanes, 1).bit_length() - 1), MOST_LANES)


def pack(rows: np.ndarray, lanes: np.ndarray, most_rows: int, most_lanes: int) -> list[np.ndarray]:
    """Cuts `rows` into runs within both limits, or single rows; as evenly as that many runs allow."""

    def runs(row_limit: int) -> list[np.ndarray]:
        parts, first, totals = [], 0, np.concatenate([[0], np.cumsum(lanes[rows])])
        while first < len(rows):
            end = min(int(np.searchsorted(totals, totals[first] + most_lanes, "right")) - 1, first + row_limit)
            parts.append(rows[first : max(end, first + 1)])
            first += len(parts[-1])
        return parts

    fullest = runs(most_rows)
    even = runs(min(most_rows, -(-len(rows) // len(fullest)))) if fullest else []
    return even if len(even) == len(fullest) else fullest


def is_out_of_memory(error: BaseException) -> bool:
    text = str(error).lower()
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(words in text for words in OUT_OF_MEMORY)
