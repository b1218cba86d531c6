"""Works out where the prompts lie in the passes that other people's code makes, or says why it cannot."""

import inspect
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any
from uuid import uuid4

import numpy as np
from torch import Tensor, nn

from numlever.engine.cache import cache_among
from numlever.engine.network import OWN_WORK
from numlever.engine.sites import block_input
from numlever.errors import NumleverError
from numlever.tasks import Prompt

STATES = ("cache", "past_key_values", "cache_params", "state", "mems", "past_buckets_states")  # of earlier passes
SAY_LENGTH = "Use generate, or say where the prompt ends: attach(model, prompt_length=n)."


@dataclass(frozen=True)
class Call:
    """What a caller knows of the prompts in all the passes that it makes."""

    length: int
    given: dict[str, Any] = field(default_factory=dict)  # the arguments of `generate`
    beams: int = 1
    name: str = field(default_factory=lambda: uuid4().hex)


@dataclass(eq=False)
class Batch:
    """Some prompts, for as long as passes continue them. Places count the padding."""

    prompts: list[Prompt]  # without padding; if the model was given embeddings, the ids only stand for them
    has_ids: bool
    first: np.ndarray  # (rows,), each prompt's first token
    last: np.ndarray
    unedited: int  # the tokens that the cache held beforehand
    call: str | None
    on: np.ndarray | None = None  # the rows that a gate let through
    first_tokens: np.ndarray | None = None  # (rows,), of the answers, once a pass has fed them


@dataclass(frozen=True)
class Pass:
    batch: Batch
    tokens: range


_call: ContextVar[Call | None] = ContextVar("call", default=None)


@contextmanager
def calling(call: Call) -> Iterator[None]:
    """The outermost caller counts: `generate` calls itself to draft tokens."""
    token = _call.set(_call.get() or call)
    try:
        yield
    finally:
        _call.reset(token)


@contextmanager
def prompts_from_generate(hf: Any) -> Iterator[None]:
    """Only `generate` knows where the prompt ends when there is no cache, or when tokens are guessed ahead."""
    with ExitStack() as undo:
        for module in (module for module in hf.modules() if hasattr(type(module), "generate")):
            own = vars(module).get("generate")
            undo.callback(*((setattr, module, "generate", own) if own else (delattr, module, "generate")))
            module.generate = wraps(module.generate)(partial(_generate, module, module.generate))
        yield


def _generate(module: nn.Module, generate: Any, *args: Any, **kwargs: Any) -> Any:
    ids = next((each for each in (*args[:1], kwargs.get("input_ids"), kwargs.get("inputs")) if each is not None), None)
    embeds, mask = kwargs.get("inputs_embeds"), kwargs.get("attention_mask")
    length = next((each.shape[1] for each in (mask, embeds, ids) if each is not None), 1)
    given = {"attention_mask": mask} | ({"input_ids": ids} if embeds is None else {"inputs_embeds": embeds})
    configs = (kwargs.get("generation_config"), getattr(module, "generation_config", None))
    beam_counts = (kwargs.get("num_beams"), *(getattr(config, "num_beams", None) for config in configs))
    with calling(Call(length, given, beams=next(filter(None, beam_counts), 1))):
        return generate(*args, **kwargs)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.is_paused = False
        self.given: list[dict[str, Any]] = []  # the arguments of each forward that has begun, from the outermost
        self.now: Pass | None = None
        self.before: set[tuple[int, ...]] = set()  # the last prompts whose end was taken on trust


class Follower:
    """If `ends_matter`, it refuses a pass in which it could only guess where the prompts end."""

    def __init__(self, prompt_length: int | None, ends_matter: bool) -> None:
        if prompt_length is not None and (not isinstance(prompt_length, int | np.integer) or prompt_length < 1):
            raise NumleverError(f"prompt_length is {prompt_length!r}. Give a number of tokens, 1 or more.")
        self.prompt_length, self.ends_matter, self.thread = prompt_length, ends_matter, _Thread()
        self.mark = f"_numlever_{uuid4().hex}"  # a cache carries its batch under this name, and so do its copies

    @property
    def is_paused(self) -> bool:
        return self.thread.is_paused

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.thread.is_paused = True
        try:
            yield
        finally:
            self.thread.is_paused = False

    def current(self) -> Pass | None:
        """This thread's pass. None while paused."""
        if self.thread.now is None and not self.is_paused:
            raise NumleverError(
                "A block ran outside a call of the model, where an attached edit cannot find its tokens. Call "
                "model(...), without gradient checkpointing."
            )
        return None if self.is_paused else self.thread.now

    @contextmanager
    def following(self, hf: Any, first_block: nn.Module) -> Iterator[None]:
        """Any module that holds the blocks may be the one that is called."""
        path = next(name for name, module in hf.named_modules() if module is first_block).split(".")
        with ExitStack() as hooks:
            for depth in range(len(path)):
                module = hf.get_submodule(".".join(path[:depth]))
                enter = partial(self._enter, list(inspect.signature(module.forward).parameters))
                hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(self._leave, always_call=True))
            hooks.enter_context(first_block.register_forward_pre_hook(self._begin, with_kwargs=True, prepend=True))
            yield

    def _enter(self, names: list[str], module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        if not self.is_paused:
            self.thread.given.append(dict(zip(names, args, strict=False)) | kwargs)

    def _leave(self, *_: Any) -> None:
        self.thread.given, self.thread.now = [], None

    def _begin(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        given, self.thread.given, self.thread.now = self.thread.given, [], None
        if self.is_paused or not given:
            return
        call, cache = _call.get(), cache_among(args, kwargs)
        if call is None and OWN_WORK.get():
            raise NumleverError("This cannot run while an edit is attached to the model. Leave the block first.")
        if cache is None and self.ends_matter and any(each.get(name) is not None for each in given for name in STATES):
            raise NumleverError("An attached edit cannot follow this model's kind of cache. Pass use_cache=False.")
        rows, count = block_input(args, kwargs).shape[:2]
        past = 0 if cache is None else int(cache.get_seq_length())
        tokens, batch = range(past, past + count), getattr(cache, self.mark, None) if past else None
        if batch is None:
            batch = self._new_batch(given, call, rows, tokens)
            if cache is not None:
                setattr(cache, self.mark, batch)
        else:
            self._check_sequel(batch, call, rows, tokens)
        if batch.first_tokens is None:
            batch.first_tokens = _first_answer_tokens(batch, given, tokens, call.beams if call else 1)
        self.thread.now = Pass(batch, tokens)

    def _check_sequel(self, batch: Batch, call: Call | None, rows: int, tokens: range) -> None:
        if rows != len(batch.prompts):
            raise NumleverError("The cache's rows have changed since the prompts ran under the attached edit.")
        is_answer = batch.call == call.name if call else len(tokens) == 1 or self.prompt_length is not None
        if self.ends_matter and not (is_answer and tokens.start > batch.last.max()):
            raise NumleverError(
                "The cache was filled under the attached edit, which took its tokens for whole prompts. Give each "
                "prompt in one pass, with a new cache, and then one token at a time."
            )

    def _new_batch(self, given: list[dict[str, Any]], call: Call | None, rows: int, tokens: range) -> Batch:
        known = self.prompt_length or (call.length if call else None)
        length, sources = known or tokens.stop, [*given, *([call.given] if call else [])]
        if length - 1 not in tokens and self.ends_matter:
            raise NumleverError(
                "An attached edit needs the whole prompt in one pass. Leave prefill_chunk_size and guidance_scale "
                "unset, and give no prompt_length that is longer than the prompt."
            )
        length = min(length, tokens.stop)
        ids, mask = (_first(sources, name, 2, rows, length) for name in ("input_ids", "attention_mask"))
        embeds = _first(sources, "inputs_embeds", 3, rows, length) if ids is None else None
        if known is None and self.ends_matter and (tokens.start or (mask is None and _is_packed(given[0]))):
            raise NumleverError(
                f"An attached edit cannot tell where prompts end in packed rows or after a full cache. {SAY_LENGTH}"
            )
        # Without ids, any value that follows from each token will do, to tell one prompt from another.
        stand_in = np.zeros((rows, length)) if embeds is None else embeds.detach().amax(dim=-1).float().cpu().numpy()
        texts = stand_in if ids is None else ids.cpu().numpy()
        real = np.ones((rows, length), dtype=bool) if mask is None else (mask != 0).cpu().numpy()
        first, last = real.argmax(axis=1), length - 1 - real[:, ::-1].argmax(axis=1)
        if known and self.ends_matter and (last < length - 1).any():
            raise NumleverError("The prompts are padded on the right, so no answer follows them. Pad on the left.")
        prompts = [Prompt(tuple(text[a : z + 1].tolist())) for text, a, z in zip(texts, first, last, strict=True)]
        if known is None and self.ends_matter:
            self._check_new({prompt.ids for prompt in prompts})
        return Batch(prompts, ids is not None, first, last, tokens.start, call.name if call else None)

    def _check_new(self, texts: set[tuple[int, ...]]) -> None:
        """A loop without a cache feeds the prompt and the answer so far, which looks like a longer prompt."""
        before, lengths = self.thread.before, {len(text) for text in self.thread.before}
        if all(any(text[:length] in before for length in lengths if length < len(text)) for text in texts):
            raise NumleverError(
                "These tokens continue those of the last pass, so an attached edit cannot tell whether they are a "
                f"longer prompt or its answer. {SAY_LENGTH} For a new prompt, attach anew."
            )
        self.thread.before = texts


def _first(sources: list[dict[str, Any]], name: str, ndim: int, rows: int, length: int) -> Tensor | None:
    """The first argument of that name that covers `length` tokens. `generate` repeats rows for beams and samples."""
    for value in (source.get(name) for source in sources):
        if isinstance(value, Tensor) and value.ndim == ndim and value.shape[1] >= length and rows % len(value) == 0:
            return value[:, :length].repeat_interleave(rows // len(value), dim=0)
    return None


def _first_answer_tokens(batch: Batch, given: list[dict[str, Any]], tokens: range, beams: int) -> np.ndarray | None:
    """Returns each row's first token after its prompt, if this pass feeds it.

    Beams change rows as the search goes on, so all the beams of a prompt get the token of its likeliest one.
    """
    position = int(batch.last.max()) + 1
    ids = _first(given, "input_ids", 2, len(batch.prompts), len(tokens)) if position in tokens else None
    if ids is None:
        return None
    return ids[::beams, position - tokens.start].cpu().numpy().repeat(beams)


def _is_packed(given: dict[str, Any]) -> bool:
    """Whether rows without a plain mask may hold several texts."""
    positions = given.get("position_ids")
    return given.get("attention_mask") is not None or (positions is not None and bool((positions.diff() < 0).any()))
