"""Says where each family keeps the parts of a block. `parts.py` proves a match before it is trusted."""

from contextlib import suppress
from typing import NamedTuple

from torch import nn

from numlever.errors import NumleverError


class Layout(NamedTuple):
    """Paths from a block to its modules."""

    pattern: str  # This module computes the attention weights.
    head: str  # This module's input is the heads' outputs.
    attention: str  # This module's output is what attention adds to the residual stream.
    neuron: str  # This module's input is the neurons' activations.
    mlp: str  # This module's output is what the MLP adds to the residual stream.


VECTORS = ("query", "key", "value")
PARTS = (*VECTORS, *Layout._fields)
LAYOUTS = {
    "Gemma 2 to 4, OLMo 2": Layout(
        "self_attn", "self_attn.o_proj", "post_attention_layernorm", "mlp.down_proj", "post_feedforward_layernorm"
    ),
    "Llama, Mistral, Qwen, Phi-3": Layout("self_attn", "self_attn.o_proj", "self_attn", "mlp.down_proj", "mlp"),
    "Qwen3.5's recurrent blocks": Layout("self_attn", "self_attn.o_proj", "linear_attn", "mlp.down_proj", "mlp"),
    "Phi": Layout("self_attn", "self_attn.dense", "self_attn", "mlp.fc2", "mlp"),
    "GPT-2": Layout("attn", "attn.c_proj", "attn", "mlp.c_proj", "mlp"),
    "GPT-J": Layout("attn", "attn.out_proj", "attn", "mlp.fc_out", "mlp"),
    "GPT-NeoX": Layout("attention", "attention.dense", "attention", "mlp.dense_4h_to_h", "mlp"),
    "Falcon, Bloom": Layout(
        "self_attention", "self_attention.dense", "self_attention.dense", "mlp.dense_4h_to_h", "mlp.dense_4h_to_h"
    ),
    "OPT, LFM2": Layout("self_attn", "self_attn.out_proj", "self_attn", "feed_forward.w2", "feed_forward"),
}

# The attention module's children that make each kind of vector. Some of Gemma 4's blocks make values from their keys.
SEPARATE = {"query": ("q_proj",), "key": ("k_proj",), "value": ("v_proj", "k_proj")}
# A fused projection gives all queries, all keys and all values ("by part"), or each group's three in turn ("by group").
FUSED = {"c_attn": "by part", "qkv_proj": "by part", "query_key_value": "by group"}
NORMS = {"query": ("q_norm", "q_layernorm"), "key": ("k_norm", "k_layernorm"), "value": ("v_norm",)}

# Gemma 4's blocks add a third term, made from each token's embedding for that layer, and then scale their whole output.
THIRD_TERM = "post_per_layer_input_norm"
OUTPUT_SCALE = "layer_scalar"


def layout_of(block: nn.Module) -> Layout:
    """Returns the first of the layouts that fit a block best."""
    modules = dict(block.named_modules())
    return max(LAYOUTS.values(), key=lambda paths: sum(path in modules for path in paths))


def module_of(block: nn.Module, part: str) -> nn.Module:
    """Returns the module at which a part of a block is hooked."""
    path = getattr(layout_of(block), part)
    try:
        return block.get_submodule(path)
    except AttributeError:
        raise NumleverError(
            f"{type(block).__name__} has no module {path}, where numlever looks for its {part} site."
        ) from None


def head_count(block: nn.Module) -> int:
    """Returns the number of a block's query heads."""
    attention = module_of(block, "pattern")
    for owner in (attention, getattr(attention, "config", None)):
        for name in ("num_heads", "num_attention_heads"):
            with suppress(AttributeError):
                return int(getattr(owner, name))
    raise NumleverError(f"{type(attention).__name__} does not say how many heads it has.")
