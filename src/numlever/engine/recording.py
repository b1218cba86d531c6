"""Records one pass over prompts and their answers, from which any rows can be replayed from any token and layer."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from numlever.engine.cache import cache_among
from numlever.engine.replay import Replay, shallow_copy
from numlever.engine.runner import Runner
from numlever.engine.sites import Site
from numlever.tasks import Prompt


class Recording:
    """A teacher-forced clean run of prompts that have one length, with the `sites` from the token `start` on."""

    def __init__(self, model: Runner, prompts: Sequence[Prompt], sites: Sequence[Site], start: int) -> None:
        clean_run = Replay(model, prompts, 0, start)
        self.model = model
        self.ids = clean_run.ids
        self.start = clean_run.start
        self.activations: dict[Site, Tensor] = {}
        self.block_outputs: dict[int, Any] = {}  # Each is in the form in which the next block takes it.
        self.cache: Any  # It holds the keys and values of the whole pass, or is None if they cannot be reused.

        def keep_activations(site: Site, hidden: Tensor) -> Tensor:
            if site in sites:
                self.activations[site] = hidden.flatten(2)
            return hidden

        def keep_output(layer: int, module: Any, args: Any, kwargs: Any, output: Any) -> None:
            self.block_outputs[layer] = output
            self.cache = cache_among(args, kwargs)

        with model.network.running(), ExitStack() as hooks:
            for layer in {max(site.reaches - 1, 0) for site in sites}:
                block = model.network.blocks[layer]
                hooks.enter_context(block.register_forward_hook(partial(keep_output, layer), with_kwargs=True))
            clean_run.logits((), keep_activations, sites)
        # A sliding window may have dropped what an earlier token saw.
        if clean_run.cache is None or any(layer.keys.shape[2] < self.ids.shape[1] for layer in self.cache.layers):
            self.cache = None

    def activation(self, site: Site, row: int, token: int) -> Tensor:
        """Returns a site's activation at one row and token, as a flat vector."""
        return self.activations[site][row, token - self.start]

    def replay(self, rows: Sequence[int], site: Site, start: int, scored: range) -> Replay:
        """Returns a replay of some rows, for edits of a recorded site from the token `start` on.

        The replay's steps are the positions `scored`.
        """
        prompt_length = scored.start + 1
        prompts = [
            # The last answer token is never fed, so any id can stand for it.
            Prompt(tuple(ids[:prompt_length]), (*ids[prompt_length : scored.stop], 0))
            for ids in self.ids[list(rows)].tolist()
        ]
        if self.cache is None:
            return Replay(self.model, prompts, site.reaches, start)
        return _RecordedReplay(self, torch.tensor(rows), prompts, site.reaches, start)


class _RecordedReplay(Replay):
    """A replay that takes its prefix from a recording, and so does not compute it."""

    def __init__(self, recording: Recording, rows: Tensor, prompts: Sequence[Prompt], layer: int, start: int) -> None:
        self.recording = recording
        self.rows = rows
        super().__init__(recording.model, prompts, layer, start)

    def _keep(self, layer: int, start: int) -> None:
        recording = self.recording
        self.layer = layer
        self.start = start
        self.cache = shallow_copy(recording.cache)
        for index, cache_layer in enumerate(self.cache.layers):
            cache_layer.crop(start - recording.ids.shape[1])
            if index >= layer:  # The model asks the skipped layers only for their length.
                cache_layer.batch_select_indices(self.rows)
        if not layer:
            return
        output = recording.block_outputs[layer - 1]
        tokens = slice(start - recording.start, self.ids.shape[1] - recording.start)
        if isinstance(output, Tensor):
            self.output_below = output[self.rows, tokens]
        else:
            self.output_below = (output[0][self.rows, tokens], *output[1:])
