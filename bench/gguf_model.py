"""Writes a Llama with SmolLM's tokenizer as a float32 GGUF file, so that llama.cpp runs the very same weights."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np


def write_model(hf: Any, tokenizer: Any, path: Path) -> None:
    """Writes the model's weights and its vocabulary to `path`."""
    config = hf.config
    writer = gguf.GGUFWriter(path, "llama")
    if config.model_type != "llama" or config.rope_parameters["rope_type"] != "default":
        raise SystemExit("Only a Llama with plain rotary positions is converted here. Give --gguf FILE.")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    _add_vocabulary(writer, tokenizer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    rotated = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, parameter in hf.named_parameters():
        array = parameter.detach().float().cpu().numpy()
        if heads := rotated.get(name.split(".")[-2]):
            array = _interleaved(array, heads)
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if gguf_name is None:
            raise SystemExit(f"GGUF has no name for the parameter {name}. Give --gguf FILE.")
        writer.add_tensor(gguf_name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _interleaved(weight: np.ndarray, heads: int) -> np.ndarray:
    """Returns a query or key weight with its rows in the order of llama.cpp.

    Rotary positions pair each coordinate with its neighbour there, and in transformers with one half a head away.
    """
    order = np.arange(len(weight)).reshape(heads, 2, -1).transpose(0, 2, 1)
    return weight[order.ravel()]


def _add_vocabulary(writer: gguf.GGUFWriter, tokenizer: Any) -> None:
    ids = range(len(tokenizer))
    special = set(tokenizer.all_special_ids)
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in ids])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
