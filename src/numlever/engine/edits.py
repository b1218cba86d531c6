"""Interventions as values: what changes at which site and tokens. `Edit.apply` is the one place where it happens."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from numlever.engine.sites import Site
from numlever.engine.transfers import sent
from numlever.errors import NumleverError
from numlever.tasks import Prompt

OPEN_END = 2**31  # This position lies past every token.
SPANS = ("all", "answer")  # These values of `at` reach several tokens.


@dataclass(frozen=True, eq=False)
class Edit:
    """An intervention: a change to the activations at `site`.

    `at` is a named position, "answer" (the last prompt token and every generated one) or "all".
    """

    site: Any  # It may be given as a name or a layer's number, and is stored as a `Site`.
    at: str = field(default="last", kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "site", Site.of(self.site))
        if not isinstance(self.at, str):
            raise NumleverError(f"at is {self.at!r}. Give a name, such as 'token[0]', and one edit for each position.")

    def apply(
        self,
        hidden: Tensor,
        streams: np.ndarray,
        rows: np.ndarray,
        spans: np.ndarray,
        positions: np.ndarray,
        starts: np.ndarray | None = None,
    ) -> Tensor | None:
        """Edits `hidden` in place, and returns the new activations, or None if the edit reaches none of its tokens.

        Args:
            hidden: The whole site's activations (streams, tokens, ...).
            streams: The indices along the first axis of `hidden` that are edited.
            rows: The prompt that each of those streams belongs to.
            spans: For each of those streams, the first edited position and the one after the last.
            positions: The position of each token of `hidden`.
            starts: Where rows are padded on the left, the position of each stream's first real token.
        """
        member, column = np.nonzero((positions >= spans[:, :1]) & (positions < spans[:, 1:]))
        if not len(member):
            return None
        # The four indices go to the device in one transfer.
        indices = np.stack([streams[member], column, rows[member], positions[column] - spans[member, 0]])
        stream_index, token_index, row_index, steps = sent(indices, hidden.device).unbind()
        where = self.site.among(stream_index, token_index)
        old = hidden[where].to(torch.promote_types(hidden.dtype, torch.float32))
        is_on_device = all(tensor.device == old.device for tensor in self._tensors.values())
        edit = self if is_on_device else self.to(old.device, old.dtype)
        if self.site.part == "pattern":
            dropped_keys = max(positions[-1] + 1 - old.shape[-1], 0)  # A sliding window drops the first keys.
            key_positions = np.arange(old.shape[-1]) + dropped_keys
            key_tokens = key_positions - (0 if starts is None else starts[member, None])
            visible_tokens = np.where(key_positions <= positions[column, None], key_tokens, -1)
            new = edit.weigh(old, row_index, steps, sent(visible_tokens, old.device))
        else:
            new = edit.change(old, row_index, steps)
        hidden[where] = new.to(hidden.dtype)
        return new

    def change(self, old: Tensor, rows: Tensor, steps: Tensor) -> Tensor:
        """Returns new values for the activations `old` (n, ...), each of which has a row and a step.

        Steps count from the first token that the edit reaches. All tensors are on one device, the edit's too.
        """
        raise TypeError("Edit only says where. Use one of its kinds.")

    def weigh(self, old: Tensor, rows: Tensor, steps: Tensor, tokens: Tensor) -> Tensor:
        """Returns new attention weights, as `change` does for other activations.

        `tokens` (n, keys) holds each key's position in its prompt, and is below 0 for a key that the query cannot see.
        """
        raise NumleverError(f"{type(self).__name__} cannot edit attention weights. Use Add or Replace.")

    def check(self, rows: int, shape: tuple[int, ...]) -> None:
        """Refuses tensors that do not suit so many prompts, and activations of that shape."""

    def prepared(self, hf: Any, prompts: Sequence[Prompt]) -> Self:
        """Returns the edit as it acts on these prompts of this transformers model, or refuses them.

        `Model` calls this once on each edit that a user gives it, after `check`. The result is a copy, because the
        edit's tensors may have been changed in place since its digest was taken.
        """
        return self._with()

    def _with(self, **changes: Any) -> Self:
        """Returns a changed copy. Unlike `dataclasses.replace`, it works whatever a subclass's constructor takes."""
        changed = copy(self)
        vars(changed).pop("_digest_of_fields", None)
        vars(changed).update(changes)
        return changed

    def take(self, rows: Sequence[int]) -> Self:
        """Returns the same edit for some of the rows. An edit with values for each row must override this."""
        return self

    def to(self, device: torch.device, dtype: torch.dtype = torch.float32) -> Self:
        """Returns the edit with its tensors on `device`, in the precision in which it edits activations of `dtype`.

        That is float32 unless the activations are float64, which some devices lack.
        """
        precision = torch.promote_types(dtype, torch.float32)
        moved = {}
        for name, tensor in self._tensors.items():
            if tensor.is_floating_point():
                tensor = tensor.to(precision)
            moved[name] = sent(tensor, device)
        return self._with(**moved)

    @property
    def _tensors(self) -> dict[str, Tensor]:
        return {spec.name: value for spec in fields(self) if isinstance(value := getattr(self, spec.name), Tensor)}

    def span(self, prompt: Prompt) -> tuple[int, int] | None:
        """Returns the first position that is changed and the one after the last, or None if the prompt lacks them."""
        if self.at == "all":
            return 0, OPEN_END
        if self.at == "answer":
            return len(prompt) - 1, OPEN_END
        if match := re.fullmatch(r"generated\[([0-9]+)\]", self.at):  # An attached answer.step[k] becomes this.
            end = len(prompt) + int(match[1])
            return end - 1, end
        index = prompt.find(self.at)
        return None if index is None else (index, index + 1)

    def acts_on(self, prompt: Prompt, extra_tokens: int = 0) -> bool:
        """Returns whether the edit changes a token of the prompt, or one of the `extra_tokens` after it."""
        span = self.span(prompt)
        return span is not None and span[0] < len(prompt) + extra_tokens

    @property
    def digest(self) -> str:
        """Returns a hash that is equal only for edits that do the same.

        A user's own class may depend on anything, such as a closure or a global. Its digest never recurs, so no work
        under it is shared or reused.
        """
        if type(self).__module__.startswith("numlever."):
            return self._digest_of_fields
        return secrets.token_hex(32)

    @cached_property
    def _digest_of_fields(self) -> str:
        sha = hashlib.sha256(type(self).__name__.encode())
        for value in (getattr(self, spec.name) for spec in fields(self)):
            if isinstance(value, Tensor):
                sha.update(f"{value.dtype}{value.shape}".encode())
                sha.update(value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
            else:
                sha.update(f"{value!r},".encode())
        return sha.hexdigest()


Arm = tuple[Edit, ...]  # An arm holds the edits that act together in one run. The empty arm is the clean run.


def name_of_arm(arm: Arm) -> tuple[str, ...]:
    """Returns a key that is equal only for arms that do the same."""
    return tuple(edit.digest for edit in arm)


@dataclass(frozen=True, eq=False)
class Stretch(Edit):
    """Moves each activation by `distance` along its own direction.

    This is the null intervention of Zhu et al., "Language Models Encode the Value of Numbers Linearly".
    """

    distance: float

    def change(self, old: Tensor, rows: Tensor, steps: Tensor) -> Tensor:
        return old + self.distance * torch.nn.functional.normalize(old, dim=-1)


@dataclass(frozen=True, eq=False)
class LowRank(Edit):
    """Turns each activation h into h + (h · down) · up + shift. Several heads count as one vector."""

    down: Tensor = field(repr=False)  # (d_model, rank)
    up: Tensor = field(repr=False)  # (rank, d_model)
    shift: Tensor = field(repr=False)  # (d_model,)
    # This mask (rows, tokens) is true where the edit does not act. Tokens past its end are left alone too.
    padding: Tensor | None = field(default=None, kw_only=True, repr=False)

    def change(self, old: Tensor, rows: Tensor, steps: Tensor) -> Tensor:
        change = old.flatten(1) @ self.down.to(old) @ self.up.to(old) + self.shift.to(old)
        if self.padding is not None:
            last_step = self.padding.shape[1] - 1
            acts = (steps <= last_step) & ~self.padding[rows, steps.clamp(max=last_step)]
            change = change * acts[:, None].to(old)
        return old + change.view_as(old)

    def take(self, rows: Sequence[int]) -> Self:
        return self if self.padding is None else self._with(padding=self.padding[list(rows)])


@dataclass(frozen=True, eq=False)
class Boost(Edit):
    """At step s of row r, adds `strength` times `vectors[choices[r, s]]`.

    Nothing is added where the choice is -1, or after the last one.
    """

    vectors: Tensor = field(repr=False)  # (options, d_model)
    choices: Tensor = field(repr=False)  # (rows, steps)
    strength: float

    def change(self, old: Tensor, rows: Tensor, steps: Tensor) -> Tensor:
        last = self.choices.shape[1] - 1
        choice = self.choices[rows, steps.clamp(max=last)]
        active = (choice >= 0) & (steps <= last)
        return old + self.strength * (self.vectors[choice] * active[:, None]).to(old)

    def take(self, rows: Sequence[int]) -> Self:
        return self._with(choices=self.choices[list(rows)])
