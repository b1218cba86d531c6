"""What makes two copies of a model the same, for runs, stored units and Ray workers."""

import json
from typing import Any

from numlever.engine.identity import fingerprint
from numlever.model import Model
from numlever.runs.checksums import digest
from numlever.runs.run import TOKENIZER

WEIGHTS = "hash of weights"
# The tokenizer sets these anew at every call.
_CALL_SETTINGS = ("truncation", "padding")


def model_identity(model: Model) -> dict[str, Any]:
    """Returns all that decides what a model is fed, what it computes and where it stops, by names that users know."""
    config = model.hf.config.get_text_config(decoder=True)
    return {
        WEIGHTS: fingerprint(model.hf),
        "attention implementation": config._attn_implementation,
        "experts implementation": getattr(config, "_experts_implementation", None),
        "hash of the chat template": digest(getattr(model.tokenizer, "chat_template", None)),
        "list of end tokens": model.stop_rule(1, None).closing,
        TOKENIZER: _hash_of_tokenizer(model.tokenizer),
    }


def _hash_of_tokenizer(tokenizer: Any) -> str:
    """Covers the vocabulary, the merges, the rules that split and join text, and the special tokens."""
    pipeline = json.loads(tokenizer.backend_tokenizer.to_str())
    pipeline = {stage: rules for stage, rules in pipeline.items() if stage not in _CALL_SETTINGS}
    special_tokens = {role: str(token) for role, token in tokenizer.special_tokens_map.items()}
    return digest(type(tokenizer).__name__, pipeline, special_tokens, tokenizer.split_special_tokens)
