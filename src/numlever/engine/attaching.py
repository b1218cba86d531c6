"""Keeps edits on a model while the user's own code runs it, and hands them to numlever's passes as part of each arm."""

import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from numlever.engine.edits import Arm, Edit
from numlever.engine.generation_tracking import Batch, Follower, Pass, prompts_from_generate
from numlever.engine.network import find_blocks, unwrapped
from numlever.engine.sites import Site, visiting
from numlever.engine.switches import eagerly
from numlever.errors import NumleverError
from numlever.tasks import Prompt

if TYPE_CHECKING:
    from numlever.engine.runner import Runner


@dataclass(frozen=True, eq=False)
class Gate:
    """Decides from one block's output at the last prompt token, before any edit, whether a row is edited."""

    layer: int
    weight: Tensor = field(repr=False)  # (d_model,)
    bias: float

    def fires(self, states: Tensor) -> Tensor:
        return states.float() @ self.weight.to(states.device) + self.bias > 0


class Plan(Protocol):
    """Edits whose values depend on each prompt's tokens, and perhaps on the first token of its answer."""

    @property
    def sites(self) -> Iterable[Site]: ...

    @property
    def needs_first_tokens(self) -> bool:
        """Whether the edits after the answer's first step depend on the token that was written there."""

    def __call__(self, prompts: Sequence[Prompt], first_tokens: np.ndarray | None = None) -> tuple[Arm, np.ndarray]:
        """Returns the edits, with values for each of these prompts, and a mask of the rows that get them.

        `first_tokens` is None until they have been written. The edits of the first step must not depend on them.
        """


def greedy_plan(model: "Runner", plan: Plan, prompts: Sequence[Prompt]) -> tuple[Arm, np.ndarray]:
    """Returns a plan's edits for whole answers that are decoded greedily, and a mask of the rows that get them."""
    arm, is_edited = plan(prompts)
    if not (plan.needs_first_tokens and is_edited.any()):
        return arm, is_edited
    first_tokens = model.last_logits(prompts, [arm], lambda _, logits: logits.argmax(dim=-1))[0]
    return plan(prompts, first_tokens.numpy())


class Attachment:
    """Edits on a model. Their positions count from each row's first token that is not padding."""

    def __init__(self, edits: Arm | Plan, gate: Gate | None, prompt_length: int | None) -> None:
        self.edits = tuple(map(_for_plain_text, edits)) if isinstance(edits, Sequence) else edits
        self.gate, self.thread = gate, threading.get_ident()
        own = [edit.site for edit in edits] if isinstance(edits, Sequence) else edits.sites
        self.sites = {*own, *([Site(gate.layer)] if gate else [])}
        is_everywhere = isinstance(edits, Sequence) and all(edit.at == "all" for edit in edits)
        self.follower = Follower(prompt_length, gate is not None or not is_everywhere)
        self.planned: WeakKeyDictionary[Batch, dict[bool, tuple[Arm, np.ndarray]]] = WeakKeyDictionary()
        self.placed: WeakKeyDictionary[Edit, dict[torch.device, Edit]] = WeakKeyDictionary()

    def whole_plan(self, model: "Runner", prompts: Sequence[Prompt]) -> tuple[Arm, np.ndarray]:
        """Returns the edits for one of numlever's own passes, and a mask of the rows that get them."""
        if isinstance(self.edits, tuple):
            return self.edits, np.ones(len(prompts), dtype=bool)
        return greedy_plan(model, self.edits, prompts)

    def _plan(self, batch: Batch) -> tuple[Arm, np.ndarray]:
        """Returns the edits for the user's pass over a batch, and a mask of the rows that get them."""
        if isinstance(self.edits, tuple):
            return self.edits, np.ones(len(batch.prompts), dtype=bool)
        if not batch.has_ids:
            raise NumleverError("This edit finds its places among the prompts' tokens. Give input_ids, not embeddings.")
        first_tokens = batch.first_tokens if self.edits.needs_first_tokens else None
        has_begun = first_tokens is not None
        plans = self.planned.setdefault(batch, {})
        if has_begun not in plans:
            plans[has_begun] = self.edits(batch.prompts, first_tokens)
        return plans[has_begun]

    def visit(self, site: Site, hidden: Tensor) -> Tensor:
        if (now := self.follower.current()) is None:
            return hidden
        batch, rows = now.batch, np.arange(len(hidden))
        tokens = now.tokens[-hidden.shape[1] :]  # Gemma 4 drops the earlier ones on its way up
        if self.gate and site == Site(self.gate.layer) and batch.on is None:
            if batch.last.min() < tokens.start:
                raise NumleverError("The gate needs each prompt's last token. Pad on the left.")
            batch.on = self.gate.fires(hidden[rows, batch.last - tokens.start]).cpu().numpy()
        edits, on = self._plan(batch)
        rows = rows[on if batch.on is None else on & batch.on]
        for edit in (edit for edit in edits if edit.site.whole == site and len(rows)):
            if hidden.device not in (placed := self.placed.setdefault(edit, {})):
                placed[hidden.device] = edit.to(hidden.device, hidden.dtype)
            hidden, spans = hidden.clone(), _spans(edit, now)[rows]
            placed[hidden.device].apply(hidden, rows, rows, spans, np.array(tokens), batch.first[rows])
        return hidden


_attachments: WeakKeyDictionary[nn.Module, list[Attachment]] = WeakKeyDictionary()  # by each model's first block


@contextmanager
def attached(hf: Any, edits: Arm | Plan, gate: Gate | None = None, prompt_length: int | None = None) -> Iterator[None]:
    """On exit the model is as it was. No edit may lie below the gate's layer.

    A plain forward takes all its tokens for the prompt, unless `prompt_length` says that some follow it.
    """
    hf, own = unwrapped(hf), Attachment(edits, gate, prompt_length)
    blocks = find_blocks(hf)
    others = _attachments.setdefault(blocks[0], [])
    with ExitStack() as undo:
        others.append(own)
        undo.callback(others.remove, own)
        if others[0].thread != own.thread:
            raise NumleverError(
                "Another thread has an edit attached to this model, and each thread would get both. Attach once, "
                "around all the threads, or give each its own copy of the model."
            )
        undo.enter_context(eagerly)
        undo.enter_context(visiting(blocks, own.sites, own.visit))
        undo.enter_context(own.follower.following(hf, blocks[0]))
        undo.enter_context(prompts_from_generate(hf))
        yield


def attachments_of(blocks: Sequence[nn.Module]) -> list[Attachment]:
    """Those that act in this thread."""
    return [each for each in _attachments.get(blocks[0], ()) if not each.follower.is_paused]


@contextmanager
def detached(blocks: Sequence[nn.Module]) -> Iterator[list[Attachment]]:
    """Takes the model's attachments off for this thread, and gives them."""
    found = attachments_of(blocks)
    with ExitStack() as undo:
        for each in found:
            undo.enter_context(each.follower.paused())
        yield found


@contextmanager
def taken_over(model: "Runner", prompts: Sequence[Prompt]) -> Iterator[dict[Arm, np.ndarray]]:
    """Leaves the attached edits to the caller. Gives each arm that they form, with a mask of the rows that get it."""
    with detached(model.network.blocks) as attachments:
        yield _grouped(_arms(model, attachments, prompts)) if attachments else {(): np.ones(len(prompts), dtype=bool)}


def _grouped(arms: list[Arm]) -> dict[Arm, np.ndarray]:
    return {arm: np.array([own == arm for own in arms]) for arm in dict.fromkeys(arms)}


def _arms(model: "Runner", attachments: Sequence[Attachment], prompts: Sequence[Prompt]) -> list[Arm]:
    """The attached edits that each prompt gets."""
    arms, reached = zip(*(attachment.whole_plan(model, prompts) for attachment in attachments), strict=True)
    on = np.array([rows & (each.gate is None) for each, rows in zip(attachments, reached, strict=True)])

    def edits_of(row: int) -> list[tuple[int, Edit]]:
        return [(owner, edit) for owner, arm in enumerate(arms) if on[owner, row] for edit in arm]

    gates = {index: each.gate for index, each in enumerate(attachments) if each.gate and prompts}
    for index, gate in sorted(gates.items(), key=lambda pair: pair[1].layer):
        # A gate sees what the other attachments have done to the prompt by the time that it is reached.
        site = Site(gate.layer)
        seen = [
            tuple(edit for owner, edit in edits_of(row) if _reaches(edit, own) and (owner < index or edit.site != site))
            for row, own in enumerate(prompts)
        ]
        groups = _grouped(seen)
        states = model.read(prompts, ["last"], [gate.layer], list(groups), np.array(list(groups.values())))
        on[index] = reached[index] & gate.fires(states.sum(dim=0)[0, 0]).cpu().numpy()
    return [tuple(edit for _, edit in edits_of(row)) for row in range(len(prompts))]


def _reaches(edit: Edit, prompt: Prompt) -> bool:
    return (span := edit.span(prompt)) is not None and span[0] < len(prompt)


def _spans(edit: Edit, now: Pass) -> np.ndarray:
    """(rows, 2), counting the padding."""
    batch = now.batch
    spans = [edit.span(prompt) for prompt in batch.prompts]
    if None in spans:
        raise NumleverError(f"A prompt has no position {edit.at}, so the attached edit would apply nowhere.")
    found = np.array(spans) + batch.first[:, None]
    if found[:, 0].min() < batch.unedited:
        raise NumleverError(
            "The cache holds tokens that the attached edit should have changed. Run the whole prompt inside the block."
        )
    return found


def _for_plain_text(edit: Edit) -> Edit:
    """Plain text has no right answer to count steps in, and no named inputs."""
    if match := re.fullmatch(r"answer\.step\[(\d+)\]", edit.at):
        return replace(edit, at=f"generated[{match[1]}]")
    if not re.fullmatch(r"all|answer|last(-\d+)?|token\[-?\d+\]", edit.at):
        raise NumleverError(
            f"An edit at {edit.at} cannot be attached, as plain text has no named inputs. Use numlever.Model.generate "
            "with problems, or an edit at last, answer, answer.step[k], token[i] or all."
        )
    return edit
