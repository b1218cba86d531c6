"""A layer norm or RMS norm as plain arithmetic, so that it can be split among heads or run backwards."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

PROBE_SIZE = 128.0  # Beside an input of this size, a norm's epsilon is lost in rounding.


def is_norm(module: nn.Module) -> bool:
    """Returns whether a module is a layer norm or an RMS norm, of any family."""
    return type(module).__name__.endswith("Norm")


def widened(activations: Tensor) -> Tensor:
    """Returns 16-bit activations in float32, and others as they are."""
    return activations.to(torch.promote_types(activations.dtype, torch.float32))


@dataclass(frozen=True)
class Norm:
    """The map from x to `gain * centred(x) / divisor(x)`, which is a norm less its bias."""

    gain: Tensor
    centring: Tensor  # It is 1 if the norm subtracts the mean, and 0 if not.
    epsilon: float

    @classmethod
    def of(cls, module: nn.Module, like: Tensor) -> Self:
        """Reads a norm off its outputs, as families store their gains in different ways. `like` is an input of it."""
        constant = like.new_full(like.shape[-1:], PROBE_SIZE)
        alternating = constant.clone()
        alternating[::2] = -PROBE_SIZE
        probes = torch.stack([torch.zeros_like(constant), constant, alternating])
        with torch.no_grad():
            bias, of_constant, of_alternating = widened(module.forward(probes))
        gain = (of_alternating - bias) * alternating.sign()
        centring = ((of_constant - bias).norm() < gain.norm() / 2).to(gain)
        epsilon = getattr(module, "eps", None) or getattr(module, "variance_epsilon", 0.0)
        return cls(gain, centring, epsilon)

    def centred(self, inputs: Tensor) -> Tensor:
        """Returns the inputs, less their mean if the norm subtracts it."""
        inputs = widened(inputs)
        return inputs - self.centring * inputs.mean(dim=-1, keepdim=True)

    def divisor(self, inputs: Tensor) -> Tensor:
        """Returns the number (..., 1) by which the norm divides each input. No gradient passes through it."""
        return (self.centred(inputs.detach()).square().mean(dim=-1, keepdim=True) + self.epsilon).sqrt()

    def backward_(self, inputs: Tensor, gradients: Tensor, constant_divisor: bool) -> Tensor:
        """Turns gradients (n, ...) at the norm's output into gradients at its `inputs` (...), in place."""
        divisor = self.divisor(inputs)
        gradients *= self.gain / divisor
        gradients -= self.centring * gradients.mean(dim=-1, keepdim=True)
        if constant_divisor:
            return gradients
        direction = self.centred(inputs) / divisor
        along = torch.einsum("n...d,...d->n...", gradients, direction) / direction.shape[-1]
        return gradients.addcmul_(along[..., None], direction, value=-1)
