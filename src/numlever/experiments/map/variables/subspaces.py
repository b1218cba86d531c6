"""Finds subspaces for interchange interventions: the span of the class means, and one that is learnt."""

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
from numlever.methods.training import linear_decay, train
from numlever.model import Model
from numlever.runs import Arrays, digest
from numlever.tasks import Prompt

VERSION = 1  # Raise it whenever a change here could change a stored unit.
ROWS_TOGETHER = 64  # At most so many prompts are recorded in one pass.
RATE = 0.3  # Adam's first learning rate is this share of a typical entry of a unit vector.
UNSCORED = -100


class RowToken(NamedTuple):
    """One token of one training prompt."""

    row: int
    token: int


class Swap(NamedTuple):
    """An interchange intervention to learn from: within a subspace, the base gets the donor's (source's) activation.

    `wanted` holds the tokens of the counterfactual answer, up to the first that differs from the base's answer.
    """

    subspace: int
    base: RowToken
    donor: RowToken
    wanted: tuple[int, ...]


@dataclass(frozen=True)
class ActivationCache:
    """The activations of the training prompts. A process records them once, for all the jobs that share this cache.

    `prompts` and `starts` are keyed by row. A prompt's start is the first of its tokens that is ever edited.
    """

    prompts: dict[int, Prompt]
    sites: tuple[Site, ...]
    starts: dict[int, int]
    _recorded: dict[int, tuple[Recording, int]] = field(default_factory=dict)

    @property
    def chunks(self) -> list[list[int]]:
        """The groups of rows that are recorded together, each of one length. A batch stays within one group."""

        def length(row: int) -> int:
            return len(self.prompts[row])

        chunks = []
        for _, group in groupby(sorted(self.prompts, key=length), key=length):
            rows = list(group)
            n_chunks = -(-len(rows) // ROWS_TOGETHER)
            chunks += [chunk.tolist() for chunk in np.array_split(rows, n_chunks)]
        return chunks

    @property
    def digest(self) -> str:
        rows = [(row, prompt.ids, prompt.answer_ids, self.starts[row]) for row, prompt in self.prompts.items()]
        return digest(VERSION, rows)

    def recorded(self, model: Model, row: int) -> tuple[Recording, int]:
        """Returns the recording that holds a row, and the row's index in it."""
        if row not in self._recorded:
            chunk = next(chunk for chunk in self.chunks if row in chunk)
            prompts = [self.prompts[member] for member in chunk]
            start = min(self.starts[member] for member in chunk)
            recording = Recording(model, prompts, self.sites, start)
            self._recorded.update({member: (recording, index) for index, member in enumerate(chunk)})
        return self._recorded[row]

    def activations(self, model: Model, site: Site, spots: Sequence[RowToken]) -> Tensor:
        """Returns the clean run's activations (spots, width) at a site."""
        activations = []
        for row, token in spots:
            recording, index = self.recorded(model, row)
            activations.append(recording.activation(site, index, token))
        return torch.stack(activations).float()


@dataclass(frozen=True)
class ClassMeans:
    """A job that gives, for each site, the mean activation of each class (classes, width)."""

    activation_cache: ActivationCache
    sites: Sequence[Site]
    classes: list[list[RowToken]]

    def key(self, context: str) -> str:
        return digest("class means", context, self.activation_cache.digest, list(map(str, self.sites)), self.classes)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        means = {
            str(site): torch.stack(
                [self.activation_cache.activations(model, site, spots).mean(0) for spots in self.classes]
            )
            for site in self.sites
        }
        return {site: class_means.cpu().numpy() for site, class_means in means.items()}


@dataclass(frozen=True)
class Learning:
    """A job that learns subspaces by distributed alignment search (Geiger et al., arXiv 2303.02536).

    It starts from the matrices `first` (subspaces, width, rank), and gives orthonormal `bases` of that shape.
    The base prompts of one batch must lie in one chunk of the cache, and be edited at the same token.
    """

    activation_cache: ActivationCache
    site: Site
    first: np.ndarray
    batches: list[list[Swap]]

    def key(self, context: str) -> str:
        return digest("subspace", context, self.activation_cache.digest, str(self.site), self.first, self.batches)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        weight = torch.tensor(self.first, device=model.network.device, requires_grad=True)

        def backward_on_rows(batch: list[Swap], rows: np.ndarray) -> None:
            swaps = [batch[row] for row in rows]
            share = sum(len(swap.wanted) for swap in swaps) / sum(len(swap.wanted) for swap in batch)
            loss = share * self.loss(model, torch.linalg.qr(weight).Q, swaps)
            loss.backward()

        def backward(step: int) -> None:
            batch = self.batches[step]
            model.halving([np.arange(len(batch))], partial(backward_on_rows, batch))

        schedule = linear_decay(RATE / weight.shape[1] ** 0.5, 0, len(self.batches))
        with frozen(model):
            train(torch.optim.Adam([weight]), backward, schedule)
        if not weight.isfinite().all():
            message = f"Learning a subspace at site {self.site} gave NaN or infinity."
            if model.hf.dtype == torch.float16:
                message += " Gradients can overflow in float16: use --dtype float32 or bfloat16."
            raise NumleverError(message)
        return {"bases": torch.linalg.qr(weight.detach()).Q.cpu().numpy()}

    def loss(self, model: Model, bases: Tensor, batch: list[Swap]) -> Tensor:
        """Returns the mean cross-entropy of the counterfactual tokens under a batch's interventions."""
        row, token = batch[0].base
        edit = Add(self.site, self._shifts(model, bases, batch), at=f"token[{token}]")
        wanted = [torch.tensor(swap.wanted) for swap in batch]
        targets = pad_sequence(wanted, batch_first=True, padding_value=UNSCORED)
        first_scored = max(token, len(self.activation_cache.prompts[row]) - 1)
        scored_tokens = range(first_scored, first_scored + targets.shape[1])
        recording, _ = self.activation_cache.recorded(model, row)
        indices = [self.activation_cache.recorded(model, swap.base.row)[1] for swap in batch]
        replay = recording.replay(indices, self.site, token, scored_tokens)
        logits = replay.logits((edit,)).float()
        return cross_entropy(logits.flatten(0, 1), targets.flatten().to(logits.device), ignore_index=UNSCORED)

    def _shifts(self, model: Model, bases: Tensor, batch: list[Swap]) -> Tensor:
        """Returns, for each swap, the donor's activation less the base's, projected onto the swap's subspace."""
        donor_activations = self.activation_cache.activations(model, self.site, [swap.donor for swap in batch])
        base_activations = self.activation_cache.activations(model, self.site, [swap.base for swap in batch])
        differences = (donor_activations - base_activations).to(bases)
        subspaces = bases[[swap.subspace for swap in batch]]
        projected = subspaces @ (differences[:, None] @ subspaces).mT
        return projected.view(-1, *model.parts.shape(self.site))


def span_of(means: Sequence[np.ndarray]) -> np.ndarray:
    """Returns an orthonormal basis (width, classes - 1) for the class means, with the widest direction first.

    `means` has one array (classes, width) for each column of the problems.
    """
    centred = np.vstack([column_means - column_means.mean(axis=0) for column_means in means])
    _, singular_values, directions = np.linalg.svd(centred, full_matrices=False)
    n_classes = max(map(len, means))
    return directions[singular_values > 1e-5 * singular_values[0]][: n_classes - 1].T


def widened(span: np.ndarray, rank: int, rng: np.random.Generator) -> np.ndarray:
    """Returns an orthonormal basis of this rank: the span cut down, or filled up with random directions."""
    noise = rng.standard_normal((len(span), rank)).astype(np.float32)
    return np.linalg.qr(np.hstack([span, noise])[:, :rank]).Q
