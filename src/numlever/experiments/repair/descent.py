"""Fits an edit of the residual stream by gradient descent through the frozen model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from numlever.engine import Add, Arm, StopRule
from numlever.engine.gradients import answer_loss, frozen
from numlever.experiments.repair.continuing import earlier_notes, fits_of, record_of_fit
from numlever.experiments.repair.optimizer import WhitenedSteps
from numlever.experiments.repair.repair import FitOptions, Fitted, Method, Repair, method_named
from numlever.experiments.repair.training_data import TrainingData
from numlever.methods.clean_run import origin
from numlever.methods.training import add_gradients, checkpoint_of, restore_optimizer, train, warm_up_and_decay
from numlever.model import Model
from numlever.runs import Arrays, digest
from numlever.tasks import OPERATIONS, Prompt

VERSION = 8  # Raise it whenever a change here could change a stored unit.
PROBLEMS_PER_STEP = 16
STEPS_IN_A_UNIT = 50
STEPS_IN_A_POINT = 20  # One point of the loss curve is the mean over so many steps.
EASY_STEPS = 300  # A fit begins with so many steps that have no hard problems.
CONTINUED_RATE = 0.5  # A fit that starts from a saved repair takes this share of the learning rate.
MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True, kw_only=True)
class Descent(Method):
    """A repair that adds one fitted vector at each of its layers.

    A method with other parameters overrides `initial_parameters`, `scales` and `edits`. Parameters are fitted in units
    of each layer's root-mean-square activation, so one learning rate serves every model.

    Attributes:
        at: The positions that are edited.
        depths: Its layers, as shares of the model's depth.
        rate: The highest learning rate.
        warm_up: The number of steps over which the learning rate rises.
        optimizer: Makes the optimizer from a list of parameters.
        hardness: The share of hard columns after the easy steps; see `TrainingData.batch`.
        siblings: The number of training problems in a row that share a first operand.
    """

    can_continue: bool = True
    at: str
    depths: tuple[float, ...]
    rate: float
    warm_up: int
    optimizer: Callable[..., torch.optim.Optimizer] = WhitenedSteps
    hardness: float = 0
    siblings: int = 1

    def initial_parameters(self, model: Model, n_layers: int, options: FitOptions, seed: int) -> Arrays:
        """Returns parameters that leave the model unchanged. The first axis of each runs over the layers."""
        return {"shift": np.zeros((n_layers, model.d_model), dtype=np.float32)}

    def scales(self, rms: np.ndarray) -> Arrays:
        """Returns the factor by which each parameter is multiplied, given the layers' root-mean-square activations."""
        return {"shift": rms[:, None]}

    def edits(self, layers: Sequence[int], tensors: Mapping[str, torch.Tensor]) -> Arm:
        return tuple(Add(layer, shift, at=self.at) for layer, shift in zip(layers, tensors["shift"], strict=True))

    def passes(self, options: FitOptions) -> float:
        share_of_tokens = 1 if self.at == "all" else 0.3
        backward_cost = (1 - min(self.depths)) * share_of_tokens
        return 1.2 * PROBLEMS_PER_STEP * (options.steps or self.steps) * (1 + backward_cost)

    def layers(self, training: TrainingData) -> tuple[int, ...]:
        """Returns the different layers that lie nearest to its depths."""
        return tuple(dict.fromkeys(map(training.layer_at, self.depths)))

    def hardness_at(self, step: int, options: FitOptions) -> float:
        """Returns the share of hard columns in the problems of a step."""
        if step < EASY_STEPS:
            return 0
        return self.hardness if options.hardness is None else options.hardness

    def batch(self, training: TrainingData, step: int, options: FitOptions) -> list[Prompt]:
        """Returns a step's prompts, whose answers end with their closing token.

        That token and the one before it are soon learnt, so after the easy steps only the first of a group of
        siblings has them.
        """
        problems = training.batch(
            PROBLEMS_PER_STEP, f"{self.name} {step}", self.hardness_at(step, options), self.siblings
        )
        prompts = []
        for row, prompt in enumerate(training.data.of(problems).prompts):
            is_later_sibling = row % self.siblings > 0
            is_cut = step >= EASY_STEPS and is_later_sibling and len(prompt.answer_ids) > 2
            answer = prompt.answer_ids[:-1] if is_cut else (*prompt.answer_ids, training.closing)
            prompts.append(replace(prompt, answer_ids=answer))
        return prompts

    def fit(self, training: TrainingData, options: FitOptions) -> Fitted:
        start = options.start
        layers = start.layers if start else self.layers(training)
        earlier_steps = start.settings["steps"] if start else 0
        arrays, losses = self._descend(training, options, layers, earlier_steps)

        all_steps = earlier_steps + len(losses)
        can_be_hard = training.generated and OPERATIONS[training.train[0].op].passes_on
        hardness = self.hardness_at(all_steps - 1, options) if can_be_hard else 0
        settings: dict[str, Any] = {"steps": all_steps, "hardness": hardness, **record_of_fit(training)}
        notes = []
        if start:
            settings["earlier"] = fits_of(start)
            notes += earlier_notes(training, start)
        if options.hardness and not hardness:
            reason = f"it acts after {EASY_STEPS} steps, and only on generated sums and differences"
            notes.append(f"--hardness changed no column of the problems for {self.name}: {reason}.")
        repair = Repair(self.name, layers, arrays, settings, **origin(training.work, training.data))
        return Fitted(repair, _loss_curve(losses, earlier_steps), notes)

    def _descend(
        self, training: TrainingData, options: FitOptions, layers: tuple[int, ...], earlier_steps: int
    ) -> tuple[Arrays, list[float]]:
        """Returns the fitted arrays and the loss of each step. The steps run in stored units, so a fit can resume."""
        work = training.work
        steps = options.steps or self.steps
        scales = self.scales(_rms_activations(training, layers))
        if options.start:
            state = {name: options.start.arrays[name] / scale for name, scale in scales.items()}
            top_rate = self.rate * CONTINUED_RATE
        else:
            state = self.initial_parameters(work.model, len(layers), options, training.seed)
            top_rate = self.rate
        losses = []
        with work.track(f"Fitting {self.name}", steps) as advance:
            for first_step in range(0, steps, STEPS_IN_A_UNIT):
                unit_steps = range(first_step, min(first_step + STEPS_IN_A_UNIT, steps))
                rates = [top_rate * warm_up_and_decay(step, steps, self.warm_up) for step in unit_steps]
                batches = [self.batch(training, earlier_steps + step, options) for step in unit_steps]
                state = work.get(TrainingChunk(self.name, layers, scales, state, batches, rates))
                losses += state.pop("losses").tolist()
                advance(len(unit_steps))
        return {name: state[name] * scale for name, scale in scales.items()}, losses


@dataclass(frozen=True)
class TrainingChunk:
    """A job that takes some steps of a fit. Its result depends only on the model and on these fields.

    `state` holds the parameters and the optimizer's state. Each step has one batch and one learning rate, and all the
    batches have one size.
    """

    method: str
    layers: tuple[int, ...]
    scales: Arrays
    state: Arrays
    batches: list[list[Prompt]]
    rates: list[float]

    def key(self, context: str) -> str:
        rows = [[(prompt.ids, prompt.answer_ids) for prompt in batch] for batch in self.batches]
        return digest("descent", VERSION, context, self.method, self.layers, self.scales, self.state, rows, self.rates)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        method = method_named(self.method)
        assert isinstance(method, Descent)
        device = model.network.device
        scales = {name: torch.tensor(scale, device=device) for name, scale in self.scales.items()}
        parameters = {name: torch.tensor(self.state[name], device=device, requires_grad=True) for name in scales}
        optimizer = method.optimizer(list(parameters.values()))
        restore_optimizer(optimizer, list(parameters), self.state)
        watch = getattr(optimizer, "watch", None)
        # A batch that does not fit in memory is split, and the later steps keep that split.
        row_groups = [np.arange(len(self.batches[0]))]

        def backward(step: int) -> float:
            nonlocal row_groups
            batch = self.batches[step]
            step_loss = 0.0

            def backward_on_rows(rows: np.ndarray) -> None:
                nonlocal step_loss
                prompts = [batch[row] for row in rows]
                scaled = {name: parameter * scales[name] for name, parameter in parameters.items()}
                edits = method.edits(self.layers, scaled)
                edited_activations: list[torch.Tensor] = []
                mean_loss = answer_loss(model, prompts, edits, edited_activations.append if watch else None)
                loss = mean_loss * (_answer_tokens(prompts) / _answer_tokens(batch))
                gradients = torch.autograd.grad(loss, [*parameters.values(), *edited_activations], allow_unused=True)
                add_gradients(parameters.values(), gradients[: len(parameters)])
                if watch:
                    watch([gradient for gradient in gradients[len(parameters) :] if gradient is not None])
                step_loss += loss.item()

            row_groups = model.halving(row_groups, backward_on_rows)
            return step_loss

        with frozen(model):
            losses = train(optimizer, backward, self.rates, max_gradient_norm=MAX_GRADIENT_NORM)
        return checkpoint_of(optimizer, parameters) | {"losses": np.array(losses)}


def _answer_tokens(prompts: Sequence[Prompt]) -> int:
    return sum(len(prompt.answer_ids) for prompt in prompts)


def _loss_curve(losses: list[float], earlier_steps: int) -> dict[int, float]:
    """Returns the mean loss over each stretch of steps, keyed by the number of problems seen at its end."""
    curve = {}
    for first_step in range(0, len(losses), STEPS_IN_A_POINT):
        stretch = losses[first_step : first_step + STEPS_IN_A_POINT]
        problems_seen = PROBLEMS_PER_STEP * (earlier_steps + first_step + len(stretch))
        curve[problems_seen] = float(np.mean(stretch))
    return curve


def _rms_activations(training: TrainingData, layers: tuple[int, ...]) -> np.ndarray:
    """Returns each layer's median root-mean-square activation, at the operands and the last token of a few prompts."""
    positions = ["a.last", "b.last", "last"]
    prompts = training.data.of(training.batch(PROBLEMS_PER_STEP, "units")).prompts
    stored = training.work.read("Reading activations", prompts, positions, layers)
    activations = np.array([[stored.gather(layer, position) for position in positions] for layer in layers])
    return np.median(np.sqrt((activations**2).mean(axis=-1)), axis=(1, 2))
