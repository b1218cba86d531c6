"""Runs the first tokens of a batch into a cache, so that a pass with gradients need only run the tokens after them.

This is the one way in which a prefix is replayed: `Replay` keeps the cache for many passes, and `answer_loss` for one.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numlever.engine.cache import cache_among
from numlever.engine.edits import Arm, Edit
from numlever.engine.network import Network
from numlever.engine.sites import Site, Visit, unchanged
from numlever.tasks import Prompt

EditObserver = Callable[[Edit, Tensor], None]  # It is shown an edit and the activations that the edit wrote.


def run_prefix(
    network: Network, ids: Tensor, cuts: Iterable[int], visit_at: Callable[[range], Visit] = lambda _: unchanged
) -> Any:
    """Returns the cache of every row's tokens before the last of the `cuts`, or None if there are no such tokens.

    Args:
        network: The model to run.
        ids: The tokens (rows, tokens).
        cuts: The positions at which one pass ends and the next begins. For as long as all rows have the same tokens,
            a pass runs the first row alone.
        visit_at: Returns the function that may change the residual stream in the pass over some positions.
    """
    shared_length = shared_prefix_length(ids)
    last_layer = len(network.blocks) - 1
    cache: Any = None

    def catch_cache(layer: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal cache
        cache = cache_among(args, kwargs)
        return args, kwargs

    passes = list(pairwise(sorted({0, *cuts})))
    last_shared_end = max((end for _, end in passes if end <= shared_length), default=0)
    for start, end in passes:
        rows = 1 if end <= last_shared_end else len(ids)
        visit = visit_at(range(start, end))
        past = network.cache_arguments(cache)
        network.forward(ids[:rows, start:end], visit, catch_cache, last_layer, use_cache=True, **past)
        if end == last_shared_end and len(ids) > 1:
            cache.reorder_cache(torch.zeros(len(ids), dtype=torch.long))  # Every row gets a copy of the first.
    return cache


def shared_prefix_length(ids: Tensor) -> int:
    """Returns the number of leading tokens on which all rows of `ids` agree."""
    is_shared = (ids == ids[0]).all(dim=0)
    return int(is_shared.cumprod(dim=0).sum())


def teacher_forced_tokens(prompts: Sequence[Prompt]) -> list[tuple[int, ...]]:
    """Returns the tokens that are fed to predict each answer: the prompt, and the answer without its last token."""
    return [prompt.ids + prompt.answer_ids[:-1] for prompt in prompts]


def right_padded(rows: Sequence[tuple[int, ...]]) -> Tensor:
    """Returns the rows as one tensor, with zeros on the right, where a causal model never looks."""
    width = max(map(len, rows))
    return torch.tensor([row + (0,) * (width - len(row)) for row in rows])


def contiguous_unembedding(network: Network) -> AbstractContextManager[Any]:
    """Returns a context in which the unembedding's input is contiguous.

    Given a slice in three dimensions, a frozen linear layer would copy its weight once for each row.
    """
    unembedding = network.hf.get_output_embeddings()
    return unembedding.register_forward_pre_hook(lambda _, args: (args[0].contiguous(), *args[1:]))


class DifferentiableArm:
    """An arm's edits on a batch whose row r is prompt r. They act on copies, so gradients pass through them."""

    def __init__(self, edits: Arm, prompts: Sequence[Prompt], observe: EditObserver | None = None) -> None:
        self.edits = edits
        self.observe = observe
        self.prompts = prompts
        width = max(len(prompt) + len(prompt.answer_ids) for prompt in prompts)
        self.steps = [edit.positions.steps(prompts, width) for edit in edits]

    def first_positions(self) -> list[int]:
        """Returns, for each edit, the earliest position that it changes in any row."""
        return [int(edit.positions.first_edited(self.prompts).min()) for edit in self.edits]

    def apply(self, site: Site, hidden: Tensor, positions: np.ndarray) -> Tensor:
        """Returns a site's activations after the edits. `hidden` holds the first rows, at these token positions."""
        rows = np.arange(len(hidden))
        for edit, steps in zip(self.edits, self.steps, strict=True):
            if edit.site.whole != site:
                continue
            hidden = hidden.clone()
            written = edit.apply(hidden, rows, rows, steps, np.tile(positions, (len(rows), 1)))
            if self.observe and written is not None:
                self.observe(edit, written)
        return hidden
