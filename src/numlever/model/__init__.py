"""The engine as users meet it: it returns activations, text and logits for any prompts under any arms of edits."""

from os import PathLike
from typing import Any

import torch

from numlever.engine import loading
from numlever.engine.attaching import detached
from numlever.engine.checks import TEXTS, refusing, self_check
from numlever.engine.identity import name_of
from numlever.errors import NumleverError
from numlever.model.arguments import with_known_keywords
from numlever.model.editing import Editing
from numlever.model.generating import Generating
from numlever.model.measuring import Measuring
from numlever.settings import LoadingSettings


class Model(Measuring, Generating, Editing):
    """A causal language model and its tokenizer, from which you read activations, logits and text under edits.

    An arm is an experimental condition: a list of edits (interventions) that act together. The empty arm is the clean
    run. Arms share every layer below their edits and every token before them, so pass all the arms of a sweep in one
    call. The model is checked once, here, and is never moved, cast or left changed.

    A prompt is a text, a problem, a `Trace` or a list of token ids. The last two are never tokenised again. Methods
    that take prompts also take these keywords, which word texts and problems as the flags of the same names do:

    - `template`: the template for problems.
    - `shots`: the number of solved examples before each problem.
    - `chat`: whether each prompt is a user's turn in the model's chat template, which is given any `chat_options`.
    - `prefill`: the text with which the reply begins.
    - `bos`: whether to put the start token before each prompt that does not begin with it.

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
    @with_known_keywords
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
