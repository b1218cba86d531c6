"""Turns a user's texts, problems, token ids and arms into what the engine takes."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Unpack

import numpy as np
from torch import Tensor

from numlever.engine.attaching import attachments_of
from numlever.engine.edits import Arm, Edit, Owner
from numlever.engine.identity import require_same_model
from numlever.engine.positions import Positions
from numlever.engine.runner import Runner
from numlever.engine.stopping import StopRule
from numlever.engine.trace import Trace, Tracer
from numlever.errors import NumleverError
from numlever.model.arguments import (
    Arms,
    OnePrompt,
    Prompts,
    TokenIds,
    WordingOptions,
    as_list,
    is_whole_number,
    nonempty_list,
    texts_or_ids,
    with_known_keywords,
)
from numlever.settings import PromptSettings
from numlever.tasks import Example, Problem, Prompt, Wording
from numlever.tasks.answers.rule import Ending


class TextRunner(Runner):
    """A `Runner` with a tokenizer. `Model` builds on it."""

    tokenizer: Any

    @with_known_keywords
    def tokenize(
        self, prompt: OnePrompt, reply: str | TokenIds | None = None, **wording: Unpack[WordingOptions]
    ) -> Trace:
        """Makes the trace of one prompt, and of a reply to it.

        The prompt gets the tokens that `generate` would feed, whatever follows. So where a tokenizer joins a space to
        the next word, as GPT-2's does, put that space at the start of the reply.

        Args:
            prompt: A text, a problem, a trace or a list of token ids.
            reply: A text or token ids that follow the prompt, and any reply that it already has.
            **wording: `template`, `shots`, `chat`, `chat_options`, `prefill` and `bos`, as `Model` describes them.

        Returns:
            The trace, with its tokens, text and numbers.

        Example:
            trace = model.tokenize("Question: What is 16 - 7?\\nAnswer:", reply=" It is 9.")
        """
        prompts = self._prompts(prompt, PromptSettings(**wording).wording(seed=0))
        if len(prompts) > 1:
            raise NumleverError(f"tokenize takes one prompt, and was given {len(prompts)}. Call it for each of them.")
        return self.tracer.trace(prompts[0], () if reply is None else self._reply_ids(prompts[0], reply))

    @cached_property
    def tracer(self) -> Tracer:
        """What makes traces from this model's prompts and replies."""
        return Tracer(self.tokenizer, self.stop_rule(1, None).end_tokens)

    def stop_rule(self, max_tokens: int, ending: Ending | None) -> StopRule:
        """Returns the rule that ends generation at this model's end tokens, at `ending`, or after `max_tokens`."""
        declared = getattr(getattr(self.hf, "generation_config", None), "eos_token_id", None)
        ends = [self.tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
        return StopRule(self.tokenizer, frozenset(end for end in ends if end is not None), max_tokens, ending)

    def prepare(self, given: Arms, prompts: Sequence[Prompt]) -> list[Arm]:
        """Checks a user's arms, and prepares their edits for these prompts.

        Positions that depend on the text become token indices, so the edits hold no function that chooses tokens.
        """
        arms = self._as_arms(given)
        for attachment in attachments_of(self.network.blocks):
            attachment.check_present(prompts)
        located: dict[int, Positions] = {}  # A function that several edits share is called once for each row.
        traces: list[Trace] = []

        def prepared(edit: Edit) -> Edit:
            if edit.positions.needs_text:
                if id(edit.at) not in located:
                    traces[:] = traces or map(self.tracer.trace, prompts)
                    located[id(edit.at)] = edit.positions.located(traces)
                edit = edit.moved_to(located[id(edit.at)])
            if edit.positions.is_listed and not any(edit.at):
                raise NumleverError(f"An edit of {edit.site} selects no token in any row, so it would apply nowhere.")
            edit.check(len(prompts), self.parts.shape(edit.site))
            return edit.prepared(prompts)

        return [tuple(map(prepared, arm)) for arm in arms]

    def _as_arms(self, given: Arms) -> list[Arm]:
        """Returns a user's arms as tuples of edits, and refuses another model's. A single edit stands for an arm."""
        arms = [tuple(arm) if isinstance(arm, Iterable) else (arm,) for arm in nonempty_list(given)]
        if not all(isinstance(edit, Edit) for edit in chain.from_iterable(arms)):
            raise NumleverError("Each arm must be a list of edits, as in [[], [numlever.Add('0', vector)]].")
        checked: list[Owner] = []  # A check reads every weight, so each owner gets one.
        for edit in chain.from_iterable(arms):
            if edit.owner and edit.owner not in checked:
                require_same_model(self.hf, *edit.owner)
                checked.append(edit.owner)
        return arms

    def _prompts(self, inputs: Prompts, wording: Wording, forces_answers: bool = False) -> list[Prompt]:
        """Returns a user's texts and problems, worded and tokenised. Traces and token ids keep their tokens.

        With `forces_answers`, each problem is worded so that its answer comes next.
        """
        problem_wording = wording.for_teacher_forcing() if forces_answers else wording
        takes_text = wording.template is None and not wording.shots
        prefill = wording.prefill or ""
        self._refuse_padding(inputs)
        prompts = []
        for item in texts_or_ids(inputs):
            if isinstance(item, Problem | Example):
                prompts += problem_wording.prompts([item], self.tokenizer)
            elif isinstance(item, Prompt | list | tuple | Tensor | np.ndarray):
                if prefill or not takes_text:
                    raise NumleverError("Tokens are never worded again. Drop template, shots and prefill.")
                prompts.append(wording.started(self._tokenised(item), self.tokenizer))
            elif isinstance(item, str) and takes_text and (prompt := wording.other(item, self.tokenizer, prefill)).ids:
                prompts.append(prompt)
            else:
                raise NumleverError(f"Cannot use the prompt {item!r:.60}. Give some text, or a problem with template=.")
        return prompts

    def _refuse_padding(self, given: Any) -> None:
        """Refuses rows of token ids, all of one length, that begin or end with padding.

        Models without a padding token are padded with the end token, and one start or end token may be meant. So one
        alone counts only where some rows lack it, and in a list only if padding has a token of its own.
        """
        is_array = isinstance(given, Tensor | np.ndarray)
        if not (is_array or isinstance(given, list | tuple)):
            return
        rows = given.tolist() if is_array else [row.tolist() if hasattr(row, "tolist") else row for row in given]
        is_nested = isinstance(rows, list) and all(isinstance(row, list) for row in rows)
        if not is_nested or len(set(map(len, rows))) != 1:
            return
        tokenizer = self.tokenizer
        pad_token = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        is_telling = is_array or pad_token not in (tokenizer.bos_token_id, tokenizer.eos_token_id)
        for edges in ([row[:2] for row in rows], [row[::-1][:2] for row in rows]):
            n_padded = sum(edge[:1] == [pad_token] for edge in edges)
            if [pad_token, pad_token] in edges or (is_telling and 0 < n_padded < len(rows)):
                raise NumleverError("These token ids are padded. Give each row's own ids, as a list of lists.")

    def _tokenised(self, given: Prompt | TokenIds) -> Prompt:
        """Returns a trace as it is, or token ids as a prompt, once they are known to suit this model."""
        prompt = given if isinstance(given, Prompt) else Prompt(self._token_ids(given))
        if not prompt.ids:
            raise NumleverError("Cannot use a prompt without tokens. Give at least one.")
        self._token_id(max(prompt.ids))
        return prompt

    def _reply_ids(self, prompt: Prompt, reply: Any) -> tuple[int, ...]:
        """Returns the tokens of a text or of token ids that follow a prompt."""
        return self.tracer.reply_ids(prompt, reply) if isinstance(reply, str) else self._token_ids(reply)

    def _token_ids(self, given: Any) -> tuple[int, ...]:
        """Returns a user's list of token ids as a tuple."""
        ids = [token.tolist() if isinstance(token, Tensor) else token for token in as_list(given)]
        if not all(map(is_whole_number, ids)):
            raise NumleverError(f"Cannot use {given!r:.60} as tokens. Give a text, or a flat list of token ids.")
        return tuple(map(self._token_id, ids))

    def _token_id(self, token: Any) -> int:
        """Returns the id of a token that a user gave as an id or as text."""
        index = self.tracer.continuations.token(token) if isinstance(token, str) else token
        if index is None or not hasattr(index, "__index__") or not 0 <= index < self.config.vocab_size:
            raise NumleverError(f"{token!r} is not one token of this model. Give ids below {self.config.vocab_size:,}.")
        return int(index)
