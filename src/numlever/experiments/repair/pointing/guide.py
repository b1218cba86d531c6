"""The guide: a small network that says where an answer starts, and which columns a carry head should look past.

It sees the embeddings of one column's two digits at a time, and learns from the lengths of training answers alone.
It has a hidden state for each column, which the column either sets, clears or passes on; nothing says which does which.
What it learns is a carry-lookahead table, so the carries and the answer's length are worked out outside the model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, gelu, nll_loss, pad

from numlever.engine import StopRule
from numlever.engine.gradients import frozen
from numlever.engine.network import Network
from numlever.experiments.repair.pointing.aims import digit_places
from numlever.methods.rng import stream
from numlever.methods.training import linear_decay, train
from numlever.model import Model
from numlever.runs import Arrays, digest
from numlever.tasks import Prompt

VERSION = 1  # Raise it whenever a change here could change a stored unit.
NAMES = ("guide_read", "guide_in", "guide_bias", "guide_out")
WIDTH = 8  # A digit's embedding is projected to so many dimensions.
HIDDEN = 64
STEPS = 800
GUIDE_ROWS_PER_STEP = 512
RATE = 2e-2
FINAL_RATE_SHARE = 0.1
PENALTY = 3e-3  # Without this penalty on the scores, "never passes" sets in before there is a state worth passing.
SHARP = 100  # In use, scores are multiplied by this to make each choice firm, as chances would fade along a chain.
Weights = Mapping[str, Tensor]


def digits_seen(prompts: Sequence[Prompt], hf: Any) -> tuple[Tensor, Tensor]:
    """Returns the embeddings of the different digits, and each operand digit's index (rows, columns, 2) among them.

    The first embedding is all zeros, and stands for a column in which an operand has no digit.
    """
    places = digit_places(prompts)
    padded_length = max(map(len, prompts)) + 1
    ids = torch.tensor([prompt.ids + (-1,) * (padded_length - len(prompt)) for prompt in prompts])
    digit_ids = ids.gather(1, places.flatten(1) % padded_length).view_as(places)
    tokens, digit_indices = digit_ids.unique(return_inverse=True)
    with torch.no_grad():
        embeddings = hf.get_input_embeddings()(tokens[1:].to(Network(hf).device)).float().cpu()
    return pad(embeddings, (0, 0, 1, 0)), digit_indices


def scores_of(weights: Weights, embeddings: Tensor) -> Tensor:
    """Returns the network's five scores for every pair of embeddings, as (a's digits, b's digits, 5).

    Three are logits for setting, passing on and clearing the state. The other two are logits for the answer having a
    digit in this column, if the incoming state is clear and if it is set.
    """
    a, b = (embeddings @ weights["guide_read"] @ half for half in weights["guide_in"].chunk(2))
    return gelu(a[:, None] + b + weights["guide_bias"]) @ weights["guide_out"]


def guidance(scores: Tensor, digit_indices: Tensor) -> tuple[Tensor, Tensor]:
    """Returns, for each row and column, the chance that the answer starts there, and that it passes the state on."""
    chances = torch.cat([scores[..., :3].softmax(dim=-1)[..., :2], scores[..., 3:].sigmoid()], dim=-1).flatten(0, 1)
    pair_indices = digit_indices[..., 0] * len(scores) + digit_indices[..., 1]
    sets, passes, writes_if_clear, writes_if_set = embedding(pair_indices, chances).unbind(-1)
    state = sets[:, -1]  # The state begins as an empty column sets it.
    states = []
    for column in range(digit_indices.shape[1]):
        states.append(state)
        state = sets[:, column] + passes[:, column] * state
    writes = torch.lerp(writes_if_clear, writes_if_set, torch.stack(states, dim=1))
    # An answer reaches at most one column past the operands.
    in_reach = pad((digit_indices > 0).any(dim=-1), (1, -1), value=True)
    writes = pad((writes * in_reach)[:, 1:], (1, 0), value=1.0)
    silent_above = pad((1 - writes).flip(1).cumprod(dim=1), (1, -1), value=1.0).flip(1)
    return writes * silent_above, passes


def guided(arrays: Arrays, prompts: Sequence[Prompt], hf: Any) -> tuple[Tensor, Tensor]:
    """Returns the column in which each answer starts, and a mask (rows, columns) of those that are looked past."""
    embeddings, digit_indices = digits_seen(prompts, hf)
    scores = scores_of({name: torch.tensor(arrays[name]) for name in NAMES}, embeddings)
    starts, passes = guidance(SHARP * scores, digit_indices)
    return starts.argmax(dim=1), passes > 0.5


@dataclass(frozen=True)
class TrainGuide:
    """A job that fits a guide. No prompt goes through the model's blocks."""

    prompts: Sequence[Prompt]
    seed: int

    def key(self, context: str) -> str:
        rows = [(prompt.ids, len(prompt.answer_ids)) for prompt in self.prompts]
        return digest("guide", VERSION, context, rows, self.seed)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        with frozen(model):
            embeddings, digit_indices = digits_seen(self.prompts, model.hf)
            true_starts = torch.tensor([len(prompt.answer_ids) - 1 for prompt in self.prompts])
            whitening = torch.linalg.pinv(embeddings[1:])  # The digits' embeddings are nearly parallel.
            whitened = embeddings @ whitening
            rng = stream("guide", self.seed)
            weights = _initial_weights(whitening.shape[1], rng)
            batches = torch.from_numpy(rng.integers(len(digit_indices), size=(STEPS, GUIDE_ROWS_PER_STEP)))

            def backward(step: int) -> None:
                rows = batches[step]
                scores = scores_of(weights, whitened)
                starts, _ = guidance(scores, digit_indices[rows])
                loss = nll_loss((starts + 1e-6).log(), true_starts[rows]) + PENALTY * scores.square().mean()
                loss.backward()

            train(torch.optim.AdamW(weights.values()), backward, linear_decay(RATE, FINAL_RATE_SHARE, STEPS))
            weights["guide_read"] = whitening @ weights["guide_read"]
        return {name: weight.detach().numpy() for name, weight in weights.items()}


def _initial_weights(n_digits: int, rng: np.random.Generator) -> dict[str, Tensor]:
    shapes = [(n_digits, WIDTH), (2 * WIDTH, HIDDEN), (HIDDEN,), (HIDDEN, 5)]
    return {
        name: torch.tensor(rng.normal(0, shape[0] ** -0.5, shape)).float().requires_grad_()
        for name, shape in zip(NAMES, shapes, strict=True)
    }
