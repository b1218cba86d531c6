"""What a tokenizer's chat template writes around a question and a reply."""

import inspect
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from numlever.errors import NumleverError
from numlever.tasks.prompts.thinking import MARKS, has_mark, left_open

# Some chat templates print the date. A fixed one keeps the ids the same tomorrow.
_DATE = datetime(2025, 1, 1)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
# These stand in for a question and a reply, so that the template's text around them can be found.
_ASKED = "31415"
_REPLIED = "27182"


@dataclass(frozen=True)
class Chat:
    """A tokenizer's chat template, with the user's `options` for it."""

    tokenizer: Any
    options: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def template(self) -> str:
        """The template's source with a fixed date. An option that it does not mention is refused."""
        if not getattr(self.tokenizer, "chat_template", None):
            raise NumleverError("This tokenizer has no chat template. Drop --chat, or use a chat model.")
        template = self.tokenizer.get_chat_template()
        reserved = {"messages", *inspect.signature(self.tokenizer.apply_chat_template).parameters}
        for name in self.options:
            if name in reserved or not re.search(rf"\b{re.escape(name)}\b", template):
                raise NumleverError(f"This chat template has no option {name!r}. Take it out of --chat-options.")
        return _TODAY.sub(lambda call: repr(_DATE.strftime(call[2])), template)

    def text(self, turns: Sequence[str]) -> str:
        """Returns a conversation whose turns alternate between the user and the model.

        If the last turn is the user's, the generation prompt follows it.
        """
        from jinja2 import TemplateError

        messages = [{"role": ("user", "assistant")[k % 2], "content": turn} for k, turn in enumerate(turns)]
        opens = len(turns) % 2 == 1
        try:
            return self.tokenizer.apply_chat_template(
                messages, chat_template=self.template, tokenize=False, add_generation_prompt=opens, **self.options
            )
        except (TemplateError, TypeError) as error:
            raise NumleverError(f"The chat template fails: {error}. Check --chat-options, or drop --chat.") from None

    @cached_property
    def opening(self) -> str:
        """The text between the question and the model's first token."""
        return self.text([_ASKED]).rpartition(_ASKED)[2]

    @cached_property
    def _around_reply(self) -> tuple[str, str]:
        """The text between the question and a finished reply, and the text after that reply."""
        before, _, after = self.text([_ASKED, _REPLIED]).rpartition(_ASKED)[2].partition(_REPLIED)
        return before, after

    @cached_property
    def lead(self) -> str:
        """What the model writes after `opening` if it answers at once, such as a space or an empty thought's end."""
        before_reply = self._around_reply[0]
        lead = before_reply.removeprefix(self.opening) if before_reply.startswith(self.opening) else ""
        open_mark = left_open(self.opening + lead)
        if not open_mark:
            return lead
        line_break = "\n" if self.opening.endswith("\n") else ""
        return f"{lead}{line_break}{MARKS[open_mark]}\n\n"

    @property
    def may_think(self) -> bool:
        """Whether the template lets the model think before it answers."""
        return has_mark(self.template) and (bool(left_open(self.opening)) or not has_mark(self.opening))

    def begun(self, text: str, prefill: str) -> str:
        """Returns `text` with the reply begun by `prefill`. A prefill with thinking marks manages them itself."""
        if not has_mark(prefill):
            lead = self.lead.rstrip(" ") if prefill.startswith(" ") else self.lead
            return text + lead + prefill
        open_mark = left_open(self.opening)
        if open_mark and prefill.startswith(open_mark):
            text = text[: text.rindex(open_mark)]
        return text + prefill

    def end_of_turn(self) -> set[int]:
        """Returns the special token that follows a reply, if any. Some checkpoints omit it from their end tokens."""
        with suppress(ValueError):  # The tokenizer has no template, has several, or has one that fails.
            after_reply = self._around_reply[1].lstrip()
            return {
                token_id
                for token_id, token in self.tokenizer.added_tokens_decoder.items()
                if token.special and after_reply.startswith(token.content)
            }
        return set()
