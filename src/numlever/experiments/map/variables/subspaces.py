"""Subspaces for interchange: the span of the class means, and one that is learnt through the frozen model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from numlever.engine import Add, StopRule
from numlever.engine.gradients import frozen
from numlever.engine.recording import Recording
from numlever.engine.sites import Site
from numlever.errors import NumleverError
from numlever.model import Model
from numlever.runs import Arrays, digest
from numlever.tasks import Prompt

VERSION = 1  # raise it whenever a change here could change a stored unit
ROWS_TOGETHER = 64
RATE = 0.3  # Adam's, as a share of an entry of a unit vector; it falls linearly to 0
UNSCORED = -100


class Spot(NamedTuple):
    row: int
    token: int


class Swap(NamedTuple):
    """An interchange to learn from. `wanted` are the tokens that should follow, up to the first that is new."""

    subspace: int
    base: Spot
    donor: Spot
    wanted: tuple[int, ...]


@dataclass(frozen=True)
class ActivationCache:
    """The training prompts. A process runs them once, for all the jobs that it is given with this tape."""

    prompts: dict[int, Prompt]  # by row
    sites: tuple[Site, ...]
    starts: dict[int, int]  # the first token of each that is edited
    _recorded: dict[int, tuple[Recording, int]] = field(default_factory=dict)

    @property
    def chunks(self) -> list[list[int]]:
        """The rows that are recorded together. A batch stays within one of these."""
        ordered = sorted(self.prompts, key=lambda row: len(self.prompts[row]))
        alike = (list(rows) for _, rows in groupby(ordered, key=lambda row: len(self.prompts[row])))
        return [part.tolist() for rows in alike for part in np.array_split(rows, -(-len(rows) // ROWS_TOGETHER))]

    @property
    def digest(self) -> str:
        return digest(VERSION, [(row, own.ids, own.answer_ids, self.starts[row]) for row, own in self.prompts.items()])

    def recorded(self, model: Model, row: int) -> tuple[Recording, int]:
        """The recording that has a row, and the row's place in it."""
        if row not in self._recorded:
            rows = next(chunk for chunk in self.chunks if row in chunk)
            own = Recording(model, [self.prompts[k] for k in rows], self.sites, min(self.starts[k] for k in rows))
            self._recorded.update({k: (own, place) for place, k in enumerate(rows)})
        return self._recorded[row]

    def activations(self, model: Model, site: Site, spots: Sequence[Spot]) -> Tensor:
        found = [(*self.recorded(model, row), token) for row, token in spots]
        return torch.stack([recording.activation(site, place, token) for recording, place, token in found]).float()


@dataclass(frozen=True)
class Means:
    """Gives, for each site, the mean activation of each class (classes, width)."""

    tape: ActivationCache
    sites: Sequence[Site]
    classes: list[list[Spot]]

    def key(self, context: str) -> str:
        return digest("class means", context, self.tape.digest, list(map(str, self.sites)), self.classes)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        means = {site: [self.tape.activations(model, site, own).mean(0) for own in self.classes] for site in self.sites}
        return {str(site): torch.stack(own).cpu().numpy() for site, own in means.items()}


@dataclass(frozen=True)
class Learning:
    """Distributed alignment search (Geiger et al., arXiv 2303.02536). Gives orthonormal `bases`.

    The swaps of a batch have their bases in one chunk of the tape, and at one token.
    """

    tape: ActivationCache
    site: Site
    first: np.ndarray  # (subspaces, width, rank)
    batches: list[list[Swap]]

    def key(self, context: str) -> str:
        return digest("subspace", context, self.tape.digest, str(self.site), self.first, self.batches)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        weight = torch.tensor(self.first, device=model.network.device, requires_grad=True)
        optimizer = torch.optim.Adam([weight], RATE / weight.shape[1] ** 0.5)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(self.batches))

        def run(batch: list[Swap], rows: np.ndarray) -> None:
            own = [batch[row] for row in rows]
            share = sum(len(swap.wanted) for swap in own) / sum(len(swap.wanted) for swap in batch)
            (share * self.loss(model, torch.linalg.qr(weight).Q, own)).backward()

        with frozen(model):
            for batch in self.batches:
                optimizer.zero_grad()
                model.halving([np.arange(len(batch))], partial(run, batch))
                optimizer.step()
                schedule.step()
        if not weight.isfinite().all():
            advice = " Gradients can overflow in float16: use --dtype float32 or bfloat16."
            is_float16 = model.hf.dtype == torch.float16
            raise NumleverError(f"Learning a subspace at site {self.site} gave NaN or infinity.{advice * is_float16}")
        return {"bases": torch.linalg.qr(weight.detach()).Q.cpu().numpy()}

    def loss(self, model: Model, bases: Tensor, batch: list[Swap]) -> Tensor:
        tape, site, (subspaces, own, donors, wanted) = self.tape, self.site, zip(*batch, strict=True)
        gap = (tape.activations(model, site, donors) - tape.activations(model, site, own)).to(bases)
        chosen, (row, token) = bases[list(subspaces)], own[0]
        shift = (chosen @ (gap[:, None] @ chosen).mT).view(-1, *model.parts.shape(site))
        targets = pad_sequence(list(map(torch.tensor, wanted)), batch_first=True, padding_value=UNSCORED)
        first, places = max(token, len(tape.prompts[row]) - 1), [tape.recorded(model, spot.row)[1] for spot in own]
        replay = tape.recorded(model, row)[0].replay(places, site, token, range(first, first + targets.shape[1]))
        logits = replay.logits((Add(site, shift, at=f"token[{token}]"),)).float()
        return cross_entropy(logits.flatten(0, 1), targets.flatten().to(logits.device), ignore_index=UNSCORED)


def span_of(means: Sequence[np.ndarray]) -> np.ndarray:
    """Orthonormal (width, classes - 1), the widest direction first, given the means (classes, width) of each column."""
    centred = np.vstack([own - own.mean(axis=0) for own in means])
    _, sizes, directions = np.linalg.svd(centred, full_matrices=False)
    return directions[sizes > 1e-5 * sizes[0]][: max(map(len, means)) - 1].T


def widened(span: np.ndarray, rank: int, rng: np.random.Generator) -> np.ndarray:
    """Cut down to that rank, or filled up with random directions."""
    noise = rng.standard_normal((len(span), rank)).astype(np.float32)
    return np.linalg.qr(np.hstack([span, noise])[:, :rank]).Q
