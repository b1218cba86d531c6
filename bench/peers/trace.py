"""nnsight, through `TransformersModel`."""

import warnings
from collections.abc import Callable
from copy import deepcopy

import nnsight
import torch
from torch import Tensor
from transformers import PreTrainedModel

from .contract import (
    ALL_ROWS,
    Cell,
    GenerationTracker,
    HeadEdit,
    MaybeTokenizer,
    PeerBase,
    PeerStopRule,
    TokenRows,
    spare_tokenizer,
)


class NnsightPeer(PeerBase):
    """One trace for each capture or cell, touching only the blocks and steps that it needs."""

    def __init__(self, hf_model: PreTrainedModel, tokenizer: MaybeTokenizer, stop: PeerStopRule) -> None:
        super().__init__(hf_model, tokenizer, stop)
        # nnsight instruments the modules. Without `device`, its pipeline may move them to a GPU.
        self.model = nnsight.TransformersModel(
            deepcopy(hf_model), task="text-generation", tokenizer=spare_tokenizer(tokenizer), device=self.device
        )
        self.blocks = list(self.model.model.layers)

    def _states(self, ids: Tensor, positions: list[int]) -> list[Tensor]:
        index = torch.tensor(positions, device=ids.device)
        with self.model.trace(ids, use_cache=False) as tracer:
            states = nnsight.save([block.output[:, index] for block in self.blocks])
            # Stopping here spares the final norm and the unembedding.
            tracer.stop()
        return states

    def _sweep(self, ids: Tensor, cells: list[Cell]) -> list[TokenRows]:
        with warnings.catch_warnings():
            # nnsight warns when generation ends before `tracer.iter` does, as the stop rule intends.
            warnings.filterwarnings("ignore", message=".*never reached")
            return self._run_cells(cells, lambda cell: self._generate(ids, cell))

    def _head_outputs(self, ids: Tensor) -> list[Tensor]:
        with self.model.trace(ids, use_cache=False) as tracer:
            head_outputs = nnsight.save([block.self_attn.o_proj.input[:, -1] for block in self.blocks])
            tracer.stop()
        return head_outputs

    def _patcher(self, ids: Tensor) -> Callable[[int, HeadEdit], Tensor]:
        def logits(layer: int, edit: HeadEdit) -> Tensor:
            projection = self.blocks[layer].self_attn.o_proj
            with self.model.trace(ids, logits_to_keep=1, use_cache=False):
                projection.input = edit(projection.input)
                last_logits = nnsight.save(self.model.lm_head.output[:, -1])
            return last_logits

        return logits

    def _last_states(self, ids: Tensor, layer: int, edit: Callable[[Tensor], None]) -> Tensor:
        with self.model.trace(ids, use_cache=False) as tracer:
            edit(self.blocks[layer].output)
            states = nnsight.save(self.blocks[-1].output)
            tracer.stop()
        return states

    def _generate(self, ids: Tensor, cell: Cell) -> TokenRows:
        decoding = GenerationTracker(ids, self.stop)
        # A trace must visit the blocks in the order in which they run.
        edits = [(self.blocks[layer], cell.edits[layer]) for layer in sorted(cell.edits)]
        with self.model.generate(ids, **decoding.options()) as tracer:
            for step in tracer.iter[: cell.steps]:
                for block, edit in edits:
                    edit(block.output, step, ALL_ROWS)
        return decoding.answers
