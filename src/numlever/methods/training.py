"""The training loop of everything that is fitted through the frozen model, with its learning-rate schedules."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer

from numlever.errors import NumleverError
from numlever.runs import Arrays

COOL_DOWN = 0.95  # The learning rate falls over this share of the steps.

Loss = TypeVar("Loss")


def train(
    optimizer: Optimizer,
    backward: Callable[[int], Loss],
    schedule: Iterable[float],
    *,
    group_rates: Sequence[float] = (1,),
    max_gradient_norm: float | None = None,
) -> list[Loss]:
    """Takes one optimizer step for each entry of the schedule.

    Args:
        optimizer: Holds the parameters, which are changed in place.
        backward: Is given a step's index, and leaves that step's gradients on the parameters.
        schedule: The learning rate of each step.
        group_rates: A factor on the schedule for each of the optimizer's parameter groups.
        max_gradient_norm: If given, the gradient is clipped to this norm over all parameters, and one that is not
            finite raises a `NumleverError`.

    Returns:
        What `backward` returned at each step, which is usually the loss.
    """
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    losses = []
    for step, rate in enumerate(schedule):
        optimizer.zero_grad()
        losses.append(backward(step))
        if max_gradient_norm is not None:
            norm = torch.nn.utils.clip_grad_norm_(parameters, max_gradient_norm)
            if not norm.isfinite():
                raise NumleverError("Fitting gave NaN or infinity. Use --dtype float32 or bfloat16.")
        for group, group_rate in zip(optimizer.param_groups, group_rates, strict=True):
            group["lr"] = rate * group_rate
        optimizer.step()
    return losses


def add_gradients(parameters: Iterable[Tensor], gradients: Iterable[Tensor]) -> None:
    """Adds the gradients from one part of a batch to those that the parameters already have."""
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient


def warm_up_and_decay(step: int, steps: int, warm_up: int) -> float:
    """Returns a step's share of the full learning rate, which rises, stays level and then falls linearly.

    The rise takes `warm_up` steps, or a fifth of all the steps if that is fewer.
    """
    rising = (step + 1) / min(warm_up, max(steps / 5, 1))
    falling = (steps - step) / (COOL_DOWN * steps + 1)
    return min(rising, 1, falling)


def linear_decay(first_rate: float, final_share: float, steps: int) -> list[float]:
    """Returns learning rates that fall linearly from `first_rate` towards `final_share` of it.

    Each rate is computed from the one before, so that they equal those of torch's `LinearLR` to the last bit.
    """
    change = final_share - 1
    rates = []
    rate = first_rate
    for step in range(steps):
        rates.append(rate)
        rate *= 1.0 + change / (steps + step * change)
    return rates


def checkpoint_of(optimizer: Optimizer, parameters: Mapping[str, Tensor]) -> Arrays:
    """Returns the parameters under their names, and the optimizer's state for them under names like `shift.step`."""
    tensors = dict(parameters)
    for name, parameter in parameters.items():
        for key, tensor in optimizer.state[parameter].items():
            tensors[f"{name}.{key}"] = tensor
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def restore_optimizer(optimizer: Optimizer, names: Sequence[str], checkpoint: Arrays) -> None:
    """Gives the optimizer the state that `checkpoint_of` saved. `names` are those of its parameters, in its order."""
    state: dict[int, dict[str, Tensor]] = {}
    for stored_name, array in checkpoint.items():
        name, _, key = stored_name.partition(".")
        if key:
            state.setdefault(names.index(name), {})[key] = torch.tensor(array)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
