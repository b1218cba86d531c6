"""Converts between tokens and the text that they have in the middle of a sequence.

A SentencePiece tokenizer (LLaMA 2, Mistral) adds a space to the start of a text when it encodes, and drops one when it
decodes. So everything here is encoded and decoded behind an anchor, which is then taken off again.
"""

from collections.abc import Sequence
from typing import Any

ANCHORS = ("1", "=", "\n")  # A text may merge with one of these, but hardly with all.
INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
MOST_BYTES = 4  # One character of UTF-8 has at most this many.


class Continuations:
    """Encodes and decodes texts as they follow other text, and not as they would begin a sequence."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._anchor_ids = self._encode(ANCHORS[0])
        self._anchor_length = len(self._decode(self._anchor_ids))

    def text(self, ids: Sequence[int]) -> str:
        """Returns the text that these tokens add to a sequence, with its leading space."""
        return self._decode([*self._anchor_ids, *ids])[self._anchor_length :]

    def token(self, text: str) -> int | None:
        """Returns the single token that adds `text` to a sequence, or None if there is none."""
        for anchor in ANCHORS:
            ids = self._encode(anchor + text)
            if ids[:-1] == self._encode(anchor):
                is_unknown = ids[-1] == self.tokenizer.unk_token_id and text != self.tokenizer.unk_token
                return None if is_unknown else ids[-1]
        return None

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False)["input_ids"]

    def _decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)


def token_texts(tokenizer: Any, ids: Sequence[int]) -> list[str]:
    """Returns the text of each token as it stands in its sequence.

    A character whose bytes lie in several tokens belongs to the last of them, and the others get an empty text. The
    space that a tokenizer adds before a whole text is shown too.
    """
    continuations = Continuations(tokenizer)
    texts = []
    pending: list[int] = []
    for position, token in enumerate(ids, start=1):
        pending.append(token)
        text = continuations.text(pending)
        if text.endswith(INCOMPLETE) and len(pending) < MOST_BYTES and position < len(ids):
            texts.append("")
        else:
            texts.append(text)
            pending = []
    return texts
