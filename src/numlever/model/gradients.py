"""The loss of right answers under edits, with gradients for the edits' tensors and for nothing else."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Cache

from numlever.model.attaching import Gate, attached
from numlever.model.edits import Cell
from numlever.model.engines import SharingEngine
from numlever.model.model import Model
from numlever.prompts import Prompt


@contextmanager
def frozen(model: Model) -> Iterator[None]:
    """Gradients on, but none for the weights, and no dropout. Afterwards the model is as it was."""
    weights = [parameter for parameter in model.network.hf.parameters() if parameter.requires_grad]
    try:
        for weight in weights:
            weight.requires_grad_(False)
        with model.network.evaluating(), torch.enable_grad():
            yield
    finally:
        for weight in weights:
            weight.requires_grad_(True)


def answer_loss(model: Model, prompts: Sequence[Prompt], edits: Cell) -> Tensor:
    """The mean cross-entropy of every `answer_ids` token, teacher-forced. Each edit is the same for all rows.

    Rows are padded on the right, where a causal model never looks. The beginning that they share runs once, and
    the tokens before the first edit run in a pass of their own, which no gradient enters.
    """
    fed = [prompt.ids + prompt.answer_ids[:-1] for prompt in prompts]
    width, top = max(map(len, fed)), model.n_layers - 1
    ids = torch.tensor([row + (0,) * (width - len(row)) for row in fed])
    last = torch.tensor([len(prompt) - 1 for prompt in prompts])
    spans = {edit: torch.tensor([edit.span(prompt) or (0, 0) for prompt in prompts]) for edit in edits}
    shared = min(int((ids == ids[0]).all(dim=0).cumprod(dim=0).sum()), int(last.min()))
    untouched = min([int(last.min()), *(int(span[:, 0].min()) for span in spans.values())])
    can_split = model.engine is SharingEngine and all(edit.at in ("all", "answer") for edit in edits)
    cuts = sorted({0, width, *((shared, untouched) if can_split else ())})
    found: dict[str, Any] = {}

    def before(layer: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        found["cache"] = next((value for value in (*args, *kwargs.values()) if isinstance(value, Cache)), None)
        return args, kwargs

    def after(layer: int, hidden: Tensor) -> Tensor:
        places, rows = torch.arange(start, end), torch.arange(len(hidden))
        for edit in (edit for edit in edits if edit.layer == layer):
            where = (places >= spans[edit][rows, :1]) & (places < spans[edit][rows, 1:])
            if where.any():
                steps = (places - last[rows, None]).flatten()
                changed = edit.change(hidden.flatten(0, 1).float(), rows.repeat_interleave(end - start), steps)
                hidden = torch.where(
                    where[..., None].to(hidden.device), changed.view_as(hidden).to(hidden.dtype), hidden
                )
        found["final"] = hidden
        return hidden

    for start, end in pairwise(cuts):
        count = 1 if can_split and end <= shared else len(prompts)
        if start and count > len(found["final"]):
            found["cache"].reorder_cache(torch.zeros(count, dtype=torch.long))
        cache = {str(model.network.cache_argument): found["cache"]} if start else {}
        model.network.forward(ids[:count, start:end], after, before, top, use_cache=len(cuts) > 2, **cache)
    rows = np.repeat(np.arange(len(prompts)), [len(prompt.answer_ids) for prompt in prompts])
    places = [len(prompt) - 1 - cuts[-2] + step for prompt in prompts for step in range(len(prompt.answer_ids))]
    logits = _head(model, found["final"][rows, places])
    wanted = torch.tensor([token for prompt in prompts for token in prompt.answer_ids], device=logits.device)
    return torch.nn.functional.cross_entropy(logits.float(), wanted)


def _head(model: Model, states: Tensor) -> Tensor:
    """As in `Model.unembed`, the model's own forward resumes after the last block."""
    ids = torch.zeros(1 if model.engine is SharingEngine else len(states), 1, dtype=torch.long)
    top = model.n_layers - 1
    logits = model.network.forward(
        ids, lambda layer, hidden: states[:, None] if layer == top else hidden, use_cache=False
    )
    assert logits is not None
    return logits


def text_loss(model: Model, ids: Sequence[int], prompt_length: int, edits: Cell, gate: Gate | None) -> float:
    """The summed cross-entropy of a text's tokens after its first `prompt_length`, with the edits attached."""
    tokens, hf = torch.tensor([ids], device=model.network.device), model.network.hf
    with model.network.running(), attached(hf, edits, gate, prompt_length):
        logits = hf(input_ids=tokens, use_cache=False).logits[0, prompt_length - 1 : -1].float()
    return float(
        torch.nn.functional.cross_entropy(logits, tokens[0, prompt_length:].to(logits.device), reduction="sum")
    )
