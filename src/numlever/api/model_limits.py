"""The limits that depend on the model. Its configuration is enough, so a dry run checks them too."""

from typing import Any

from numlever.errors import NumleverError
from numlever.methods.dataset import Dataset
from numlever.settings import Settings, flag_of
from numlever.settings.kinds import MODEL_SIZES


def check_sizes(hf: Any, settings: Settings) -> None:
    config = hf.config.get_text_config(decoder=True)
    values = settings.flat()
    for name, declaration in settings.declared().items():
        size = declaration.kind.within
        value = values[name]
        if size and value and value > (limit := getattr(config, MODEL_SIZES[size])):
            raise NumleverError(
                f"{flag_of(name)} is {value:,}, and the limit is the model's {size}, {limit:,}. Lower it."
            )


def check_context(hf: Any, data: Dataset, max_tokens: int) -> None:
    """On the longest problem alone, as many worked examples make every prompt slow to tokenise."""
    limit = getattr(hf.config.get_text_config(decoder=True), "max_position_embeddings", None)
    (prompt,) = data.of([max(data.problems, key=lambda each: len(each.question or "") + len(str(each)))]).prompts
    if limit and 0 < limit < len(prompt) + max_tokens - 1:  # the last token is not fed
        raise NumleverError(
            f"A prompt takes {len(prompt):,} tokens and its answer up to {max_tokens:,}, but the model holds "
            f"{limit:,}, which is the limit. Use fewer --shots, a shorter template or a lower --max-tokens."
        )
