"""Proves on one short prompt, at load time, that a model can be read and edited correctly."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numlever.engine.batching import is_out_of_memory
from numlever.engine.cache import RECURRENT, only_appends
from numlever.engine.edits import Add, Arm
from numlever.engine.engines import PlainEngine, SharingEngine
from numlever.engine.lanes import Lanes
from numlever.engine.reading import Reader
from numlever.engine.runner import Runner
from numlever.engine.sites import Site, all_sites
from numlever.errors import NumleverError
from numlever.tasks import Prompt

TEXTS = ("12 + 34 = ", "12 + 57 = ", "86 + 34 = ")
EXACT = 1e-3  # relative; what float32 keeps to
COARSE = 0.1  # what 16 bits and TF32 keep to
MARGIN = 3  # how many times as far as rounding sharing may move an activation
Engine = type[SharingEngine | PlainEngine]


@contextmanager
def refusing(hf: Any) -> Iterator[None]:
    """A family's own code can fail in any way on what a plain language model takes."""
    try:
        yield
    except Exception as error:
        if isinstance(error, NumleverError) or is_out_of_memory(error):
            raise
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200].rstrip('.')}"
        raise NumleverError(
            f"{type(hf).__name__} does not run as a language model on token ids alone ({cause}). Use another model."
        ) from error


def self_check(model: Runner, tokenizer: Any) -> tuple[Engine, dict[str, str]]:
    """Refuses a model that cannot be handled. Gives the engine that is right for it, and what each check found."""
    name, checks, model = type(model.hf).__name__, {}, copy(model)
    own = [tuple(tokenizer(text)["input_ids"]) for text in TEXTS]
    length = min(map(len, own))
    prompts = [Prompt(ids[:length], own[0][:2]) for ids in own]
    if max(map(max, own)) >= model.config.vocab_size:
        raise NumleverError(f"The tokenizer gives ids that {name} does not have. Use the model's own tokenizer.")
    rounding, top = rounding_of(model), model.n_layers - 1
    tolerance = EXACT if rounding < 1e-6 else COARSE

    model.engine, expected = PlainEngine, _own_logits(model, prompts)
    checks["blocks"] = f"each of {model.n_layers} runs once, in order"
    # Every later token differs, so that an encoder shows through the rounding of half precision.
    monotone = [Prompt((own[0][0], *[token] * (length - 1))) for token in own[0][-2:]]
    first, last = model.read([*prompts, *monotone], ["token[0]", "last"], [top])[0, 0]
    first, last = first[len(prompts) :], last[: len(prompts)]
    if _gaps(first[1], first[0]) > tolerance / 10:
        raise NumleverError(
            f"{name} is not causal: later tokens change earlier states, as in an encoder. Use a causal language model."
        )
    gap = float(_gaps(model.unembed(last), expected).max())
    if not gap <= tolerance:
        raise NumleverError(
            f"The logits of {name} do not follow from its last block's output, so edits could not be "
            "trusted. Use another model."
        )
    checks["unembed"] = f"gives the model's logits (relative difference {gap:.0e})"

    push = torch.randn(model.d_model, generator=torch.Generator().manual_seed(0)) * last.square().mean().sqrt()
    arms: list[Arm] = [(), (Add(0, push, at="token[1]"),), (Add(top // 2, push, at="answer"),)]
    try:
        with model.network.running():
            engine, outcome = _engine_for(model, prompts, arms, rounding)
    except Exception as error:  # however a family's code fails on a growing batch, the plain engine works
        if is_out_of_memory(error):
            raise
        engine, outcome = PlainEngine, f"sharing fails with {type(error).__name__}"
    return engine, checks | {"engine": f"plain, which is slower: {outcome}" if engine is PlainEngine else outcome}


def rounding_of(model: Runner) -> float:
    """The largest relative error of one rounding. Measured, as TF32 and autocast round a product's inputs."""
    values = torch.rand(64, 64, generator=torch.Generator().manual_seed(0)).add(1).to(model.network.device)
    kept = torch.nn.functional.linear(values, torch.eye(64, device=values.device))
    return max(torch.finfo(model.dtype).eps / 2, float((kept / values - 1).abs().max()))


def _own_logits(model: Runner, prompts: list[Prompt]) -> Tensor:
    """Refuses blocks that give anything but one vector for each token."""
    ids = torch.tensor([prompt.ids for prompt in prompts])

    def visit(site: Site, hidden: Tensor) -> Tensor:
        if hidden.shape != (*ids.shape, model.d_model):
            raise NumleverError(
                f"{type(model.hf).__name__} has no single residual stream: its blocks pass on the shape "
                f"{tuple(hidden.shape)}, and not (rows, tokens, width) = {(*ids.shape, model.d_model)}. "
                "Use another model."
            )
        return hidden

    with model.network.running():
        model.network.forward(ids, visit, use_cache=False)
        return model.hf(input_ids=ids.to(model.network.device), use_cache=False).logits[:, -1]


def _engine_for(model: Runner, prompts: list[Prompt], arms: list[Arm], rounding: float) -> tuple[Engine, str]:
    """Sharing may move each block's outputs only about as far as rounding does, which noise of that size shows."""
    plain = _states(model, PlainEngine, prompts, arms)
    gaps = _gaps(_states(model, SharingEngine, prompts, arms), plain)
    noise = rounding * plain * torch.randn(plain.shape, generator=torch.Generator().manual_seed(0))
    sites = all_sites(model.n_layers)
    noisy = [
        arm + tuple(Add(site, each.transpose(0, 1), at="all") for site, each in zip(sites, own, strict=True))
        for arm, own in zip(arms, noise, strict=True)
    ]
    usual = _gaps(_states(model, PlainEngine, prompts, noisy), plain)
    # Means, as rounding alone can send a single token to another expert.
    if not (gaps.max() <= EXACT or (gaps.mean(dim=(0, 2, 3)) <= MARGIN * usual.mean(dim=(0, 2, 3))).all()):
        return PlainEngine, f"sharing changes the activations by {gaps.max():.0e}, which rounding does not explain"
    states = () if only_appends(model.config) else RECURRENT
    if unread := next((name for name in states if _is_ignored(model, prompts[0], name)), None):
        return PlainEngine, f"the model ignores its cached {unread.replace('_', ' ')} when it is given several tokens"
    return SharingEngine, f"sharing, equal to the plain one (relative difference {gaps.max():.0e})"


def _states(model: Runner, kind: Engine, prompts: list[Prompt], arms: list[Arm]) -> Tensor:
    """(arms, sites, tokens, rows, d_model) for a prompt in several passes and one more token, with lanes forking.

    Lanes that drop out before that token have zeros there.
    """
    pairs = np.array([(row, arm) for row in range(len(prompts)) for arm in range(len(arms))])
    lanes, length = Lanes(pairs, prompts, arms, room=1), len(prompts[0])
    places = np.tile(np.arange(length + 1), (len(prompts), 1))
    reader = Reader(model.parts, prompts, places, all_sites(model.n_layers), len(arms))
    engine, live = kind(model.network, lanes), np.arange(len(pairs))
    for end in sorted({1, (length + 1) // 2, length}) if kind is SharingEngine else ():
        with reader.watching(lanes, live) as watch:
            engine.advance(live, end, None, watch)
    last = live[2:-1] if kind is SharingEngine else live
    with reader.watching(lanes, last) as watch:
        engine.advance(last, length + 1, None, watch)
    dropped = np.delete(live, slice(2, -1))
    reader.stack[lanes.arm[dropped], :, length, lanes.row[dropped]] = 0
    return reader.stack


def _is_ignored(model: Runner, prompt: Prompt, name: str) -> bool:
    """Whether NaN in that part of the cache fails to reach the next pass, which no rounding can hide."""
    engine, live = (
        SharingEngine(model.network, Lanes(np.zeros((1, 2), dtype=int), [prompt], [()], room=0)),
        np.arange(1),
    )
    engine.advance(live, len(prompt) // 2, None, None)
    held = [getattr(layer, name, None) for layer in engine.cache.layers]
    states = [each for own in held for each in (own.values() if isinstance(own, dict) else [own]) if each is not None]
    for state in states:
        state.fill_(torch.nan)
    logits = engine.advance(live, len(prompt), None, None)[0] if states else None
    return logits is not None and not bool(logits.isnan().any())


def _gaps(found: Tensor, expected: Tensor) -> Tensor:
    found, expected = found.float().cpu(), expected.float().cpu()
    return (found - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-30)
