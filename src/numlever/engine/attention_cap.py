"""Keeps the soft cap on attention scores (Gemma 2), which SDPA leaves out without an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def drops_attention_cap(hf: Any) -> bool:
    """Returns whether the model caps its attention scores but runs with SDPA, which ignores the cap."""
    config = hf.config.get_text_config(decoder=True)
    return bool(getattr(config, "attn_logit_softcapping", None)) and config._attn_implementation == "sdpa"


@contextmanager
def capped_attention(hf: Any) -> Iterator[None]:
    """Runs a model whose cap SDPA would drop with eager attention inside the block, and then leaves it as it was."""
    if not drops_attention_cap(hf):
        yield
        return
    config = hf.config.get_text_config(decoder=True)
    config._attn_implementation = "eager"
    try:
        yield
    finally:
        config._attn_implementation = "sdpa"
