"""What every peer computes, and the parts of that which do not depend on a library.

Rows are used as tokenised. They have one length, but for `Solutions`. Layer k is the output of block k,
before the final norm. A position may be negative, counting from the prompt's end. Decoding is a plain
argmax, and a batch stops as soon as all its rows are done.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from tokenizers import Tokenizer, models
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    PreTrainedModel,
    PreTrainedTokenizerBase,
    PreTrainedTokenizerFast,
    StoppingCriteria,
    StoppingCriteriaList,
)

from bench.timing import timed

TokenRows = list[list[int]]
"""Each row's generated tokens, up to and including the first at which it is done, or `max_tokens` of them."""

MaybeTokenizer = PreTrainedTokenizerBase | None
"""A model with random weights may have no tokenizer."""

Rows = Tensor | slice
ALL_ROWS = slice(None)
HeadEdit = Callable[[Tensor], Tensor]
"""Gives what a layer's output projection gets in place of its heads' outputs, `[rows, tokens, ...]`."""


class PeerStopRule(Protocol):
    """The stop rule that all competitors share."""

    @property
    def max_tokens(self) -> int:
        """The most tokens that a row may generate."""

    def done(self, tokens: Sequence[int]) -> bool:
        """Whether a row's generated tokens end its answer."""


@dataclass(frozen=True)
class Solutions:
    """Texts with their answers, padded on the right, where a causal model needs no mask.

    Attributes:
        ids: The tokens `[rows, tokens]` of each text and of its answer but the last.
        places: The tokens `[rows, numbers]` that are patched.
        rows: The row of each answer token.
        predicting: The position that predicts each answer token.
        targets: The answer tokens.
    """

    ids: Tensor
    places: Tensor
    rows: Tensor
    predicting: Tensor
    targets: Tensor

    @classmethod
    def of(
        cls, texts: list[tuple[int, ...]], answers: list[list[int]], places: list[list[int]], device: torch.device
    ) -> "Solutions":
        fed = [torch.tensor([*text, *answer[:-1]]) for text, answer in zip(texts, answers, strict=True)]
        scored = [
            (row, len(texts[row]) - 1 + step, token)
            for row, answer in enumerate(answers)
            for step, token in enumerate(answer)
        ]
        ids = pad_sequence(fed, batch_first=True).to(device)
        return cls(ids, torch.tensor(places, device=device), *torch.tensor(scored, device=device).T)


class Peer(Protocol):
    """One competitor. It runs each cell as one batch, without gradients."""

    cell_seconds: list[float]
    """The time of each cell of the last sweep, without the work that its cells share."""

    def __init__(self, hf_model: PreTrainedModel, tokenizer: MaybeTokenizer, stop: PeerStopRule) -> None:
        """Takes a loaded model in eval mode, of any dtype and on any device, and leaves it untouched."""

    def capture(self, ids: Tensor, positions: list[int]) -> Tensor:
        """Returns the states of `ids[rows, tokens]` as `[rows, layers, positions, d]`."""

    def patch(self, ids: Tensor, donor_ids: Tensor, cells: list[tuple[int, int]]) -> list[TokenRows]:
        """For each (layer, prompt position), replaces that activation by the donor's and generates."""

    def steer(self, ids: Tensor, cells: list[dict[int, Tensor]]) -> list[TokenRows]:
        """For each cell, adds each layer's vector at the last prompt token and every generated one."""

    def oracle(self, ids: Tensor, targets: list[list[int]], strengths: list[float]) -> list[TokenRows]:
        """For each strength, adds that multiple of an unembedding row to the last block's output.

        Step s adds the unembedding row for `targets[row][s]`, and nothing once those run out. Step 0 is the
        last prompt token.
        """

    def heads(self, ids: Tensor, donor_ids: Tensor, cells: list[tuple[int, int]]) -> list[Tensor]:
        """For each (layer, head), patches in the donor's output at the last token, and returns the logits there."""

    def solutions(self, solutions: Solutions, cells: list[tuple[int, int]]) -> list[Tensor]:
        """For each (layer, number), patches in the activation of the row before, and returns each answer's
        log-probability.
        """


def spare_tokenizer(tokenizer: MaybeTokenizer) -> PreTrainedTokenizerBase:
    """Returns a copy or a stand-in for libraries that need a tokenizer to reconfigure even when given ids."""
    if tokenizer is not None:
        return deepcopy(tokenizer)
    one_word = Tokenizer(models.WordLevel({"<eos>": 0}, unk_token="<eos>"))
    return PreTrainedTokenizerFast(tokenizer_object=one_word, bos_token="<eos>", eos_token="<eos>")


@dataclass(frozen=True)
class Cell:
    """One generation's intervention.

    Attributes:
        edits: By layer, a function `(hidden, step, rows)` that changes the block's output in place.
            `rows` selects the prompts that `hidden` still holds.
        start: The first prompt position that is edited, counted from the end.
        steps: How many generation steps are edited.
    """

    edits: dict[int, Callable[[Tensor, int, Rows], None]]
    start: int
    steps: int


def _replace(states: Tensor, position: int, hidden: Tensor, step: int, rows: Rows) -> None:
    hidden[:, position] = states[rows]


def overwrite(places: Tensor, values: Tensor, hidden: Tensor) -> None:
    """Replaces one token's activation in each row."""
    hidden[torch.arange(len(hidden), device=hidden.device), places] = values


def _add(vector: Tensor, hidden: Tensor, step: int, rows: Rows) -> None:
    hidden[:, -1].add_(vector)


def _push(directions: Tensor, strength: float, hidden: Tensor, step: int, rows: Rows) -> None:
    hidden[:, -1].add_(strength * directions[rows, step])


def _take_head(donor: Tensor, head: int, outputs: Tensor) -> Tensor:
    patched = outputs.clone()
    patched[:, -1].view_as(donor)[:, head] = donor[:, head]
    return patched


class PeerBase(ABC):
    """A `Peer` in terms of a few primitives, so that peers differ only in how they run the model."""

    def __init__(self, hf_model: PreTrainedModel, tokenizer: MaybeTokenizer, stop: PeerStopRule) -> None:
        self.stop = stop
        self.device = hf_model.device
        self.dtype = hf_model.dtype
        self.n_layers: int = hf_model.config.num_hidden_layers
        self.n_heads: int = hf_model.config.num_attention_heads
        self.unembedding: Tensor = hf_model.get_output_embeddings().weight
        self.unembed = nn.Sequential(hf_model.base_model.norm, hf_model.get_output_embeddings())

    @abstractmethod
    def _states(self, ids: Tensor, positions: list[int]) -> list[Tensor]:
        """Returns `[rows, positions, d]` for each layer. No position is negative."""

    @abstractmethod
    def _sweep(self, ids: Tensor, cells: list[Cell]) -> list[TokenRows]:
        """Generates once for each cell."""

    @abstractmethod
    def _head_outputs(self, ids: Tensor) -> list[Tensor]:
        """Returns the input of each layer's output projection at the last token."""

    @abstractmethod
    def _patcher(self, ids: Tensor) -> Callable[[int, HeadEdit], Tensor]:
        """Returns a function that gives the last token's logits under an edit of one layer's heads."""

    @abstractmethod
    def _last_states(self, ids: Tensor, layer: int, edit: Callable[[Tensor], None]) -> Tensor:
        """Returns the last block's output, after `edit` has changed one block's output in place."""

    def _scorer(self, solutions: Solutions) -> Callable[[int, Tensor, Tensor], Tensor]:
        """Returns a function that gives the last states that predict the answers, from a layer, places and values."""

        def last_states(layer: int, places: Tensor, values: Tensor) -> Tensor:
            states = self._last_states(solutions.ids, layer, partial(overwrite, places, values))
            return states[solutions.rows, solutions.predicting]

        return last_states

    @torch.inference_mode()
    def solutions(self, solutions: Solutions, cells: list[tuple[int, int]]) -> list[Tensor]:
        positions, columns = solutions.places.unique(return_inverse=True)
        rows = torch.arange(len(columns), device=self.device)[:, None]
        donors = self.capture(solutions.ids, positions.tolist())[rows, :, columns].roll(1, 0)
        last_states = self._scorer(solutions)

        def score(cell: tuple[int, int]) -> Tensor:
            layer, number = cell
            logits = self.unembed(last_states(layer, solutions.places[:, number], donors[:, number, layer])).float()
            by_token = logits.log_softmax(dim=-1).gather(1, solutions.targets[:, None])[:, 0]
            return by_token.new_zeros(len(rows)).index_add_(0, solutions.rows, by_token)

        return self._run_cells(cells, score)

    @torch.inference_mode()
    def heads(self, ids: Tensor, donor_ids: Tensor, cells: list[tuple[int, int]]) -> list[Tensor]:
        donor = [outputs.reshape(len(ids), self.n_heads, -1) for outputs in self._head_outputs(donor_ids)]
        logits_under = self._patcher(ids)

        def patch_head(cell: tuple[int, int]) -> Tensor:
            layer, head = cell
            return logits_under(layer, partial(_take_head, donor[layer], head))

        return self._run_cells(cells, patch_head)

    def _run_cells(self, cells: list[Any], generate: Callable[[Any], Any]) -> list[Any]:
        """Returns the outcome of each cell, and keeps their times in `cell_seconds`."""
        runs = [timed(generate, cell) for cell in cells]
        self.cell_seconds = [seconds for seconds, _ in runs]
        return [answers for _, answers in runs]

    @torch.inference_mode()
    def capture(self, ids: Tensor, positions: list[int]) -> Tensor:
        positions = [range(ids.shape[1])[position] for position in positions]
        # Attention is causal, so later tokens cannot change the states asked for.
        needed = ids[:, : max(positions) + 1].to(self.device)
        return torch.stack(self._states(needed, positions), dim=1)

    @torch.inference_mode()
    def patch(self, ids: Tensor, donor_ids: Tensor, cells: list[tuple[int, int]]) -> list[TokenRows]:
        if not cells:
            return []
        positions = sorted({position for _, position in cells})
        donor = self.capture(donor_ids, positions).expand(len(ids), -1, -1, -1)
        sweep = []
        for layer, position in cells:
            # Counted from the end, a position also holds for a run that starts inside the prompt.
            start = range(-ids.shape[1], 0)[position]
            edit = partial(_replace, donor[:, layer, positions.index(position)], start)
            sweep.append(Cell({layer: edit}, start, steps=1))
        return self._sweep(ids.to(self.device), sweep)

    @torch.inference_mode()
    def steer(self, ids: Tensor, cells: list[dict[int, Tensor]]) -> list[TokenRows]:
        sweep = []
        for cell in cells:
            edits = {layer: partial(_add, vector.to(self.device, self.dtype)) for layer, vector in cell.items()}
            sweep.append(Cell(edits, start=-1, steps=self.stop.max_tokens))
        return self._sweep(ids.to(self.device), sweep)

    @torch.inference_mode()
    def oracle(self, ids: Tensor, targets: list[list[int]], strengths: list[float]) -> list[TokenRows]:
        steps = max(map(len, targets))
        padded = [[*row, *[-1] * (steps - len(row))] for row in targets]
        tokens = torch.tensor(padded, dtype=torch.long, device=self.device)
        directions = self.unembedding[tokens] * (tokens >= 0).unsqueeze(-1)
        last = self.n_layers - 1
        sweep = [Cell({last: partial(_push, directions, strength)}, -1, steps) for strength in strengths]
        return self._sweep(ids.to(self.device), sweep)


class GenerationTracker(StoppingCriteria):
    """Follows one call of `generate`: counts its steps, collects the answers and ends it."""

    def __init__(self, ids: Tensor, stop: PeerStopRule) -> None:
        self.ids = ids
        self.stop = stop
        self.step = 0
        self.answers: TokenRows = [[] for _ in range(len(ids))]
        self.finished = [False] * len(ids)

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Tensor:
        self.step += 1
        for row, token in enumerate(input_ids[:, -1].tolist()):
            if not self.finished[row]:
                self.answers[row].append(token)
                self.finished[row] = self.stop.done(self.answers[row])
        return torch.tensor(self.finished, device=input_ids.device)

    def options(self) -> dict[str, Any]:
        """Returns arguments for transformers' `generate` that override a checkpoint's own decoding defaults."""
        return {
            "attention_mask": torch.ones_like(self.ids),
            "max_new_tokens": self.stop.max_tokens,
            "stopping_criteria": StoppingCriteriaList([self]),
            "do_sample": False,
            "repetition_penalty": 1.0,
            "eos_token_id": None,
            "use_cache": True,
        }

    def apply(self, cell: Cell, layer: int, hidden: Tensor) -> None:
        """Makes the cell's edit to a block's output, if this step has one."""
        if self.step < cell.steps:
            cell.edits[layer](hidden, self.step, ALL_ROWS)
