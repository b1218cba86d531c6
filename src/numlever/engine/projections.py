"""Finds and hooks each head's query, key and value, in projections that may be fused or shared by a group of heads."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import Cache

from numlever.engine.layouts import FUSED, NORMS, SEPARATE, VECTORS, head_count, module_of
from numlever.errors import NumleverError

# A hook is shown vectors (rows, tokens, query heads, d_head), and returns those that go on.
VectorHook = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Projection:
    """The modules that make a block's queries, its keys or its values: `norm(module(x)[..., columns()])`."""

    part: str
    module: nn.Module
    packing: str  # It is "separate", or says how a fused module's output is ordered, as in `FUSED`.
    norm: nn.Module | None
    norm_spans_heads: bool  # OLMo 2 normalises all its heads as one vector.
    heads: int  # This counts the query heads.
    d_head: int

    def columns(self) -> Tensor:
        """Returns the module's output features that each query head uses (heads, d_head). A group repeats them."""
        features = self._split(torch.arange(_output_width(self.module)))[self.part]
        return self._for_each_head(features)

    @property
    def is_grouped(self) -> bool:
        """Returns whether several query heads share each of these vectors."""
        return len(self._split(torch.empty(_output_width(self.module), device="meta"))[self.part]) < self.heads

    def hook(self, hook: VectorHook) -> Any:
        """Shows `hook` the vectors after any norm, and returns the handle that removes it."""

        def after_module(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            pieces = self._split(output)
            return self._join(pieces | {self.part: hook(pieces[self.part])})

        def after_norm(norm: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            if output.ndim == 3:
                return hook(output.unflatten(-1, (self.heads, self.d_head))).flatten(-2)
            if _has_heads_first(inputs[0], self.heads):
                return hook(output.transpose(1, 2)).transpose(1, 2)
            return hook(output)

        if self.norm is None:
            return self.module.register_forward_hook(after_module)
        return self.norm.register_forward_hook(after_norm)

    def ungroup(self) -> Any:
        """Gives each query head a copy of its group's vector, and returns the handle that undoes that."""

        def widen(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            return self._join({name: self._for_each_head(piece) for name, piece in self._split(output).items()})

        last_with_fixed_width = self.norm if self.norm is not None and self.norm_spans_heads else self.module
        return last_with_fixed_width.register_forward_hook(widen)

    def _for_each_head(self, vectors: Tensor) -> Tensor:
        group_size = self.heads // vectors.shape[-2]
        return vectors if group_size == 1 else vectors.repeat_interleave(group_size, dim=-2)

    def _split(self, output: Tensor) -> dict[str, Tensor]:
        """Returns all that the module's output holds, by name, each as (..., its own number of heads, d_head)."""
        vectors = output.unflatten(-1, (-1, self.d_head))
        if self.packing == "separate":
            if vectors.shape[-2] == 2 * self.heads:  # In Qwen3.5 each head's query is followed by its output gate.
                return {self.part: vectors[..., ::2, :], "gate": vectors[..., 1::2, :]}
            return {self.part: vectors}
        groups = (vectors.shape[-2] - self.heads) // 2
        if self.packing == "by part":
            return dict(zip(VECTORS, vectors.split([self.heads, groups, groups], dim=-2), strict=True))
        pieces = vectors.unflatten(-2, (groups, -1)).split([self.heads // groups, 1, 1], dim=-2)
        return {part: piece.flatten(-3, -2) for part, piece in zip(VECTORS, pieces, strict=True)}

    def _join(self, pieces: dict[str, Tensor]) -> Tensor:
        """Undoes `_split`."""
        if self.packing == "by part":
            return torch.cat(list(pieces.values()), dim=-2).flatten(-2)
        groups = min(piece.shape[-2] for piece in pieces.values())
        return torch.cat([piece.unflatten(-2, (groups, -1)) for piece in pieces.values()], dim=-2).flatten(-3)


def projection_of(block: nn.Module, part: str) -> Projection:
    """Returns where a block makes its "query", "key" or "value" vectors. `parts.py` proves it before it is trusted."""
    attention = module_of(block, "pattern")
    if part != "query" and getattr(attention, "is_kv_shared_layer", False):
        raise NumleverError("This block uses the keys and values of an earlier one. Name that block's site.")
    children = dict(attention.named_children())
    packings = dict.fromkeys(SEPARATE[part], "separate") | FUSED
    name = next((name for name in packings if name in children), None)
    d_head = getattr(attention, "head_dim", None) or getattr(attention, "head_size", None)
    if name is None or d_head is None:
        raise NumleverError(f"{type(attention).__name__} does not make its {part} in a way that numlever knows.")
    norms = {vector: next((children[name] for name in NORMS[vector] if name in children), None) for vector in VECTORS}
    query_gains = getattr(norms["query"], "weight", None)
    norm_spans_heads = query_gains is not None and query_gains.shape[-1] > d_head
    return Projection(part, children[name], packings[name], norms[part], norm_spans_heads, head_count(block), d_head)


@contextmanager
def showing_vectors(blocks: Sequence[nn.Module], layer: int, part: str, hook: VectorHook) -> Iterator[None]:
    """Shows `hook` a block's queries, keys or values, with one for each query head."""
    projection = projection_of(blocks[layer], part)
    with ExitStack() as hooks:
        if projection.is_grouped:
            hooks.enter_context(_ungrouped(blocks, layer))
        hooks.enter_context(projection.hook(hook))
        yield


_ungrouping_users: Counter[nn.Module] = Counter()
_regroup: dict[nn.Module, ExitStack] = {}


@contextmanager
def _ungrouped(blocks: Sequence[nn.Module], layer: int) -> Iterator[None]:
    """Runs a block as if each query head had a key and a value of its own. Uses may overlap in any order."""
    block = blocks[layer]
    if block not in _regroup:
        _regroup[block] = _ungroup(blocks, layer)
    _ungrouping_users[block] += 1
    try:
        yield
    finally:
        _ungrouping_users[block] -= 1
        if not _ungrouping_users[block]:
            del _ungrouping_users[block]
            _regroup.pop(block).close()


def _ungroup(blocks: Sequence[nn.Module], layer: int) -> ExitStack:
    """Widens a block's keys, values and cache to one for each query head. Closing the result undoes that."""
    attention = module_of(blocks[layer], "pattern")
    heads = head_count(blocks[layer])
    without_groups = {
        "num_key_value_groups": 1,
        "num_key_value_heads": heads,
        "num_kv_heads": heads,
        "multi_query": False,
    }

    def widen_cache(module: nn.Module, args: Any, kwargs: Any) -> None:
        """Widens what a pass without these hooks has left in the cache."""
        for cache in (*args, *kwargs.values()):
            if isinstance(cache, Cache) and layer < len(cache.layers):
                cached: Any = cache.layers[layer]
                if cached.keys is not None and cached.keys.ndim == 4 and cached.keys.shape[1] < heads:
                    group_size = heads // cached.keys.shape[1]
                    cached.keys = cached.keys.repeat_interleave(group_size, dim=1)
                    cached.values = cached.values.repeat_interleave(group_size, dim=1)

    with ExitStack() as undo:
        undo.enter_context(attention.register_forward_pre_hook(widen_cache, with_kwargs=True))
        for part in ("key", "value"):
            undo.enter_context(projection_of(blocks[layer], part).ungroup())
        for user in [attention, *_borrowers(attention, blocks[layer + 1 :])]:
            for name in without_groups.keys() & vars(user).keys():
                undo.callback(setattr, user, name, getattr(user, name))
                setattr(user, name, without_groups[name])
        return undo.pop_all()


def _borrowers(attention: nn.Module, later_blocks: Sequence[nn.Module]) -> list[nn.Module]:
    """Returns the later attention modules that use this one's keys and values, as Gemma 4's upper blocks do."""
    if not getattr(attention, "store_full_length_kv", False):
        return []
    later = [module_of(block, "pattern") for block in later_blocks]
    return [module for module in later if module.is_kv_shared_layer and module.layer_type == attention.layer_type]


def _has_heads_first(vectors: Tensor, heads: int) -> bool:
    """Returns whether a norm's input is (rows, heads, tokens, d_head), which is a transposed view of a projection."""
    if vectors.shape[1] != vectors.shape[2]:
        return vectors.shape[1] == heads
    return vectors.stride(1) < vectors.stride(2)


def _output_width(module: Any) -> int:
    """Returns the number of a linear module's output features. GPT-2's `Conv1D` calls it `nf`."""
    return module.out_features if hasattr(module, "out_features") else module.nf
