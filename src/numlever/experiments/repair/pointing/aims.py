"""Says which tokens the pointed heads attend to, at each step of each answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from numlever.tasks import Prompt
from numlever.tasks.builtin.arithmetic import OPERANDS

# The guided pointer's slots hold the digits of the step's column, and of the column that decides its carry.
GUIDED_SLOTS = ("a", "b", "a below", "b below")
GUIDED_SIGNS = 3 + len(GUIDED_SLOTS)  # A step is the first, a later one or the closing one, and each slot may be empty.
# The blind pointer has a slot for each operand in each of these columns, counted from the one that is written.
BLIND_OFFSETS = (0, -1, -2)
BLIND_SIGNS = 4 + len(OPERANDS) * len(BLIND_OFFSETS)  # It also tells apart the step after a leading 1.


@dataclass(frozen=True)
class Aims:
    """Where the pointed heads may look at each step of each answer.

    A slot is one such place, for instance a's digit in the column that is being written.
    """

    tokens: Tensor  # (rows, steps, slots), or -1 where there is no such digit
    columns: Tensor  # (rows, steps): the one that is written; -1 at the closing step, and less after it
    step_kinds: Tensor  # (rows, steps, kinds), one-hot

    @classmethod
    def guided(cls, places: Tensor, starts: Tensor, passes: Tensor) -> "Aims":
        """Returns the aims of answers that begin in the columns `starts`.

        The column that decides a carry is the nearest one below that `passes` (rows, columns) does not mark.
        """
        columns = _counting_down(starts)
        candidates = torch.arange(places.shape[1])
        decides = (candidates < columns[..., None]) & ~passes[:, None]
        deciding_columns = torch.where(decides, candidates, -1).amax(dim=-1)
        tokens = torch.cat([_digits_in(places, columns), _digits_in(places, deciding_columns)], dim=-1)
        return cls(tokens, columns, one_hot(_step_kinds(columns), 3))

    @classmethod
    def blind(cls, places: Tensor, begins_with_one: Tensor) -> "Aims":
        """Returns the aims that follow from the digits' positions and the answer's first token alone.

        The first step gets the operands' top column. Where both operands reach that column, a first digit of 1 can
        only be a carry out of it, so the second step gets that column again.
        """
        lengths = (places >= 0).sum(dim=1)
        top_columns = lengths.amax(dim=1) - 1
        overflows = begins_with_one & (lengths[:, 0] == lengths[:, 1])
        # There is room for an overflow in any case, so that the shapes do not depend on the first token.
        steps = torch.arange(int(top_columns.max()) + 3)
        columns = ((top_columns + overflows)[:, None] - steps).minimum(top_columns[:, None])
        slots = [_digits_in(places, columns + offset) for offset in BLIND_OFFSETS]
        step_kinds = _step_kinds(columns).where(~(overflows[:, None] & (steps == 1)), 3)
        return cls(torch.cat(slots, dim=-1), columns, one_hot(step_kinds, 4))

    def pattern(self, look: Tensor) -> Tensor:
        """Returns attention weights (rows, steps, heads, tokens), for heads that put `look` (heads, slots) on slots."""
        marks = one_hot(self.tokens + 1, int(self.tokens.max().clamp(min=0)) + 2)[..., 1:].to(look)
        return torch.einsum("rskt,hk->rsht", marks, look)

    @property
    def signs(self) -> Tensor:
        """All that a step is told beside what it looks at (rows, steps, signs): its kind, and its empty slots."""
        return torch.cat([self.step_kinds, self.tokens < 0], dim=-1).float()

    @property
    def is_over(self) -> Tensor:
        """A mask (rows, steps) of the steps after the closing one."""
        return self.columns < -1


def digit_places(prompts: Sequence[Prompt]) -> Tensor:
    """Returns each digit's position (rows, columns, operands), or -1. The last column is empty in every row."""
    positions = [[prompt.tokens(name)[::-1] for name in OPERANDS] for prompt in prompts]
    n_columns = 1 + max(len(digits) for row in positions for digits in row)
    return torch.tensor([[digits + (-1,) * (n_columns - len(digits)) for digits in row] for row in positions]).mT


def _counting_down(starts: Tensor) -> Tensor:
    """Returns the column of each step, for answers whose first digits lie in the columns `starts`."""
    return starts[:, None] - torch.arange(int(starts.max()) + 2)


def _digits_in(places: Tensor, columns: Tensor) -> Tensor:
    """Returns the operands' positions (rows, steps, operands) in one column for each step, or -1."""
    rows = torch.arange(len(places))[:, None]
    return places[rows, columns.clamp(min=0)].where(columns[..., None] >= 0, -1)


def _step_kinds(columns: Tensor) -> Tensor:
    """Returns 0 at the first step, 1 at the later digits, and 2 from the closing step on."""
    return torch.where(columns < 0, 2, torch.arange(columns.shape[1]).clamp(max=1))
