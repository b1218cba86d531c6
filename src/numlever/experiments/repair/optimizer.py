"""Whitened steps for a lone vector, and what lets any optimizer stop and go on."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from numlever.runs import Arrays

MOMENTUM = 0.9
MEMORY = 0.9  # of the whitener's second moment, from one step to the next
REFRESH = 5  # steps between factorisations


class Whitener:
    """Follows the second moment of some vectors, damped by their mean square in one direction."""

    def __init__(self) -> None:
        self.moment: Tensor | None = None
        self.weight, self.updates = 0.0, 0

    def update(self, rows: Tensor) -> None:
        self.weight = MEMORY * self.weight + 1
        columns = (rows / (len(rows) * rows.square().mean().clamp(min=1e-30)).sqrt()).T.contiguous()
        latest = columns @ columns.T
        self.moment = latest if self.moment is None else self.moment.lerp_(latest, 1 / self.weight)
        if self.updates < REFRESH or self.updates % REFRESH == 0:
            self.factor = torch.linalg.cholesky(self.moment + torch.eye(len(latest), device=rows.device))
        self.updates += 1

    def step(self, gradient: Tensor) -> Tensor:
        """Along the gradient in whitened coordinates, and of length 1 in them."""
        whitened = torch.linalg.solve_triangular(self.factor, gradient[:, None].to(self.factor), upper=False)
        unit = torch.nn.functional.normalize(whitened, dim=0)
        return torch.linalg.solve_triangular(self.factor.T, unit, upper=True)[:, 0]


class WhitenedSteps(torch.optim.Optimizer):
    """Moves one layer's vector. A few directions hold most of the loss's sensitivity, and plain steps would spend
    themselves on those; whitening the gradient is one half of K-FAC (Martens and Grosse, 2015).
    """

    def __init__(self, parameters: list[Tensor]) -> None:
        super().__init__(parameters, {"lr": 1.0})
        self._whitener, self._slopes = Whitener(), list[Tensor]()

    def watch(self, slopes: Sequence[Tensor]) -> None:
        """Is shown the gradients at activations (tokens, d_model) that leave the edit."""
        self._slopes += slopes

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """With Nesterov's momentum. Every batch counts the same, however large its gradient."""
        self._whitener.update(torch.cat(self._slopes))
        self._slopes.clear()
        (shift,), rate = self.param_groups[0]["params"], self.param_groups[0]["lr"]
        gradient = shift.grad / shift.grad.norm().clamp(min=1e-30)
        momentum = self.state[shift].setdefault("momentum", torch.zeros_like(shift))
        (ahead,) = gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
        shift -= rate * self._whitener.step(ahead).to(shift)


def state_of(optimizer: torch.optim.Optimizer, parameters: Mapping[str, Tensor]) -> Arrays:
    """The parameters, and all that the optimizer remembers of each."""
    memory = {f"{name}.{key}": own for name, each in parameters.items() for key, own in optimizer.state[each].items()}
    return {name: own.detach().cpu().numpy() for name, own in {**parameters, **memory}.items()}


def restore(optimizer: torch.optim.Optimizer, names: Sequence[str], state: Arrays) -> None:
    memory: dict[int, dict[str, Tensor]] = {}
    for stored, array in state.items():
        name, _, key = stored.partition(".")
        if key:
            memory.setdefault(names.index(name), {})[key] = torch.tensor(array)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": memory})
