"""The guide: a small network that says where an answer starts, and which columns a carry head should look past.

It sees the embeddings of one column's two digits at a time, and learns from the lengths of training answers alone.
It has a hidden state for each column, which the column either sets, clears or passes on; nothing says which does which.
What it learns is a carry-lookahead table, so the carries and the answer's length are worked out outside the model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding, gelu, nll_loss, pad

from numlever.engine import StopRule
from numlever.engine.gradients import frozen
from numlever.engine.network import Network
from numlever.experiments.repair.pointing.aims import digit_places
from numlever.methods.rng import stream
from numlever.model import Model
from numlever.runs import Arrays, digest
from numlever.tasks import Prompt

VERSION = 1  # raise it whenever a change here could change a stored unit
NAMES = ("guide_read", "guide_in", "guide_bias", "guide_out")
WIDTH, HIDDEN = 8, 64
STEPS, BATCH, RATE = 800, 512, 2e-2
PENALTY = 3e-3  # on the scores: without it, "never passes" sets in before there is a state worth passing
SHARP = 100  # in use, each column's choice is a firm one, since chances would fade along a long chain
Weights = Mapping[str, Tensor]


def digits_seen(prompts: Sequence[Prompt], hf: Any) -> tuple[Tensor, Tensor]:
    """The different embeddings, after a row of zeros for no digit, and which of them stands at each of the places."""
    places, longest = digit_places(prompts), max(map(len, prompts))
    ids = torch.tensor([prompt.ids + (-1,) * (longest + 1 - len(prompt)) for prompt in prompts])
    tokens, which = ids.gather(1, places.flatten(1) % (longest + 1)).view_as(places).unique(return_inverse=True)
    with torch.no_grad():
        found = hf.get_input_embeddings()(tokens[1:].to(Network(hf).device)).float().cpu()
    return pad(found, (0, 0, 1, 0)), which


def scores_of(weights: Weights, embeddings: Tensor) -> Tensor:
    """(a's digits, b's digits, 5): what the network gives for any two of the embeddings."""
    a, b = (embeddings @ weights["guide_read"] @ half for half in weights["guide_in"].chunk(2))
    return gelu(a[:, None] + b + weights["guide_bias"]) @ weights["guide_out"]


def guidance(scores: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
    """For each row and column, the chance that the answer starts there, and that the column passes the state on."""
    chances = torch.cat([scores[..., :3].softmax(dim=-1)[..., :2], scores[..., 3:].sigmoid()], dim=-1).flatten(0, 1)
    sets, passes, if_clear, if_set = embedding(which[..., 0] * len(scores) + which[..., 1], chances).unbind(-1)
    state, states = sets[:, -1], []  # it begins as an empty column sets it
    for column in range(which.shape[1]):
        states.append(state)
        state = sets[:, column] + passes[:, column] * state
    writes = torch.lerp(if_clear, if_set, torch.stack(states, dim=1))
    in_reach = pad((which > 0).any(dim=-1), (1, -1), value=True)  # at most one column past the operands
    writes = pad((writes * in_reach)[:, 1:], (1, 0), value=1.0)
    silent_above = pad((1 - writes).flip(1).cumprod(dim=1), (1, -1), value=1.0).flip(1)
    return writes * silent_above, passes


def guided(arrays: Arrays, prompts: Sequence[Prompt], hf: Any) -> tuple[Tensor, Tensor]:
    """The guide's choices: the column in which each answer starts, and those (rows, columns) that are looked past."""
    embeddings, which = digits_seen(prompts, hf)
    scores = scores_of({name: torch.tensor(arrays[name]) for name in NAMES}, embeddings)
    starts, passes = guidance(SHARP * scores, which)
    return starts.argmax(dim=1), passes > 0.5


@dataclass(frozen=True)
class TrainGuide:
    """Fits a guide. No prompt goes through the model's blocks."""

    prompts: Sequence[Prompt]
    seed: int

    def key(self, context: str) -> str:
        return digest("guide", VERSION, context, [(each.ids, len(each.answer_ids)) for each in self.prompts], self.seed)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        with frozen(model):
            embeddings, which = digits_seen(self.prompts, model.hf)
            starts = torch.tensor([len(prompt.answer_ids) - 1 for prompt in self.prompts])
            whitening, rng = torch.linalg.pinv(embeddings[1:]), stream("guide", self.seed)  # they are nearly parallel
            whitened, shapes = (
                embeddings @ whitening,
                [(len(whitening.T), WIDTH), (2 * WIDTH, HIDDEN), (HIDDEN,), (HIDDEN, 5)],
            )
            drawn = (torch.tensor(rng.normal(0, shape[0] ** -0.5, shape)).float() for shape in shapes)
            weights = {name: own.requires_grad_() for name, own in zip(NAMES, drawn, strict=True)}
            optimizer = torch.optim.AdamW(weights.values(), RATE)
            schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, STEPS)
            for rows in torch.from_numpy(rng.integers(len(which), size=(STEPS, BATCH))):
                optimizer.zero_grad()
                scores = scores_of(weights, whitened)
                loss = nll_loss((guidance(scores, which[rows])[0] + 1e-6).log(), starts[rows])
                (loss + PENALTY * scores.square().mean()).backward()
                optimizer.step()
                schedule.step()
            weights["guide_read"] = whitening @ weights["guide_read"]
        return {name: own.detach().numpy() for name, own in weights.items()}
