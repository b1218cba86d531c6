"""`Apply`: the edit that runs a user's function on the activations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from numlever.engine.batching import is_out_of_memory
from numlever.engine.edits import Edit
from numlever.engine.positions import OPEN_END, At
from numlever.engine.sites import Site
from numlever.errors import NumleverError
from numlever.tasks import Prompt


@dataclass(frozen=True, eq=False, init=False)
class Apply(Edit):
    """An intervention that replaces the activations at a site by any function of them, also while generating.

    The function must treat each token by itself. It is given some of the selected tokens at a time, and one that rows
    share may be given only once. For values that differ by row, use `Add` or `Replace`. Results under it are never
    stored for reuse.

    Args:
        site: Where to apply it: "embed", a block's number for the residual stream after that block, or a part of a
            block, such as "8.mlp" or "9.head[1]".
        function: Takes a tensor (tokens, width), or (tokens, heads, width) for several heads, and returns one of the
            same shape. The tensor is on the model's device, and in float32 even if the model is in 16 bits. For
            attention weights, column j is the weight on token j; there are at least as many columns as the longest
            prompt has tokens, and what the function puts on later tokens than the query is ignored.
        at: The tokens to edit, as for `Add`. "all" and "answer" include every generated token.

    Example:
        round_trip = numlever.Apply("8.mlp", lambda h: sae.decode(sae.encode(h)), at="all")
        clean, reconstructed = model.generate(prompts, [[], [round_trip]])
    """

    function: Callable[[Tensor], Tensor]
    # `prepared` sets the least number of columns of the attention weights that the function is given.
    fewest_keys: int = field(default=0, init=False, repr=False)

    def __init__(self, site: str | int | Site, function: Callable[[Tensor], Tensor], *, at: At = "last") -> None:
        vars(self).update(site=site, function=function, at=at)  # The class is frozen.
        self.__post_init__()
        if not callable(function):
            raise NumleverError(f"Apply needs a function, not {function!r:.60}. For fixed values, use Add or Replace.")

    @property
    def depends_on_rows(self) -> bool:
        return super().depends_on_rows or self.site.part == "pattern"

    def prepared(self, prompts: Sequence[Prompt]) -> Self:
        return self._with(fewest_keys=max(map(len, prompts)))

    def change(self, old: Tensor, rows: Tensor, steps: Tensor) -> Tensor:
        shape = tuple(old.shape)
        # The tokens are given in the order of `Model.activations`, whatever that of the pass. So a function that holds
        # a value for each row is either right or fails on the number of tokens, and never mixes up the rows.
        order = (rows * OPEN_END + steps).argsort()
        new = call_on_tensor(self.function, f"Apply's function at {self.site}", old[order])
        if new.shape != shape:
            raise NumleverError(
                f"Apply's function at {self.site} was given activations of shape {shape}, and returned "
                f"{tuple(new.shape)}. Return the same shape, and treat each token by itself."
            )
        return new.to(old.device)[order.argsort()]

    def weigh(self, old: Tensor, rows: Tensor, steps: Tensor, tokens: Tensor) -> Tensor:
        columns = max(self.fewest_keys, int(tokens.max()) + 1)
        # The keys that a query cannot see go to a spare last column, which the function is not shown.
        column_of_key = tokens.where(tokens >= 0, columns).view(len(old), *[1] * (old.ndim - 2), -1).expand_as(old)
        by_token = old.new_zeros(*old.shape[:-1], columns + 1).scatter(-1, column_of_key, old)
        new = self.change(by_token[..., :columns].contiguous(), rows, steps)
        return pad(new, (0, 1)).gather(-1, column_of_key)


def call_on_tensor(function: Callable[..., Any], name: str, given: Tensor, **keywords: Any) -> Tensor:
    """Returns the tensor that a user's function gives, or says what went wrong in it. `name` begins the message."""
    try:
        result = function(given, **keywords)
    except Exception as error:
        if is_out_of_memory(error):  # The batch is then halved.
            raise
        raise NumleverError(
            f"{name} raised {type(error).__name__} on a {str(given.dtype).removeprefix('torch.')} tensor of shape "
            f"{tuple(given.shape)} on {given.device}: {error}"
        ) from error
    if not isinstance(result, torch.Tensor):
        raise NumleverError(f"{name} returned {type(result).__name__}. Return a tensor.")
    return result
