"""Reads the activations at the numbers of many texts, in the model and in an untrained one."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from numlever.engine import StopRule
from numlever.engine.positions import Positions
from numlever.engine.untrained import untrained_like
from numlever.errors import NumleverError
from numlever.experiments.probe.texts.forms import AT
from numlever.methods.units import Read
from numlever.methods.work import Activations, Work
from numlever.model import Model
from numlever.runs import Arrays, digest
from numlever.tasks import Prompt


class ReadNumbers(Read):
    """Reads at each prompt's numbers. The activations of a unit's numbers lie end to end, where others have rows."""

    def run(self, model: Model, stop: StopRule) -> Arrays:
        positions = Positions([prompt.tokens(AT) for prompt in self.prompts])
        stack = model.reading(self.prompts, positions, self.layers, stacked=True).stack
        return {"activations": stack[:, :, None].numpy()}

    def row_bytes(self, width: int) -> int:
        numbers_in_a_row = sum(len(prompt.tokens(AT)) for prompt in self.prompts) / len(self.prompts)
        return ceil(super().row_bytes(width) * numbers_in_a_row)


def up_to_last_number(prompt: Prompt) -> Prompt:
    """Returns a prompt without the tokens that cannot affect any of its numbers."""
    return replace(prompt, ids=prompt.ids[: prompt.tokens(AT)[-1] + 1], answer_ids=(), columns=())


def read_numbers(work: Work, label: str, prompts: Sequence[Prompt], layers: Sequence[Any]) -> Activations:
    """Returns activations that have a row for each number, in the order of the prompts."""
    whole = ReadNumbers(prompts, [()], np.ones((1, len(prompts)), dtype=bool), [AT], layers)
    starts = np.cumsum([0, *(len(prompt.tokens(AT)) for prompt in prompts)])
    shards = [
        (key, np.concatenate([np.arange(starts[row], starts[row + 1]) for row in rows]))
        for key, rows in work.compute(label, whole)
    ]
    return work.activations(whole, shards)


def on_untrained_model(work: Work, n_layers: int, seed: int) -> Work:
    """Returns work on a model of the same architecture and tokenizer, with the weights that training starts from.

    It has only the first `n_layers` blocks where the architecture allows that. It exists only in this process, so its
    work does not go to a cluster.
    """
    model = work.model
    try:
        untrained = Model(untrained_like(model.hf, n_layers, seed, model.network.device), model.tokenizer)
    except NumleverError:
        untrained = Model(untrained_like(model.hf, model.n_layers, seed, model.network.device), model.tokenizer)
    untrained.batch = model.batch
    fingerprint = digest(work.fingerprint, "untrained", untrained.n_layers, seed)
    return replace(work, model=untrained, fingerprint=fingerprint, elsewhere=None, device=None)
