"""A second loss, for fitting only: the digits that a step needs should be readable from its state.

Left to the answer's loss, a model long goes on guessing carries from the operands' rough size. Asking for the
digits of the next columns makes it fetch them. The reader is thrown away, so the saved repair knows nothing more.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from numlever.problems import OPERATIONS, Problem, digit_count

COLUMN_WEIGHTS = (1.0, 1.0, 0.7)  # the step's own column, and the two that are written next
WEIGHT = 0.3
MEMORY = 0.95
PENALTY = 10.0
TRUSTED_ROWS = 800  # with fewer behind it, the reader counts for less


def wanted_digits(problems: Sequence[Problem]) -> np.ndarray:
    """One-hot digits of both operands, for each step of answers that are written digit by digit and then closed.

    Shape (steps, columns × 2 × 10). A closing step has NaN, as has a problem that is not worked column by column.
    The first step is held to the operands' top column, as nothing tells it yet whether the answer is longer.
    """
    found = []
    for problem in problems:
        length, operands = digit_count(problem.answer), (problem.a, problem.b)
        own = np.full((len(str(problem.answer)) + 1, len(COLUMN_WEIGHTS), 2, 10), np.nan, dtype=np.float32)
        in_columns = OPERATIONS[problem.op].passes_on and min(*operands, problem.answer) >= 0
        for step in range(length if in_columns else 0):
            own[step] = 0
            top = length - 1 - step if step else problem.digits - 1
            for below, weight in enumerate(COLUMN_WEIGHTS[: top + 1]):
                own[step, below, (0, 1), [number // 10 ** (top - below) % 10 for number in operands]] = weight
        found.append(own.reshape(len(own), -1))
    return np.concatenate(found)


def coaching_loss(states: Tensor, wanted: np.ndarray, memory: dict[str, Tensor]) -> Tensor:
    """The error of a ridge reader that was fitted on the earlier batches. This one then joins them in `memory`."""
    targets = torch.tensor(wanted, device=states.device)
    known = ~targets[:, 0].isnan()
    if not known.any():
        return torch.zeros(())
    states, targets, width = states[known].float(), targets[known], states.shape[1]
    states = states / states.square().mean(dim=1, keepdim=True).sqrt()
    gram, cross = (
        memory.get(name, torch.zeros(width, size)).to(states.device)
        for name, size in (("gram", width), ("cross", targets.shape[1]))
    )
    reader = torch.linalg.solve(gram + PENALTY * torch.eye(width, device=gram.device), cross)
    memory["gram"] = MEMORY * gram + states.detach().T @ states.detach()
    memory["cross"] = MEMORY * cross + states.detach().T @ targets
    trust = (gram.trace() / width / TRUSTED_ROWS).clamp(max=1)
    return (WEIGHT * trust * (states @ reader - targets).square().sum(dim=1).mean()).cpu()  # adds on any device
