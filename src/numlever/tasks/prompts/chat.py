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
_ASKED, _REPLIED = "31415", "27182"  # stand-ins, by which a template's own text is found


@dataclass(frozen=True)
class Chat:
    tokenizer: Any
    options: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def template(self) -> str:
        if not getattr(self.tokenizer, "chat_template", None):
            raise NumleverError("This tokenizer has no chat template. Drop --chat, or use a chat model.")
        template = self.tokenizer.get_chat_template()
        taken = {"messages", *inspect.signature(self.tokenizer.apply_chat_template).parameters}
        for name in self.options:
            if name in taken or not re.search(rf"\b{re.escape(name)}\b", template):
                raise NumleverError(f"This chat template has no option {name!r}. Take it out of --chat-options.")
        return _TODAY.sub(lambda call: repr(_DATE.strftime(call[2])), template)

    def text(self, turns: Sequence[str]) -> str:
        """The user's turns and the model's in alternation. After one of the user's, the model's is opened."""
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
        """All between the question and the model's first token."""
        return self.text([_ASKED]).rpartition(_ASKED)[2]

    @cached_property
    def _around_reply(self) -> tuple[str, str]:
        before, _, after = self.text([_ASKED, _REPLIED]).rpartition(_ASKED)[2].partition(_REPLIED)
        return before, after

    @cached_property
    def lead(self) -> str:
        """What the model writes after that, if it answers at once: a space, say, or the end of an empty thought."""
        before = self._around_reply[0]
        lead = before.removeprefix(self.opening) if before.startswith(self.opening) else ""
        thought = left_open(self.opening + lead)
        return lead + ("\n" * self.opening.endswith("\n") + f"{MARKS[thought]}\n\n" if thought else "")

    @property
    def may_think(self) -> bool:
        return has_mark(self.template) and (bool(left_open(self.opening)) or not has_mark(self.opening))

    def begun(self, text: str, prefill: str) -> str:
        """`text`, with the reply begun by `prefill`. One that has marks of thinking takes care of those itself."""
        if not has_mark(prefill):
            return text + (self.lead.rstrip(" ") if prefill.startswith(" ") else self.lead) + prefill
        thought = left_open(self.opening)
        return (text[: text.rindex(thought)] if thought and prefill.startswith(thought) else text) + prefill

    def end_of_turn(self) -> set[int]:
        """The special token that follows a reply, if any. Some checkpoints do not list it among their end tokens."""
        with suppress(ValueError):  # no template, several, or one that fails
            after, added = self._around_reply[1].lstrip(), self.tokenizer.added_tokens_decoder
            return {token for token, own in added.items() if own.special and after.startswith(own.content)}
        return set()
