"""A tokenised text, and the names of its positions."""

import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

from numlever.errors import NumleverError

_NAME = re.compile(
    r"(?:last|(?P<end>answer\.last)|answer\.step\[(?P<step>-?\d+)\]|token\[(?P<token>-?\d+)\]"
    r"|answer\.column\[(?P<column>\d+)\]"
    r"|(?P<input>\w+)\.(?:(?P<part>first|last|before|after)|digit\[(?P<digit>-?\d+)\]))(?P<offset>[-+]\d+)?"
)
MAY_LACK = ("answer.step", "answer.column")  # Answers differ in length, so a prompt may lack these positions.


@dataclass(frozen=True)
class Prompt:
    """A tokenised prompt, which can find a token position by its name.

    Attributes:
        ids: The tokens that the model is fed.
        answer_ids: The tokens of the correct answer, which would follow.
        spans: For each input, the index of the token that holds each of its digits or characters.
        columns: For an integer answer, the generation step that writes each digit, from the units up.
        inputs: The problem's inputs, for the answer's parser.
        thought: The opening mark of a thought that the prompt leaves open, such as "<think>".
        reply_length: How many of the `ids`, at their end, are a reply that has already begun.
    """

    ids: tuple[int, ...]
    answer_ids: tuple[int, ...] = ()
    spans: tuple[tuple[str, tuple[int, ...]], ...] = ()
    columns: tuple[int, ...] = ()
    inputs: tuple[tuple[str, Any], ...] = field(default=(), compare=False)
    thought: str = ""
    reply_length: int = 0

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def prompt_length(self) -> int:
        """The number of tokens before the reply."""
        return len(self.ids) - self.reply_length

    def tokens(self, name: str) -> tuple[int, ...]:
        """Returns the index of the token that holds each digit of an input, from the left.

        The result is empty if the prompt does not show that input.
        """
        return dict(self.spans).get(name, ())

    @property
    def first_input(self) -> int:
        """The first token at which problems differ."""
        return min((tokens[0] for _, tokens in self.spans), default=0)

    @property
    def splits_digits(self) -> bool:
        """Whether every digit of the inputs has a token of its own."""
        tokens = [token for _, span in self.spans for token in span]
        return len(set(tokens)) == len(tokens)

    def after(self, start_token: int) -> Self:
        """Returns the prompt with the start token before it. The named positions move with their tokens."""
        spans = tuple((name, tuple(token + 1 for token in tokens)) for name, tokens in self.spans)
        return replace(self, ids=(start_token, *self.ids), spans=spans)

    def before_step(self, step: int) -> "Prompt":
        """Returns the prompt with only the answer's tokens before `step`, so that `answer.last` is that step."""
        return replace(self, answer_ids=self.answer_ids[:step])

    def index(self, name: str) -> int:
        """Returns the index of the token at a named position.

        `answer.step[k]` predicts the answer's token k, counted from the end if negative. `answer.last` predicts
        what follows the answer, and `answer.column[c]` the token that holds its digit of column c.
        """
        index = self.find(name)
        if index is None:
            shown = (
                " and ".join(f"{len(tokens)} digits of {input_name}" for input_name, tokens in self.spans)
                or "no named input"
            )
            raise NumleverError(
                f"A prompt of {len(self)} tokens, with {shown}, has no position {name!r}. "
                "`numlever inspect` lists the positions."
            )
        return index

    def find(self, name: str) -> int | None:
        """Returns the index of the token at a named position, or None if this prompt has no such position."""
        match = _parsed(name)
        index = len(self) - 1
        limit = len(self)
        if match["input"]:
            tokens = self.tokens(match["input"])
            digit = int(match["digit"] or 0)
            if not -len(tokens) <= digit < len(tokens):
                return None
            ends = {"first": tokens[0], "last": tokens[-1], "before": tokens[0] - 1, "after": tokens[-1] + 1}
            index = ends.get(match["part"], tokens[digit])
        elif match["step"] or match["end"]:
            steps = self.reply_length + len(self.answer_ids)
            step = int(match["step"] or steps)
            if step < -steps:
                return None
            if step < 0:
                step += steps
            index += step - self.reply_length
            limit += len(self.answer_ids)
        elif match["column"]:
            if int(match["column"]) >= len(self.columns):
                return None
            index += self.columns[int(match["column"])]
            limit += len(self.answer_ids)
        elif match["token"]:
            index = int(match["token"])
            if index < 0:
                index += len(self)
        index += int(match["offset"] or 0)
        return index if 0 <= index < limit else None

    def names(self, index: int) -> list[str]:
        """Returns the names of the token at `index`, with the most informative first."""
        names = ["last"]
        names += [
            f"{input_name}.{part}" for part in ("last", "first", "after", "before") for input_name, _ in self.spans
        ]
        names += [f"{input_name}.digit[{digit}]" for input_name, tokens in self.spans for digit in range(len(tokens))]
        names += [f"answer.step[{step}]" for step in range(len(self.answer_ids) + 1)]
        return [name for name in names if self.find(name) == index]

    def landmarks(self) -> list[str]:
        """Returns names for the tokens from just before the first input on, which hold at any operand length."""
        inner = {token for _, span in self.spans for token in span if token not in (span[0], span[-1])}
        landmarks = []
        for index in range(max(self.first_input - 1, 0), len(self)):
            if index in inner:
                continue
            if names := self.names(index):
                landmarks.append(names[0])
            elif earlier := [(tokens[-1], input_name) for input_name, tokens in self.spans if tokens[-1] < index]:
                end, name = max(earlier)
                landmarks.append(f"{name}.last+{index - end}")
        return landmarks


@lru_cache(maxsize=4096)
def _parsed(name: str) -> re.Match[str]:
    match = _NAME.fullmatch(name) if isinstance(name, str) else None
    if match is None:
        raise NumleverError(
            f"{name!r} is not a position. Use last, token[0], answer.step[0], answer.column[0] or answer.last; or for "
            "an input such as a: a.first, a.last, a.before, a.after or a.digit[0]. Each takes an offset, as in "
            "a.last+2."
        )
    return match
