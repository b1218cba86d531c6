"""Converts between tokens and the text that they have in the middle of a sequence.

A SentencePiece tokenizer (LLaMA 2, Mistral) adds a space to the start of a text when it encodes, and drops one when it
decodes. So everything here is encoded and decoded behind an anchor, which is then taken off again.
"""

from collections.abc import Sequence
from typing import Any

from numlever.errors import NumleverError
from numlever.tasks.limits import require_unicode
from numlever.tasks.prompts.thinking import is_mark

ANCHORS = ("\n", "=", "1")  # A text may merge with one of these, but hardly with all.
INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
MOST_PENDING = 64  # A longer run of tokens that all end inside a character is cut, so that decoding stays quick.


class Continuations:
    """Encodes and decodes texts as they follow other text, and not as they would begin a sequence."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._anchor_ids = self._encode("1")
        self._anchor_length = len(self._decode(self._anchor_ids))
        self._text_of_token: dict[int, str] = {}

    def text(self, ids: Sequence[int]) -> str:
        """Returns the text that these tokens add to a sequence, with its leading space."""
        return self._decode([*self._anchor_ids, *ids])[self._anchor_length :]

    def texts(self, ids: Sequence[int]) -> list[str]:
        """Returns the text of each token as it stands in its sequence.

        A character whose bytes lie in several tokens belongs to the last of them, and the others get no part of it. The
        space that a tokenizer adds before a whole text is shown too.
        """
        texts: list[str] = []
        first_pending = 0  # The tokens from here on are decoded together, as they may share a character.
        shown = 0  # This many of their characters have been given to a token.
        for index, token in enumerate(ids):
            if token not in self._text_of_token:
                self._text_of_token[token] = self.text([token])
            text = self._text_of_token[token] if first_pending == index else self.text(ids[first_pending : index + 1])
            may_be_completed = text.endswith(INCOMPLETE) and index + 1 < min(len(ids), first_pending + MOST_PENDING)
            texts.append((text.rstrip(INCOMPLETE) if may_be_completed else text)[shown:])
            if may_be_completed:
                shown += len(texts[-1])
            else:
                first_pending = index + 1
                shown = 0
        return texts

    def opens_with_space(self, token: int) -> bool:
        """Returns whether a whole text that begins with this token begins with a space."""
        return self._decode([token]).startswith(" ")

    def ids(self, text: str) -> tuple[int, ...]:
        """Returns the tokens that add `text` to a sequence."""
        require_unicode(text, "text")
        for anchor in ANCHORS:
            anchor_ids = self._encode(anchor)
            ids = self._encode(anchor + text)
            if ids[: len(anchor_ids)] == anchor_ids:
                return tuple(ids[len(anchor_ids) :])
        raise NumleverError(f"The tokenizer joins {text!r:.60} to whatever precedes it. Give token ids.")

    def token(self, text: str) -> int | None:
        """Returns the single token that adds `text` to a sequence, or None if there is none."""
        ids = self.ids(text)
        is_unknown = self.tokenizer.unk_token_id in ids and text != self.tokenizer.unk_token
        return ids[0] if len(ids) == 1 and not is_unknown else None

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False)["input_ids"]

    def _decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)


def token_texts(tokenizer: Any, ids: Sequence[int]) -> list[str]:
    """Returns the text of each token as it stands in its sequence. `Continuations.texts` gives the rules."""
    return Continuations(tokenizer).texts(ids)


def hidden_tokens(tokenizer: Any) -> frozenset[int]:
    """Returns the tokens that the text of a reply leaves out: the special ones, but for the marks of a thought."""
    added = tokenizer.added_tokens_decoder.items()
    return frozenset(index for index, token in added if token.special and not is_mark(token.content))
