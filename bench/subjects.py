"""Makes the model that numlever and its peers all run: a real one by name, or random weights in a known shape."""

import string
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

_FIELDS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
# Each shape gives the architecture, the sizes that `_FIELDS` names, and the rest of the configuration.
SHAPES = {
    "qwen2.5-0.5b": ("qwen2", (896, 4864, 24, 14, 2), {"vocab_size": 151936, "tie_word_embeddings": True}),
    "mistral-7b": ("mistral", (4096, 14336, 32, 32, 8), {"vocab_size": 32000}),
    "tiny": ("llama", (32, 64, 8, 4, 2), {"vocab_size": 128, "initializer_range": 0.2}),
}


def subject(name: str, dtype: torch.dtype, device: str) -> tuple[Any, Any]:
    """Returns the transformers model and its tokenizer."""
    if name not in SHAPES:
        hf = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, use_kernels=False).to(device)
        return hf.eval(), AutoTokenizer.from_pretrained(name)
    family, sizes, rest = SHAPES[name]
    config = AutoConfig.for_model(family, **dict(zip(_FIELDS, sizes, strict=True)), **rest, eos_token_id=0)
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=dtype).eval(), _tokenizer()


def _tokenizer() -> Any:
    """Returns a tokenizer that cuts a question into words and single digits, as the real ones of these shapes do."""
    words = ["Question", " What", " is", " the", " sum", " of", " and", "Answer"]
    vocabulary = {piece: index for index, piece in enumerate(["<eos>", *words, *string.printable])}
    inner = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    inner.pre_tokenizer = pre_tokenizers.Split(Regex(r" ?[A-Za-z]+|[\s\S]"), "isolated")
    inner.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<eos>")
