"""Keeps edits on a model while the user's code runs it, and hands them to numlever's passes as part of each arm."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from numlever.engine.edits import Arm, Edit
from numlever.engine.generation_tracking import PassTracker, PromptBatch, TrackedPass, prompts_from_generate
from numlever.engine.network import find_blocks, unwrapped
from numlever.engine.positions import Positions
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
        """Returns a mask of the rows that are edited, given their activations (rows, d_model)."""
        return states.float() @ self.weight.to(states.device) + self.bias > 0


class Plan(Protocol):
    """Edits whose values depend on each prompt's tokens, and perhaps on the first token of its answer."""

    @property
    def sites(self) -> Iterable[Site]: ...

    @property
    def needs_first_tokens(self) -> bool:
        """Returns whether the edits after the answer's first step depend on the token that was written there."""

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
        self.edits: Arm | Plan
        if isinstance(edits, Sequence):
            self.edits = tuple(edit.moved_to(edit.positions.in_plain_text()) for edit in edits)
            self.sites = {edit.site for edit in edits}
            is_everywhere = all(edit.at == "all" for edit in edits)
        else:
            self.edits = edits
            self.sites = set(edits.sites)
            is_everywhere = False
        if gate:
            self.sites.add(Site(gate.layer))
        self.gate = gate
        self.thread = threading.get_ident()
        self.tracker = PassTracker(prompt_length, ends_matter=gate is not None or not is_everywhere)
        self.has_run_prompts = False  # It is set by a forward pass that takes all its tokens for prompts.
        self.has_run_replies = False  # It is set by any other pass, and by a call that decides itself where to stop.
        # A batch is planned once before its answers have begun, and once after.
        self.planned: WeakKeyDictionary[PromptBatch, dict[bool, tuple[Arm, np.ndarray]]] = WeakKeyDictionary()
        self.step_tables: WeakKeyDictionary[PromptBatch, dict[Positions, np.ndarray]] = WeakKeyDictionary()
        self.edits_on_device: WeakKeyDictionary[Edit, dict[torch.device, Edit]] = WeakKeyDictionary()

    def whole_plan(self, model: "Runner", prompts: Sequence[Prompt]) -> tuple[Arm, np.ndarray]:
        """Returns the edits for one of numlever's passes, and a mask of the rows that get them."""
        self.has_run_replies = True
        if isinstance(self.edits, tuple):
            return self.edits, np.ones(len(prompts), dtype=bool)
        return greedy_plan(model, self.edits, prompts)

    def check_present(self, prompts: Sequence[Prompt]) -> None:
        """Refuses a user's prompts if one lacks a position of the fixed edits. A plan checks its own."""
        for edit in self.edits if isinstance(self.edits, tuple) else ():
            edit.positions.check_present(prompts)

    def _plan(self, batch: PromptBatch) -> tuple[Arm, np.ndarray]:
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

    def _steps(self, positions: Positions, current_pass: TrackedPass) -> np.ndarray:
        """Returns the table of the edited tokens. It reaches past this pass, so that most passes can reuse it."""
        batch = current_pass.batch
        tables = self.step_tables.setdefault(batch, {})
        if positions not in tables or tables[positions].shape[1] <= current_pass.tokens.stop:
            _check_reach(positions, batch)
            tables[positions] = positions.steps(batch.prompts, 2 * current_pass.tokens.stop)
        return tables[positions]

    def visit(self, site: Site, hidden: Tensor) -> Tensor:
        """Returns a site's activations after the attached edits, in a pass that the user's code makes."""
        current_pass = self.tracker.current()
        if current_pass is None:
            return hidden
        batch = current_pass.batch
        if batch.call is None and current_pass.tokens[-1] <= batch.last.max():
            self.has_run_prompts = True
        else:
            self.has_run_replies = True
        rows = np.arange(len(hidden))
        tokens = current_pass.tokens[-hidden.shape[1] :]  # Gemma 4 drops the earlier ones on its way up.
        if self.gate and site == Site(self.gate.layer) and batch.gate_fired is None:
            if batch.last.min() < tokens.start:
                raise NumleverError("The gate needs each prompt's last token. Pad on the left.")
            batch.gate_fired = self.gate.fires(hidden[rows, batch.last - tokens.start]).cpu().numpy()
        edits, is_edited = self._plan(batch)
        if batch.gate_fired is not None:
            is_edited = is_edited & batch.gate_fired
        rows = rows[is_edited]
        if not len(rows):
            return hidden
        positions = np.array(tokens) - batch.first[rows, None]
        keys = None
        if site.part == "pattern":  # A sliding window drops the first keys, and a static cache has room past the last.
            dropped_keys = max(tokens.stop - hidden.shape[-1], 0)
            keys = dropped_keys + np.arange(hidden.shape[-1]) - batch.first[rows, None]
        for edit in edits:
            if edit.site.whole != site:
                continue
            by_device = self.edits_on_device.setdefault(edit, {})
            if hidden.device not in by_device:
                by_device[hidden.device] = edit.to(hidden.device, hidden.dtype)
            steps = self._steps(edit.positions, current_pass)
            hidden = hidden.clone()
            by_device[hidden.device].apply(hidden, rows, rows, steps, positions, keys)
        return hidden


_attachments: WeakKeyDictionary[nn.Module, list[Attachment]] = WeakKeyDictionary()  # The key is a first block.


@contextmanager
def attached(hf: Any, edits: Arm | Plan, gate: Gate | None = None, prompt_length: int | None = None) -> Iterator[None]:
    """Applies the edits in every pass of the model inside the block. On exit the model is as it was.

    No edit may lie below the gate's layer. A call of the model's forward takes all its tokens for the prompt, unless
    `prompt_length` says that some follow it.
    """
    hf = unwrapped(hf)
    attachment = Attachment(edits, gate, prompt_length)
    blocks = find_blocks(hf)
    model_attachments = _attachments.setdefault(blocks[0], [])
    with ExitStack() as undo:
        model_attachments.append(attachment)
        undo.callback(model_attachments.remove, attachment)
        if model_attachments[0].thread != attachment.thread:
            raise NumleverError(
                "Another thread has an edit attached to this model, and each thread would get both. Attach once, "
                "around all the threads, or give each its own copy of the model."
            )
        undo.enter_context(eagerly)
        undo.enter_context(visiting(blocks, attachment.sites, attachment.visit))
        undo.enter_context(attachment.tracker.tracking(hf, blocks[0]))
        undo.enter_context(prompts_from_generate(hf))
        yield


def attachments_of(blocks: Sequence[nn.Module]) -> list[Attachment]:
    """Returns the model's attachments that act in this thread."""
    return [attachment for attachment in _attachments.get(blocks[0], ()) if not attachment.tracker.is_paused]


@contextmanager
def detached(blocks: Sequence[nn.Module]) -> Iterator[list[Attachment]]:
    """Takes the model's attachments off for this thread, and yields them."""
    attachments = attachments_of(blocks)
    with ExitStack() as undo:
        for attachment in attachments:
            undo.enter_context(attachment.tracker.paused())
        yield attachments


@contextmanager
def taken_over(model: "Runner", prompts: Sequence[Prompt]) -> Iterator[dict[Arm, np.ndarray]]:
    """Leaves the attached edits for the caller to apply. Yields each arm that they form, with a mask of its rows."""
    with detached(model.network.blocks) as attachments:
        if attachments:
            yield _rows_by_arm(_attached_arms(model, attachments, prompts))
        else:
            yield {(): np.ones(len(prompts), dtype=bool)}


def _rows_by_arm(arms: list[Arm]) -> dict[Arm, np.ndarray]:
    """Returns a mask of the rows that have each different arm, given the arm of every row."""
    return {arm: np.array([row_arm == arm for row_arm in arms]) for arm in dict.fromkeys(arms)}


def _attached_arms(model: "Runner", attachments: Sequence[Attachment], prompts: Sequence[Prompt]) -> list[Arm]:
    """Returns the attached edits that each prompt gets, which takes one read of the model for each gate."""
    arms, planned_rows = zip(*(attachment.whole_plan(model, prompts) for attachment in attachments), strict=True)
    is_on = np.array(planned_rows)  # (attachments, rows)
    gates = {index: attachment.gate for index, attachment in enumerate(attachments) if attachment.gate and prompts}
    is_on[list(gates)] = False  # A gated attachment is off until its gate has been read.

    def edits_of(row: int) -> list[tuple[int, Edit]]:
        return [(owner, edit) for owner, arm in enumerate(arms) if is_on[owner, row] for edit in arm]

    in_prompt = {
        edit: edit.positions.first_edited(prompts) < list(map(len, prompts)) for arm in arms for edit in arm if gates
    }
    for index, gate in sorted(gates.items(), key=lambda pair: pair[1].layer):
        # A gate sees what the other attachments have done to the prompt by the time that it is reached.
        site = Site(gate.layer)
        earlier_edits = [
            tuple(
                edit for owner, edit in edits_of(row) if in_prompt[edit][row] and (owner < index or edit.site != site)
            )
            for row in range(len(prompts))
        ]
        groups = _rows_by_arm(earlier_edits)
        activations = model.read(prompts, ["last"], [gate.layer], list(groups), np.array(list(groups.values())))
        # Each row ran under one arm, and has zeros under the others.
        is_on[index] = planned_rows[index] & gate.fires(activations.sum(dim=0)[0, 0]).cpu().numpy()
    return [tuple(edit for _, edit in edits_of(row)) for row in range(len(prompts))]


def _check_reach(positions: Positions, batch: PromptBatch) -> None:
    """Refuses positions that an attached edit would miss in a batch."""
    positions.check_present(batch.prompts)
    if (positions.first_edited(batch.prompts) + batch.first).min() < batch.unedited:
        raise NumleverError(
            "The cache holds tokens that the attached edit should have changed. Run the whole prompt inside the block."
        )
