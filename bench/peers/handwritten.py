"""A careful hand-written loop on transformers, which reuses the clean prompt's cache."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel

from .contract import (
    ALL_ROWS,
    Cell,
    HeadEdit,
    MaybeTokenizer,
    PeerBase,
    PeerStopRule,
    Rows,
    Solutions,
    TokenRows,
    overwrite,
)
from .hooks import editing_heads, hooked, last_states, read_states, reading_heads


def _fork(cache: DynamicCache, rows: int, length: int) -> DynamicCache:
    """Views the first `length` tokens. A cache grows by concatenation, so the original is never written."""
    fork = copy(cache)
    fork.layers = [copy(layer) for layer in cache.layers]
    for layer in fork.layers:
        layer.keys = layer.keys[:, :, :length].expand(rows, -1, -1, -1)
        layer.values = layer.values[:, :, :length].expand(rows, -1, -1, -1)
    return fork


def _edit(cell: Cell, step: int, rows: Rows, layer: int, hidden: Tensor) -> None:
    cell.edits[layer](hidden, step, rows)


class HandwrittenPeer(PeerBase):
    """Runs every layer, but only from the edited position on and only for unfinished rows."""

    def __init__(self, hf_model: PreTrainedModel, tokenizer: MaybeTokenizer, stop: PeerStopRule) -> None:
        super().__init__(hf_model, tokenizer, stop)
        self.base = hf_model.base_model
        self.head = hf_model.get_output_embeddings()

    def _prefill(self, ids: Tensor, positions: list[int]) -> tuple[list[Tensor], DynamicCache]:
        """Returns the states and the cache of `ids`, running the prefix that all rows share only once."""
        rows, length = ids.shape
        shared = int((ids == ids[0]).all(dim=0).cumprod(dim=0).sum())
        early = [position for position in positions if position < shared]
        late = [position for position in positions if position >= shared]
        # Given no config, the cache keeps even the tokens outside a sliding window, which `_fork` needs.
        cache = DynamicCache()
        parts = []
        if shared:
            states = read_states(self.base, ids[:1, :shared], early, past_key_values=cache, use_cache=True)
            parts.append([state.expand(rows, -1, -1) for state in states])
            cache = _fork(cache, rows, shared)
        if shared < length:
            rest = [position - shared for position in late]
            parts.append(read_states(self.base, ids[:, shared:], rest, past_key_values=cache, use_cache=True))
        order = [(early + late).index(position) for position in positions]
        index = torch.tensor(order, dtype=torch.long, device=ids.device)
        return [torch.cat(layer, dim=1)[:, index] for layer in zip(*parts, strict=True)], cache

    def _states(self, ids: Tensor, positions: list[int]) -> list[Tensor]:
        return self._prefill(ids, positions)[0]

    def _sweep(self, ids: Tensor, cells: list[Cell]) -> list[TokenRows]:
        if not cells:
            return []
        _, clean = self._prefill(ids[:, : max(cell.start for cell in cells)], [])
        return self._run_cells(cells, lambda cell: self._generate(ids, cell, clean))

    def _head_outputs(self, ids: Tensor) -> list[Tensor]:
        with reading_heads(self.base) as head_outputs:
            self._prefill(ids, [])
        return [outputs.expand(len(ids), -1) for outputs in head_outputs[-self.n_layers :]]

    def _patcher(self, ids: Tensor) -> Callable[[int, HeadEdit], Tensor]:
        _, clean = self._prefill(ids[:, :-1], [])

        def logits(layer: int, edit: HeadEdit) -> Tensor:
            cache = _fork(clean, len(ids), ids.shape[1] - 1)
            with editing_heads(self.base, layer, edit):
                return self.head(self.base(ids[:, -1:], past_key_values=cache, use_cache=True).last_hidden_state[:, -1])

        return logits

    def _last_states(self, ids: Tensor, layer: int, edit: Callable[[Tensor], None], **options: Any) -> Tensor:
        return last_states(self.base, ids, layer, edit, **options)

    def _scorer(self, solutions: Solutions) -> Callable[[int, Tensor, Tensor], Tensor]:
        ids = solutions.ids
        _, clean = self._prefill(ids[:, : int(solutions.places.amin(dim=0).max())], [])

        def states_from_first_patch(layer: int, places: Tensor, values: Tensor) -> Tensor:
            first = int(places.min())
            edit = partial(overwrite, places - first, values)
            cache = _fork(clean, len(ids), first)
            states = self._last_states(ids[:, first:], layer, edit, past_key_values=cache, use_cache=True)
            return states[solutions.rows, solutions.predicting - first]

        return states_from_first_patch

    def _generate(self, ids: Tensor, cell: Cell, clean: DynamicCache) -> TokenRows:
        reused = ids.shape[1] + cell.start
        cache = _fork(clean, len(ids), reused) if reused else DynamicCache()
        tokens = ids[:, reused:]
        answers: TokenRows = [[] for _ in range(len(ids))]
        live = list(range(len(ids)))
        rows: Rows = ALL_ROWS
        for step in range(self.stop.max_tokens):
            with hooked(self.base, cell.edits if step < cell.steps else (), partial(_edit, cell, step, rows)):
                hidden = self.base(tokens, past_key_values=cache, use_cache=True).last_hidden_state
            tokens = self.head(hidden[:, -1]).argmax(dim=-1, keepdim=True)
            for row, token in zip(live, tokens[:, 0].tolist(), strict=True):
                answers[row].append(token)
            keep = [slot for slot, row in enumerate(live) if not self.stop.done(answers[row])]
            if not keep:
                break
            if len(keep) < len(live):
                live = [live[slot] for slot in keep]
                slots, rows = torch.tensor([keep, live], device=ids.device)
                cache.batch_select_indices(slots)
                tokens = tokens[slots]
        return answers
