"""Fits what the pointed heads pass on, through the layers above them and at the answer's steps alone."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from numlever.engine import StopRule
from numlever.engine.gradients import frozen
from numlever.engine.replay import Replay
from numlever.engine.sites import Site, Visit
from numlever.experiments.repair.pointing.aims import Aims
from numlever.experiments.repair.pointing.edits import HeadsByLayer, pointing
from numlever.experiments.repair.training_data import TrainingData
from numlever.methods.rng import stream
from numlever.methods.training import add_gradients, checkpoint_of, restore_optimizer, train, warm_up_and_decay
from numlever.model import Model
from numlever.runs import Arrays, digest
from numlever.tasks import Prompt

VERSION = 2  # Raise it whenever a change here, or in a design, could change a stored unit.
POINTER_BATCH = 32
ROUNDS = 4  # Each batch serves so many steps, since most of its cost lies in the layers below the heads.
STEPS_IN_A_UNIT = 12 * ROUNDS
WARM_UP = 5
MAX_GRADIENT_NORM = 1.0
IGNORED = -100


class Design(Protocol):
    """What tells one kind of pointer from another while it is fitted."""

    @property
    def heads(self) -> HeadsByLayer: ...

    @property
    def rates(self) -> Mapping[str, float]:
        """Adam's learning rate for each parameter."""

    @property
    def mixing(self) -> float:
        """The share of steps at which the residual stream below the heads is mixed with another problem's."""

    @property
    def constants(self) -> Arrays:
        """The arrays that it uses and the fit does not change."""

    def aims(self, prompts: Sequence[Prompt], hf: Any) -> Aims:
        """Returns where the heads look while the true answers are teacher-forced."""

    def tensors(self, parameters: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Returns the tensors that `pointing` takes, for these parameters."""


class PointerFit(NamedTuple):
    """The tensors that `pointing` takes, and the loss by the number of problems seen."""

    tensors: Arrays
    losses: dict[int, float]


def fit(label: str, training: TrainingData, design: Design, first: Arrays, steps: int, hardness: float) -> PointerFit:
    """Fits a pointer from the parameters `first`, on fresh problems with that share of hard columns."""
    state = first
    losses = {}
    with training.work.track(label, steps) as advance:
        for first_step in range(0, steps, STEPS_IN_A_UNIT):
            unit_steps = range(first_step, min(first_step + STEPS_IN_A_UNIT, steps))
            n_batches = -(-len(unit_steps) // ROUNDS)
            batches = [training_batch(training, step, hardness) for step in unit_steps[:n_batches]]
            paces = [warm_up_and_decay(step, steps, WARM_UP) for step in unit_steps]
            state = training.work.get(PointerChunk(design, state, batches, paces, first_step))
            losses[POINTER_BATCH * unit_steps.stop] = float(state.pop("losses").mean())
            advance(len(unit_steps))
    tensors = design.tensors({name: torch.tensor(state[name]) for name in first})
    return PointerFit({name: tensor.numpy() for name, tensor in tensors.items()}, losses)


def training_batch(training: TrainingData, step: int, hardness: float) -> list[Prompt]:
    """Returns prompts of one length, whose answers end with their closing token."""
    pattern = random.Random(f"{training.seed} pointer {step}").choice(training.train)
    alike = [problem for problem in training.train if len(str(problem)) == len(str(pattern))]
    prompts = training.data.of(replace(training, like=alike).batch(POINTER_BATCH, f"pointer {step}", hardness)).prompts
    lengths = [len(prompt) for prompt in prompts]
    usual_length = max(lengths, key=lengths.count)  # Worked examples may differ in length.
    return [
        replace(prompt, answer_ids=(*prompt.answer_ids, training.closing))
        for prompt in prompts
        if len(prompt) == usual_length
    ]


class _PreparedBatch(NamedTuple):
    replay: Replay
    aims: Aims
    targets: Tensor  # (rows, steps)


@dataclass(frozen=True)
class PointerChunk:
    """Some steps of a fit, which take the `batches` in turn.

    What lies below the heads or before the answer is computed once for each batch. `state` holds the
    parameters and the optimizer's state, and `paces` each step's share of the learning rate.
    """

    design: Design
    state: Arrays
    batches: Sequence[Sequence[Prompt]]
    paces: Sequence[float]
    first_step: int

    def key(self, context: str) -> str:
        design = self.design
        about = type(design).__name__, sorted(design.heads.items()), sorted(design.rates.items()), design.mixing
        rows = [[(prompt.ids, prompt.answer_ids) for prompt in batch] for batch in self.batches]
        schedule = list(self.paces), self.first_step
        return digest("pointer", VERSION, context, *about, design.constants, self.state, rows, *schedule)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        with frozen(model):
            names = [name for name in sorted(self.state) if "." not in name]
            device = model.network.device
            parameters = {name: torch.tensor(self.state[name], device=device, requires_grad=True) for name in names}
            optimizer = torch.optim.Adam([{"params": [tensor]} for tensor in parameters.values()], betas=(0.9, 0.98))
            restore_optimizer(optimizer, names, self.state)
            prepared: dict[tuple[int, ...], _PreparedBatch] = {}
            losses = train(
                optimizer,
                lambda step: self._accumulate_gradients(model, parameters, step, prepared),
                self.paces,
                group_rates=[self.design.rates[name] for name in names],
                max_gradient_norm=MAX_GRADIENT_NORM,
            )
        return checkpoint_of(optimizer, parameters) | {"losses": np.array(losses)}

    def _accumulate_gradients(
        self, model: Model, parameters: dict[str, Tensor], step: int, prepared: dict[tuple[int, ...], _PreparedBatch]
    ) -> float:
        """Adds one step's gradients to the parameters, and returns its loss."""
        batch_number = step % len(self.batches)
        batch = self.batches[batch_number]
        n_tokens = sum(len(prompt.answer_ids) for prompt in batch)
        losses = []

        def run(rows: np.ndarray) -> None:
            key = batch_number, int(rows[0]), len(rows)
            part = prepared.pop(key, None) or self._prepare(model, [batch[row] for row in rows])
            edits = pointing(self.design.heads, self.design.tensors(parameters), part.aims)
            logits = part.replay.logits(edits, self._mixer(step)).flatten(0, 1).float()
            loss = cross_entropy(logits, part.targets.flatten().to(logits.device), reduction="sum") / n_tokens
            add_gradients(parameters.values(), torch.autograd.grad(loss, list(parameters.values())))
            prepared[key] = part
            losses.append(loss.item())

        model.halving([np.arange(len(batch))], run)
        return sum(losses)

    def _prepare(self, model: Model, prompts: list[Prompt]) -> _PreparedBatch:
        aims = self.design.aims(prompts, model.hf)
        n_steps = max(len(prompt.answer_ids) for prompt in prompts)
        targets = torch.tensor([[*p.answer_ids, *[IGNORED] * (n_steps - len(p.answer_ids))] for p in prompts])
        # Where the aims take an answer for shorter than it is, they point at the wrong columns after its first step.
        is_misaimed = (~aims.is_over).sum(dim=1) != (targets != IGNORED).sum(dim=1)
        targets[is_misaimed, 1:] = IGNORED
        return _PreparedBatch(Replay(model, prompts, min(self.design.heads)), aims, targets)

    def _mixer(self, step: int) -> Visit | None:
        """Returns the visit that blends another row into the residual stream below the heads.

        On long numbers the lower layers bring in digits of the wrong columns. Short training problems do not show
        that, so the fit would otherwise come to rely on those layers.
        """
        if not self.design.mixing:
            return None
        rng = stream("pointer mixing", self.first_step + step)

        def mix(site: Site, hidden: Tensor) -> Tensor:
            if site != Site(min(self.design.heads) - 1):
                return hidden
            shape = (*hidden.shape[:2], 1)
            weights = rng.random(shape) * (rng.random(shape) < self.design.mixing)
            return torch.lerp(hidden, hidden.roll(1, dims=0), torch.from_numpy(weights).to(hidden))

        return mix
