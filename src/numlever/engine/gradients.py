"""The loss of right answers under edits, with gradients for the edits' tensors and for nothing else."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from numlever.engine.attaching import Gate, Plan, attached, taken_over
from numlever.engine.cache import cache_among, only_appends
from numlever.engine.differentiable import require_gradients
from numlever.engine.edits import Arm, Edit
from numlever.engine.engines import SharingEngine
from numlever.engine.generation_tracking import Call, calling
from numlever.engine.packing import Packed, can_pack
from numlever.engine.runner import Runner
from numlever.engine.sites import Site
from numlever.errors import NumleverError
from numlever.tasks import Prompt

Rows = list[tuple[int, ...]]
Watch = Callable[[Tensor], None]  # is shown the activations that leave an edit
Seen = Callable[[Edit, Tensor], None]


@contextmanager
def frozen(model: Runner) -> Iterator[None]:
    """Gradients on, but none for the weights, and no dropout. Afterwards the model is as it was."""
    if any(tensor.is_inference() for tensor in model.hf.parameters()):
        raise NumleverError(
            "The model was loaded under torch.inference_mode(), so no gradient can pass through it. Load it outside."
        )
    # By name, as accelerate makes an offloaded weight anew for each pass.
    names = [name for name, weight in model.hf.named_parameters(remove_duplicate=False) if weight.requires_grad]
    try:
        for name in names:
            model.hf.get_parameter(name).requires_grad_(False)
        with model.network.evaluating(), torch.inference_mode(False), torch.enable_grad():
            require_gradients(model.network)
            yield
    finally:
        for name in names:
            model.hf.get_parameter(name).requires_grad_(True)


def answer_loss(model: Runner, prompts: Sequence[Prompt], edits: Arm, watch: Watch | None = None) -> Tensor:
    """The mean cross-entropy of every `answer_ids` token, teacher-forced. Each edit is the same for all rows."""
    with taken_over(model, prompts) as groups:
        parts = [_summed_loss(model, list(compress(prompts, rows)), arm, edits, watch) for arm, rows in groups.items()]
    return torch.stack(parts).sum() / sum(len(prompt.answer_ids) for prompt in prompts)


def _summed_loss(model: Runner, prompts: Sequence[Prompt], fixed: Arm, fitted: Arm, watch: Watch | None) -> Tensor:
    fed, edits = [prompt.ids + prompt.answer_ids[:-1] for prompt in prompts], fixed + fitted
    model.check_length(max(map(len, fed)))

    def seen(edit: Edit, changed: Tensor) -> None:
        if watch and edit in fitted:
            watch(changed)

    wanted = torch.tensor([token for prompt in prompts for token in prompt.answer_ids])
    packs = all(edit.at == "all" for edit in edits) and can_pack(model.hf, max(map(len, fed)))
    # Given a slice in three dimensions, a frozen linear layer copies its weight once for each row.
    with model.hf.get_output_embeddings().register_forward_pre_hook(lambda _, args: (args[0].contiguous(), *args[1:])):
        logits = (_packed_logits if packs else _padded_logits)(model, prompts, fed, edits, seen)
    assert logits is not None
    return cross_entropy(logits.float(), wanted.to(logits.device), reduction="sum")


def _answer_places(prompts: Sequence[Prompt]) -> tuple[Tensor, Tensor]:
    """The row and the position from which each answer token is predicted."""
    owners = [row for row, prompt in enumerate(prompts) for _ in prompt.answer_ids]
    places = [len(prompt) - 1 + step for prompt in prompts for step in range(len(prompt.answer_ids))]
    return torch.tensor(owners), torch.tensor(places)


def _edited(
    site: Site, hidden: Tensor, edits: Arm, prompts: Sequence[Prompt], positions: np.ndarray, watch: Seen
) -> Tensor:
    """Row r of `hidden` belongs to prompt r."""
    rows = np.arange(len(hidden))
    for edit in (edit for edit in edits if edit.site == site):
        spans, hidden = np.array([edit.span(prompt) or (0, 0) for prompt in prompts[: len(rows)]]), hidden.clone()
        changed = edit.apply(hidden, rows, rows, spans, positions)
        if changed is not None:
            watch(edit, changed)
    return hidden


def _packed_logits(model: Runner, prompts: Sequence[Prompt], fed: Rows, edits: Arm, watch: Seen) -> Any:
    """For edits that treat every token alike, so that tokens with the same past have the same activations."""
    packed, device = Packed(fed), model.network.device

    def visit(site: Site, hidden: Tensor) -> Tensor:
        hidden = _edited(site, hidden, edits, prompts, packed.positions[0].numpy(), watch)
        return hidden[0, packed.places[_answer_places(prompts)], None] if site == Site(model.n_layers - 1) else hidden

    layout: dict[str, Any] = {
        "position_ids": packed.positions.to(device),
        "attention_mask": packed.mask(model.dtype).to(device),
    }
    return model.network.forward(packed.ids, visit, use_cache=False, **layout)


def _padded_logits(model: Runner, prompts: Sequence[Prompt], fed: Rows, edits: Arm, watch: Seen) -> Any:
    """Rows are padded on the right, where a causal model never looks. The beginning that they share runs once, and
    the tokens before the first edit run in a pass of their own, which no gradient enters.
    """
    width, top, first_end = max(map(len, fed)), model.n_layers - 1, min(map(len, prompts)) - 1
    ids = torch.tensor([row + (0,) * (width - len(row)) for row in fed])
    shared = min(int((ids == ids[0]).all(dim=0).cumprod(dim=0).sum()), first_end)
    starts = ((edit.span(prompt) or (0, 0))[0] for edit in edits for prompt in prompts)
    untouched = min(first_end, min(starts, default=0))
    can_split = model.engine is SharingEngine and only_appends(model.config)
    can_split = can_split and all(edit.at in ("all", "answer") for edit in edits)
    cuts = sorted({0, width, *((shared, untouched) if can_split else ())})
    owners, places = _answer_places(prompts)
    slots = places - torch.tensor([len(row) for row in fed])[owners]  # counted from each row's end
    cache: Any = None

    def before(layer: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal cache
        cache = cache_among(args, kwargs)
        return args, kwargs

    def visit(site: Site, hidden: Tensor) -> Tensor:
        hidden = _edited(site, hidden, edits, prompts, np.arange(start, end), watch)
        if end < width or site != Site(top):
            return hidden
        moved = hidden.clone()  # only the rows' ends go through the head
        moved[owners, slots] = hidden[owners, places - start]
        return moved

    held = 0  # rows in the cache
    for start, end in pairwise(cuts):
        count = 1 if can_split and end <= shared else len(prompts)
        if start and count > held:
            cache.reorder_cache(torch.zeros(count, dtype=torch.long))
        past = {str(model.network.cache_argument): cache} if start else {}
        held, stop_after = count, None if end == width else top
        logits = model.network.forward(
            ids[:count, start:end], visit, before, stop_after, last=-int(slots.min()), use_cache=len(cuts) > 2, **past
        )
    assert logits is not None
    return logits[owners, slots]


def text_loss(model: Runner, ids: Sequence[int], prompt_length: int, edits: Arm | Plan, gate: Gate | None) -> float:
    """The summed cross-entropy of a text's tokens after its first `prompt_length`, with the edits attached."""
    tokens = torch.tensor([ids], device=model.network.device)
    with model.network.running(), calling(Call(prompt_length)), attached(model.hf, edits, gate):
        logits = model.hf(input_ids=tokens, use_cache=False).logits[0, prompt_length - 1 : -1].float()
    return float(cross_entropy(logits, tokens[0, prompt_length:].to(logits.device), reduction="sum"))
