"""Proves on one short prompt, at load time, that a model can be read and edited correctly."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numlever.engine.attending import KERNELS
from numlever.engine.batching import is_out_of_memory
from numlever.engine.cache import RECURRENT, attention_windows, only_appends
from numlever.engine.edits import Arm
from numlever.engine.engines import Engine, PlainEngine, SharingEngine
from numlever.engine.lanes import Lanes
from numlever.engine.packed_engine import PackedEngine
from numlever.engine.reading import Reader
from numlever.engine.runner import Runner
from numlever.engine.sites import Site, all_sites
from numlever.engine.value_edits import Add
from numlever.errors import NumleverError
from numlever.tasks import Prompt

TEXTS = ("12 + 34 = ", "12 + 57 = ", "86 + 34 = ")
EXACT = 1e-3  # Float32 keeps within this relative difference.
COARSE = 0.1  # TF32 and 16 bits keep within this one.
MARGIN = 3  # Sharing may move an activation this many times as far as rounding does.


@contextmanager
def refusing(hf: Any) -> Iterator[None]:
    """Turns any failure of a family's code inside the block into an error that says the model cannot be used."""
    try:
        yield
    except Exception as error:
        if isinstance(error, NumleverError) or is_out_of_memory(error):
            raise
        first_line = str(error).strip().partition("\n")[0]
        cause = f"{type(error).__name__}: {first_line[:200].rstrip('.')}"
        raise NumleverError(
            f"{type(hf).__name__} does not run as a language model on token ids alone ({cause}). Use another model."
        ) from error


def self_check(model: Runner, tokenizer: Any) -> tuple[type[Engine], dict[str, str]]:
    """Refuses a model that cannot be handled. Returns the engine that is right for it, and each check's outcome.

    It sets `model.packs` if `PackedEngine` gives the same results as that engine.
    """
    name = type(model.hf).__name__
    checked_model = model
    model = copy(model)
    model.engine = PlainEngine
    token_rows = [tuple(tokenizer(text)["input_ids"]) for text in TEXTS]
    first_row = token_rows[0]
    length = min(map(len, token_rows))
    prompts = [Prompt(ids[:length], first_row[:2]) for ids in token_rows]
    if max(map(max, token_rows)) >= model.config.vocab_size:
        raise NumleverError(f"The tokenizer gives ids that {name} does not have. Use the model's own tokenizer.")
    rounding = rounding_of(model)
    tolerance = EXACT if rounding < 1e-6 else COARSE
    last_layer = model.n_layers - 1

    expected_logits = _unhooked_logits(model, prompts)
    checks = {"blocks": f"each of {model.n_layers} runs once, in order"}

    # These two differ in every token but the first, so that an encoder shows through the rounding of half precision.
    diverging = [Prompt((first_row[0], *[token] * (length - 1))) for token in first_row[-2:]]
    at_first, at_last = model.read([*prompts, *diverging], ["token[0]", "last"], [last_layer])[0, 0]
    if _relative_differences(at_first[-1], at_first[-2]) > tolerance / 10:
        raise NumleverError(
            f"{name} is not causal: later tokens change earlier states, as in an encoder. Use a causal language model."
        )

    outputs = at_last[: len(prompts)]
    difference = float(_relative_differences(model.unembed(outputs), expected_logits).max())
    if not difference <= tolerance:
        raise NumleverError(
            f"The logits of {name} do not follow from its last block's output, so edits could not be "
            "trusted. Use another model."
        )
    checks["unembed"] = f"gives the model's logits (relative difference {difference:.0e})"

    vector = torch.randn(model.d_model, generator=torch.Generator().manual_seed(0)) * outputs.square().mean().sqrt()
    arms: list[Arm] = [(), (Add(0, vector, at="token[1]"),), (Add(last_layer // 2, vector, at="answer"),)]

    def has_packed_logits() -> bool:
        """A pass for logits drops the other tokens in its last block, which one that reads every token does not."""
        lanes = Lanes(np.array([(row, 0) for row in range(len(prompts))]), prompts, [()], room=0)
        logits, stream = PackedEngine(model.network, lanes).advance(lanes.row, lanes.starts, None, None)
        return logits is not None and bool(
            _relative_differences(logits.cpu()[stream], expected_logits).max() <= tolerance
        )

    try:
        with model.network.running():
            engine, outcome = _engine_for(model, prompts, arms, rounding, has_packed_logits)
    except Exception as error:  # However a family's code fails on a growing batch, the plain engine works.
        if is_out_of_memory(error):
            raise
        engine = PlainEngine
        outcome = f"sharing fails with {type(error).__name__}"
    checks["engine"] = f"plain, which is slower: {outcome}" if engine is PlainEngine else outcome
    checked_model.packs = engine is PackedEngine
    return SharingEngine if checked_model.packs else engine, checks


def rounding_of(model: Runner) -> float:
    """Returns the largest relative error of one rounding. It is measured, as TF32 and autocast round a product's
    inputs.
    """
    values = torch.rand(64, 64, generator=torch.Generator().manual_seed(0)).add(1).to(model.network.device)
    kept = torch.nn.functional.linear(values, torch.eye(64, device=values.device))
    return max(torch.finfo(model.dtype).eps / 2, float((kept / values - 1).abs().max()))


def _unhooked_logits(model: Runner, prompts: list[Prompt]) -> Tensor:
    """Returns the model's logits from an ordinary call, and refuses blocks that do not give one vector
    for each token.
    """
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


def _engine_for(
    model: Runner, prompts: list[Prompt], arms: list[Arm], rounding: float, has_packed_logits: Callable[[], bool]
) -> tuple[type[Engine], str]:
    """Returns the fastest engine that agrees with the plain one, and the reason.

    An engine may move each block's outputs only about as far as rounding does, which noise of that size shows.
    """
    expected = _residual_stream(model, PlainEngine, prompts, arms)
    noise = rounding * expected * torch.randn(expected.shape, generator=torch.Generator().manual_seed(0))
    sites = all_sites(model.n_layers)
    noisy_arms = []
    for arm, arm_noise in zip(arms, noise, strict=True):
        edits = [Add(site, values.transpose(0, 1), at="all") for site, values in zip(sites, arm_noise, strict=True)]
        noisy_arms.append((*arm, *edits))
    by_noise = _relative_differences(_residual_stream(model, PlainEngine, prompts, noisy_arms), expected)

    def compare(kind: type[Engine]) -> tuple[bool, Tensor]:
        differences = _relative_differences(_residual_stream(model, kind, prompts, arms), expected)
        # Each site's means are compared, as rounding alone can send a single token to another expert.
        is_like_rounding = (differences.mean(dim=(0, 2, 3)) <= MARGIN * by_noise.mean(dim=(0, 2, 3))).all()
        return bool(differences.max() <= EXACT or is_like_rounding), differences.max()

    agrees, largest = compare(SharingEngine)
    if not agrees:
        return PlainEngine, f"sharing changes the activations by {largest:.0e}, which rounding does not explain"
    if not only_appends(model.config):
        for name in RECURRENT:
            if _is_ignored(model, prompts[0], name):
                state = name.replace("_", " ")
                return PlainEngine, f"the model ignores its cached {state} when it is given several tokens"
    agreement = f"equal to the plain one (relative difference {largest:.0e})"
    if obstacle := _obstacle_to_packing(model, lambda: compare(PackedEngine)[0] and has_packed_logits()):
        return SharingEngine, f"sharing, among equally long prompts as {obstacle}; {agreement}"
    return PackedEngine, f"sharing, with long and short prompts in one pass; {agreement}"


def _obstacle_to_packing(model: Runner, agrees: Callable[[], bool]) -> str | None:
    """Returns why the model cannot run on single tokens with numlever's attention, or None if it can."""
    if (kernel := model.config._attn_implementation) not in KERNELS:
        return f"its attention is {kernel}"
    try:
        if attention_windows(model.config) is None:
            return "its tokens meet in other ways than plain or sliding attention"
        return None if agrees() else "packing changes its activations"
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return "it computes its attention in a way of its own"


def _residual_stream(model: Runner, kind: type[Engine], prompts: list[Prompt], arms: list[Arm]) -> Tensor:
    """Returns the residual stream (arms, sites, tokens, rows, d_model) of the prompts and one more token.

    The sharing engine takes the prompts in several passes, and drops some lanes before that token. The packed one
    has one row lag behind the others. With every engine, the dropped lanes have zeros at the last token.
    """
    pairs = np.array([(row, arm) for row in range(len(prompts)) for arm in range(len(arms))])
    lanes = Lanes(pairs, prompts, arms, room=1)
    length = len(prompts[0])
    places = np.tile(np.arange(length + 1), (len(prompts), 1))
    reader = Reader(model.parts, prompts, places, all_sites(model.n_layers), len(arms))
    engine = kind(model.network, lanes, decodes=True)
    live = np.arange(len(pairs))
    dropped = np.delete(live, slice(2, -1))
    targets = np.where(np.isin(live, dropped), length, length + 1)

    def advance(live: np.ndarray, lengths: np.ndarray) -> None:
        with reader.watching(lanes, live) as watch:
            engine.advance(live, lengths[live], None, watch)

    if isinstance(engine, PackedEngine):
        for lengths in (length - (lanes.row == 0) + step for step in range(3)):
            advance(live[lengths <= targets], lengths)
        # A short text cannot show a window, so each block must state the one that its cache would have.
        if [cache.window for cache in engine.caches] != attention_windows(model.config):
            raise NumleverError("A block does not tell its attention of its sliding window.")
    else:
        for end in sorted({1, (length + 1) // 2, length, length + 1}) if kind is SharingEngine else [length + 1]:
            advance(live[end <= targets] if kind is SharingEngine else live, np.full(len(live), end))
    reader.stack[lanes.arm[dropped], :, length, lanes.row[dropped]] = 0
    return reader.stack


def _is_ignored(model: Runner, prompt: Prompt, name: str) -> bool:
    """Returns whether NaN in that part of the cache fails to reach the next pass, which no rounding can hide."""
    engine = SharingEngine(model.network, Lanes(np.zeros((1, 2), dtype=int), [prompt], [()], room=0))
    live = np.arange(1)
    engine.advance(live, np.array([len(prompt) // 2]), None, None)
    states = []
    for layer in engine.cache.layers:
        stored = getattr(layer, name, None)
        candidates = stored.values() if isinstance(stored, dict) else [stored]
        states += [state for state in candidates if state is not None]
    if not states:
        return False
    for state in states:
        state.fill_(torch.nan)
    logits, _ = engine.advance(live, np.array([len(prompt)]), None, None)
    return logits is not None and not bool(logits.isnan().any())


def _relative_differences(actual: Tensor, expected: Tensor) -> Tensor:
    """Returns the distance between each pair of vectors, relative to the length of the expected one."""
    actual = actual.float().cpu()
    expected = expected.float().cpu()
    return (actual - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-30)
