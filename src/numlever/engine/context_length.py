"""Refuses sequences that are longer than a model can be run on."""

from typing import Any

from numlever.errors import NumleverError


def context_length(config: Any) -> int | None:
    """Returns the most tokens that a model with this text configuration holds, or None if it states no limit."""
    limit = getattr(config, "max_position_embeddings", None)
    return limit if limit and limit > 0 else None


def check_context_length(config: Any, tokens: int) -> None:
    """Refuses a number of tokens past the context length, or past the length at which LongRoPE changes."""
    fix = "Use fewer --shots, a shorter template or a lower --max-tokens."
    limit = context_length(config)
    if limit and limit < tokens:
        raise NumleverError(f"Prompt and answer may take {tokens} tokens, but the model holds {limit}. {fix}")
    for original in _longrope_lengths(config):
        if original < tokens:
            raise NumleverError(
                f"Prompt and answer may take {tokens} tokens. Past {original}, this model's LongRoPE encodes every "
                f"position anew, so earlier tokens' activations would depend on later ones. {fix}"
            )


def _longrope_lengths(config: Any) -> list[int]:
    """Returns the lengths past which LongRoPE changes its frequencies. Each kind of layer may have its own settings."""
    rope = getattr(config, "rope_parameters", None) or {}
    return [
        settings["original_max_position_embeddings"]
        for settings in (rope, *rope.values())
        if isinstance(settings, dict) and settings.get("rope_type") == "longrope"
    ]
