"""Decides when generation is over."""

from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np

from numlever.engine.token_text import INCOMPLETE, Continuations, hidden_tokens
from numlever.tasks.answers.rule import Ending, has_ended
from numlever.tasks.prompts.chat import Chat

Stopping = tuple[int, Ending | None]  # A token limit and an ending, which are the arguments of `Model.stop_rule`.

SAMPLE = "Answer: -1,234.5 unbelievably, isn't it?\n\n  So 7"  # It has pieces of words, and runs of spaces.


class StopRule:
    """Ends decoding at a token that ends the text or the turn, when the text has its `ending`, or at `max_tokens`."""

    def __init__(self, tokenizer: Any, end_tokens: frozenset[int], max_tokens: int, ending: Ending | None) -> None:
        self.tokenizer = tokenizer
        self.max_tokens = max_tokens
        self.ending = ending
        self.closing = [*Chat(tokenizer).end_of_turn(), *sorted(end_tokens)]  # The likeliest comes first.
        self.end_tokens = frozenset(self.closing)
        self._hidden_tokens = self.end_tokens | hidden_tokens(tokenizer)
        self._continuations = Continuations(tokenizer)
        self._decoded = lru_cache(maxsize=2**16)(self._decode)  # Most arms write what another has written.
        self.is_boundary = cache(self._is_boundary)

    def done(self, tokens: Sequence[int]) -> bool:
        """Returns whether these generated tokens end the answer, the limit aside."""
        if tokens and tokens[-1] in self.end_tokens:
            return True
        return self.ending is not None and has_ended(self.ending, self.text(tokens))

    def text(self, tokens: Sequence[int]) -> str:
        """Returns the generated text, with its leading space, and no special tokens but those that mark a thought."""
        return self._decoded(tuple(tokens))

    def _is_boundary(self, token: int) -> bool:
        """Returns whether no later token can change the text up to this one.

        Part of a character is no boundary. Nor is one of SentencePiece's bytes, of which a whole run is read as invalid
        if one is.
        """
        piece = self.text([token])
        if not piece or piece.endswith(INCOMPLETE):
            return False
        return self._joins_pieces and not self.tokenizer.convert_ids_to_tokens(token).startswith("<0x")

    @cached_property
    def _joins_pieces(self) -> bool:
        """Whether a text is its tokens' texts laid end to end, as long as each token holds whole characters."""
        tokens = self.tokenizer(SAMPLE, add_special_tokens=False)["input_ids"]
        return self.text(tokens) == "".join(self.text([token]) for token in tokens)

    def _decode(self, tokens: tuple[int, ...]) -> str:
        kept = [token for token in tokens if token not in self._hidden_tokens]
        return self._continuations.text(kept)


class Replies:
    """Applies a stop rule to many replies as they grow, without decoding their earlier tokens again at each step.

    Args:
        rule: The stop rule.
        beginnings: The tokens that each reply has already.
    """

    def __init__(self, rule: StopRule, beginnings: Sequence[Sequence[int]]) -> None:
        self.rule = rule
        self._end_tokens = np.array(rule.closing, dtype=np.int64)
        self._tokens = [list(tokens) for tokens in beginnings]
        # Each reply's first tokens are settled: later ones cannot change their text. These are their count and text.
        self._settled = [(0, "")] * len(beginnings)

    def add(self, replies: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """Adds a token to each of these replies, and returns whether `StopRule.done` now holds for it."""
        is_done = (tokens[:, None] == self._end_tokens).any(axis=1)
        if (ending := self.rule.ending) is not None:
            for index, (reply, token) in enumerate(zip(replies.tolist(), tokens.tolist(), strict=True)):
                is_done[index] = is_done[index] or has_ended(ending, self._text_with(reply, token))
        return is_done

    def _text_with(self, reply: int, token: int) -> str:
        tokens = self._tokens[reply]
        tokens.append(token)
        count, settled_text = self._settled[reply]
        new_text = self.rule.text(tokens[count:])
        if self.rule.is_boundary(token):
            self._settled[reply] = len(tokens), settled_text + new_text
        return settled_text + new_text
