"""Tokenizers and models that are built from nothing, in moments."""

import string

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

CHARACTERS = [*string.digits, *string.ascii_letters, *string.punctuation, " ", "\n"]
PIECES = {
    "digits": r"[\s\S]",
    "threes": r"\d{1,3}|[\s\S]",
    "irregular": r" ?[1-4]\d{0,2}| ?[5-9]\d?|[\s\S]",  # glues the space on, as GPT-2 does
}


def tokenizer(style="digits", bos=False):
    numbers = [] if style == "digits" else [f"{n:0{width}}" for width in (2, 3) for n in range(10**width)]
    spaced = [f" {n}" for n in range(1, 500)] if style == "irregular" else []
    vocabulary = {piece: i for i, piece in enumerate(["<eos>", "<bos>", *CHARACTERS, *numbers, *spaced])}
    inner = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    inner.pre_tokenizer = pre_tokenizers.Split(Regex(PIECES[style]), "isolated")
    inner.decoder = decoders.Fuse()
    if bos:
        inner.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<eos>", bos_token="<bos>")


def sentencepiece():
    """Like LLaMA 2's and Mistral's: it puts a space before a text, joins spaces to what follows unless that is a digit,
    and spells unknown characters in bytes."""
    marked = [character for character in CHARACTERS if character not in string.digits + " \n"]
    pieces = ["<eos>", "<bos>", "<unk>", "▁", *string.digits, *marked, *(f"▁{character}" for character in marked)]
    pieces += [f"<0x{byte:02X}>" for byte in range(256)]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    merges = [("▁", character) for character in marked]
    inner = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    inner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    inner.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    )
    inner.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<eos>", bos_token="<bos>", unk_token="<unk>")


SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4, "num_attention_heads": 4}
GROUPED = SMALL | {"num_key_value_heads": 2}
ARCHITECTURES = {
    "llama": GROUPED,
    "qwen2": GROUPED,
    "mistral": GROUPED | {"sliding_window": 5},
    "gpt2": {"n_embd": 32, "n_layer": 4, "n_head": 4},
    "qwen3": GROUPED | {"head_dim": 8},
    "gemma2": GROUPED
    | {"head_dim": 8, "sliding_window": 5, "final_logit_softcapping": 2.0, "attn_implementation": "eager"},
    "gemma3_text": GROUPED | {"head_dim": 8, "sliding_window": 5, "sliding_window_pattern": 2},
    "granite": GROUPED | {"logits_scaling": 4.0, "residual_multiplier": 0.5},
    "phi": SMALL,
    "phi3": GROUPED,
    "gpt_neox": SMALL,
    "opt": {
        "hidden_size": 32,
        "ffn_dim": 48,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "word_embed_proj_dim": 32,
    },
    "olmo2": GROUPED,
    "mixtral": GROUPED | {"num_local_experts": 3, "num_experts_per_tok": 2},
    "lfm2": GROUPED | {"layer_types": ["conv", "full_attention", "conv", "full_attention"]},
    "gptj": {"n_embd": 32, "n_layer": 4, "n_head": 4, "rotary_dim": 4},
    "gemma4_text": GROUPED
    | {"head_dim": 8, "global_head_dim": 16, "sliding_window": 5, "num_kv_shared_layers": 1}
    | {"layer_types": ["sliding_attention"] + ["full_attention"] * 3}
    | {"vocab_size_per_layer_input": 2 + len(CHARACTERS), "hidden_size_per_layer_input": 4},
    "qwen3_5_text": GROUPED
    | {"head_dim": 16, "layer_types": ["linear_attention", "full_attention"] * 2}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 8},
    "bloom": {"hidden_size": 32, "n_layer": 4, "n_head": 4},
}


def random_model(family="llama", vocabulary=None, seed=0, **changes):
    """With large weights and uneven norm gains, so that every part matters to the output."""
    tokens = {
        "vocab_size": vocabulary or 2 + len(CHARACTERS),
        "eos_token_id": 0,
        "bos_token_id": 1,
        "pad_token_id": None,
    }
    torch.manual_seed(seed)
    config = AutoConfig.for_model(family, **ARCHITECTURES.get(family, SMALL) | tokens | changes)
    return randomised(AutoModelForCausalLM.from_config(config))


def randomised(model):
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim > 1:
                parameter.normal_(std=1.2 / parameter.shape[-1] ** 0.5)
            elif name.endswith("bias"):
                parameter.normal_(std=0.1)
            else:
                parameter.uniform_(0.5, 1.5)
    return model.eval()
