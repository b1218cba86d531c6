"""Tokenises a prompt and its answer so that the prompt's tokens do not depend on the answer."""

from dataclasses import dataclass
from typing import Any

from numlever.errors import NumleverError
from numlever.tasks.limits import require_unicode

# Texts that few tokenizers join to what follows. After one, a text gets no mark for the start of a document.
_SEPARATORS = ("\n", "0", "=", "a")


@dataclass(frozen=True)
class Tokens:
    """Token ids, and for each the start and the end of its characters in a text."""

    ids: tuple[int, ...]
    offsets: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, text: str, tokenizer: Any, special_tokens: bool) -> "Tokens":
        """Tokenises a text. An end token that the tokenizer appends is left out, since the text goes on."""
        require_unicode(text, "prompt")
        encoded = tokenizer(text, return_offsets_mapping=True, add_special_tokens=special_tokens)
        offsets = tuple((start, end) for start, end in encoded["offset_mapping"])
        n_start_tokens = int(encoded["input_ids"][:1] == [tokenizer.bos_token_id])
        count = max((index + 1 for index, (_, end) in enumerate(offsets) if end), default=n_start_tokens)
        return cls(tuple(encoded["input_ids"][:count]), offsets[:count])

    @property
    def end(self) -> int:
        """The number of characters that the tokens cover."""
        return self.offsets[-1][1] if self.offsets else 0

    def split(self, character: int) -> tuple["Tokens", "Tokens"]:
        """Returns the tokens that end at or before a character's index, and the rest."""
        count = next((index for index, (_, end) in enumerate(self.offsets) if end > character), len(self.ids))
        return Tokens(self.ids[:count], self.offsets[:count]), Tokens(self.ids[count:], self.offsets[count:])

    def index_by_character(self) -> dict[int, int]:
        """Returns the index of the token that holds each character."""
        return {character: index for index, span in enumerate(self.offsets) for character in range(*span)}


def tokenize(text: str, answer: str, stand_in: str, tokenizer: Any, special_tokens: bool) -> tuple[Tokens, Tokens]:
    """Returns the tokens that the model is fed, and those of the answer. Their offsets count in `text + answer`.

    Some tokenizers join a final space to the word or the number after it, as GPT-2's does in " 46". The model then
    has to write that space itself. A `stand_in` for all of a task's answers decides this, and never the answer.
    """
    with_stand_in = text + stand_in if text[-1:].isspace() else text
    fed, _ = Tokens.of(with_stand_in, tokenizer, special_tokens).split(len(text))
    if text[fed.end :].strip():  # The stand-in's token took more than white space with it.
        fed = Tokens.of(text, tokenizer, special_tokens)
    before, answer_tokens = Tokens.of(text + answer, tokenizer, special_tokens).split(fed.end)
    if before.ids == fed.ids:
        return fed, answer_tokens
    return fed, _continuation((text + answer)[fed.end :], fed.end, tokenizer)


def _continuation(text: str, start: int, tokenizer: Any) -> Tokens:
    """Returns the tokens of a text that follows `start` characters and shares no token with them."""
    for separator in _SEPARATORS:
        before, tokens = Tokens.of(separator + text, tokenizer, special_tokens=False).split(len(separator))
        if before.end == len(separator):
            shift = start - len(separator)
            return Tokens(tokens.ids, tuple((first + shift, end + shift) for first, end in tokens.offsets))
    raise NumleverError(
        f"The tokenizer joins the answer {text!r} to whatever precedes it. End the template with a space."
    )
