"""The engine as users meet it: activations, text and logits, for any prompts under any arms of edits."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from inspect import signature
from itertools import chain
from os import PathLike
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor

from numlever.engine import loading
from numlever.engine.attaching import detached
from numlever.engine.checks import TEXTS, refusing, self_check
from numlever.engine.edits import SPANS, Arm, Edit
from numlever.engine.identity import name_of
from numlever.engine.reading import places_of
from numlever.engine.runner import Runner
from numlever.engine.sites import Site
from numlever.engine.stopping import StopRule
from numlever.engine.token_text import Continuations
from numlever.errors import NumleverError, unknown
from numlever.settings import LoadingSettings, PromptSettings
from numlever.tasks import Example, Problem, Prompt, Wording, task_of
from numlever.tasks.answers.rule import Ending, Stop, ending_of

Prompts = Iterable[str | Problem | Example] | str
Arms = Iterable[Iterable[Edit] | Edit]
Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def _refusing_unknown_arguments(method: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Makes a misspelt keyword argument raise a `NumleverError` that suggests the right one."""
    known = list(signature(method).parameters)[1:]

    @wraps(method)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        for name in keywords.keys() - known:
            raise unknown("argument", name, known)
        return method(*arguments, **keywords)

    return checked


class Model(Runner):
    """A causal language model and its tokenizer. The model is never moved, cast or left changed.

    Prompts are texts or problems. `template`, `shots`, `chat`, `chat_options` and `prefill` word them as the flags do.
    An arm is a list of edits that act together. Arms share every layer below their edits and every token before
    them, so pass all the arms of a sweep in one call.
    """

    def __init__(self, hf_model: Any, tokenizer: Any = None) -> None:
        self.tokenizer = loading.tokenizer_for(hf_model, tokenizer, LoadingSettings())
        loading.check_quantisation(hf_model.config, hf_model.modules())
        self.by_name = False  # whether numlever loaded it
        self.revision: str | None = None  # known only then
        with refusing(hf_model):
            super().__init__(hf_model)
        with refusing(hf_model), detached(self.network.blocks):
            self.engine, self.checks = self_check(self, self.tokenizer)
            self.checks["sites"] = self.parts.survey(self.tokenizer(TEXTS[0])["input_ids"])

    @classmethod
    @_refusing_unknown_arguments
    def load(
        cls,
        name: str | PathLike,
        *,
        device: str | torch.device = "auto",
        dtype: str | torch.dtype = "auto",
        revision: str | None = None,
        trust_remote_code: bool = False,
    ) -> "Model":
        """Loads a model and its tokenizer, and checks that it can be read and edited.

        Args:
            name: A hub name or a folder.
            device: "cpu", "cuda", "cuda:1" and so on.
            dtype: "float32", "bfloat16" or "float16". By default it is float32, or bfloat16 on a GPU that has it.
            revision: A branch, tag or commit of the model.
            trust_remote_code: Whether to run code that comes with the model.

        Example:
            model = numlever.Model.load("gpt2", device="cpu")
        """
        given = {"device": device, "dtype": dtype, "revision": revision, "trust_remote_code": trust_remote_code}
        return load_model(name, None, LoadingSettings.of(given))

    def __repr__(self) -> str:
        return f"Model({name_of(self.hf)!r}, {self.n_layers} layers, d_model {self.d_model}, {self.dtype})"

    @_refusing_unknown_arguments
    def activations(
        self,
        prompts: Prompts,
        sites: Sequence[str | int] | str | int,
        at: str | Sequence[str] = "last",
        *,
        arms: Arms | None = None,
        template: str | None = None,
        shots: int = 0,
        chat: bool = False,
        chat_options: Mapping[str, Any] | None = None,
        prefill: str | None = None,
    ) -> dict[Any, Tensor]:
        """A float32 tensor (rows, width) for each site, or (rows, heads, width) where it has several heads.

        A list of positions, "all" or "answer" gives (rows, tokens, width), with zeros where a row is shorter.
        With `arms`, each tensor has them as a further first axis.
        """
        asked = PromptSettings(template=template, shots=shots, chat=chat, chat_options=chat_options, prefill=prefill)
        tokenised = self._prompts(prompts, asked.wording(seed=0).for_teacher_forcing())
        names = _as_list(sites)
        if not names:
            raise NumleverError("No site was given. Name 'embed' or a block's number.")
        is_single = isinstance(at, str) and at not in SPANS
        places = np.array([[prompt.index(str(at))] for prompt in tokenised]) if is_single else _places(tokenised, at)
        edits = self._arms([()] if arms is None else arms, tokenised)
        reader = self.reading(tokenised, places, list(dict.fromkeys(map(Site.of, names))), edits)
        by_name = {}
        for name in names:
            values = reader.shaped(Site.of(name)).nan_to_num_().transpose(1, 2)
            if is_single:
                values = values[:, :, 0]
            by_name[name] = (values[0] if arms is None else values).contiguous()
        return by_name

    @_refusing_unknown_arguments
    def generate(
        self,
        prompts: Prompts,
        arms: Arms = ((),),
        *,
        max_tokens: int | None = None,
        stop: Stop = None,
        template: str | None = None,
        shots: int = 0,
        chat: bool = False,
        chat_options: Mapping[str, Any] | None = None,
        prefill: str | None = None,
    ) -> list[list[str]]:
        """The plain argmax continuation of each prompt under each arm: `texts[arm][row]`.

        It ends at the end token or at `max_tokens`, whose default is the flag's; a problem's also where its task says.
        `stop` is a string or a list of them, which then ends the text, or a function that says of the text so far
        whether it is over.
        """
        asked = PromptSettings(template=template, shots=shots, chat=chat, chat_options=chat_options, prefill=prefill)
        wording = asked.wording(seed=0)
        given, ending = _listed(prompts), ending_of(stop)
        own = self._prompts(given, wording)
        if max_tokens is None:
            max_tokens = asked.token_limit(wording, self.tokenizer, self.hf, own)
        if isinstance(max_tokens, bool) or not isinstance(max_tokens, int | np.integer) or max_tokens < 1:
            raise NumleverError(f"max_tokens is {max_tokens!r}. Give a whole number, 1 or more.")
        if ending is None and not any(isinstance(each, str) for each in given):
            ending = asked.rule(task_of(given[0]), given).ending
        rule = self.stop_rule(max_tokens, ending)
        tokens = self.decode(own, self._arms(arms, own), rule).tokens
        return [[rule.text(row[row >= 0].tolist()) for row in arm] for arm in tokens]

    @_refusing_unknown_arguments
    def logits(
        self,
        prompts: Prompts,
        arms: Arms = ((),),
        *,
        tokens: Iterable[int | str] | None = None,
        template: str | None = None,
        shots: int = 0,
        chat: bool = False,
        chat_options: Mapping[str, Any] | None = None,
        prefill: str | None = None,
    ) -> Tensor:
        """(arms, rows, tokens) at the last prompt token, in float32.

        `tokens` are ids, or texts of one token each, as they would follow the prompt: " the" has its space, "1" none.
        """
        tokens = tokens.tolist() if isinstance(tokens, Tensor | np.ndarray) else tokens
        ids = None if tokens is None else torch.tensor([self._id(token) for token in _listed(tokens)])
        asked = PromptSettings(template=template, shots=shots, chat=chat, chat_options=chat_options, prefill=prefill)
        own = self._prompts(prompts, asked.wording(seed=0).for_teacher_forcing())
        return self.last_logits(own, self._arms(arms, own), ids)

    def stop_rule(self, max_tokens: int, ending: Ending | None) -> StopRule:
        declared = getattr(getattr(self.hf, "generation_config", None), "eos_token_id", None)
        ends = [self.tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
        return StopRule(self.tokenizer, frozenset(end for end in ends if end is not None), max_tokens, ending)

    def _prompts(self, given: Prompts, wording: Wording) -> list[Prompt]:
        prompts, takes_text, begun = [], wording.template is None and not wording.shots, wording.prefill or ""
        for each in _listed(given):
            if isinstance(each, Problem | Example):
                prompts += wording.prompts([each], self.tokenizer)
            elif isinstance(each, str) and takes_text and (prompt := wording.other(each, self.tokenizer, begun)).ids:
                prompts.append(prompt)
            else:
                raise NumleverError(f"Cannot use the prompt {each!r:.60}. Give some text, or a problem with template=.")
        return prompts

    def _id(self, token: Any) -> int:
        index = Continuations(self.tokenizer).token(token) if isinstance(token, str) else token
        if index is None or not hasattr(index, "__index__") or not 0 <= index < self.config.vocab_size:
            raise NumleverError(f"{token!r} is not one token of this model. Give ids below {self.config.vocab_size:,}.")
        return int(index)

    def _arms(self, given: Arms, prompts: list[Prompt]) -> list[Arm]:
        """Checks a user's arms, and prepares their edits for these prompts."""
        arms = [tuple(arm) if isinstance(arm, Iterable) else (arm,) for arm in _listed(given)]
        for edit in chain.from_iterable(arms):
            if not isinstance(edit, Edit):
                raise NumleverError("Each arm must be a list of edits, as in [[], [numlever.Add('0', vector)]].")
            edit.check(len(prompts), self.parts.shape(edit.site))
        return [tuple(edit.prepared(self.hf, prompts) for edit in arm) for arm in arms]


def load_model(source: Any, tokenizer: Any, settings: LoadingSettings) -> Model:
    """`source` is a hub name, a folder, a `Model`, a transformers model, or a (model, tokenizer) pair."""
    if isinstance(source, Model) and tokenizer is None:
        loading.check_loaded(source.hf, settings)
        return source
    source, tokenizer = loading.unpack(source, tokenizer, settings)
    if not isinstance(source, str):
        return Model(source, tokenizer)
    hf, commit, missing = loading.load_weights(source, tokenizer, settings)
    model = Model(hf, tokenizer)
    if missing:  # after the self-check, whose reasons are clearer
        raise NumleverError(
            f"The files of {source!r} lack {len(missing)} of the model's weights, such as {missing[0]}, which would "
            "be random. Use a whole causal language model."
        )
    model.by_name, model.revision = True, commit or settings.revision
    return model


def _places(prompts: list[Prompt], at: str | Sequence[str]) -> np.ndarray:
    if not isinstance(at, str):
        return places_of(prompts, _listed(at))
    spans = np.array([(0, len(p)) if at == "all" else (len(p) - 1, len(p) + len(p.answer_ids)) for p in prompts])
    places = spans[:, :1] + np.arange(np.ptp(spans, axis=1).max())
    return np.where(places < spans[:, 1:], places, -1)


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _listed(given: Any) -> list[Any]:
    if isinstance(given, Mapping | set | frozenset) or (isinstance(given, Iterable) and hasattr(given, "columns")):
        raise NumleverError(
            f"Prompts, positions, tokens and arms must come in a list, not in a {type(given).__name__}. Give the "
            "texts or problems themselves, untokenised, or one column of a table."
        )
    if not (listed := _as_list(given)):
        raise NumleverError("A list of prompts, positions, tokens or arms is empty. For the plain run, give arms=[[]].")
    return listed
