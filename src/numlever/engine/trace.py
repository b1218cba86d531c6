"""A tokenised text and the model's reply to it, with the numbers that they hold."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self, overload

from numlever.engine.token_text import Continuations, hidden_tokens
from numlever.errors import NumleverError
from numlever.tasks import Prompt
from numlever.tasks.text.numbers import WrittenNumber, find_numbers


@dataclass(frozen=True)
class TraceNumber(WrittenNumber):
    """A number in a trace, with its exact `value`, its `text`, and the `span` of its characters in the trace's text.

    Attributes:
        tokens: The indices into the trace's `ids` of the tokens that hold any of its characters.
        in_reply: Whether its last token belongs to the reply.
    """

    tokens: tuple[int, ...]
    in_reply: bool


@dataclass(frozen=True, repr=False)
class Trace(Prompt):
    """The tokens of a prompt and of any reply to it. It goes wherever a prompt does, and is never tokenised again.

    `Model.tokenize` and `Model.rollouts` make traces. A trace is plain data, which can be compared, hashed and pickled.
    `trace[:40]` is a trace of the first 40 tokens, from which generation can go on.

    Attributes:
        ids: The tokens of the prompt and then of the reply, with the end token if the model wrote one.
        prompt_length: The number of tokens before the reply.
        token_texts: The characters that each token adds to `text`. A character whose bytes lie in several tokens
            belongs to the last of them.
        special_ids: The tokenizer's special tokens, in which no number is sought.

    Example:
        trace = model.tokenize("What is 16 - 7?", reply=" It is 9.")
        print([(number.value, number.tokens) for number in trace.numbers if number.in_reply])
    """

    token_texts: tuple[str, ...] = field(kw_only=True)
    special_ids: frozenset[int] = field(kw_only=True, default=frozenset(), compare=False)

    def __repr__(self) -> str:
        prompt = self.text.removesuffix(self.reply)
        return f"Trace({prompt!r}, reply={self.reply!r}, {self.prompt_length} + {self.reply_length} tokens)"

    @property
    def text(self) -> str:
        """The prompt and the reply. A chat template's marks are there, but the start token is not."""
        return "".join(self.token_texts)

    @property
    def reply(self) -> str:
        """The text of the reply, as `Model.generate` would return it: without the end token."""
        return "".join(self.token_texts[self.prompt_length :])

    @property
    def numbers(self) -> list[TraceNumber]:
        """Every number in the text, in digits or in English words, in order."""
        return list(self._numbers)

    @cached_property
    def _numbers(self) -> tuple[TraceNumber, ...]:
        text = self.text
        special_tokens = [index for index, token in enumerate(self.ids) if token in self.special_ids]
        numbers = []
        for before, after in pairwise([-1, *special_tokens, len(self)]):
            offset = self._offsets[before + 1]
            for number in find_numbers(text[offset : self._offsets[after]]):
                span = (offset + number.span[0], offset + number.span[1])
                tokens = self.tokens_of(*span)
                numbers.append(TraceNumber(number.value, number.text, span, tokens, tokens[-1] >= self.prompt_length))
        return tuple(numbers)

    @cached_property
    def _offsets(self) -> list[int]:
        """The index in `text` at which each token begins, and then the text's length."""
        return [0, *accumulate(map(len, self.token_texts))]

    def tokens_of(self, start: int, end: int) -> tuple[int, ...]:
        """Finds the tokens that hold some characters of `text`.

        Args:
            start: The index of the first character.
            end: The index after the last one.

        Returns:
            The tokens' indices into `ids`.

        Example:
            equals_signs = [trace.tokens_of(*match.span())[-1] for match in re.finditer("=", trace.text)]
        """
        if not 0 <= start < end <= self._offsets[-1]:
            raise NumleverError(f"The trace has no characters from {start} to {end}: its text has {self._offsets[-1]}.")
        first = bisect_right(self._offsets, start) - 1
        earlier_bytes = len(self.token_texts[first][0].encode()) - 1 if start == self._offsets[first] else 0
        for _ in range(min(earlier_bytes, first)):  # A token without text may hold the character's first bytes.
            if not self.token_texts[first - 1] and self.ids[first - 1] not in self.special_ids:
                first -= 1
        return tuple(range(first, bisect_left(self._offsets, end)))

    def after(self, start_token: int) -> Self:
        return replace(super().after(start_token), token_texts=("", *self.token_texts))

    @overload
    def __getitem__(self, index: int) -> int: ...

    @overload
    def __getitem__(self, index: slice) -> "Trace": ...

    def __getitem__(self, index: int | slice) -> "int | Trace":
        """Returns one token's id, or the trace of some neighbouring tokens."""
        if not isinstance(index, slice):
            return self.ids[index]
        kept = range(len(self))[index]
        if kept.step != 1:
            raise NumleverError("A trace is cut into neighbouring tokens, as in trace[:40]. Give no step.")
        if len(kept) == len(self):
            return self
        spans = tuple(
            (name, tuple(token - kept.start for token in tokens))
            for name, tokens in self.spans
            if tokens[0] in kept and tokens[-1] in kept
        )
        # The first token of a slice always counts as prompt, because nothing precedes it that could have written it.
        reply_length = len(range(max(self.prompt_length, kept.start + 1), kept.stop))
        changes: dict[str, Any] = {"answer_ids": (), "columns": (), "spans": spans, "reply_length": reply_length}
        return replace(self, ids=self.ids[index], token_texts=self.token_texts[index], **changes)


def led_by(space: str, reply: str) -> str:
    """Returns the reply after the space that its prompt owes it, unless it begins with white space of its own."""
    return space + reply if reply[:1].strip() else reply


class Tracer:
    """Makes traces with one tokenizer. It remembers each token's text, so keep it for many traces.

    `end_tokens` are left out of a reply's text, as the special tokens are.
    """

    def __init__(self, tokenizer: Any, end_tokens: Iterable[int] = ()) -> None:
        self.tokenizer = tokenizer
        self.continuations = Continuations(tokenizer)
        self.special_ids = hidden_tokens(tokenizer)
        self.hidden_in_reply = self.special_ids | frozenset(end_tokens)

    def trace(self, prompt: Prompt, reply: str | Sequence[int] = ()) -> Trace:
        """Returns the trace of a prompt and a reply, which is added to any reply that the prompt already has."""
        reply_ids = self.reply_ids(prompt, reply)
        if reply_ids:  # The right answer no longer comes next.
            reply_length = prompt.reply_length + len(reply_ids)
            prompt = replace(prompt, ids=prompt.ids + reply_ids, reply_length=reply_length, answer_ids=(), columns=())
        elif isinstance(prompt, Trace):
            return prompt
        prompt_fields = {spec.name: getattr(prompt, spec.name) for spec in fields(Prompt)}
        return Trace(**prompt_fields, token_texts=self._token_texts(prompt), special_ids=self.special_ids)

    def reply_ids(self, prompt: Prompt, reply: str | Sequence[int]) -> tuple[int, ...]:
        """Returns the tokens of a reply as they follow the prompt, whose own tokens never depend on it."""
        if not isinstance(reply, str):
            return tuple(reply)
        return self.continuations.ids(led_by(self.owed_space(prompt), reply))

    def owed_space(self, prompt: Prompt) -> str:
        """Returns the final space of a problem's template if the tokenizer joins it to the answer, and else nothing."""
        return " " if self.continuations.text(prompt.answer_ids).startswith(" ") else ""

    def _token_texts(self, prompt: Prompt) -> tuple[str, ...]:
        """Returns each token's text, without the start token, the space that may follow it, or the reply's marks."""
        ids = prompt.ids
        texts = self.continuations.texts(ids)
        for index in range(prompt.prompt_length, len(ids)):
            if ids[index] in self.hidden_in_reply:
                texts[index] = texts[index].removesuffix(self.continuations.text([ids[index]]))
        # Some chat templates open every turn with the start token, and then it is a part of the text.
        has_start = ids[:1] == (self.tokenizer.bos_token_id,) and ids[0] not in ids[1 : prompt.prompt_length]
        if has_start:
            texts[0] = ""
        first = int(has_start)
        if first < prompt.prompt_length and not self.continuations.opens_with_space(ids[first]):
            texts[first] = texts[first].removeprefix(" ")
        return tuple(texts)
