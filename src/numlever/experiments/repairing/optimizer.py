"""Momentum steps that are taken in whitened coordinates, and are of one size in all of a matrix's directions.

A few directions hold most of a state's variance, and a few others most of the loss's sensitivity, so plain steps
spend themselves on those. Whitening both is K-FAC (Martens and Grosse, 2015); levelling the step is Muon (Jordan
et al., 2024).
"""

import torch
from torch import Tensor

from numlever.model.matmul import fastest_matmul

MOMENTUM = 0.9
MEMORY = 0.9  # of the second moments, from one step to the next
REFRESH = 5  # steps between factorisations
LARGEST_STATE = 30  # times the median norm; a first token's can be thousands of times larger
READ_GAIN = 2.0  # damping leaves whitened states about half a unit wide


class Whitener:
    """Follows the second moment of some vectors, damped by their typical variance in one direction."""

    def __init__(self) -> None:
        self.moment: Tensor | None = None
        self.weight, self.updates = 0.0, 0

    def update(self, rows: Tensor, damping: Tensor) -> None:
        self.weight = MEMORY * self.weight + 1
        columns = (rows / (len(rows) * damping).sqrt()).T.contiguous()
        with fastest_matmul(rows.device):
            latest = torch.nn.functional.linear(columns, columns)
        self.moment = latest if self.moment is None else self.moment.lerp_(latest, 1 / self.weight)
        if self.updates < REFRESH or self.updates % REFRESH == 0:
            self.factor = torch.linalg.cholesky(self.moment + torch.eye(len(latest), device=rows.device))
        self.updates += 1

    def unwhitened(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factor.T, columns, upper=True)

    def step(self, gradient: Tensor) -> Tensor:
        """For a gradient (d_model, rank), the step whose whitened form has singular values of 1."""
        return self.unwhitened(levelled(torch.linalg.solve_triangular(self.factor, gradient, upper=False)))


def levelled(columns: Tensor) -> Tensor:
    """The nearest matrix with orthonormal columns. Directions that are all but absent stay so."""
    exact = columns.cpu().double()
    sizes, mixtures = torch.linalg.eigh((exact.T @ exact).nan_to_num(0, 0, 0))
    inverse_root = (sizes.clamp(min=0) + 1e-5 * sizes[-1] + 1e-300).rsqrt()
    return (exact @ (mixtures * inverse_root) @ mixtures.T).to(columns)


class LayerOptimizer:
    """Moves one layer's `shift` (d_model,) and, if it has them, `down` (d_model, rank) and `up` (rank, d_model)."""

    def __init__(self, unit: float) -> None:
        self.unit = unit  # the layer's root-mean-square state
        self.reading, self.writing = Whitener(), Whitener()
        self._passes: list[tuple[Tensor, Tensor]] = []

    def watch(self, before: Tensor, after: Tensor) -> None:
        """Is shown the states (tokens, d_model) that enter and leave the edit."""
        after.retain_grad()
        self._passes.append((before.detach(), after))

    def observe(self) -> None:
        """After the backward pass."""
        states = torch.cat([before for before, _ in self._passes])
        gradients = torch.cat([after.grad for _, after in self._passes if after.grad is not None])
        self._passes.clear()
        norms = states.norm(dim=1, keepdim=True)
        spread = (states - states.median(dim=0).values).square().mean(dim=1).median().clamp(min=1e-4 * self.unit**2)
        states = states * (LARGEST_STATE * norms.median() / norms).clamp(max=1)
        self.reading.update(states, spread)
        self.writing.update(gradients, gradients.square().mean().clamp(min=1e-30))
        self._read_scale = READ_GAIN / spread.sqrt()

    def first_down(self, noise: Tensor) -> Tensor:
        """Makes random columns read uncorrelated features, rather than the mean state over and over."""
        return self._read_scale * self.reading.unwhitened(noise.to(self._read_scale))

    def step(self, name: str, gradient: Tensor) -> Tensor:
        """The change for a rate of 1."""
        gradient = gradient.to(self._read_scale)
        if name == "down":
            return -self._read_scale * self.reading.step(gradient)
        return -self.unit * self.writing.step(torch.atleast_2d(gradient).T).T.reshape(gradient.shape)


def with_momentum(gradient: Tensor, momentum: Tensor) -> Tensor:
    """Nesterov's look ahead; updates `momentum`. Every batch counts the same, however large its gradient."""
    gradient = gradient / gradient.norm().clamp(min=1e-30)
    return gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
