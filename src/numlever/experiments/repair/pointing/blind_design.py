"""The parameters of the blind pointer, whose heads look at fixed columns around the one that is written.

Where a head looks follows from the digits' positions alone, and the edits that the parameters give are linear in what
the heads fetch. So any carry has to be worked out by the model's MLPs.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numlever.engine import Arm
from numlever.engine.layouts import module_of
from numlever.engine.sites import Site
from numlever.experiments.repair.pointing.aims import BLIND_OFFSETS, BLIND_SIGNS, Aims, digit_places
from numlever.experiments.repair.pointing.edits import HeadsByLayer, looking
from numlever.experiments.repair.pointing.heads import Heads
from numlever.methods.work import Work
from numlever.model import Model
from numlever.runs import Arrays
from numlever.tasks import Prompt
from numlever.tasks.builtin.arithmetic import OPERANDS

RANK = 48
MIXING = 0.6
# One layer's values give a digit only roughly, and with a bias on long numbers. Several layers' errors partly cancel.
POINTED_LAYERS = 3
SPARE_OFFSETS = (-2, -1, 0)  # The spare heads look at these columns, in turn.
SPARE_LOUDNESS = 0.05  # A spare head acts through the fitted map, so its direct output is scaled down by this.
# Adam's learning rates. Those that write are in units of the residual stream's root-mean-square activation.
DOWN_RATE = 3e-4
WRITING_RATES = {"up": 2e-3, "first_up": 2e-3, "offset": 4e-3}
SHIFT_RATE = 4e-3


@dataclass(frozen=True)
class BlindDesign:
    """The blind pointer's `Design`. It fits on centred and whitened head outputs, so that a short fit converges.

    For each layer, `constants` has the heads' weights `look` (heads, slots), their `loudness` (heads,) and their `mean`
    output at a digit (heads, d_head). The weights are not fitted, as a fit on short numbers would mix the columns.
    """

    heads: HeadsByLayer
    rates: Mapping[str, float]
    constants: Arrays
    one: int  # This is the token of the digit 1.
    mixing: float = MIXING

    def aims(self, prompts: Sequence[Prompt], hf: Any) -> Aims:
        return Aims.blind(digit_places(prompts), torch.tensor([p.answer_ids[0] == self.one for p in prompts]))

    def tensors(self, parameters: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        tensors = dict(parameters)
        for layer in self.heads:
            down = parameters[f"down{layer}"]
            look, loudness, mean = (
                torch.tensor(self.constants[f"{name}{layer}"]).to(down) for name in ("look", "loudness", "mean")
            )
            tensors[f"look{layer}"] = loudness[:, None] * look
            tensors[f"blank{layer}"] = _centring(tensors[f"look{layer}"], mean)
            tensors[f"down{layer}"] = down / loudness.repeat_interleave(mean.shape[1])[:, None]
            tensors[f"first_up{layer}"] = parameters[f"up{layer}"] + parameters[f"first_up{layer}"]
            # The offset gives back what centring took, so that the circuit's heads begin by acting as they always do.
            tensors[f"offset{layer}"] = parameters[f"offset{layer}"] - tensors[f"blank{layer}"]
        return tensors


def blind_design(work: Work, heads: Heads, prompts: Sequence[Prompt], one: int) -> tuple[BlindDesign, Arrays]:
    """Returns the design and its first parameters, from what the heads fetch on these training prompts.

    Each of the circuit's heads looks at the column that it favours. The other heads of the layer that holds most of
    them are spare, and so are those of the next layers: they are pointed at the three columns in turn.
    """
    model = work.model
    main_layer = Counter(site.layer for site in heads.sites).most_common(1)[0][0]
    whole_layers = [site for site in model.parts.having("pattern") if site.layer >= main_layer][:POINTED_LAYERS]
    all_heads = {site.layer: tuple(range(model.parts.shape(site)[0])) for site in whole_layers}
    numbers = dict(sorted((heads.numbers | all_heads).items()))
    looks = {layer: _blind_look(heads, layer, units) for layer, units in numbers.items()}
    aims = BlindDesign(numbers, {}, {}, one).aims(prompts, model.hf)
    means, outputs, residual_size = _measure(work, prompts, aims, numbers, looks)

    parameters = {"shift": np.zeros((BLIND_SIGNS, model.d_model))}
    rates = {"shift": SHIFT_RATE * residual_size}
    constants = {}
    for layer, units in numbers.items():
        constants[f"look{layer}"] = looks[layer]
        constants[f"mean{layer}"] = means[layer]
        constants[f"loudness{layer}"] = np.where(np.isin(units, heads.numbers.get(layer, ())), 1, SPARE_LOUDNESS)
        whitening = _whitening(outputs[layer])
        parameters[f"down{layer}"] = whitening
        parameters[f"up{layer}"] = parameters[f"first_up{layer}"] = np.zeros_like(whitening.T)
        parameters[f"offset{layer}"] = np.zeros((BLIND_SIGNS, *means[layer].shape))
        head_size = residual_size / _output_gain(model, layer)
        rates[f"down{layer}"] = DOWN_RATE
        rates |= {f"{name}{layer}": rate * head_size for name, rate in WRITING_RATES.items()}
    return BlindDesign(numbers, rates, _in_float32(constants), one), _in_float32(parameters)


def measured_looking(heads: Heads, aims: Aims) -> Arm:
    """Returns the edits that point the circuit's heads with their measured weights, and fit nothing."""
    measured_aims = replace(aims, tokens=aims.tokens[..., : heads.look.shape[1]])
    return tuple(
        looking(layer, units, torch.from_numpy(heads.look_in(layer)), measured_aims)
        for layer, units in heads.numbers.items()
    )


def _blind_look(heads: Heads, layer: int, units: Sequence[int]) -> np.ndarray:
    """Returns weights (heads, slots) under which each head looks at one column."""
    look = np.zeros((len(units), len(BLIND_OFFSETS), len(OPERANDS)), dtype=np.float32)
    measured = dict(zip(heads.numbers.get(layer, ()), heads.look_in(layer), strict=True))
    spare_offsets = cycle(SPARE_OFFSETS)
    for row, unit in enumerate(units):
        if unit in measured:
            by_column = measured[unit].reshape(-1, len(OPERANDS))  # the written column and the one below
            favoured = by_column.sum(axis=1).argmax()
            look[row, favoured] = by_column[favoured]
        else:
            look[row, BLIND_OFFSETS.index(next(spare_offsets))] = 1 / len(OPERANDS)
    return look.reshape(len(units), -1)


def _centring(look: Tensor, mean: Tensor) -> Tensor:
    """Returns vectors (signs, heads, d_head) that subtract the `mean` once for each filled slot that a head looks at.

    Every kind of step subtracts it for all the slots, and the sign of an empty slot gives that slot's share back.
    """
    by_slot = look.T[..., None] * mean
    n_kinds = BLIND_SIGNS - len(by_slot)
    return torch.cat([-by_slot.sum(dim=0).expand(n_kinds, -1, -1), by_slot])


def _measure(
    work: Work, prompts: Sequence[Prompt], aims: Aims, numbers: HeadsByLayer, looks: Mapping[int, np.ndarray]
) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray], float]:
    """Returns each layer's mean head outputs at a digit, its centred outputs (steps, width) under the `looks`, and the
    root-mean-square activation of the residual stream below the heads."""
    sites = [Site(layer, "head", tuple(units)) for layer, units in numbers.items()]
    below = Site(min(numbers) - 1)
    arm = tuple(looking(layer, units, torch.from_numpy(looks[layer]), aims) for layer, units in numbers.items())
    n_steps = max(len(prompt.answer_ids) for prompt in prompts)
    steps = [f"answer.step[{step}]" for step in range(n_steps)]
    activations = work.read("Measuring the pointed heads", prompts, steps, [below, *sites], [arm])
    writes_digit = (aims.columns[:, :n_steps] >= 0).numpy()

    def at_digits(site: Site) -> np.ndarray:
        return np.stack([activations.gather(site, step) for step in steps], axis=1)[writes_digit]

    is_filled = (aims.tokens[:, :n_steps] >= 0).numpy()[writes_digit]
    means = {}
    outputs = {}
    for site in sites:
        total_weights = (is_filled @ looks[site.layer].T)[..., None]  # (steps, heads, 1)
        fetched = at_digits(site).reshape(*total_weights.shape[:2], -1)
        means[site.layer] = fetched.sum(axis=0) / np.maximum(total_weights.sum(axis=0), 1e-6)
        outputs[site.layer] = (fetched - total_weights * means[site.layer]).reshape(len(fetched), -1)
    return means, outputs, float(np.sqrt(np.mean(at_digits(below) ** 2)))


def _whitening(outputs: np.ndarray) -> np.ndarray:
    """Returns the leading principal directions (width, rank), scaled to about unit variance. Faint ones are damped."""
    _, singular_values, directions = np.linalg.svd(outputs, full_matrices=False)
    variances = singular_values[:RANK] ** 2 / len(outputs)
    damping = max(variances[-1], 1e-2 * variances[0])
    return directions[:RANK].T / np.sqrt(variances + damping)


def _output_gain(model: Model, layer: int) -> float:
    """Returns the factor by which a layer's output projection scales a random vector's root-mean-square entry."""
    projection = module_of(model.network.blocks[layer], "head")
    width = int(np.prod(model.parts.shape(Site(layer, "head"))))
    with model.network.running():
        basis = torch.eye(width, dtype=model.dtype, device=model.network.device)
        rows = (projection(basis[None]) - projection(0 * basis[None, :1]))[0]
    return float(rows.float().square().sum(dim=0).mean().sqrt())


def _in_float32(arrays: Arrays) -> Arrays:
    return {name: array.astype(np.float32) for name, array in arrays.items()}
