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
from torch.nn.functional import pad

from numlever.engine.padding import padding_of
from numlever.engine.sites import Site
from numlever.engine.transfers import sent
from numlever.errors import NumleverError
from numlever.tasks import Prompt

OPEN_END = 2**31
SPANS = ("all", "answer")  # the values of `at` that reach several tokens


@dataclass(frozen=True, eq=False)
class Edit:
    """A change to the activations at `site`.

    `at` is a named position, "answer" (the last prompt token and every generated one) or "all".
    """

    site: Any  # a `Site`, or its name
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
        """Changes some `streams` of its whole site's `hidden` (streams, tokens, ...) in place, and gives what is new.

        Each has a row among the prompts, and a span (first, end) that is compared with the tokens' `positions`.
        Where rows are padded on the left, `starts` has the position of each one's first token.
        """
        member, column = np.nonzero((positions >= spans[:, :1]) & (positions < spans[:, 1:]))
        if not len(member):
            return None
        indices = np.stack([streams[member], column, rows[member], positions[column] - spans[member, 0]])
        *place, own, steps = sent(indices, hidden.device).unbind()
        where = self.site.among(*place)
        old = hidden[where].to(torch.promote_types(hidden.dtype, torch.float32))
        edit = (
            self
            if all(each.device == old.device for each in self._tensors.values())
            else self.to(old.device, old.dtype)
        )
        if self.site.part == "pattern":
            keys = np.arange(old.shape[-1]) + max(positions[-1] + 1 - old.shape[-1], 0)  # a window drops the first
            tokens = keys - (0 if starts is None else starts[member, None])
            new = edit.weigh(old, own, steps, sent(np.where(keys <= positions[column, None], tokens, -1), old.device))
        else:
            new = edit.change(old, own, steps)
        hidden[where] = new.to(hidden.dtype)
        return new

    def change(self, old: Tensor, rows: Tensor, steps: Tensor) -> Tensor:
        """New values for activations (n, ...). Steps count from the first token that the edit reaches.

        All tensors are on one device, the edit's own too.
        """
        raise TypeError("Edit only says where. Use one of its kinds.")

    def weigh(self, old: Tensor, rows: Tensor, steps: Tensor, tokens: Tensor) -> Tensor:
        """`change` for attention weights. `tokens` (n, keys) has each key's place in its row; below 0 if unseen."""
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
        """The same edit for some of the rows. One that has values for each row must give those."""
        return self

    def to(self, device: torch.device, dtype: torch.dtype = torch.float32) -> Self:
        """With its tensors on `device`, as it needs them for activations of that dtype. Some devices lack float64."""
        exact = torch.promote_types(dtype, torch.float32)
        cast = {name: own.to(exact) if own.is_floating_point() else own for name, own in self._tensors.items()}
        moved: dict[str, Any] = {name: sent(own, device) for name, own in cast.items()}
        return self._with(**moved)

    @property
    def _tensors(self) -> dict[str, Tensor]:
        return {each.name: own for each in fields(self) if isinstance(own := getattr(self, each.name), Tensor)}

    def span(self, prompt: Prompt) -> tuple[int, int] | None:
        """The first token that is changed and the one after the last, or None if the prompt lacks it."""
        if self.at == "all":
            return 0, OPEN_END
        if self.at == "answer":
            return len(prompt) - 1, OPEN_END
        if match := re.fullmatch(r"generated\[([0-9]+)\]", self.at):  # an attached answer.step[k]
            end = len(prompt) + int(match[1])
            return end - 1, end
        index = prompt.find(self.at)
        return None if index is None else (index, index + 1)

    @property
    def digest(self) -> str:
        """A name that is equal only for edits that do the same.

        A user's own class may depend on anything, such as a closure or a global. Its digest never recurs, so no work
        under it is shared or reused.
        """
        if type(self).__module__.startswith("numlever."):
            return self._digest_of_fields
        return secrets.token_hex(32)

    @cached_property
    def _digest_of_fields(self) -> str:
        sha = hashlib.sha256(type(self).__name__.encode())
        for value in (getattr(self, each.name) for each in fields(self)):
            if isinstance(value, Tensor):
                sha.update(f"{value.dtype}{value.shape}".encode())
                sha.update(value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
            else:
                sha.update(f"{value!r},".encode())
        return sha.hexdigest()


Arm = tuple[Edit, ...]  # the edits that act together in one run; () is the plain run


def name_of_arm(arm: Arm) -> tuple[str, ...]:
    return tuple(edit.digest for edit in arm)


@dataclass(frozen=True, eq=False)
class _Given(Edit):
    """Its `values` are one vector (width,), one for each row (rows, width), or one for each row and token that it
    reaches (rows, tokens, width), as `Model.activations` gives them. Tokens past the last of those are left alone.
    Several heads have an axis of their own before the width, and (1, heads, width) serves every row."""

    values: Any = field(repr=False)
    padding: Tensor | None = field(default=None, kw_only=True, repr=False)  # (rows, tokens), true where left alone

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            values = self.values if isinstance(self.values, Tensor) else torch.tensor(np.array(self.values))
        except (TypeError, ValueError):
            raise NumleverError(f"An edit needs a tensor or an array of numbers, not {self.values!r:.60}.") from None
        object.__setattr__(self, "values", values)
        if self.padding is not None:
            object.__setattr__(self, "padding", torch.as_tensor(self.padding, dtype=torch.bool))

    def combine(self, old: Tensor, given: Tensor) -> Tensor:
        raise TypeError("Use Add or Replace.")

    def change(self, old: Tensor, rows: Tensor, steps: Tensor) -> Tensor:
        return self._combined(old, self._picked(rows, steps), rows, steps)

    def weigh(self, old: Tensor, rows: Tensor, steps: Tensor, tokens: Tensor) -> Tensor:
        given = pad(self._picked(rows, steps), (0, 1)).expand(*old.shape[:-1], -1)  # a zero for keys that get none
        tokens = tokens.where((tokens >= 0) & (tokens < given.shape[-1]), given.shape[-1] - 1)
        seen = given.gather(-1, tokens.view(len(old), *[1] * (old.ndim - 2), -1).expand_as(old))
        is_lost = (seen.count_nonzero(dim=-1) < given.count_nonzero(dim=-1)).view(len(old), -1).any(dim=1)
        if (is_lost & self._active(rows, steps)).any():
            raise NumleverError(
                f"An edit of {self.site} puts weight on a token that the head cannot see: a later one, or one that has "
                "left its sliding window. Give zeros there."
            )
        return self._combined(old, seen, rows, steps)

    @property
    def _leading(self) -> int:
        """How many of the axes for rows and tokens its values have."""
        return self.values.ndim - self.site.axes

    @property
    def _serves_every_row(self) -> bool:
        return self._leading == 0 or (self._leading == 1 and self.site.axes == 2 and len(self.values) == 1)

    def _picked(self, rows: Tensor, steps: Tensor) -> Tensor:
        if self._leading < 2:
            return self.values if self._serves_every_row else self.values[rows]
        return self.values[rows, steps.clamp(max=self.values.shape[1] - 1)]

    def _active(self, rows: Tensor, steps: Tensor) -> Tensor:
        last = self.values.shape[1] - 1 if self._leading == 2 else OPEN_END
        active = steps <= last
        return active if self.padding is None else active & ~self.padding[rows, steps.clamp(max=last)]

    def _combined(self, old: Tensor, given: Tensor, rows: Tensor, steps: Tensor) -> Tensor:
        new = self.combine(old, given.to(old))
        if self._leading < 2:
            return new
        return torch.where(self._active(rows, steps).view(-1, *[1] * self.site.axes), new, old)

    def check(self, rows: int, shape: tuple[int, ...]) -> None:
        given = tuple(self.values.shape)
        wanted = ", ".join(str(size or "tokens") for size in shape)
        if self.site.part == "pattern":
            shape = (*shape[:-1], *given[-1:])
        allowed = [shape, (1 if self._serves_every_row else rows, *shape), (rows, *given[1:2], *shape)]
        if 0 in given[1:] or not given or given not in allowed:
            raise NumleverError(
                f"{type(self).__name__} has values of shape {given}. Give ({wanted}{',' * (self.site.axes == 1)}), or "
                f"({rows}, {wanted}) with one row for each prompt."
            )
        if self._leading == 2 and given[1] > 1 and self.at not in SPANS:
            raise NumleverError(
                f"{type(self).__name__} has values for {given[1]} tokens, but {self.at} is one position. "
                f"Give ({rows}, {wanted}), or use at='all' or at='answer'."
            )
        if self.padding is not None and (self._leading != 2 or self.padding.shape != given[:2]):
            raise NumleverError(
                f"{type(self).__name__} has padding of shape {tuple(self.padding.shape)} for values of shape {given}. "
                f"Give ({rows}, tokens) and ({rows}, tokens, {wanted})."
            )

    def prepared(self, hf: Any, prompts: Sequence[Prompt]) -> Self:
        self._refuse_ambiguous_heads(prompts)
        if self._leading < 2 or self.at not in SPANS or self.padding is not None:
            return self._with()
        # Adding zeros is harmless, and a few neurons may well be zero by themselves.
        is_sparse = self.site.part == "neuron" and self.site.units is not None
        zeros_are_suspect = isinstance(self, Replace) and not is_sparse
        return self._with(padding=padding_of(self.values, prompts, self.at, type(self).__name__, zeros_are_suspect))

    def _refuse_ambiguous_heads(self, prompts: Sequence[Prompt]) -> None:
        """One head's values for each row, or each token, have the shape of several heads' if the counts agree."""
        if self.site.axes == 1 or len(prompts) == 1:
            return
        heads, width = self.values.shape[-2:]
        if self._leading == 0 and heads == len(prompts):
            axis, fix = "prompt", f"(1, {heads}, {width}) for every prompt, or ({heads}, {heads}, {width})"
        elif self._leading == 1 and len(self.values) > 1 and self.at == "all" and heads == max(map(len, prompts)) > 1:
            axis, fix = "token", f"({len(prompts)}, {heads}, {heads}, {width})"
        else:
            return
        raise NumleverError(
            f"{type(self).__name__} at {self.site} has values of shape {tuple(self.values.shape)}, which could be one "
            f"for each head or one for each {axis}. Name one head in the site, or give {fix}."
        )

    def take(self, rows: Sequence[int]) -> Self:
        if self._serves_every_row:
            return self
        padding = None if self.padding is None else self.padding[list(rows)]
        return self._with(values=self.values[list(rows)], padding=padding)


class Add(_Given):
    """Adds a vector to the activation: `Add("24", vector, at="last")`."""

    def combine(self, old: Tensor, given: Tensor) -> Tensor:
        return old + given


class Replace(_Given):
    """Overwrites the activation: `Replace("24", values, at="last")`."""

    def combine(self, old: Tensor, given: Tensor) -> Tensor:
        return given.expand_as(old)


@dataclass(frozen=True, eq=False)
class Stretch(Edit):
    """Moves each activation `distance` along its own direction: the paper's null intervention."""

    distance: float

    def change(self, old: Tensor, rows: Tensor, steps: Tensor) -> Tensor:
        return old + self.distance * torch.nn.functional.normalize(old, dim=-1)


@dataclass(frozen=True, eq=False)
class LowRank(Edit):
    """h + (h · down) · up + shift. Several heads count as one vector."""

    down: Tensor = field(repr=False)  # (d_model, rank)
    up: Tensor = field(repr=False)  # (rank, d_model)
    shift: Tensor = field(repr=False)  # (d_model,)
    # (rows, tokens), true where it does not act. Tokens past the last of these are left alone too.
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
