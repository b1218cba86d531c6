"""Takes each head's own input through that head's slice of the weights, and its gradient back."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from numlever.engine.norms import Norm, widened
from numlever.engine.projections import Projection
from numlever.engine.transfers import sent


def linear_map(module: Any, like: Tensor) -> tuple[Tensor, Tensor | None]:
    """Returns a linear module's matrix (outputs, inputs) and its bias. `like` is an input of the module.

    A module that is quantised, adapted or offloaded has no such matrix, so it is read off the module's outputs.
    """
    if type(module) in (nn.Linear, Conv1D) and type(module.weight) is nn.Parameter and not module.weight.is_meta:
        return module.weight if type(module) is nn.Linear else module.weight.T, module.bias
    width = like.shape[-1]
    outputs = module.forward(torch.eye(width + 1, width, dtype=like.dtype, device=like.device)[None])[0]
    return (outputs[:-1] - outputs[-1]).T, outputs[-1]


def head_vectors(projection: Projection, heads: np.ndarray, inputs: Tensor) -> Tensor:
    """Returns some heads' queries, keys or values (heads, ..., d_head), each from its own input (heads, ..., d)."""
    slices = _slices(projection, heads, inputs.device)
    if projection.norm is not None and projection.norm_spans_heads:
        whole = projection.norm.forward(projection.module.forward(inputs)).unflatten(-1, (-1, projection.d_head))
        return whole[torch.arange(len(heads), device=inputs.device), ..., slices, :]
    vectors = _through_slices(projection, slices, inputs)
    return vectors if projection.norm is None else projection.norm.forward(vectors)


def has_gates(projection: Projection) -> bool:
    """Returns whether each head's query is followed by a gate for its output, as in Qwen3.5. They share a receiver."""
    two_for_each_head = 2 * projection.heads * projection.d_head
    return projection.packing == "separate" and bool(projection.module.out_features == two_for_each_head)


def head_gates(projection: Projection, heads: np.ndarray, inputs: Tensor) -> Tensor:
    """Returns the same as `head_vectors` for the gates."""
    return _through_slices(projection, _slices(projection, heads, inputs.device) + 1, inputs)


def gate_gradients(projection: Projection, inputs: Tensor, gradients: Tensor) -> Tensor:
    """Returns the same as `input_gradients` for the gates."""
    weight, _ = linear_map(projection.module, inputs)
    return torch.einsum("h...k,hkd->h...d", gradients, widened(weight.unflatten(0, (-1, projection.d_head))[1::2]))


def input_gradients(projection: Projection, inputs: Tensor, gradients: Tensor, constant_divisor: bool) -> Tensor:
    """Turns the gradients at each head's vector (heads, ..., d_head) into those at its own input (heads, ..., d).

    `inputs` (..., d) is what all the heads took. The gradients may be overwritten.
    """
    slices = _slices(projection, np.arange(projection.heads), inputs.device)
    weight, _ = linear_map(projection.module, inputs)
    if projection.norm is not None:
        projected = projection.module.forward(inputs)
        if projection.norm_spans_heads:
            spread = gradients.new_zeros(*gradients.shape[:-1], len(weight) // projection.d_head, projection.d_head)
            spread[torch.arange(len(slices), device=inputs.device), ..., slices, :] = gradients
            norm = Norm.of(projection.norm, projected)
            return norm.backward_(projected, spread.flatten(-2), constant_divisor) @ widened(weight)
        by_head = projected.unflatten(-1, (-1, projection.d_head))[..., slices, :].movedim(-2, 0)
        gradients = Norm.of(projection.norm, by_head).backward_(by_head, gradients[None], constant_divisor)[0]
    return torch.einsum("h...k,hkd->h...d", gradients, widened(weight.unflatten(0, (-1, projection.d_head))[slices]))


def _through_slices(projection: Projection, slices: Tensor, inputs: Tensor) -> Tensor:
    weight, bias = linear_map(projection.module, inputs)
    vectors = torch.einsum("h...d,hkd->h...k", inputs, weight.unflatten(0, (-1, projection.d_head))[slices])
    return vectors if bias is None else vectors + bias.view(-1, projection.d_head)[slices, None, None]


def _slices(projection: Projection, heads: np.ndarray, device: torch.device) -> Tensor:
    """Returns which run of `d_head` output features each of these heads uses."""
    return sent(projection.columns()[heads, 0] // projection.d_head, device)
