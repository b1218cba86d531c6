"""Interventions as values: what changes at which site and tokens. `Edit.apply` is the one place where it happens."""

import hashlib
import secrets
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from numlever.engine.positions import Positions
from numlever.engine.sites import Site
from numlever.engine.transfers import sent
from numlever.errors import NumleverError
from numlever.tasks import Prompt


class Owner(NamedTuple):
    """The only model that an edit may act on, and the kind of thing that was fitted on it, such as "lever"."""

    model: dict[str, Any]
    kind: str


@dataclass(frozen=True, eq=False)
class Edit:
    """An intervention: a change to the activations at `site`.

    `at` is anything that `Positions` takes.
    """

    site: Any  # It may be given as a name or a layer's number, and is stored as a `Site`.
    at: Any = field(default="last", kw_only=True)
    owner: Owner | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "site", Site.of(self.site))
        object.__setattr__(self, "at", Positions(self.at).at)
        if self.at == ():
            raise NumleverError("An edit's list of positions is empty, so it would apply nowhere.")

    @cached_property
    def positions(self) -> Positions:
        """The tokens that the edit changes."""
        return Positions(self.at)

    def apply(
        self,
        hidden: Tensor,
        streams: np.ndarray,
        rows: np.ndarray,
        steps: np.ndarray,
        positions: np.ndarray,
        keys: np.ndarray | None = None,
    ) -> Tensor | None:
        """Edits `hidden` in place, and returns the new activations, or None if the edit reaches none of its tokens.

        Args:
            hidden: The whole site's activations (streams, tokens, ...).
            streams: The indices along the first axis of `hidden` that are edited.
            rows: The prompt that each of those streams belongs to.
            steps: The table that `Positions.steps` gives for all the prompts.
            positions: For each of those streams, the position of each token in its text. Padding has a negative one.
            keys: For attention weights, the same for each key. The default is that of `key_positions`.
        """
        step_of_token = steps[rows[:, None], positions.clip(min=-1)]
        member, column = np.nonzero(step_of_token >= 0)
        if not len(member):
            return None
        # The four indices go to the device in one transfer.
        indices = np.stack([streams[member], column, rows[member], step_of_token[member, column]])
        stream_index, token_index, row_index, step_index = sent(indices, hidden.device).unbind()
        where = self.site.among(stream_index, token_index)
        old = hidden[where].to(torch.promote_types(hidden.dtype, torch.float32))
        is_on_device = all(tensor.device == old.device for tensor in self._tensors.values())
        edit = self if is_on_device else self.to(old.device, old.dtype)
        if self.site.part == "pattern":
            key_tokens = (key_positions(positions, old.shape[-1]) if keys is None else keys)[member]
            visible_tokens = np.where(key_tokens <= positions[member, column, None], key_tokens, -1)
            new = edit.weigh(old, row_index, step_index, sent(visible_tokens, old.device))
        else:
            new = edit.change(old, row_index, step_index)
        hidden[where] = new.to(hidden.dtype)
        return new

    def change(self, old: Tensor, rows: Tensor, steps: Tensor) -> Tensor:
        """Returns new values for the activations `old` (n, ...), each of which has a row and a step.

        `Positions.steps` says how steps count. All tensors are on one device, the edit's too.
        """
        raise TypeError("Edit only says where. Use one of its kinds.")

    def weigh(self, old: Tensor, rows: Tensor, steps: Tensor, tokens: Tensor) -> Tensor:
        """Returns new attention weights, as `change` does for other activations.

        `tokens` (n, keys) holds each key's position in its prompt, and is below 0 for a key that the query cannot see.
        """
        raise NumleverError(f"{type(self).__name__} cannot edit attention weights. Use Add or Replace.")

    def check(self, rows: int, shape: tuple[int, ...]) -> None:
        """Refuses tensors that do not suit so many prompts, and activations of that shape."""

    def owned_by(self, owner: Owner | None) -> Self:
        """Returns the same edit, which only a `Model` with the owner's weights takes, or with None any."""
        return self._with(owner=owner)

    def prepared(self, prompts: Sequence[Prompt]) -> Self:
        """Returns the edit as it acts on these prompts, or refuses them.

        `Model` calls this once on each edit that a user gives it, after `check`. The result is a copy, because the
        edit's tensors may have been changed in place since its digest was taken.
        """
        return self._with()

    @property
    def depends_on_rows(self) -> bool:
        """Whether the edit must be checked against, and prepared for, the very prompts that it acts on."""
        return self.positions.is_ragged

    def moved_to(self, positions: Positions) -> Self:
        """Returns the same edit at other positions."""
        return self._with(at=positions.at, positions=positions)

    def _with(self, **changes: Any) -> Self:
        """Returns a changed copy. Unlike `dataclasses.replace`, it works whatever a subclass's constructor takes."""
        changed = copy(self)
        vars(changed).pop("_digest_of_fields", None)
        vars(changed).update(changes)
        return changed

    def take(self, rows: Sequence[int]) -> Self:
        """Returns the same edit for some of the rows. An edit with values for each row must extend this."""
        return self.moved_to(self.positions.take(rows)) if self.positions.is_listed else self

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

    @property
    def digest(self) -> str:
        """Returns a hash that is equal only for edits that do the same.

        A user's own class or function may depend on anything, such as a closure or a global. Its digest never recurs,
        so no work under it is shared or reused.
        """
        has_function = any(callable(getattr(self, spec.name)) for spec in fields(self))
        if type(self).__module__.startswith("numlever.") and not has_function:
            return self._digest_of_fields
        return secrets.token_hex(32)

    @cached_property
    def _digest_of_fields(self) -> str:
        sha = hashlib.sha256(type(self).__name__.encode())
        for value in (getattr(self, spec.name) for spec in fields(self) if spec.compare):
            if isinstance(value, Tensor):
                sha.update(f"{value.dtype}{value.shape}".encode())
                sha.update(value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
            else:
                sha.update(f"{value!r},".encode())
        return sha.hexdigest()


Arm = tuple[Edit, ...]  # An arm holds the edits that act together in one run. The empty arm is the clean run.


def key_positions(positions: np.ndarray, count: int) -> np.ndarray:
    """Returns the position of each of `count` attention keys (lanes, keys), given those of the queries (lanes, tokens).

    The keys are taken to run without a gap up to the last query. A sliding window may have dropped the first ones.
    """
    last_real = positions.argmax(axis=1)
    last_key = positions.max(axis=1) + positions.shape[1] - 1 - last_real
    return last_key[:, None] + np.arange(1 - count, 1)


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
        taken = super().take(rows)
        return taken if self.padding is None else taken._with(padding=self.padding[list(rows)])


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
        return super().take(rows)._with(choices=self.choices[list(rows)])
