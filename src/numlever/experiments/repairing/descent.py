"""Fits `vector`, `constant` and `lowrank` by gradient descent through the frozen model."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from numlever.errors import NumleverError
from numlever.experiments.lab import Lab
from numlever.experiments.repairing.material import layer_at, training_batch
from numlever.experiments.steering.directions import closing_token
from numlever.levers import Repair
from numlever.levers.repair import fitted_edits
from numlever.model import Model, StopRule
from numlever.model.gradients import answer_loss, frozen
from numlever.progress import track
from numlever.prompts import Prompt
from numlever.runs import Arrays, digest
from numlever.settings import Settings

VERSION = 1  # raise it whenever a change here could change a stored unit
BATCH = 16
STEPS_IN_A_UNIT = 20
BRIEF_STEPS = 16
WARM_UP = 0.05  # of the steps
MOST_PARAMETERS = 0.002  # as a share of the model's
HIGHEST_RANK = 64
MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class Recipe:
    depths: tuple[float, ...]
    steps: int
    rate: float  # in units of the layer's root-mean-square state


RECIPES = {
    "vector": Recipe((20 / 32,), 70, 0.03),
    "constant": Recipe((20 / 32,), 60, 0.03),
    "lowrank": Recipe(tuple(layer / 32 for layer in (8, 11, 14, 17, 20, 22, 24, 26)), 800, 1e-3),
}


@dataclass(frozen=True)
class Stint:
    """Some steps of Adam: a pure function of the model and of the state that it starts from."""

    method: str
    layers: tuple[int, ...]
    units: np.ndarray  # (layers,)
    state: Arrays  # the parameters, and Adam's moments for each
    done: int  # steps before these
    batches: list[list[Prompt]]
    rates: list[float]

    def key(self, context: str) -> str:
        rows = [[(p.ids, p.answer_ids) for p in batch] for batch in self.batches]
        own = self.method, self.layers, self.units, self.state, self.done, rows, self.rates
        return digest("descent", VERSION, context, own)

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        device, names = model.network.device, [name for name in self.state if "." not in name]
        parameters = {name: torch.tensor(self.state[name], device=device, requires_grad=True) for name in sorted(names)}
        optimizer, losses = torch.optim.Adam(parameters.values()), []
        for name, parameter in parameters.items():
            moments = {moment: torch.tensor(self.state[f"{name}.{moment}"], device=device) for moment in MOMENTS}
            optimizer.state[parameter] = {"step": torch.tensor(float(self.done)), **moments}
        with frozen(model):
            for batch, rate in zip(self.batches, self.rates, strict=True):
                edits = fitted_edits(self.method, self.layers, on_raw_states(parameters, self.units))
                loss = answer_loss(model, batch, edits)
                optimizer.zero_grad()
                loss.backward()
                if not torch.nn.utils.clip_grad_norm_(parameters.values(), 1.0).isfinite():
                    raise NumleverError("Fitting gave NaN or infinity. Use --dtype float32 or bfloat16.")
                optimizer.param_groups[0]["lr"] = rate
                optimizer.step()
                losses.append(loss.item())
        found = parameters | {f"{n}.{m}": optimizer.state[p][m] for n, p in parameters.items() for m in MOMENTS}
        return {name: each.detach().cpu().numpy() for name, each in found.items()} | {"losses": np.array(losses)}


def on_raw_states(parameters: dict[str, torch.Tensor], units: np.ndarray) -> dict[str, torch.Tensor]:
    """The parameters read and write in each layer's own unit, so that one rate serves all."""
    unit = torch.tensor(units).to(parameters["shift"])[:, None]
    factors = {"shift": unit, "down": 1 / unit[..., None], "up": unit[..., None]}
    return {name: parameter * factors[name] for name, parameter in parameters.items()}


def fit_by_descent(lab: Lab, method: str) -> Repair:
    recipe, closing = RECIPES[method], closing_token(lab)
    layers = tuple(dict.fromkeys(layer_at(lab, depth) for depth in recipe.depths))
    steps, units, state = (
        steps_for(method, lab.settings, lab.brief),
        _units(lab, layers),
        _start(lab, method, len(layers)),
    )
    if lab.brief and not lab.settings.fit_steps:
        lab.note("repair", f"A quick study fits {method} for {steps} steps; the repair command takes {recipe.steps}.")
    warm = max(round(WARM_UP * steps), 1)
    rates = [recipe.rate * min((step + 1) / warm, (steps - step) / (steps - warm + 1)) for step in range(steps)]

    def batch(step: int) -> list[Prompt]:
        prompts = lab.wording.prompts(training_batch(lab, BATCH, f"{method} {step}"), lab.model.tokenizer)
        return [replace(prompt, answer_ids=(*prompt.answer_ids, closing)) for prompt in prompts]

    with track(f"Fitting {method}", steps, quiet=lab.work.quiet) as advance:
        for first in range(0, steps, STEPS_IN_A_UNIT):
            own = rates[first : first + STEPS_IN_A_UNIT]
            batches = [batch(step) for step in range(first, first + len(own))]
            state = lab.work.get(Stint(method, layers, units, state, first, batches, own))
            loss = float(state.pop("losses").mean())
            lab.record("repair_losses", [{"method": method, "problems": BATCH * (first + len(own)), "value": loss}])
            advance(len(own))
    raw = on_raw_states({name: torch.tensor(array) for name, array in state.items() if "." not in name}, units)
    settings = {"steps": steps, "wordings": lab.settings.wordings}
    return Repair(method, layers, {name: tensor.numpy() for name, tensor in raw.items()}, settings, **lab.origin)


def steps_for(method: str, settings: Settings, brief: bool) -> int:
    return settings.fit_steps or (BRIEF_STEPS if brief else RECIPES[method].steps)


def rank_for(hf_parameters: int, width: int, layers: int) -> int:
    """The highest that keeps the edits and the gate within their share of the model's parameters."""
    left = MOST_PARAMETERS * hf_parameters - (width + 1) - layers * width
    return max(min(int(left // (2 * layers * width)), HIGHEST_RANK), 1)


def _start(lab: Lab, method: str, layers: int) -> Arrays:
    """An edit that does nothing yet."""
    width = lab.model.d_model
    start = {"shift": np.zeros((layers, width))}
    if method == "lowrank":
        rank = lab.settings.rank or rank_for(sum(p.numel() for p in lab.model.network.hf.parameters()), width, layers)
        down = np.random.default_rng(lab.settings.seed).standard_normal((layers, width, rank)) / width**0.5
        start |= {"down": down, "up": np.zeros((layers, rank, width))}
    start |= {f"{name}.{moment}": np.zeros_like(array) for name, array in start.items() for moment in MOMENTS}
    return {name: array.astype(np.float32) for name, array in start.items()}


def _units(lab: Lab, layers: tuple[int, ...]) -> np.ndarray:
    """Each layer's median root-mean-square state, over the operands and the last token of a few prompts."""
    prompts = lab.wording.prompts(training_batch(lab, BATCH, "units"), lab.model.tokenizer)
    at = ["a.last", "b.last", "last"]
    states, rows = lab.work.read("Reading states", prompts, at, layers), np.ones(len(prompts), dtype=bool)
    found = np.array([[states.gather(layer, position, rows) for position in at] for layer in layers])
    return np.median(np.sqrt((found**2).mean(axis=-1)), axis=(1, 2))
