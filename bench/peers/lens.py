"""TransformerLens, through `TransformerBridge` on the raw weights."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

from torch import Tensor
from transformer_lens.hook_points import HookPoint
from transformer_lens.model_bridge import TransformerBridge
from transformers import PreTrainedModel

from .contract import (
    Cell,
    GenerationTracker,
    HeadEdit,
    MaybeTokenizer,
    PeerBase,
    PeerStopRule,
    TokenRows,
    spare_tokenizer,
)


def _hook_name(layer: int) -> str:
    return f"blocks.{layer}.hook_out"


class TransformerLensPeer(PeerBase):
    """Compatibility mode stays off: its weight processing would change the residual stream."""

    def __init__(self, hf_model: PreTrainedModel, tokenizer: MaybeTokenizer, stop: PeerStopRule) -> None:
        super().__init__(hf_model, tokenizer, stop)
        # The bridge replaces the model's submodules.
        self.bridge = TransformerBridge.boot_transformers(
            hf_model.name_or_path, hf_model=deepcopy(hf_model), tokenizer=spare_tokenizer(tokenizer)
        ).eval()

    def _states(self, ids: Tensor, positions: list[int]) -> list[Tensor]:
        names = [_hook_name(layer) for layer in range(self.n_layers)]
        # Stopping as the last block exits spares the final norm and the unembedding.
        _, cache = self.bridge.run_with_cache(
            ids, names_filter=names, pos_slice=positions, stop_at_layer=self.n_layers, use_cache=False
        )
        return [cache[name] for name in names]

    def _sweep(self, ids: Tensor, cells: list[Cell]) -> list[TokenRows]:
        return self._run_cells(cells, lambda cell: self._generate(ids, cell))

    def _head_outputs(self, ids: Tensor) -> list[Tensor]:
        names = [f"blocks.{layer}.attn.hook_z" for layer in range(self.n_layers)]
        _, cache = self.bridge.run_with_cache(ids, names_filter=names, stop_at_layer=self.n_layers, use_cache=False)
        return [cache[name][:, -1] for name in names]

    def _patcher(self, ids: Tensor) -> Callable[[int, HeadEdit], Tensor]:
        def logits(layer: int, edit: HeadEdit) -> Tensor:
            with self.bridge.hooks(fwd_hooks=[(f"blocks.{layer}.attn.hook_z", lambda outputs, hook: edit(outputs))]):
                return self.bridge(ids, logits_to_keep=1, use_cache=False)[:, -1]

        return logits

    def _last_states(self, ids: Tensor, layer: int, edit: Callable[[Tensor], None]) -> Tensor:
        name = _hook_name(self.n_layers - 1)
        with self.bridge.hooks(fwd_hooks=[(_hook_name(layer), lambda hidden, hook: edit(hidden))]):
            _, cache = self.bridge.run_with_cache(
                ids, names_filter=[name], stop_at_layer=self.n_layers, use_cache=False
            )
        return cache[name]

    def _generate(self, ids: Tensor, cell: Cell) -> TokenRows:
        decoding = GenerationTracker(ids, self.stop)

        def edit(layer: int, hidden: Tensor, hook: HookPoint) -> None:
            decoding.apply(cell, layer, hidden)

        with self.bridge.hooks(fwd_hooks=[(_hook_name(layer), partial(edit, layer)) for layer in cell.edits]):
            # The bridge's own `generate` would unembed every prompt token.
            self.bridge.hf_generate(ids, stop_at_eos=False, **decoding.options())
        return decoding.answers
