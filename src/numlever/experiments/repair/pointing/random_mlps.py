"""A copy of a model whose upper MLPs were never trained, to show how much of a repair's success is the fit's."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

from numlever.engine.layouts import module_of
from numlever.engine.sites import Site
from numlever.errors import Unavailable
from numlever.methods.rng import stream
from numlever.methods.teacher_forcing import TeacherForcedReading
from numlever.methods.work import Work
from numlever.model import Model
from numlever.runs import digest
from numlever.tasks import Prompt


def with_random_mlps(work: Work, first_layer: int, prompts: Sequence[Prompt], seed: int) -> Work:
    """Returns work on a copy of the model whose MLPs are re-initialised from `first_layer` up.

    The new weights preserve variance, and each MLP's output is as large as the residual stream that it enters on these
    prompts, since smaller random MLPs would make a weak control. All other weights are shared with the model, which
    is not changed. The copy exists only in this process, so its work does not go to a cluster.
    """
    model = work.model
    layers = range(first_layer, model.n_layers)
    if not all(Site(layer, "neuron") in model.parts.shapes for layer in layers):
        raise Unavailable("numlever finds no plain MLP in some of the layers above the heads")
    hf = _copy_with_shared_weights(model, layers)
    rng = stream("random MLPs", seed)
    for layer in layers:
        _reinitialise(_mlp(hf, model, layer), rng)
    copy = replace(work, model=Model(hf, model.tokenizer))

    residual = work.get(TeacherForcedReading(prompts, [Site(layer - 1) for layer in layers], []))
    outputs = TeacherForcedReading(prompts, [Site(layer, "mlp") for layer in layers], []).compute(copy.model, copy.stop)
    for layer in layers:
        scale = _size(residual[str(Site(layer - 1))]) / _size(outputs[str(Site(layer, "mlp"))])
        module_of(copy.model.network.blocks[layer], "neuron").get_parameter("weight").data *= scale
    fingerprint = digest(work.fingerprint, "random MLPs", first_layer, seed, [prompt.ids for prompt in prompts])
    return replace(copy, fingerprint=fingerprint, elsewhere=None, device=None, clean_answers=type(work.clean_answers)())


def _mlp(hf: Any, model: Model, layer: int) -> nn.Module:
    """Returns the module of `hf` that stands where a layer's MLP stands in `model`."""
    projection = module_of(model.network.blocks[layer], "neuron")
    path = next(name for name, module in model.hf.named_modules() if module is projection)
    return hf.get_submodule(path.rpartition(".")[0])


def _copy_with_shared_weights(model: Model, layers: range) -> Any:
    mlp_weights = [weight for layer in layers for weight in _mlp(model.hf, model, layer).parameters()]
    if any(type(weight) is not nn.Parameter or weight.is_meta for weight in mlp_weights):
        raise Unavailable("quantised or offloaded MLPs cannot be re-initialised")
    copied = set(map(id, mlp_weights))
    tensors = chain(model.hf.parameters(), model.hf.buffers())
    return deepcopy(model.hf, {id(tensor): tensor for tensor in tensors if id(tensor) not in copied})


def _reinitialise(mlp: nn.Module, rng: np.random.Generator) -> None:
    """Draws each matrix with a variance of one over its number of inputs, and zeroes its bias."""
    for module in mlp.modules():
        weights = dict(module.named_parameters(recurse=False))
        if "weight" not in weights or weights["weight"].ndim != 2:
            continue
        matrix = weights["weight"].data
        n_inputs = getattr(module, "in_features", matrix.shape[0])  # GPT-2 keeps its matrices transposed.
        matrix.copy_(torch.from_numpy(rng.standard_normal(matrix.shape, dtype=np.float32) * n_inputs**-0.5))
        if "bias" in weights:
            weights["bias"].data.zero_()


def _size(activations: np.ndarray) -> float:
    return float(np.sqrt(np.nanmean(activations**2)))
