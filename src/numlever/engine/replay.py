"""Runs the last tokens of the same prompts again and again, with gradients, and keeps all that cannot change."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from copy import copy
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from numlever.engine.batching import is_out_of_memory
from numlever.engine.cache import cache_among
from numlever.engine.edits import Arm
from numlever.engine.engines import SharingEngine
from numlever.engine.patterns import with_forward
from numlever.engine.runner import Runner
from numlever.engine.sites import Site, Visit
from numlever.tasks import Prompt

_SOUND: WeakKeyDictionary[Runner, dict[int, bool]] = WeakKeyDictionary()


class Replay:
    """Teacher-forces the `answer_ids` of prompts that have one length. Step s predicts the answer's token s.

    It keeps the keys and values of the tokens before `start`, by default the last prompt token, and the input of block
    `layer` from there on. So edits must lie at or after both. A model that this does not suit runs whole each time.
    """

    def __init__(self, model: Runner, prompts: Sequence[Prompt], layer: int = 0, start: int | None = None) -> None:
        (length,) = {len(prompt) for prompt in prompts}
        fed = [prompt.ids + prompt.answer_ids[:-1] for prompt in prompts]
        self.model, self.prompts, self.first_step = model, prompts, length - 1
        self.ids = torch.tensor([row + (0,) * (max(map(len, fed)) - len(row)) for row in fed])
        model.check_length(self.ids.shape[1])
        self.earliest = layer, self.first_step if start is None else start
        self.layer, self.start = 0, 0
        self.cache: Any = None
        self.below: Any = None  # what block `layer - 1` gave
        if _is_sound(model, layer):
            self._keep(*self.earliest)

    def logits(self, edits: Arm = (), visit: Visit | None = None, sites: Iterable[Site] = ()) -> Tensor:
        """(rows, steps, vocabulary). `visit` is shown the residual stream and the `sites` after any edit, from the
        token `start` on. Call it inside `gradients.frozen`."""
        model, rows, steps = self.model, np.arange(len(self.ids)), self.ids.shape[1] - self.first_step
        positions = np.arange(self.start, self.ids.shape[1])
        spans = [np.array([edit.span(prompt) or (positions[-1] + 1,) * 2 for prompt in self.prompts]) for edit in edits]
        for edit, span in zip(edits, spans, strict=True):
            if edit.site.reaches < self.earliest[0] or span[:, 0].min() < self.earliest[1]:
                raise ValueError(f"An edit of {edit.site} at {edit.at} lies in what this replay keeps.")

        def reach(site: Site, hidden: Tensor) -> Tensor:
            if site.reaches < self.layer:
                return hidden
            for edit, span in zip(edits, spans, strict=True):
                if edit.site.whole == site:
                    edit.apply(hidden := hidden.clone(), rows, rows, span, positions)
            return visit(site, hidden) if visit else hidden

        with ExitStack() as stack:
            for block in model.network.blocks[: self.layer]:
                stack.enter_context(with_forward(block, lambda *_, **__: self.below))
            # Given a slice in three dimensions, a frozen linear layer copies its weight once for each row.
            head = model.hf.get_output_embeddings()
            stack.enter_context(head.register_forward_pre_hook(lambda _, args: (args[0].contiguous(), *args[1:])))
            inner = [site for site in (*sites, *(edit.site for edit in edits)) if site.is_inner]
            logits = model.network.forward(self.ids[:, self.start :], reach, inner=inner, last=steps, **self._past())
        assert logits is not None
        return logits

    def _past(self) -> dict[str, Any]:
        """A cache's plain layers never write into their tensors, so a pass gets a shallow copy."""
        if self.cache is None:
            return {"use_cache": False}
        cache = copy(self.cache)
        cache.layers = list(map(copy, cache.layers))
        return {"use_cache": True, str(self.model.network.cache_argument): cache}

    def _keep(self, layer: int, start: int) -> None:
        network, cache = self.model.network, None

        def before(_: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            nonlocal cache
            cache = cache_among(args, kwargs)
            return args, kwargs

        def run(ids: Tensor, stop_after: int) -> None:
            cached: dict[str, Any] = self._past() | {"use_cache": True}
            network.forward(ids, lambda _, hidden: hidden, before, stop_after, **cached)

        shared = min(int((self.ids == self.ids[0]).all(dim=0).cumprod(dim=0).sum()), start)
        with network.running():
            if shared:
                run(self.ids[:1, :shared], self.model.n_layers - 1)
                self.cache = cache
                self.cache.reorder_cache(torch.zeros(len(self.ids), dtype=torch.long))
            if start > shared:
                run(self.ids[:, shared:start], self.model.n_layers - 1)
                self.cache = cache
            if layer:
                with network.blocks[layer - 1].register_forward_hook(lambda _, __, out: setattr(self, "below", out)):
                    run(self.ids[:, start:], layer - 1)
        for skipped in self.cache.layers[:layer] if start else ():  # only their length is asked for
            skipped.keys, skipped.values = (each[:1, :1, :, :1].clone() for each in (skipped.keys, skipped.values))
        self.layer, self.start = layer, start


def _is_sound(model: Runner, layer: int) -> bool:
    """Whether keeping changes nothing. Some families hand more than the residual stream from block to block, and a
    recurrent cache is written in place."""
    known = _SOUND.setdefault(model, {})
    if layer not in known:
        known[layer] = False  # so that the trial is made whole
        trial = Replay(model, [Prompt((7, 8, 9, row), (11, 12)) for row in (5, 6)], layer)
        try:
            with model.network.running():
                whole = trial.logits().float()
                trial._keep(layer, 3)
                is_plain = all(type(each) in (DynamicLayer, DynamicSlidingWindowLayer) for each in trial.cache.layers)
                gap = (trial.logits().float() - whole).norm() / whole.norm()
            tolerance = 1e-3 if model.dtype in (torch.float32, torch.float64) else 0.1
            known[layer] = model.engine is SharingEngine and is_plain and bool(gap <= tolerance)
        except Exception as error:  # however a family's code fails, the whole pass works
            if is_out_of_memory(error):
                del known[layer]
                raise
    return known[layer]
