"""Turns problems into prompts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numlever.errors import NumleverError
from numlever.tasks.lookup import task_of
from numlever.tasks.prompts.chat import Chat
from numlever.tasks.prompts.prompt import Prompt
from numlever.tasks.prompts.template_checks import for_any_operation, names_an_operation
from numlever.tasks.prompts.thinking import has_mark, left_open
from numlever.tasks.prompts.tokenizing import Tokens, tokenize
from numlever.tasks.task import Spans

RESTATED = "{a} {op} {b} = "
# These are the default token limits for a first answer, a whole reply, and a reply with thinking.
FIRST_TOKENS = 30
FINAL_TOKENS = 512
THINKING_TOKENS = 4096
ENDING_TOKENS = 4  # These are allowed after the longest answer, for a space, a full stop and a line break.


@dataclass(frozen=True)
class Wording:
    """How problems are put to the model: a template, worked examples before it, a chat frame, and the reply's start.

    Without a template, each problem has its task's. Without a `prefill`, a chat model begins its reply as it likes.
    With one, even an empty one, the prompt goes on through all that the chat template writes before a reply.
    With `bos`, every prompt begins with the start token.
    """

    template: str | None = None
    shots: int = 0
    chat: bool = False
    seed: int = 0
    prefill: str | None = None
    chat_options: Mapping[str, Any] | None = None
    bos: bool = False

    def for_teacher_forcing(self) -> "Wording":
        """Returns a wording whose answer does not fall inside a thought or before the space that opens a reply."""
        return replace(self, prefill="") if self.chat and self.prefill is None else self

    def for_any_operation(self) -> "Wording":
        """Returns the nearest wording that follows each problem's operation."""
        template = self.template and for_any_operation(self.template)
        prefill = self.prefill
        if prefill and names_an_operation(prefill):
            prefill = for_any_operation(prefill) or RESTATED
        return replace(self, template=template, prefill=prefill)

    def prompts(
        self, problems: Sequence[Any], tokenizer: Any, prefill: Callable[[Any], str] | None = None
    ) -> list[Prompt]:
        """Returns each problem's prompt. `prefill` gives a problem's prefill, in place of this wording's."""
        chat = self.frame(tokenizer)
        return [self._prompt(problem, tokenizer, chat, prefill(problem) if prefill else None) for problem in problems]

    def other(self, text: str, tokenizer: Any, begun: str = "") -> Prompt:
        """Returns the prompt for any text, in the chat template if there is one. The reply starts with `begun`."""
        chat = self.frame(tokenizer)
        text = chat.text([text.strip()]) if chat else text
        text = chat.begun(text, begun) if chat and self.prefill is not None else text + begun
        return self.started(Prompt(Tokens.of(text, tokenizer, special_tokens=not self.chat).ids), tokenizer)

    def started(self, prompt: Prompt, tokenizer: Any) -> Prompt:
        """Returns the prompt after the start token, if this wording asks for one and the prompt does not have it."""
        if not self.bos:
            return prompt
        if tokenizer.bos_token_id is None:
            raise NumleverError("This tokenizer has no start token. Drop --bos, or set the tokenizer's bos_token.")
        return prompt if prompt.ids[:1] == (tokenizer.bos_token_id,) else prompt.after(tokenizer.bos_token_id)

    def final_tokens(self, tokenizer: Any, config: Any) -> int:
        """Returns the default token limit for a whole reply. It leaves half of the context to the prompt."""
        chat = self.frame(tokenizer)
        thinks = bool(chat and chat.may_think) if self.prefill is None else bool(left_open(self.prefill))
        context = getattr(config, "max_position_embeddings", None) or 0
        return min(THINKING_TOKENS if thinks else FINAL_TOKENS, context // 2 if context > 1 else THINKING_TOKENS)

    def text(self, problem: Any, tokenizer: Any) -> tuple[str, Spans]:
        """Returns all the text that precedes the answer, and the characters that hold each input."""
        return self._text(problem, self.frame(tokenizer), None)[:2]

    def examples_for(self, problem: Any) -> list[Any]:
        """Returns the solved examples that precede a problem. One that is itself among them gets another instead."""
        return task_of(problem).examples_for(problem, self.shots, self.seed) if self.shots else []

    def frame(self, tokenizer: Any) -> Chat | None:
        """Returns the tokenizer's chat template, or None if this wording uses none."""
        return Chat(tokenizer, self.chat_options or {}) if self.chat else None

    def _text(self, problem: Any, chat: Chat | None, prefill: str | None) -> tuple[str, Spans, str]:
        """Returns the prompt's text, the characters of each input, and the mark of a thought left open."""
        task = task_of(problem)
        template = self.template or task.template
        question, spans = task.fill(template, problem)
        if prefill is None and self.prefill is not None:
            prefill = task.prefilled(self.prefill, problem)
        shots = self.examples_for(problem)
        shot_prefill = self.prefill if self.prefill and not has_mark(self.prefill) else ""
        solved = [(task.fill(template, shot)[0], task.prefilled(shot_prefill, shot) + shot.written) for shot in shots]
        if chat:
            text = chat.text([*(turn for asked, reply in solved for turn in (asked.strip(), reply)), question.strip()])
            stripped_start = text.rfind(question.strip())
            if stripped_start < 0:
                raise NumleverError("The chat template rewrites the question. Run without --chat.")
            question_start = stripped_start - (len(question) - len(question.lstrip()))
            question_end = stripped_start + len(question.strip())
            text = text if prefill is None else chat.begun(text, prefill)
        else:
            text = "".join(f"{asked}{reply}\n" for asked, reply in solved) + question
            question_start = len(text) - len(question)
            question_end = len(text)
            text += prefill or ""
        characters = {name: [question_start + char for char in spans[name]] for name in task.names if spans.get(name)}
        return text, characters, left_open(text[question_end:])

    def _prompt(self, problem: Any, tokenizer: Any, chat: Chat | None, prefill: str | None) -> Prompt:
        text, characters, thought = self._text(problem, chat, prefill)
        answer = problem.written
        if chat and text.endswith(" "):  # The chat template has written the space that leads the answer.
            answer = answer.removeprefix(" ")
        is_numeral = not isinstance(problem.answer, str) or task_of(problem).answers_with_digits
        stand_in = "1" if is_numeral else "a"
        # A chat template writes its own special tokens.
        fed, answer_tokens = tokenize(text, answer, stand_in, tokenizer, special_tokens=not self.chat)

        token_at = fed.index_by_character()
        visible = {name: [char for char in chars if not text[char].isspace()] for name, chars in characters.items()}
        if not answer_tokens.ids or any(char not in token_at for chars in visible.values() for char in chars):
            raise NumleverError(f"The tokenizer drops a part of {problem} or its answer. Use other characters.")
        spans = tuple((name, tuple(token_at[char] for char in chars)) for name, chars in visible.items() if chars)

        step_at = answer_tokens.index_by_character()
        digits = [len(text) + place for place, char in enumerate(answer) if char.isdigit()]
        columns = tuple(step_at[char] for char in reversed(digits)) if type(problem.answer) is int else ()
        inputs = tuple(problem.inputs.items())
        return self.started(Prompt(fed.ids, answer_tokens.ids, spans, columns, inputs, thought), tokenizer)
