"""Plain transformers: `generate` with PyTorch forward hooks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .contract import Answers, Cell, Decoding, MaybeTokenizer, Stop, Workloads


@contextmanager
def hooked(base: nn.Module, layers: Iterable[int], visit: Callable[[int, Tensor], None]) -> Iterator[None]:
    """Call `visit(layer, output)` after each of these blocks, and leave no hook behind."""

    def hook(layer: int, module: nn.Module, args: Any, output: Tensor) -> None:
        visit(layer, output)

    with ExitStack() as handles:
        for layer in layers:
            handles.enter_context(base.layers[layer].register_forward_hook(partial(hook, layer)))
        yield


def read_states(base: nn.Module, ids: Tensor, positions: list[int], **options: Any) -> list[Tensor]:
    """Run the model without its head, and keep only these positions of each block's output."""
    index = torch.tensor(positions, dtype=torch.long, device=ids.device)
    states: list[Tensor] = []
    with hooked(base, range(len(base.layers)), lambda _, hidden: states.append(hidden[:, index])):
        base(ids, **options)
    return states


class Hooks(Workloads):
    """Shares the given model, as its hooks last only for one run."""

    def __init__(self, hf_model: PreTrainedModel, tokenizer: MaybeTokenizer, stop: Stop) -> None:
        super().__init__(hf_model, tokenizer, stop)
        self.model = hf_model

    def _states(self, ids: Tensor, positions: list[int]) -> list[Tensor]:
        return read_states(self.model.base_model, ids, positions, use_cache=False)

    def _sweep(self, ids: Tensor, cells: list[Cell]) -> list[Answers]:
        return self._each(cells, lambda cell: self._generate(ids, cell))

    def _generate(self, ids: Tensor, cell: Cell) -> Answers:
        decoding = Decoding(ids, self.stop)
        with hooked(self.model.base_model, cell.edits, partial(decoding.apply, cell)):
            self.model.generate(ids, **decoding.options())
        return decoding.answers
