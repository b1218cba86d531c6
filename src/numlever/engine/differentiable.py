"""Proves on one short prompt that gradients pass through every module of a model.

The residual stream carries a gradient past a module that gives none, so the result would be wrong and not missing.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn

from numlever.engine.attaching import detached
from numlever.engine.batching import is_out_of_memory
from numlever.engine.network import Network
from numlever.engine.sites import EMBED, Site, with_input
from numlever.errors import NumleverError

TOKENS = (7, 8, 9)
_proven: WeakSet[Network] = WeakSet()


@dataclass(frozen=True)
class _ModuleCall:
    """One call of a module that transforms activations."""

    name: str
    given: Tensor
    output: Tensor


def require_gradients(network: Network) -> None:
    """Refuses a model with a module that passes no gradient. Call it with gradients on and the weights frozen."""
    if network in _proven:
        return
    calls, logits = _trace(network)
    try:
        blocking = _blocking_module(calls, logits)
    except RuntimeError as error:  # An operation has no derivative.
        if is_out_of_memory(error):
            raise
        blocking = f"one of its operations ({str(error).splitlines()[0]:.120})"
    if blocking:
        raise NumleverError(
            f"{type(network.hf).__name__} passes no gradient through {blocking}, so attributions and fits would be "
            "wrong. Load it without inference-only kernels: unquantised, in bitsandbytes' 4 bits, or for gpt-oss with "
            "quantization_config=Mxfp4Config(dequantize=True)."
        )
    _proven.add(network)


def _trace(network: Network) -> tuple[list[_ModuleCall], Tensor]:
    """Runs the prompt, and returns every module's call and the logits.

    Each module gets a copy of its input, so that only that module's gradient can reach the copy.
    """
    calls: list[_ModuleCall] = []
    # For each call that has begun and not ended, this holds its input and the number of calls that ended before it.
    begun: list[tuple[Tensor | None, int]] = []

    def enter(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        original = args[0] if args else kwargs.get("hidden_states")
        if not (isinstance(original, Tensor) and original.requires_grad):
            begun.append((None, len(calls)))
            return None
        given = original.clone()
        begun.append((given, len(calls)))
        return with_input(given, args, kwargs)

    def leave(name: str, module: nn.Module, args: Any, result: Any) -> None:
        given, n_earlier = begun.pop()
        if isinstance(result, Tensor) and not result.is_floating_point():
            del calls[n_earlier:]  # It only chooses, as sparse attention's indexer does, so its parts need no gradient.
        output = result[0] if isinstance(result, tuple | list) and result else result
        if given is None or not (isinstance(output, Tensor) and output.is_floating_point()):
            return
        # A rotary embedding takes the activations only for their dtype. It has no weights, and another shape.
        if output.shape == given.shape or next(module.parameters(), None) is not None:
            calls.append(_ModuleCall(f"{name} ({type(module).__name__})", given, output))

    def visit(site: Site, hidden: Tensor) -> Tensor:
        return hidden.detach().requires_grad_().clone() if site == EMBED else hidden

    with detached(network.blocks), ExitStack() as hooks:
        for name, module in network.hf.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(partial(leave, name)))
        logits = network.forward(torch.tensor([TOKENS]), visit, use_cache=False)
    assert logits is not None
    return calls, logits


def _blocking_module(calls: list[_ModuleCall], logits: Tensor) -> str | None:
    """Returns the name of a module whose output is cut off from its input."""
    for call in calls:
        if not call.output.requires_grad:
            return call.name
    if not logits.requires_grad:
        return "its forward"
    tensors = [tensor for call in calls for tensor in (call.given, call.output)]
    gradients = torch.autograd.grad(logits[0, 0], tensors, allow_unused=True)
    for call, at_input, at_output in zip(calls, gradients[::2], gradients[1::2], strict=True):
        if at_input is None and at_output is not None:
            return call.name
    return None
