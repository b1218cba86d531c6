"""`Add` and `Replace`: the edits that bring their own values, and the shapes that those values may have."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import pad

from numlever.engine.edits import Edit
from numlever.engine.padding import padding_at_names, padding_of
from numlever.engine.positions import OPEN_END, At
from numlever.engine.sites import Site
from numlever.errors import NumleverError
from numlever.tasks import Prompt


@dataclass(frozen=True, eq=False, init=False)
class _ValuesEdit(Edit):
    """An edit that combines activations with given `values`. `Add` describes the shapes that those may have."""

    values: Any = field(repr=False)
    padding: Tensor | None = field(default=None, kw_only=True, repr=False)

    def __init__(
        self,
        site: str | int | Site,
        values: Tensor | ArrayLike,
        *,
        at: At = "last",
        padding: Tensor | ArrayLike | None = None,
    ) -> None:
        vars(self).update(site=site, at=at, values=values, padding=padding)  # The class is frozen.
        self.__post_init__()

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
        """Returns the activations that result from the `old` ones and the `given` values."""
        raise TypeError("Use Add or Replace.")

    def change(self, old: Tensor, rows: Tensor, steps: Tensor) -> Tensor:
        return self._combined(old, self._values_at(rows, steps), rows, steps)

    def weigh(self, old: Tensor, rows: Tensor, steps: Tensor, tokens: Tensor) -> Tensor:
        if not self.values.ndim:  # One number is the weight of every token that the head can see.
            is_visible = (tokens >= 0).view(len(old), *[1] * (old.ndim - 2), -1)
            return self.combine(old, self.values.to(old) * is_visible)
        given = pad(self._values_at(rows, steps), (0, 1)).expand(*old.shape[:-1], -1)  # Other keys get the zero.
        tokens = tokens.where((tokens >= 0) & (tokens < given.shape[-1]), given.shape[-1] - 1)
        visible = given.gather(-1, tokens.view(len(old), *[1] * (old.ndim - 2), -1).expand_as(old))
        is_lost = (visible.count_nonzero(dim=-1) < given.count_nonzero(dim=-1)).view(len(old), -1).any(dim=1)
        if (is_lost & self._is_active(rows, steps)).any():
            raise NumleverError(
                f"An edit of {self.site} puts weight on a token that the head cannot see: a later one, or one that has "
                "left its sliding window. Give zeros there."
            )
        return self._combined(old, visible, rows, steps)

    @property
    def _leading_axes(self) -> int:
        """Returns 0 if one value serves everywhere, 1 if the values have an axis of rows, and 2 if also of tokens.

        At ragged positions, the one leading axis is that of the selected tokens.
        """
        return max(self.values.ndim - self.site.axes, 0)

    @property
    def _serves_every_row(self) -> bool:
        if self._leading_axes == 1:
            return self.site.axes == 2 and len(self.values) == 1  # The shape is (1, heads, width).
        return self._leading_axes == 0

    @property
    def depends_on_rows(self) -> bool:
        return super().depends_on_rows or not self._serves_every_row

    def _values_at(self, rows: Tensor, steps: Tensor) -> Tensor:
        if self._serves_every_row:
            return self.values
        if self._leading_axes == 1:
            return self.values[steps if self.positions.is_ragged else rows]
        return self.values[rows, steps.clamp(max=self.values.shape[1] - 1)]

    def _is_active(self, rows: Tensor, steps: Tensor) -> Tensor:
        """Returns a mask of the pairs of row and step that have a value which is not padding."""
        last_step = self.values.shape[1] - 1 if self._leading_axes == 2 else OPEN_END
        has_value = steps <= last_step
        if self.padding is None:
            return has_value
        return has_value & ~self.padding[rows, steps.clamp(max=last_step)]

    def _combined(self, old: Tensor, given: Tensor, rows: Tensor, steps: Tensor) -> Tensor:
        new = self.combine(old, given.to(old))
        if self._leading_axes < 2:
            return new
        return torch.where(self._is_active(rows, steps).view(-1, *[1] * self.site.axes), new, old)

    def check(self, rows: int, shape: tuple[int, ...]) -> None:
        given = tuple(self.values.shape)
        sizes = ", ".join(str(size or "tokens") for size in shape)
        if self.site.part == "pattern":
            shape = (*shape[:-1], *given[-1:])
        one_value = f"({sizes},)" if self.site.axes == 1 else f"({sizes})"
        allowed = [(), shape, *([(1, *shape)] if self.site.axes == 2 else [])]
        if self.positions.is_ragged:
            selected = self._selected_tokens
            allowed += [(selected, *shape)]
            other_shapes = f"({selected}, {sizes}) with one row for each selected token"
        else:
            allowed += [(rows, *shape), (rows, *given[1:2], *shape)]
            other_shapes = f"({rows}, {sizes}) with one row for each prompt"
        if 0 in given[1:] or given not in allowed:
            raise NumleverError(
                f"{type(self).__name__} has values of shape {given}. Give {one_value}, or {other_shapes}."
            )
        if self._leading_axes == 2 and given[1] > 1 and self.positions.is_single:
            raise NumleverError(
                f"{type(self).__name__} has values for {given[1]} tokens, but {self.at} is one position. "
                f"Give ({rows}, {sizes}), or use at='all' or at='answer'."
            )
        if self._leading_axes == 2 and isinstance(self.at, tuple) and given[1] != len(self.at):
            raise NumleverError(
                f"{type(self).__name__} has values for {given[1]} tokens, but at names {len(self.at)} positions."
            )
        if self.padding is not None and (self._leading_axes != 2 or self.padding.shape != given[:2]):
            raise NumleverError(
                f"{type(self).__name__} has padding of shape {tuple(self.padding.shape)} for values of shape {given}. "
                f"Give ({rows}, tokens) and ({rows}, tokens, {sizes})."
            )

    @property
    def _selected_tokens(self) -> int:
        """Returns how many tokens the listed positions select in all rows."""
        return sum(map(len, self.at))

    def prepared(self, prompts: Sequence[Prompt]) -> Self:
        self._refuse_ambiguous_heads(prompts)
        if self._leading_axes < 2 or self.positions.is_single or self.padding is not None:
            return self._with()
        # Adding zeros is harmless, and a few neurons may well be zero by themselves.
        is_sparse = self.site.part == "neuron" and self.site.units is not None
        zeros_are_suspect = isinstance(self, Replace) and not is_sparse
        find_padding = padding_of if self.positions.is_span else padding_at_names
        return self._with(padding=find_padding(self.values, prompts, self.at, type(self).__name__, zeros_are_suspect))

    def _refuse_ambiguous_heads(self, prompts: Sequence[Prompt]) -> None:
        """Refuses values whose axis of heads could as well be an axis of prompts or tokens, as the counts agree."""
        count = self._selected_tokens if self.positions.is_ragged else len(prompts)
        if self.site.axes == 1 or count == 1 or not self.values.ndim:
            return
        heads, width = self.values.shape[-2:]
        has_value_per_row = self._leading_axes == 1 and len(self.values) > 1
        if self._leading_axes == 0 and heads == count:
            axis = "selected token" if self.positions.is_ragged else "prompt"
            fix = f"(1, {heads}, {width}) for every {axis}, or ({heads}, {heads}, {width})"
        elif has_value_per_row and self.at == "all" and heads == max(map(len, prompts)) > 1:
            axis = "token"
            fix = f"({len(prompts)}, {heads}, {heads}, {width})"
        else:
            return
        raise NumleverError(
            f"{type(self).__name__} at {self.site} has values of shape {tuple(self.values.shape)}, which could be one "
            f"for each head or one for each {axis}. Name one head in the site, or give {fix}."
        )

    def take(self, rows: Sequence[int]) -> Self:
        taken = super().take(rows)
        if self._serves_every_row:
            return taken
        if self.positions.is_listed:
            return taken._with(values=self.values[self.positions.slots_of(rows)])
        padding = None if self.padding is None else self.padding[list(rows)]
        return taken._with(values=self.values[list(rows)], padding=padding)


class Add(_ValuesEdit):
    """An intervention that adds a vector to the activations at a site, as in activation steering.

    Args:
        site: Where to add it: "embed", a block's number for the residual stream after that block, or a part of a block,
            such as "8.mlp" or "9.head[1]".
        values: One number or one vector (width,) for every token; or values as `Model.activations` returns them for
            the same `at`: one for each prompt (rows, width), for each prompt and token (rows, tokens, width), or for
            each selected token (selected tokens, width). Tokens past the last of those are left alone. Several heads
            have an axis before the width, and (1, heads, width) serves every prompt.
        at: The tokens to edit: "last", "token[i]", "generated[k]", a problem's named position, or a list of those;
            "all"; "answer", which is the last prompt token and every one after it; or selected tokens, which are
            "numbers", a function from a `Trace` to token indices, or a list of indices for each row.
        padding: With values for each token, a mask (rows, tokens) that is true where a token is left alone. By default,
            those are the tokens past each row's end.

    Example:
        steered = model.generate(prompts, [[numlever.Add("24", 3 * vector, at="answer")]])
    """

    def combine(self, old: Tensor, given: Tensor) -> Tensor:
        return old + given


class Replace(_ValuesEdit):
    """An intervention that overwrites the activations at a site, as in activation patching or ablation.

    Args:
        site: Where to overwrite them: "embed", a block's number for the residual stream after that block, or a part of
            a block, such as "8.mlp" or "9.head[1]".
        values: The new activations, in any shape that `Add` takes. The number 0 gives a zero ablation.
        at: The tokens to edit, as for `Add`.
        padding: With values for each token, a mask (rows, tokens) that is true where a token is left alone. Without it,
            zeros over a row's last tokens are refused, as they may be a shorter prompt's padding.

    Example:
        corrupted = model.activations(["57 + 12 = "], "8")["8"]
        logits = model.logits(["34 + 12 = "], [[numlever.Replace("8", corrupted, at="last")]])
    """

    def combine(self, old: Tensor, given: Tensor) -> Tensor:
        return given.expand_as(old)
