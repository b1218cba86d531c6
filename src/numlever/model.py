"""The engine as users meet it: it returns activations, text and logits for any prompts under any arms of edits."""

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
from numlever.engine.edits import Arm, Edit
from numlever.engine.identity import name_of
from numlever.engine.positions import Positions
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
    """A causal language model and its tokenizer, from which you read activations, logits and text under edits.

    An arm is an experimental condition: a list of edits (interventions) that act together. The empty arm is the clean
    run. Arms share every layer below their edits and every token before them, so pass all the arms of a sweep in one
    call. The model is checked once, here, and is never moved, cast or left changed.

    Args:
        hf_model: A transformers causal language model that you have loaded. `Model.load` takes a name or a folder.
        tokenizer: Its fast tokenizer. By default it is loaded by the model's name.

    Example:
        model = numlever.Model(hf_model, tokenizer)
        vector = model.activations("The number 81", "2")["2"][0]
        clean, steered = model.generate("The number 7", [[], [numlever.Add("2", vector)]], max_tokens=8)
    """

    def __init__(self, hf_model: Any, tokenizer: Any = None) -> None:
        self.tokenizer = loading.tokenizer_for(hf_model, tokenizer, LoadingSettings())
        loading.check_quantisation(hf_model.config, hf_model.modules())
        self.by_name = False  # It is true if numlever loaded the model itself.
        self.revision: str | None = None  # The revision is known only for such a model.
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

        Returns:
            The checked model.

        Example:
            model = numlever.Model.load("gpt2", device="cpu")
        """
        options = {"device": device, "dtype": dtype, "revision": revision, "trust_remote_code": trust_remote_code}
        return load_model(name, None, LoadingSettings.of(options))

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
        """Reads the activations at some sites (hook points) and token positions.

        Args:
            prompts: One text, or a list of texts or problems.
            sites: One site or a list of them: "embed", a block's number for the residual stream after that block, or a
                part of a block, such as "8.mlp" or "9.head[1]".
            at: "last", "token[i]" or a problem's named position; a list of those; "all"; or "answer", which is the last
                prompt token and the teacher-forced answer.
            arms: Lists of edits under which to read. By default only the clean run is read.
            template: The template that words problems, as with `--template`.
            shots: The number of solved examples before each problem.
            chat: Whether each prompt is a user's turn in the model's chat template.
            chat_options: Further arguments for the chat template.
            prefill: The text with which the reply begins.

        Returns:
            For each site, a float32 tensor (rows, width) on the CPU, or (rows, heads, width) for several heads.
            A list of positions, "all" or "answer" gives (rows, tokens, width), with zeros where a row is shorter.
            With `arms`, each tensor has them as a further first axis.

        Example:
            residual = model.activations(["The number 7", "The number 81"], ["embed", "2"], at="last")["2"]
        """
        settings = PromptSettings(template=template, shots=shots, chat=chat, chat_options=chat_options, prefill=prefill)
        tokenised = self._prompts(prompts, settings.wording(seed=0).for_teacher_forcing())
        names = _as_list(sites)
        if not names:
            raise NumleverError("No site was given. Name 'embed' or a block's number.")
        positions = Positions(at if isinstance(at, str) else _nonempty_list(at))
        prepared_arms = self._arms([()] if arms is None else arms, tokenised)
        reader = self.reading(tokenised, positions, list(dict.fromkeys(map(Site.of, names))), prepared_arms)
        by_name = {}
        for name in names:
            values = reader.shaped(Site.of(name)).nan_to_num_().transpose(1, 2)
            if positions.is_single:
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
        """Continues each prompt greedily under each arm, whatever sampling the model's generation settings ask for.

        A continuation ends at the end token or at `max_tokens`, and a problem's also where its task's answer ends.

        Args:
            prompts: One text, or a list of texts or problems.
            arms: Lists of edits that act together. The default is the clean run alone.
            max_tokens: The most tokens to write. The default is that of `--max-tokens`.
            stop: A string or a list of strings that end the text, or a function that is given the text so far and
                returns whether it is over.
            template: The template that words problems, as with `--template`.
            shots: The number of solved examples before each problem.
            chat: Whether each prompt is a user's turn in the model's chat template.
            chat_options: Further arguments for the chat template.
            prefill: The text with which the reply begins.

        Returns:
            The continuations, as `texts[arm][row]`.

        Example:
            clean, steered = model.generate(["3 + 4 ="], [[], [numlever.Add("2", vector)]], max_tokens=8)
        """
        settings = PromptSettings(template=template, shots=shots, chat=chat, chat_options=chat_options, prefill=prefill)
        wording = settings.wording(seed=0)
        inputs = _nonempty_list(prompts)
        ending = ending_of(stop)
        tokenised = self._prompts(inputs, wording)
        if max_tokens is None:
            max_tokens = settings.token_limit(wording, self.tokenizer, self.hf, tokenised)
        if isinstance(max_tokens, bool) or not isinstance(max_tokens, int | np.integer) or max_tokens < 1:
            raise NumleverError(f"max_tokens is {max_tokens!r}. Give a whole number, 1 or more.")
        if ending is None and not any(isinstance(prompt, str) for prompt in inputs):
            ending = settings.rule(task_of(inputs[0]), inputs).ending
        rule = self.stop_rule(max_tokens, ending)
        tokens = self.decode(tokenised, self._arms(arms, tokenised), rule).tokens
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
        """Computes the logits at each prompt's last token under each arm.

        Args:
            prompts: One text, or a list of texts or problems.
            arms: Lists of edits that act together. The default is the clean run alone.
            tokens: The tokens whose logits are returned; by default the whole vocabulary. Give ids, or texts of one
                token each as they would follow the prompt: " the" has its space, and "1" has none.
            template: The template that words problems, as with `--template`.
            shots: The number of solved examples before each problem.
            chat: Whether each prompt is a user's turn in the model's chat template.
            chat_options: Further arguments for the chat template.
            prefill: The text with which the reply begins.

        Returns:
            A float32 tensor (arms, rows, tokens) on the CPU.

        Example:
            clean, steered = model.logits(["3 + 4 = "], [[], [numlever.Add("2", vector)]], tokens=["7", "8"])
        """
        tokens = tokens.tolist() if isinstance(tokens, Tensor | np.ndarray) else tokens
        ids = None if tokens is None else torch.tensor([self._token_id(token) for token in _nonempty_list(tokens)])
        settings = PromptSettings(template=template, shots=shots, chat=chat, chat_options=chat_options, prefill=prefill)
        tokenised = self._prompts(prompts, settings.wording(seed=0).for_teacher_forcing())
        return self.last_logits(tokenised, self._arms(arms, tokenised), ids)

    def stop_rule(self, max_tokens: int, ending: Ending | None) -> StopRule:
        """Returns the rule that ends generation at this model's end tokens, at `ending`, or after `max_tokens`."""
        declared = getattr(getattr(self.hf, "generation_config", None), "eos_token_id", None)
        ends = [self.tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
        return StopRule(self.tokenizer, frozenset(end for end in ends if end is not None), max_tokens, ending)

    def _prompts(self, inputs: Prompts, wording: Wording) -> list[Prompt]:
        """Returns a user's texts and problems, worded and tokenised."""
        takes_text = wording.template is None and not wording.shots
        prefill = wording.prefill or ""
        prompts = []
        for item in _nonempty_list(inputs):
            if isinstance(item, Problem | Example):
                prompts += wording.prompts([item], self.tokenizer)
            elif isinstance(item, str) and takes_text and (prompt := wording.other(item, self.tokenizer, prefill)).ids:
                prompts.append(prompt)
            else:
                raise NumleverError(f"Cannot use the prompt {item!r:.60}. Give some text, or a problem with template=.")
        return prompts

    def _token_id(self, token: Any) -> int:
        """Returns the id of a token that a user gave as an id or as text."""
        index = Continuations(self.tokenizer).token(token) if isinstance(token, str) else token
        if index is None or not hasattr(index, "__index__") or not 0 <= index < self.config.vocab_size:
            raise NumleverError(f"{token!r} is not one token of this model. Give ids below {self.config.vocab_size:,}.")
        return int(index)

    def _arms(self, given: Arms, prompts: list[Prompt]) -> list[Arm]:
        """Checks a user's arms, and prepares their edits for these prompts."""
        arms = [tuple(arm) if isinstance(arm, Iterable) else (arm,) for arm in _nonempty_list(given)]
        for edit in chain.from_iterable(arms):
            if not isinstance(edit, Edit):
                raise NumleverError("Each arm must be a list of edits, as in [[], [numlever.Add('0', vector)]].")
            edit.check(len(prompts), self.parts.shape(edit.site))
        return [tuple(edit.prepared(self.hf, prompts) for edit in arm) for arm in arms]


def load_model(source: Any, tokenizer: Any, settings: LoadingSettings) -> Model:
    """Returns the `Model` for a hub name, a folder, a `Model`, a transformers model or a (model, tokenizer) pair."""
    if isinstance(source, Model) and tokenizer is None:
        loading.check_loaded(source.hf, settings)
        return source
    source, tokenizer = loading.unpack(source, tokenizer, settings)
    if not isinstance(source, str):
        return Model(source, tokenizer)
    hf, commit, missing = loading.load_weights(source, tokenizer, settings)
    model = Model(hf, tokenizer)
    if missing:  # This comes after the self-check, whose reasons are clearer.
        raise NumleverError(
            f"The files of {source!r} lack {len(missing)} of the model's weights, such as {missing[0]}, which would "
            "be random. Use a whole causal language model."
        )
    model.by_name = True
    model.revision = commit or settings.revision
    return model


def _as_list(given: Any) -> list[Any]:
    """Returns the items of a collection as a list, or a list that holds one single value."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _nonempty_list(given: Any) -> list[Any]:
    """Returns a user's argument as a list, and refuses one that is empty, unordered or a whole table."""
    if isinstance(given, Mapping | set | frozenset) or (isinstance(given, Iterable) and hasattr(given, "columns")):
        raise NumleverError(
            f"Prompts, positions, tokens and arms must come in a list, not in a {type(given).__name__}. Give the "
            "texts or problems themselves, untokenised, or one column of a table."
        )
    if not (listed := _as_list(given)):
        raise NumleverError("A list of prompts, positions, tokens or arms is empty. For the clean run, give arms=[[]].")
    return listed
