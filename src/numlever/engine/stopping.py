"""When generation is over."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from numlever.engine.token_text import Continuations
from numlever.tasks.answers.rule import Ending, has_ended
from numlever.tasks.prompts.chat import Chat
from numlever.tasks.prompts.thinking import is_mark


class StopRule:
    """Decoding ends with the text or the turn, when the text so far has its `ending`, or at the limit."""

    def __init__(self, tokenizer: Any, end_tokens: frozenset[int], max_tokens: int, ending: Ending | None) -> None:
        self.tokenizer, self.max_tokens, self.ending = tokenizer, max_tokens, ending
        self.closing = [*Chat(tokenizer).end_of_turn(), *sorted(end_tokens)]  # the likeliest first
        self.end_tokens = frozenset(self.closing)
        added = tokenizer.added_tokens_decoder.items()
        self._unseen = self.end_tokens | {token for token, own in added if own.special and not is_mark(own.content)}
        self._continuations = Continuations(tokenizer)
        self._decoded = lru_cache(maxsize=2**16)(self._decode)  # most arms write what another has written

    def done(self, tokens: Sequence[int]) -> bool:
        """Whether these generated tokens end the answer, the limit aside."""
        if tokens and tokens[-1] in self.end_tokens:
            return True
        return self.ending is not None and has_ended(self.ending, self.text(tokens))

    def text(self, tokens: Sequence[int]) -> str:
        """What was generated, with its leading space, and with no special tokens but those that mark a thought."""
        return self._decoded(tuple(tokens))

    def _decode(self, tokens: tuple[int, ...]) -> str:
        kept = [token for token in tokens if token not in self._unseen]
        return self._continuations.text(kept)
