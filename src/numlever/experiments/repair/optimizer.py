"""An optimizer for a single steering vector, which steps along the whitened gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
MEMORY = 0.9  # The whitener's second moment decays by this factor at each step.
REFRESH = 5  # The second moment is factorised again after so many steps.


class Whitener:
    """Tracks the second moment of some vectors. It is scaled to a mean diagonal of 1, and damped by the identity."""

    def __init__(self) -> None:
        self.moment: Tensor | None = None
        self.weight = 0.0
        self.updates = 0

    def update(self, rows: Tensor) -> None:
        """Adds a batch of vectors (rows, width) to the running average."""
        self.weight = MEMORY * self.weight + 1
        scale = (len(rows) * rows.square().mean().clamp(min=1e-30)).sqrt()
        columns = (rows / scale).T.contiguous()
        latest = columns @ columns.T
        self.moment = latest if self.moment is None else self.moment.lerp_(latest, 1 / self.weight)
        if self.updates < REFRESH or self.updates % REFRESH == 0:
            self.factor = torch.linalg.cholesky(self.moment + torch.eye(len(latest), device=rows.device))
        self.updates += 1

    def step(self, gradient: Tensor) -> Tensor:
        """Returns the step that, in whitened coordinates, follows the gradient and has length 1."""
        whitened = torch.linalg.solve_triangular(self.factor, gradient[:, None].to(self.factor), upper=False)
        unit = torch.nn.functional.normalize(whitened, dim=0)
        return torch.linalg.solve_triangular(self.factor.T, unit, upper=True)[:, 0]


class WhitenedSteps(torch.optim.Optimizer):
    """Optimizes one layer's vector, with the gradient whitened as in one half of K-FAC (Martens and Grosse, 2015).

    A few directions hold most of the loss's sensitivity, and plain gradient steps would be spent on those.
    """

    def __init__(self, parameters: list[Tensor]) -> None:
        super().__init__(parameters, {"lr": 1.0})
        self._whitener = Whitener()
        self._activation_gradients: list[Tensor] = []

    def watch(self, activation_gradients: Sequence[Tensor]) -> None:
        """Takes the gradients (tokens, d_model) at the edited activations, from which the next step is whitened."""
        self._activation_gradients += activation_gradients

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Takes one step with Nesterov momentum. Gradients are normalised, so every batch counts the same."""
        self._whitener.update(torch.cat(self._activation_gradients))
        self._activation_gradients.clear()
        (group,) = self.param_groups
        (shift,) = group["params"]
        gradient = shift.grad / shift.grad.norm().clamp(min=1e-30)
        momentum = self.state[shift].setdefault("momentum", torch.zeros_like(shift))
        momentum.lerp_(gradient, 1 - MOMENTUM)
        (look_ahead,) = gradient.lerp(momentum, MOMENTUM)
        shift -= group["lr"] * self._whitener.step(look_ahead).to(shift)
