"""Decides when generation is over."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from numlever.engine.token_text import Continuations
from numlever.tasks.answers.rule import Ending, has_ended
from numlever.tasks.prompts.chat import Chat
from numlever.tasks.prompts.thinking import is_mark


class StopRule:
    """Ends decoding at a token that ends the text or the turn, when the text has its `ending`, or at `max_tokens`."""

    def __init__(self, tokenizer: Any, end_tokens: frozenset[int], max_tokens: int, ending: Ending | None) -> None:
        self.tokenizer = tokenizer
        self.max_tokens = max_tokens
        self.ending = ending
        self.closing = [*Chat(tokenizer).end_of_turn(), *sorted(end_tokens)]  # The likeliest comes first.
        self.end_tokens = frozenset(self.closing)
        added = tokenizer.added_tokens_decoder.items()
        special = {index for index, token in added if token.special and not is_mark(token.content)}
        self._hidden_tokens = self.end_tokens | special
        self._continuations = Continuations(tokenizer)
        self._decoded = lru_cache(maxsize=2**16)(self._decode)  # Most arms write what another has written.

    def done(self, tokens: Sequence[int]) -> bool:
        """Returns whether these generated tokens end the answer, the limit aside."""
        if tokens and tokens[-1] in self.end_tokens:
            return True
        return self.ending is not None and has_ended(self.ending, self.text(tokens))

    def text(self, tokens: Sequence[int]) -> str:
        """Returns the generated text, with its leading space, and no special tokens but those that mark a thought."""
        return self._decoded(tuple(tokens))

    def _decode(self, tokens: tuple[int, ...]) -> str:
        kept = [token for token in tokens if token not in self._hidden_tokens]
        return self._continuations.text(kept)
