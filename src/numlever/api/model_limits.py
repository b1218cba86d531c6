"""The limits that depend on the model. Its configuration is enough, so a dry run checks them too."""

from typing import Any

from numlever.engine.context_length import context_length
from numlever.errors import NumleverError
from numlever.methods.dataset import Dataset
from numlever.settings import Settings, flag_of
from numlever.settings.kinds import MODEL_SIZES


def check_sizes(hf: Any, settings: Settings) -> None:
    """Refuses a setting that exceeds the size of the model to which it is tied, such as its width."""
    config = hf.config.get_text_config(decoder=True)
    values = settings.flat()
    for name, declaration in settings.declared().items():
        size = declaration.kind.within
        value = values[name]
        if not size or not value:
            continue
        limit = getattr(config, MODEL_SIZES[size])
        if value > limit:
            raise NumleverError(
                f"{flag_of(name)} is {value:,}, and the limit is the model's {size}, {limit:,}. Lower it."
            )


def check_context(hf: Any, data: Dataset, max_tokens: int) -> None:
    """Refuses prompts that do not fit into the model's context together with an answer of `max_tokens`.

    Only the longest problem is tried, as many worked examples make every prompt slow to tokenise.
    """
    limit = context_length(hf.config.get_text_config(decoder=True))
    longest_problem = max(data.problems, key=lambda problem: len(problem.question or "") + len(str(problem)))
    (prompt,) = data.of([longest_problem]).prompts
    fed_tokens = len(prompt) + max_tokens - 1  # The answer's last token is not fed back.
    if limit and limit < fed_tokens:
        raise NumleverError(
            f"A prompt takes {len(prompt):,} tokens and its answer up to {max_tokens:,}, but the model holds "
            f"{limit:,}, which is the limit. Use fewer --shots, a shorter template or a lower --max-tokens."
        )
