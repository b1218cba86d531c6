"""Fits an edit by gradient descent through the frozen model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from numlever.engine import Add, Arm, StopRule
from numlever.engine.gradients import answer_loss, frozen
from numlever.errors import NumleverError
from numlever.experiments.repair.continuing import earlier_notes, fits_of, this_fit
from numlever.experiments.repair.optimizer import WhitenedSteps, restore, state_of
from numlever.experiments.repair.repair import FitOptions, Fitted, Method, Repair, method_named
from numlever.experiments.repair.training_data import TrainingData
from numlever.methods.clean_run import origin
from numlever.model import Model
from numlever.runs import Arrays, digest
from numlever.tasks import OPERATIONS, Prompt

VERSION = 8  # raise it whenever a change here could change a stored unit
BATCH = 16
STEPS_IN_A_UNIT = 50
STEPS_IN_A_POINT = 20  # of the loss curve
EASY_STEPS = 300  # with no hard problems
COOL_DOWN = 0.95  # of the steps
GOING_ON = 0.5  # the share of the rate for a fit that starts from a saved repair
LARGEST_GRADIENT = 1.0  # as the norm over all parameters


@dataclass(frozen=True, kw_only=True)
class Descent(Method):
    """As it stands, one vector at each of its layers. A method with other parameters overrides the first three.

    Parameters are fitted in units of each layer's root-mean-square activation, so one rate serves every model.
    """

    goes_on: bool = True
    at: str
    depths: tuple[float, ...]  # of its layers, as shares of the model's
    rate: float
    warm_up: int  # steps
    optimizer: Callable[..., torch.optim.Optimizer] = WhitenedSteps
    hardness: float = 0  # see `TrainingData.batch`
    siblings: int = 1  # likewise

    def first(self, model: Model, layers: int, fitting: FitOptions, seed: int) -> Arrays:
        """Parameters that do nothing yet. Each one's first axis runs over the layers."""
        return {"shift": np.zeros((layers, model.d_model), dtype=np.float32)}

    def scales(self, units: np.ndarray) -> Arrays:
        """What each parameter is multiplied by, given the layers' units."""
        return {"shift": units[:, None]}

    def edits(self, layers: Sequence[int], tensors: Mapping[str, torch.Tensor]) -> Arm:
        return tuple(Add(layer, shift, at=self.at) for layer, shift in zip(layers, tensors["shift"], strict=True))

    def passes(self, fitting: FitOptions) -> float:
        back = (1 - min(self.depths)) * (1 if self.at == "all" else 0.3)
        return 1.2 * BATCH * (fitting.steps or self.steps) * (1 + back)

    def layers(self, material: TrainingData) -> tuple[int, ...]:
        return tuple(dict.fromkeys(map(material.layer_at, self.depths)))

    def hardness_at(self, step: int, fitting: FitOptions) -> float:
        return 0 if step < EASY_STEPS else self.hardness if fitting.hardness is None else fitting.hardness

    def batch(self, material: TrainingData, step: int, fitting: FitOptions) -> list[Prompt]:
        """Each answer ends with the token that closes it. That token and the one before it are soon learnt, so after
        the easy steps only the first of some siblings has them."""
        problems = material.batch(BATCH, f"{self.name} {step}", self.hardness_at(step, fitting), self.siblings)
        prompts = []
        for row, prompt in enumerate(material.data.of(problems).prompts):
            is_cut = step >= EASY_STEPS and row % self.siblings and len(prompt.answer_ids) > 2
            answer = prompt.answer_ids[:-1] if is_cut else (*prompt.answer_ids, material.closing)
            prompts.append(replace(prompt, answer_ids=answer))
        return prompts

    def fit(self, material: TrainingData, fitting: FitOptions) -> Fitted:
        work, start, steps = material.work, fitting.start, fitting.steps or self.steps
        layers, before = (start.layers, start.settings["steps"]) if start else (self.layers(material), 0)
        scales, top_rate = self.scales(_units(material, layers)), self.rate * (GOING_ON if start else 1)
        if start:
            state = {name: start.arrays[name] / scale for name, scale in scales.items()}
        else:
            state = self.first(work.model, len(layers), fitting, material.seed)
        losses = []
        with work.track(f"Fitting {self.name}", steps) as advance:
            for first in range(0, steps, STEPS_IN_A_UNIT):
                own = range(first, min(first + STEPS_IN_A_UNIT, steps))
                rates = [top_rate * pace(step, steps, self.warm_up) for step in own]
                batches = [self.batch(material, before + step, fitting) for step in own]
                state = work.get(TrainingChunk(self.name, layers, scales, state, batches, rates))
                losses += state.pop("losses").tolist()
                advance(len(own))
        can_be_hard = material.generated and OPERATIONS[material.train[0].op].passes_on
        hardness = self.hardness_at(before + steps - 1, fitting) if can_be_hard else 0
        settings: dict[str, Any] = {"steps": before + steps, "hardness": hardness, **this_fit(material)}
        notes = earlier_notes(material, start) if start else []
        if fitting.hardness and not hardness:
            reason = f"it acts after {EASY_STEPS} steps, and only on generated sums and differences"
            notes.append(f"--hardness changed no column of the problems for {self.name}: {reason}.")
        arrays = {name: state[name] * scale for name, scale in scales.items()}
        settings |= {"earlier": fits_of(start)} if start else {}
        points = [losses[first : first + STEPS_IN_A_POINT] for first in range(0, steps, STEPS_IN_A_POINT)]
        seen = BATCH * (before + np.cumsum(list(map(len, points))))
        curve = {int(count): float(np.mean(point)) for count, point in zip(seen, points, strict=True)}
        return Fitted(Repair(self.name, layers, arrays, settings, **origin(work, material.data)), curve, notes)


@dataclass(frozen=True)
class TrainingChunk:
    """Some steps of a fit: a pure function of the model and of the state that it starts from."""

    method: str
    layers: tuple[int, ...]
    scales: Arrays
    state: Arrays  # the parameters, and what the optimizer remembers
    batches: list[list[Prompt]]  # of one size
    rates: list[float]

    def key(self, context: str) -> str:
        rows = [[(prompt.ids, prompt.answer_ids) for prompt in batch] for batch in self.batches]
        return digest("descent", VERSION, context, self.method, self.layers, self.scales, self.state, rows, self.rates)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        method, device, losses = method_named(self.method), model.network.device, list[float]()
        assert isinstance(method, Descent)
        scales = {name: torch.tensor(scale, device=device) for name, scale in self.scales.items()}
        parameters = {name: torch.tensor(self.state[name], device=device, requires_grad=True) for name in scales}
        optimizer = method.optimizer(list(parameters.values()))
        restore(optimizer, list(parameters), self.state)
        watch, parts = getattr(optimizer, "watch", None), [np.arange(len(self.batches[0]))]

        def run(rows: np.ndarray) -> None:
            """Adds these rows' share to the step's loss and gradient."""
            own, edited = [prompts[row] for row in rows], list[torch.Tensor]()
            edits = method.edits(self.layers, {name: each * scales[name] for name, each in parameters.items()})
            loss = answer_loss(model, own, edits, edited.append if watch else None) * (_tokens(own) / _tokens(prompts))
            slopes = torch.autograd.grad(loss, [*parameters.values(), *edited], allow_unused=True)
            for each, slope in zip(parameters.values(), slopes, strict=False):
                each.grad = slope if each.grad is None else slope.add_(each.grad)
            if watch:
                watch([slope for slope in slopes[len(parameters) :] if slope is not None])
            losses[-1] += loss.item()

        with frozen(model):
            for prompts, rate in zip(self.batches, self.rates, strict=True):  # noqa: B007 (`run` reads it)
                optimizer.zero_grad()
                losses.append(0.0)
                parts = model.halving(parts, run)
                if not torch.nn.utils.clip_grad_norm_(parameters.values(), LARGEST_GRADIENT).isfinite():
                    raise NumleverError("Fitting gave NaN or infinity. Use --dtype float32 or bfloat16.")
                optimizer.param_groups[0]["lr"] = rate
                optimizer.step()
        return state_of(optimizer, parameters) | {"losses": np.array(losses)}


def _tokens(prompts: Sequence[Prompt]) -> int:
    return sum(len(prompt.answer_ids) for prompt in prompts)


def pace(step: int, steps: int, warm_up: int) -> float:
    """The share of the full rate: up, level, and linearly down."""
    return min((step + 1) / min(warm_up, max(steps / 5, 1)), 1, (steps - step) / (COOL_DOWN * steps + 1))


def _units(material: TrainingData, layers: tuple[int, ...]) -> np.ndarray:
    """Each layer's median root-mean-square activation, over the operands and the last token of a few prompts."""
    at = ["a.last", "b.last", "last"]
    read = material.work.read(
        "Reading activations", material.data.of(material.batch(BATCH, "units")).prompts, at, layers
    )
    found = np.array([[read.gather(layer, position) for position in at] for layer in layers])
    return np.median(np.sqrt((found**2).mean(axis=-1)), axis=(1, 2))
