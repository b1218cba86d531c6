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
from numlever.engine.network import IN_NUMLEVER_PASS
from numlever.engine.sites import block_input
from numlever.errors import NumleverError
from numlever.tasks import Prompt

# Under these names, the families take the state of earlier passes.
CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params", "state", "mems", "past_buckets_states")
SAY_LENGTH = "Use generate, or say where the prompt ends: attach(model, prompt_length=n)."


@dataclass(frozen=True)
class CallerInfo:
    """What a caller knows of the prompts in all the passes that it makes."""

    length: int
    given: dict[str, Any] = field(default_factory=dict)  # These are the arguments of `generate`.
    beams: int = 1
    name: str = field(default_factory=lambda: uuid4().hex)


@dataclass(eq=False)
class PromptBatch:
    """Some prompts, for as long as passes continue them. Positions count the padding."""

    prompts: list[Prompt]  # They have no padding. If the model was given embeddings, the ids only stand for them.
    has_ids: bool
    first: np.ndarray  # This is the position of each prompt's first token.
    last: np.ndarray  # This is the position of each prompt's last token.
    unedited: int  # The cache held this many tokens beforehand.
    call: str | None
    gate_fired: np.ndarray | None = None  # This masks the rows that a gate let through.
    first_tokens: np.ndarray | None = None  # These are the answers' first tokens, once a pass has fed them.


@dataclass(frozen=True)
class TrackedPass:
    """One forward pass: the batch that it continues, and the positions of its tokens."""

    batch: PromptBatch
    tokens: range


_call: ContextVar[CallerInfo | None] = ContextVar("call", default=None)


@contextmanager
def calling(call: CallerInfo) -> Iterator[None]:
    """Tells the passes inside the block about their prompts. The outermost caller counts, as
    `generate` calls itself.
    """
    token = _call.set(_call.get() or call)
    try:
        yield
    finally:
        _call.reset(token)


@contextmanager
def prompts_from_generate(hf: Any) -> Iterator[None]:
    """Wraps the model's `generate` inside the block, so that it tells its passes where the prompt ends.

    Only `generate` knows that when there is no cache, or when tokens are guessed ahead.
    """
    with ExitStack() as undo:
        for module in (module for module in hf.modules() if hasattr(type(module), "generate")):
            if instance_generate := vars(module).get("generate"):
                undo.callback(setattr, module, "generate", instance_generate)
            else:
                undo.callback(delattr, module, "generate")
            module.generate = wraps(module.generate)(partial(_generate, module, module.generate))
        yield


def _generate(module: nn.Module, generate: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls `generate`, and tells its passes the prompts and the number of beams that its arguments give."""
    possible_ids = (*args[:1], kwargs.get("input_ids"), kwargs.get("inputs"))
    ids = next((tensor for tensor in possible_ids if tensor is not None), None)
    embeds = kwargs.get("inputs_embeds")
    mask = kwargs.get("attention_mask")
    length = next((tensor.shape[1] for tensor in (mask, embeds, ids) if tensor is not None), 1)
    given = {"attention_mask": mask} | ({"input_ids": ids} if embeds is None else {"inputs_embeds": embeds})
    configs = (kwargs.get("generation_config"), getattr(module, "generation_config", None))
    beam_counts = (kwargs.get("num_beams"), *(getattr(config, "num_beams", None) for config in configs))
    with calling(CallerInfo(length, given, beams=next(filter(None, beam_counts), 1))):
        return generate(*args, **kwargs)


class _ThreadState(threading.local):
    """What a tracker knows of the passes in one thread."""

    def __init__(self) -> None:
        self.is_paused = False
        self.given: list[dict[str, Any]] = []  # It holds each begun forward's arguments, outermost first.
        self.current_pass: TrackedPass | None = None
        self.previous_prompts: set[tuple[int, ...]] = set()  # These are the last prompts whose end was taken on trust.


class PassTracker:
    """Tracks which prompts and positions each pass holds.

    If `ends_matter`, it refuses a pass in which it could only guess where the prompts end.
    """

    def __init__(self, prompt_length: int | None, ends_matter: bool) -> None:
        if prompt_length is not None and (not isinstance(prompt_length, int | np.integer) or prompt_length < 1):
            raise NumleverError(f"prompt_length is {prompt_length!r}. Give a number of tokens, 1 or more.")
        self.prompt_length = prompt_length
        self.ends_matter = ends_matter
        self.thread = _ThreadState()
        self.mark = f"_numlever_{uuid4().hex}"  # A cache and its copies carry their batch under this name.

    @property
    def is_paused(self) -> bool:
        return self.thread.is_paused

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops tracking in this thread inside the block."""
        self.thread.is_paused = True
        try:
            yield
        finally:
            self.thread.is_paused = False

    def current(self) -> TrackedPass | None:
        """Returns this thread's pass, or None while tracking is paused."""
        if self.thread.current_pass is None and not self.is_paused:
            raise NumleverError(
                "A block ran outside a call of the model, where an attached edit cannot find its tokens. Call "
                "model(...), without gradient checkpointing."
            )
        return None if self.is_paused else self.thread.current_pass

    @contextmanager
    def tracking(self, hf: Any, first_block: nn.Module) -> Iterator[None]:
        """Tracks the model's passes inside the block. It hooks every module that holds the blocks, as any may be
        called.
        """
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
        self.thread.given = []
        self.thread.current_pass = None

    def _begin(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        """Works out the batch and the positions of the pass that has reached the first block."""
        given = self.thread.given
        self._leave()
        if self.is_paused or not given:
            return
        call = _call.get()
        cache = cache_among(args, kwargs)
        if call is None and IN_NUMLEVER_PASS.get():
            raise NumleverError("This cannot run while an edit is attached to the model. Leave the block first.")
        passed_states = (arguments.get(name) for arguments in given for name in CACHE_ARGUMENTS)
        if cache is None and self.ends_matter and any(state is not None for state in passed_states):
            raise NumleverError("An attached edit cannot follow this model's kind of cache. Pass use_cache=False.")
        rows, count = block_input(args, kwargs).shape[:2]
        past = 0 if cache is None else int(cache.get_seq_length())
        tokens = range(past, past + count)
        batch = getattr(cache, self.mark, None) if past else None
        if batch is None:
            batch = self._new_batch(given, call, rows, tokens)
            if cache is not None:
                setattr(cache, self.mark, batch)
        else:
            self._check_continuation(batch, call, rows, tokens)
        if batch.first_tokens is None:
            batch.first_tokens = _first_answer_tokens(batch, given, tokens, call.beams if call else 1)
        self.thread.current_pass = TrackedPass(batch, tokens)

    def _check_continuation(self, batch: PromptBatch, call: CallerInfo | None, rows: int, tokens: range) -> None:
        """Refuses a pass that goes on from a batch's cache with anything but that batch's answers."""
        if rows != len(batch.prompts):
            raise NumleverError("The cache's rows have changed since the prompts ran under the attached edit.")
        is_answer = batch.call == call.name if call else len(tokens) == 1 or self.prompt_length is not None
        if self.ends_matter and not (is_answer and tokens.start > batch.last.max()):
            raise NumleverError(
                "The cache was filled under the attached edit, which took its tokens for whole prompts. Give each "
                "prompt in one pass, with a new cache, and then one token at a time."
            )

    def _new_batch(self, given: list[dict[str, Any]], call: CallerInfo | None, rows: int, tokens: range) -> PromptBatch:
        """Returns the prompts that a pass begins, without their padding, or refuses a pass that hides them."""
        known_length = self.prompt_length or (call.length if call else None)
        length = known_length or tokens.stop
        sources = [*given, call.given] if call else given
        if length - 1 not in tokens and self.ends_matter:
            raise NumleverError(
                "An attached edit needs the whole prompt in one pass. Leave prefill_chunk_size and guidance_scale "
                "unset, and give no prompt_length that is longer than the prompt."
            )
        length = min(length, tokens.stop)
        ids = _first_argument(sources, "input_ids", 2, rows, length)
        mask = _first_argument(sources, "attention_mask", 2, rows, length)
        embeds = _first_argument(sources, "inputs_embeds", 3, rows, length) if ids is None else None
        if known_length is None and self.ends_matter and (tokens.start or (mask is None and _is_packed(given[0]))):
            raise NumleverError(
                f"An attached edit cannot tell where prompts end in packed rows or after a full cache. {SAY_LENGTH}"
            )
        # Without ids, any value that follows from each token will do, to tell one prompt from another.
        stand_in = np.zeros((rows, length)) if embeds is None else embeds.detach().amax(dim=-1).float().cpu().numpy()
        texts = stand_in if ids is None else ids.cpu().numpy()
        is_token = np.ones((rows, length), dtype=bool) if mask is None else (mask != 0).cpu().numpy()
        first = is_token.argmax(axis=1)
        last = length - 1 - is_token[:, ::-1].argmax(axis=1)
        if known_length and self.ends_matter and (last < length - 1).any():
            raise NumleverError("The prompts are padded on the right, so no answer follows them. Pad on the left.")
        prompts = [Prompt(tuple(texts[row, first[row] : last[row] + 1].tolist())) for row in range(rows)]
        if known_length is None and self.ends_matter:
            self._check_new({prompt.ids for prompt in prompts})
        return PromptBatch(prompts, ids is not None, first, last, tokens.start, call.name if call else None)

    def _check_new(self, texts: set[tuple[int, ...]]) -> None:
        """Refuses prompts that all continue the previous ones.

        A loop without a cache feeds the prompt and the answer so far, which looks like a longer prompt.
        """
        previous = self.thread.previous_prompts
        lengths = {len(text) for text in previous}
        if all(any(text[:length] in previous for length in lengths if length < len(text)) for text in texts):
            raise NumleverError(
                "These tokens continue those of the last pass, so an attached edit cannot tell whether they are a "
                f"longer prompt or its answer. {SAY_LENGTH} For a new prompt, attach anew."
            )
        self.thread.previous_prompts = texts


def _first_argument(sources: list[dict[str, Any]], name: str, ndim: int, rows: int, length: int) -> Tensor | None:
    """Returns the first argument of that name that covers `length` tokens, or None.

    Its rows are repeated up to `rows`, as `generate` repeats them for beams and samples.
    """
    for value in (source.get(name) for source in sources):
        if isinstance(value, Tensor) and value.ndim == ndim and value.shape[1] >= length and rows % len(value) == 0:
            return value[:, :length].repeat_interleave(rows // len(value), dim=0)
    return None


def _first_answer_tokens(
    batch: PromptBatch, given: list[dict[str, Any]], tokens: range, beams: int
) -> np.ndarray | None:
    """Returns each row's first token after its prompt, if this pass feeds it.

    Beams change rows as the search goes on, so all the beams of a prompt get the token of its likeliest one.
    """
    position = int(batch.last.max()) + 1
    ids = _first_argument(given, "input_ids", 2, len(batch.prompts), len(tokens)) if position in tokens else None
    if ids is None:
        return None
    return ids[::beams, position - tokens.start].cpu().numpy().repeat(beams)


def _is_packed(given: dict[str, Any]) -> bool:
    """Returns whether rows without a mask in two dimensions may hold several texts."""
    positions = given.get("position_ids")
    return given.get("attention_mask") is not None or (positions is not None and bool((positions.diff() < 0).any()))
