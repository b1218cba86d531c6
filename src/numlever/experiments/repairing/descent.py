"""Fits `vector`, `constant` and `lowrank` by gradient descent through the frozen model."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from numlever.errors import NumleverError
from numlever.experiments.lab import Lab
from numlever.experiments.repairing.coaching import coaching_loss, wanted_digits
from numlever.experiments.repairing.continuing import fits_of, note_earlier_fits, this_fit
from numlever.experiments.repairing.material import layer_at, training_batch
from numlever.experiments.repairing.optimizer import LayerOptimizer, with_momentum
from numlever.experiments.steering.directions import closing_token
from numlever.experiments.steps import lab_digit_tokens
from numlever.levers import Repair
from numlever.levers.repair import fitted_edits
from numlever.model import Model, StopRule
from numlever.model.fitting_kernels import fastest_fitting
from numlever.model.gradients import answer_loss, frozen
from numlever.progress import track
from numlever.prompts import Prompt
from numlever.runs import Arrays, digest
from numlever.settings import Settings

VERSION = 5  # raise it whenever a change here could change a stored unit
BATCH = 16
STEPS_IN_A_UNIT = 50
STEPS_IN_A_POINT = 20  # of the loss curve
BRIEF_STEPS = 12
WARM_UP = 5  # steps
COOL_DOWN = 0.95  # of the steps
GOING_ON = 0.5  # the share of the rates for a fit that starts from a saved repair
MOST_PARAMETERS = 0.002  # as a share of the model's
HIGHEST_RANK = 64
PARAMETERS = ("shift", "down", "up")


@dataclass(frozen=True)
class Recipe:
    depths: tuple[float, ...]
    steps: int
    # The size of each parameter's step, in units of the layer's root-mean-square state; and the share by which
    # `down` and `up` decay in a step, so that their random start and the noise of early steps fade.
    rates: dict[str, float]
    hardness: float = 0  # see `training_batch`
    coached_depth: float | None = None  # see `coaching`
    neglect: float = 0  # see `FittingLinears`


RECIPES = {
    "vector": Recipe((20 / 32,), 150, {"shift": 2.0}),
    "constant": Recipe((20 / 32,), 100, {"shift": 1.5}),
    "lowrank": Recipe(
        tuple(layer / 32 for layer in (8, 11, 14, 17, 20, 22, 24, 26)),
        950,
        {"shift": 0.05, "down": 0.012, "up": 0.012, "decay": 0.006},
        hardness=0.45,
        coached_depth=24 / 32,
        neglect=6e-4,
    ),
}


@dataclass(frozen=True)
class Batch:
    prompts: list[Prompt]  # each answer ends with the token that closes it
    coached: tuple[int, np.ndarray] | None  # a layer, and the digits that should be readable there

    def coaching(self, states: dict[int, torch.Tensor], memory: dict[str, torch.Tensor]) -> torch.Tensor | float:
        return coaching_loss(states[self.coached[0]], self.coached[1], memory) if self.coached else 0.0


@dataclass(frozen=True)
class Stint:
    """Some steps of the fit: a pure function of the model and of the state that it starts from."""

    method: str
    layers: tuple[int, ...]
    units: np.ndarray  # (layers,)
    state: Arrays  # the parameters, the momentum of each, and coaching's memory
    batches: list[Batch]
    rates: list[dict[str, float]]

    def key(self, context: str) -> str:
        rows = [([(p.ids, p.answer_ids) for p in batch.prompts], batch.coached) for batch in self.batches]
        return digest("descent", VERSION, context, (self.method, self.layers, self.units, self.state, rows, self.rates))

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        state = {name: torch.tensor(array, device=model.network.device) for name, array in self.state.items()}
        parameters = {name: state[name].requires_grad_() for name in PARAMETERS if name in state}
        optimizers = {layer: LayerOptimizer(float(unit)) for layer, unit in zip(self.layers, self.units, strict=True)}
        kernels, losses = fastest_fitting(model.network.hf, RECIPES[self.method].neglect), []
        with frozen(model):
            for batch, rates in zip(self.batches, self.rates, strict=True):
                edits = fitted_edits(self.method, self.layers, parameters)
                with kernels:
                    loss, states = answer_loss(model, batch.prompts, edits, lambda k, *own: optimizers[k].watch(*own))
                (loss + batch.coaching(states, state)).backward()
                losses.append(loss.item())
                _step(state, rates, list(optimizers.values()))
        return {name: each.detach().cpu().numpy() for name, each in state.items()} | {"losses": np.array(losses)}


@torch.no_grad()
def _step(state: dict[str, torch.Tensor], rates: dict[str, float], optimizers: list[LayerOptimizer]) -> None:
    gradients = {name: state[name].grad for name in PARAMETERS if name in state}
    if not all(gradient is not None and gradient.isfinite().all() for gradient in gradients.values()):
        raise NumleverError("Fitting gave NaN or infinity. Use --dtype float32 or bfloat16.")
    for optimizer in optimizers:
        optimizer.observe()
    noise = state.pop("noise", None)
    for name, gradient in gradients.items():
        assert gradient is not None
        ahead, state[name].grad = with_momentum(gradient, state[f"{name}.momentum"]), None
        if name != "shift":
            state[name] *= 1 - rates["decay"]
        for index, optimizer in enumerate(optimizers):
            change = rates[name] * optimizer.step(name, ahead[index])
            if name == "down" and noise is not None:  # only now is it known what the states look like
                change = optimizer.first_down(noise[index])
            state[name][index] += change.to(state[name].device)


def _pace(step: int, steps: int) -> float:
    """The share of the full rate: up, level, and linearly down."""
    return min((step + 1) / min(WARM_UP, max(steps / 5, 1)), 1, (steps - step) / (COOL_DOWN * steps + 1))


def fitting_batch(lab: Lab, method: str, step: int) -> Batch:
    recipe, closing = RECIPES[method], lab.once(closing_token, lambda: closing_token(lab))
    problems = training_batch(lab, BATCH, f"{method} {step}", recipe.hardness)
    prompts, coached = lab.wording.prompts(problems, lab.model.tokenizer), None
    if recipe.coached_depth and lab_digit_tokens(lab):
        coached = layer_at(lab, recipe.coached_depth), wanted_digits(problems)
    return Batch([replace(prompt, answer_ids=(*prompt.answer_ids, closing)) for prompt in prompts], coached)


def fit_by_descent(lab: Lab, method: str) -> Repair:
    recipe, steps = RECIPES[method], steps_for(method, lab.settings, lab.brief)
    start = lab.start
    layers, before = (start.layers, start.settings["steps"]) if start else (edited_layers(lab, method), 0)
    top_rates = {name: rate * (GOING_ON if start else 1) for name, rate in recipe.rates.items()}
    units, state, losses = _units(lab, layers), _first_state(lab, method, start), []
    with track(f"Fitting {method}", steps, quiet=lab.work.quiet) as advance:
        for first in range(0, steps, STEPS_IN_A_UNIT):
            own = range(first, min(first + STEPS_IN_A_UNIT, steps))
            rates = [{name: rate * _pace(step, steps) for name, rate in top_rates.items()} for step in own]
            batches = [fitting_batch(lab, method, before + step) for step in own]
            state = lab.work.get(Stint(method, layers, units, state, batches, rates))
            losses += state.pop("losses").tolist()
            advance(len(own))
    for first in range(0, steps, STEPS_IN_A_POINT):
        point = losses[first : first + STEPS_IN_A_POINT]
        row = {"method": method, "problems": BATCH * (before + first + len(point)), "value": float(np.mean(point))}
        lab.record("repair_losses", [row])
    settings = {"steps": before + steps, **this_fit(lab)}
    if start:
        settings["earlier"] = fits_of(start)
        note_earlier_fits(lab, start)
    return Repair(method, layers, {name: state[name] for name in PARAMETERS if name in state}, settings, **lab.origin)


def steps_for(method: str, settings: Settings, brief: bool) -> int:
    return settings.fit_steps or (BRIEF_STEPS if brief else RECIPES[method].steps)


def rank_for(hf_parameters: int, width: int, layers: int) -> int:
    """The highest that keeps the edits and the gate within their share of the model's parameters."""
    left = MOST_PARAMETERS * hf_parameters - (width + 1) - layers * width
    return max(min(int(left // (2 * layers * width)), HIGHEST_RANK), 1)


def edited_layers(lab: Lab, method: str) -> tuple[int, ...]:
    return tuple(dict.fromkeys(layer_at(lab, depth) for depth in RECIPES[method].depths))


def starting_edit(lab: Lab, method: str) -> Arrays:
    """One that does nothing yet."""
    width, layers = lab.model.d_model, len(edited_layers(lab, method))
    shapes: dict[str, tuple[int, ...]] = {"shift": (layers, width)}
    if method == "lowrank":
        rank = lab.settings.rank or rank_for(sum(p.numel() for p in lab.model.network.hf.parameters()), width, layers)
        shapes |= {"down": (layers, width, rank), "up": (layers, rank, width)}
    return {name: np.zeros(shape, dtype=np.float32) for name, shape in shapes.items()}


def _first_state(lab: Lab, method: str, start: Repair | None) -> Arrays:
    state = {name: x for name, x in start.arrays.items() if name in PARAMETERS} if start else starting_edit(lab, method)
    state |= {f"{name}.momentum": np.zeros_like(array) for name, array in state.items()}
    if "down" in state and not start:
        noise = np.random.default_rng(lab.settings.seed).standard_normal(state["down"].shape, dtype=np.float32)
        state["noise"] = noise / lab.model.d_model**0.5
    return state


def _units(lab: Lab, layers: tuple[int, ...]) -> np.ndarray:
    """Each layer's median root-mean-square state, over the operands and the last token of a few prompts."""
    prompts = lab.wording.prompts(training_batch(lab, BATCH, "units"), lab.model.tokenizer)
    at = ["a.last", "b.last", "last"]
    states = lab.work.read("Reading states", prompts, at, layers)
    found = np.array([[states.gather(layer, position) for position in at] for layer in layers])
    return np.median(np.sqrt((found**2).mean(axis=-1)), axis=(1, 2))
