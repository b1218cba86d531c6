"""Splits streams where their lanes part, and gives a block's arguments the rows of the new streams."""

from typing import Any

import numpy as np
from torch import Tensor

from numlever.engine.transfers import rows_of


def joint_groups(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Groups the indices at which both arrays agree. Returns one index of each group, and each index's group."""
    return np.unique(first * (second.max() + 1) + second, return_index=True, return_inverse=True)[1:]


def in_cache_order(leaders: np.ndarray, stream: np.ndarray, parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Renumbers streams so that as many as possible keep their parent's row of the cache, and need no copy.

    Args:
        leaders: One lane of each stream.
        stream: Each lane's stream.
        parents: The row of the cache that each stream continues. They must be sorted.

    Returns:
        `leaders` and `stream` under the new numbers.
    """
    count = len(parents)
    stays = parents < count
    stays[1:] &= parents[1:] != parents[:-1]
    is_free = np.ones(count, dtype=bool)
    is_free[parents[stays]] = False
    new_rows = parents.copy()
    new_rows[~stays] = np.flatnonzero(is_free)
    return leaders[np.argsort(new_rows)], new_rows[stream]


def is_identity(index: np.ndarray, size: int) -> bool:
    """Returns whether an index names all of so many rows, in order."""
    return len(index) == size and bool((index == np.arange(size)).all())


def select(batch: Tensor, index: np.ndarray) -> Tensor:
    """Returns some rows of a batch, without a copy if they are all of its rows in order."""
    return batch if is_identity(index, len(batch)) else rows_of(batch, index)


def repeat_rows(value: Any, size: int, index: np.ndarray) -> Any:
    """Returns a block's argument with the rows `index`, if it has one for each of the model's `size` input rows.

    Masks and position embeddings were made for those rows, before any stream forked.
    """
    if isinstance(value, Tensor) and value.ndim > 1 and len(value) == size:
        return rows_of(value, index)
    if type(value) is tuple:
        return tuple(repeat_rows(item, size, index) for item in value)
    return value


def follow_shared_keys(kwargs: dict[str, Any], rows_below: np.ndarray) -> None:
    """Gives a block's rows to the keys and values that Gemma 4 hands from its lower blocks to its upper ones."""
    shared = kwargs.get("shared_kv_states") or {}
    for kind, keys_and_values in list(shared.items()):
        shared[kind] = tuple(select(tensor, rows_below) for tensor in keys_and_values)
