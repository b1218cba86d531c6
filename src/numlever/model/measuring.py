"""The methods of `Model` that run given tokens: activations, gradients, logits and log-probabilities."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import signature
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from numlever.engine.function_edit import call_on_tensor
from numlever.engine.positions import At, Positions
from numlever.engine.reading import Reader
from numlever.engine.runner import Score
from numlever.engine.scoring import forced_scores
from numlever.engine.site_gradients import read_gradients
from numlever.engine.sites import Site
from numlever.engine.trace import led_by
from numlever.errors import NumleverError
from numlever.model.arguments import (
    Arms,
    Prompts,
    Sites,
    TokenIds,
    WordingOptions,
    as_list,
    is_whole_number,
    nonempty_list,
    with_known_keywords,
)
from numlever.model.text import TextRunner
from numlever.settings import PromptSettings
from numlever.tasks import Prompt


@dataclass(frozen=True)
class _Continued(Prompt):
    """A prompt with a user's continuation as its `answer_ids`."""

    asked: Prompt = field(kw_only=True)

    def find(self, name: str) -> int | None:
        """A problem's right answer still decides what a name such as `answer.last` means, as it does in generation."""
        return self.asked.find(name) if self.asked.answer_ids else super().find(name)


class Measuring(TextRunner):
    """Measures a model on given tokens under edits."""

    @with_known_keywords
    def activations(
        self,
        prompts: Prompts,
        sites: Sites,
        at: At = "last",
        *,
        arms: Arms | None = None,
        **wording: Unpack[WordingOptions],
    ) -> dict[Any, Tensor]:
        """Reads the activations at some sites (hook points) and token positions.

        Args:
            prompts: One prompt or a list of them: texts, problems, traces or lists of token ids.
            sites: One site or a list of them: "embed", a block's number for the residual stream after that block, or a
                part of a block, such as "8.mlp" or "9.head[1]".
            at: "last", "token[i]", "generated[k]" or a problem's named position; a list of those; "all"; "answer",
                which is the last prompt token and the reply or the teacher-forced answer; or selected tokens, which are
                "numbers", a function from a `Trace` to token indices, or a list of indices for each row.
            arms: Lists of edits under which to read. By default only the clean run is read.
            **wording: `template`, `shots`, `chat`, `chat_options`, `prefill` and `bos`, as `Model` describes them.

        Returns:
            For each site, a float32 tensor (rows, width) on the CPU, or (rows, heads, width) for several heads.
            A list of names, "all" or "answer" gives (rows, tokens, width), with zeros where a row is shorter.
            Selected tokens give (selected tokens, width), row after row, with no padding.
            With `arms`, each tensor has them as a further first axis.

        Example:
            residual = model.activations(["The number 7", "The number 81"], ["embed", "2"], at="last")["2"]
        """
        tokenised = self._forced_prompts(prompts, wording)
        site_of_name = _sites_by_name(sites)
        positions = self._located(at, tokenised)
        prepared_arms = self.prepare([()] if arms is None else arms, tokenised)
        reader = self.reading(tokenised, positions, list(dict.fromkeys(site_of_name.values())), prepared_arms)
        return _results(reader, site_of_name, positions, has_arms=arms is not None)

    @with_known_keywords
    @torch.inference_mode(False)
    def gradients(
        self,
        prompts: Prompts,
        sites: Sites,
        score: Callable[..., Tensor],
        at: At = "last",
        *,
        arms: Arms | None = None,
        **wording: Unpack[WordingOptions],
    ) -> dict[Any, Tensor]:
        """Computes the gradient of a score of each prompt's last logits with respect to the activations at some sites.

        The gradient is taken after any edit of the site itself. The model's weights get no gradients.

        Args:
            prompts: One prompt or a list of them: texts, problems, traces or lists of token ids.
            sites: One site or a list of them, as for `activations`.
            score: Turns the float32 logits (rows, vocabulary) of some of the prompts into one number for each, and
                treats each by itself. For a target that differs by prompt, give it a parameter `rows`, which gets
                those prompts' indices.
            at: The tokens whose gradients are returned, as for `activations`.
            arms: Lists of edits under which to run. By default only the clean run is used.
            **wording: `template`, `shots`, `chat`, `chat_options`, `prefill` and `bos`, as `Model` describes them.

        Returns:
            For each site, a float32 tensor on the CPU, shaped as `activations` returns it.

        Example:
            gradient = model.gradients(["3 + 4 ="], "2", lambda logits: logits[..., 262], at="all")["2"]
        """
        tokenised = self._forced_prompts(prompts, wording)
        site_of_name = _sites_by_name(sites)
        positions = self._located(at, tokenised)
        prepared_arms = self.prepare([()] if arms is None else arms, tokenised)
        self.check_arms(tokenised, prepared_arms, np.ones((len(prepared_arms), len(tokenised)), dtype=bool), 0)
        places = positions.places(tokenised)
        distinct_sites = list(dict.fromkeys(site_of_name.values()))
        layout = {"stacked": False, "ragged": positions.is_ragged}
        reader = Reader(self.parts, tokenised, places, distinct_sites, len(prepared_arms), **layout)
        read_gradients(self, tokenised, prepared_arms, _checked_score(score), reader)
        return _results(reader, site_of_name, positions, has_arms=arms is not None)

    @with_known_keywords
    def logits(
        self,
        prompts: Prompts,
        arms: Arms = ((),),
        *,
        tokens: Iterable[int | str] | None = None,
        **wording: Unpack[WordingOptions],
    ) -> Tensor:
        """Computes the logits at each prompt's last token under each arm.

        Args:
            prompts: One prompt or a list of them: texts, problems, traces or lists of token ids.
            arms: Lists of edits that act together. The default is the clean run alone.
            tokens: The tokens whose logits are returned; by default the whole vocabulary. Give ids, or texts of one
                token each as they would follow the prompt, such as " the". After a problem, a text gets the template's
                final space if the tokenizer joins that to the answer.
            **wording: `template`, `shots`, `chat`, `chat_options`, `prefill` and `bos`, as `Model` describes them.

        Returns:
            A float32 tensor (arms, rows, tokens) on the CPU.

        Example:
            clean, steered = model.logits(["3 + 4 = "], [[], [numlever.Add("2", vector)]], tokens=["7", "8"])
        """
        tokenised = self._forced_prompts(prompts, wording)
        ids = None if tokens is None else torch.tensor(self._next_token_ids(tokenised, nonempty_list(tokens)))
        return self.last_logits(tokenised, self.prepare(arms, tokenised), ids)

    @with_known_keywords
    def logprobs(
        self,
        prompts: Prompts,
        continuations: Iterable[str | TokenIds] | str | TokenIds,
        arms: Arms = ((),),
        **wording: Unpack[WordingOptions],
    ) -> Tensor:
        """Computes the log-probability of a continuation of each prompt under each arm.

        The edits act as they would if `generate` wrote the continuation. So "last" is the prompt's last token, and
        "numbers" and functions choose among the prompt's tokens, while "all" and "answer" go on to the end.

        Args:
            prompts: One prompt or a list of them: texts, problems, traces or lists of token ids.
            continuations: A text or a list of token ids for each prompt, or one text for all. A text is tokenised as it
                would follow the prompt, whose own tokens never change. Spaces are as for `logits`.
            arms: Lists of edits that act together. The default is the clean run alone.
            **wording: `template`, `shots`, `chat`, `chat_options`, `prefill` and `bos`, as `Model` describes them.

        Returns:
            A float32 tensor (arms, rows) on the CPU: the natural logarithms, summed over each continuation's tokens.

        Example:
            clean, ablated = model.logprobs(["3 + 4 ="], [" 7"], [[], [numlever.Replace("2.mlp", 0, at="all")]])
        """
        tokenised = self._forced_prompts(prompts, wording)
        continued = self._continued(tokenised, continuations)
        lengths = [len(prompt.answer_ids) for prompt in continued]
        prepared_arms = self.prepare(arms, tokenised)
        for positions in {edit.positions for arm in prepared_arms for edit in arm}:
            positions.check_reach(continued, max(lengths) - 1)  # As in generation, the last token is never fed.
        by_token = forced_scores(self, continued, prepared_arms)
        return torch.stack([row.sum(dim=1) for row in by_token.split(lengths, dim=1)], dim=1)

    def _forced_prompts(self, prompts: Prompts, wording: WordingOptions) -> list[Prompt]:
        """Returns the prompts, with each problem worded so that its answer would come next."""
        return self._prompts(prompts, PromptSettings(**wording).wording(seed=0), forces_answers=True)

    def _next_token_ids(self, prompts: Sequence[Prompt], tokens: Sequence[int | str]) -> list[int]:
        """Returns the ids of a user's tokens, with each text spelt as it would follow the prompts."""
        spaces = set(map(self.tracer.owed_space, prompts))
        ids: list[int] = []
        for token in tokens:
            spellings = {led_by(space, token) for space in spaces} if isinstance(token, str) else [token]
            if len(spellings) > 1:
                raise NumleverError(f"{token!r} would have a space after only some of these prompts. Give its id.")
            ids += map(self._token_id, spellings)
        return ids

    def _located(self, at: At, prompts: Sequence[Prompt]) -> Positions:
        """Returns the positions that a user asks to read in these prompts."""
        positions = Positions(at if isinstance(at, str) or callable(at) else nonempty_list(at))
        positions.check_readable(prompts)
        return positions.located(map(self.tracer.trace, prompts))

    def _continued(self, prompts: Sequence[Prompt], continuations: Any) -> list[Prompt]:
        """Returns the prompts with a user's continuations as their answers."""
        self._refuse_padding(continuations)
        listed = [continuations] * len(prompts) if isinstance(continuations, str) else nonempty_list(continuations)
        if len(prompts) == 1 and all(map(is_whole_number, listed)):
            listed = [listed]
        if len(listed) != len(prompts):
            raise NumleverError(f"There are {len(listed)} continuations for {len(prompts)} prompts. Give one for each.")
        continued: list[Prompt] = []
        for row, (prompt, continuation) in enumerate(zip(prompts, listed, strict=True)):
            if not (ids := self._reply_ids(prompt, continuation)):
                raise NumleverError(f"Continuation {row} has no tokens. Give some text or token ids.")
            continued.append(_Continued(prompt.ids, ids, prompt.spans, reply_length=prompt.reply_length, asked=prompt))
        return continued


def _sites_by_name(sites: Sites) -> dict[Any, Site]:
    if not (names := as_list(sites)):
        raise NumleverError("No site was given. Name 'embed' or a block's number.")
    parsed = list(map(Site.of, names))
    return dict(zip(names, parsed, strict=True))


def _results(reader: Reader, site_of_name: dict[Any, Site], positions: Positions, has_arms: bool) -> dict[Any, Tensor]:
    """Returns what a reader holds, under the user's names for the sites and in the shapes that users get."""
    results = {}
    for name, site in site_of_name.items():
        values = reader.shaped(site)
        if not positions.is_ragged:
            values = values.nan_to_num_().transpose(1, 2)
        if positions.is_single:
            values = values[:, :, 0]
        results[name] = (values if has_arms else values[0]).contiguous()
    return results


def _checked_score(function: Callable[..., Tensor]) -> Score:
    """Returns a user's score as the engine calls it. A result that has no gradient for each row is refused."""
    if not callable(function):
        raise NumleverError(f"score is {function!r:.60}. Give a function, such as lambda logits: logits[..., 262].")
    takes_rows = False
    with suppress(ValueError):  # Some built-in functions have no signature.
        takes_rows = "rows" in signature(function).parameters
    hint = "" if takes_rows else " It gets only some prompts at a time; a parameter `rows` would tell it which."

    def score(rows: np.ndarray, logits: Tensor) -> Tensor:
        try:
            result = call_on_tensor(function, "The score", logits, **({"rows": rows} if takes_rows else {}))
        except NumleverError as error:
            raise NumleverError(f"{str(error).rstrip('.')}.{hint}") from error.__cause__
        if result.shape not in ((len(rows),), (len(rows), 1)):
            raise NumleverError(
                f"The score was given logits of shape {tuple(logits.shape)}, and returned {tuple(result.shape)}. "
                f"Return one number for each row.{hint}"
            )
        if not result.requires_grad:
            raise NumleverError("The score has no gradient. Compute it from the logits with torch, without detaching.")
        return result

    return score
