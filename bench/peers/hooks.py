"""Plain transformers: `generate` with PyTorch forward hooks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .contract import Cell, GenerationTracker, HeadEdit, MaybeTokenizer, PeerBase, PeerStopRule, TokenRows


@contextmanager
def hooked(base: nn.Module, layers: Iterable[int], visit: Callable[[int, Tensor], None]) -> Iterator[None]:
    """Calls `visit(layer, output)` after each of these blocks, and leaves no hook behind."""

    def hook(layer: int, module: nn.Module, args: Any, output: Tensor) -> None:
        visit(layer, output)

    with ExitStack() as handles:
        for layer in layers:
            handles.enter_context(base.layers[layer].register_forward_hook(partial(hook, layer)))
        yield


def read_states(base: nn.Module, ids: Tensor, positions: list[int], **options: Any) -> list[Tensor]:
    """Runs the model without its unembedding, and keeps only these positions of each block's output."""
    index = torch.tensor(positions, dtype=torch.long, device=ids.device)
    states: list[Tensor] = []
    with hooked(base, range(len(base.layers)), lambda _, hidden: states.append(hidden[:, index])):
        base(ids, **options)
    return states


@contextmanager
def reading_heads(base: nn.Module) -> Iterator[list[Tensor]]:
    """Collects the input of each output projection at the last token, for every pass inside the block."""
    head_outputs: list[Tensor] = []
    with ExitStack() as handles:
        for block in base.layers:
            hook = block.self_attn.o_proj.register_forward_pre_hook(
                lambda _, args: head_outputs.append(args[0][:, -1].clone())
            )
            handles.enter_context(hook)
        yield head_outputs


def editing_heads(base: nn.Module, layer: int, edit: HeadEdit) -> Any:
    return base.layers[layer].self_attn.o_proj.register_forward_pre_hook(lambda _, args: edit(args[0]))


def last_states(base: nn.Module, ids: Tensor, layer: int, edit: Callable[[Tensor], None], **options: Any) -> Tensor:
    """Runs the model without its unembedding under an edit of one block's output, and returns the last block's."""
    states: list[Tensor] = []
    with (
        hooked(base, [layer], lambda _, hidden: edit(hidden)),
        hooked(base, [-1], lambda _, hidden: states.append(hidden)),
    ):
        base(ids, **options)
    return states[0]


class HooksPeer(PeerBase):
    """Shares the given model, as its hooks last only for one run."""

    def __init__(self, hf_model: PreTrainedModel, tokenizer: MaybeTokenizer, stop: PeerStopRule) -> None:
        super().__init__(hf_model, tokenizer, stop)
        self.model = hf_model

    def _states(self, ids: Tensor, positions: list[int]) -> list[Tensor]:
        return read_states(self.model.base_model, ids, positions, use_cache=False)

    def _sweep(self, ids: Tensor, cells: list[Cell]) -> list[TokenRows]:
        return self._run_cells(cells, lambda cell: self._generate(ids, cell))

    def _head_outputs(self, ids: Tensor) -> list[Tensor]:
        with reading_heads(self.model.base_model) as head_outputs:
            self.model.base_model(ids, use_cache=False)
        return head_outputs

    def _patcher(self, ids: Tensor) -> Callable[[int, HeadEdit], Tensor]:
        def logits(layer: int, edit: HeadEdit) -> Tensor:
            with editing_heads(self.model.base_model, layer, edit):
                return self.model(ids, logits_to_keep=1, use_cache=False).logits[:, -1]

        return logits

    def _last_states(self, ids: Tensor, layer: int, edit: Callable[[Tensor], None]) -> Tensor:
        return last_states(self.model.base_model, ids, layer, edit, use_cache=False)

    def _generate(self, ids: Tensor, cell: Cell) -> TokenRows:
        decoding = GenerationTracker(ids, self.stop)
        with hooked(self.model.base_model, cell.edits, partial(decoding.apply, cell)):
            self.model.generate(ids, **decoding.options())
        return decoding.answers
