"""The steering directions, each made from the training split alone.

A direction that contrasts right answers with wrong ones is a module of this package. Its function `vector` gets one
layer's activations for both groups, and `experiments/steer/catalogue.py` lists it in `CONTRASTS`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module

import numpy as np
import torch

from numlever.engine import Add, Edit, Stretch, writing_tokens
from numlever.errors import NumleverError, Unavailable
from numlever.methods.clean_run import CleanRun, closing_token
from numlever.methods.probes.scan import Ridge, scan
from numlever.methods.probes.targets import named_target
from numlever.methods.rng import stream
from numlever.methods.work import Activations, Work

ByLayer = Mapping[int, float]


@dataclass(frozen=True, eq=False)
class Direction:
    """An intervention that can be applied at any of several layers, with any strength.

    Attributes:
        name: Its name in the tables.
        layers: The layers at which it can be applied.
        edit: Makes the edit for all rows, from a layer and an absolute strength.
        scales: For each other unit of strength, the absolute strength that 1 stands for at each layer. "relative" is
            the layer's mean norm, and "probed" a change of 1 in what the layer's probe reads (Zhu et al., Eq. 11).
        vectors: Each layer's vector, before it is scaled to unit length.
        told_answer: Whether the edit is given the right answer.
    """

    name: str
    layers: Sequence[int]
    edit: Callable[[int, float], Edit]
    scales: Mapping[str, ByLayer] = field(default_factory=dict)
    vectors: Mapping[int, np.ndarray] = field(default_factory=dict)
    told_answer: bool = False

    def starts(self, width: int) -> list[int]:
        """Returns the first layer of each window of `width` neighbouring layers in which it can be applied."""
        layers = set(self.layers)
        return [layer for layer in sorted(layers) if layers >= set(range(layer, layer + width))]


def along(name: str, vectors: Mapping[int, np.ndarray], norms: ByLayer, at: str = "answer") -> Direction:
    """Returns the direction that adds each layer's vector, at unit length. Layers whose vector is zero are left out."""
    vectors = {layer: vector for layer, vector in vectors.items() if np.linalg.norm(vector) > 0}
    if not vectors:
        raise Unavailable("the states do not vary")
    unit_vectors = {
        layer: torch.tensor(vector / np.linalg.norm(vector), dtype=torch.float32) for layer, vector in vectors.items()
    }

    def add(layer: int, strength: float) -> Edit:
        return Add(layer, strength * unit_vectors[layer], at=at)

    return Direction(name, list(unit_vectors), add, {"relative": norms}, vectors)


def random(width: int, clean_run: CleanRun, seed: int, at: str = "answer", number: int = 0) -> Direction:
    """Returns a control with a Gaussian vector at each layer. Each `number` gives an independent one."""
    vectors = {layer: stream(f"control {number}", seed, layer).standard_normal(width) for layer in clean_run.layers}
    return along("random", vectors, clean_run.norms, at)


def controls(width: int, clean_run: CleanRun, seed: int, count: int, at: str = "answer") -> list[Direction]:
    """Returns `count` independent random directions."""
    return [random(width, clean_run, seed, at, number) for number in range(count)]


def null(clean_run: CleanRun) -> Direction:
    """Returns the null intervention of Zhu et al., which moves each activation along its own direction."""

    def stretch(layer: int, strength: float) -> Edit:
        return Stretch(layer, strength, at="answer")

    return Direction("null", clean_run.layers, stretch, {"relative": clean_run.norms})


def magnitude(work: Work, clean_run: CleanRun, ridge: Ridge) -> Direction:
    """Returns the weights of each layer's probe for the size of the model's own answer (Zhu et al., Eq. 9)."""
    target = named_target(clean_run.data, "output", clean_run.answers.values)
    if fault := target.fault():
        raise Unavailable(f"there is no probe for the output, as {fault}")
    (reading,) = scan(work, clean_run.activations, [(target, "last")], clean_run.layers, ridge)
    direction = along("magnitude", {fit.layer: fit.weight[:, 0] for fit in reading.fits}, clean_run.norms)
    probed_scale = {layer: 1 / float(np.linalg.norm(vector)) for layer, vector in direction.vectors.items()}
    return replace(direction, scales={**direction.scales, "probed": probed_scale})


@dataclass(frozen=True)
class ActivationGroup:
    """The activations of the rows in `mask`, at one layer and the last prompt token. They are read from disk on use."""

    activations: Activations
    layer: int
    mask: np.ndarray

    def __len__(self) -> int:
        return int(self.mask.sum())

    def mean(self) -> np.ndarray:
        """Returns the mean activation, in float64."""
        chunks = self.activations.chunks(self.layer, "last", self.mask)
        sums = [states.sum(axis=0, dtype=float) for _, states in chunks]
        return np.sum(sums, axis=0) / len(self)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Returns the activations (count, d_model) of rows that are drawn without replacement, in a random order."""
        chosen_rows = rng.choice(np.flatnonzero(self.mask), count, replace=False)
        is_chosen = np.isin(np.arange(len(self.mask)), chosen_rows)
        return rng.permutation(self.activations.gather(self.layer, "last", is_chosen).astype(float))


def contrast(clean_run: CleanRun, name: str, seed: int) -> Direction:
    """Returns the direction from wrong answers to right ones that the module `name` of this package computes."""
    vector_between = import_module(f"{__name__}.{name}").vector
    is_train = clean_run.data.splits == "train"
    is_right = is_train & clean_run.correct
    is_wrong = is_train & ~clean_run.correct
    if not is_right.any() or not is_wrong.any():
        raise Unavailable(f"the model gets no training problem {'wrong' if is_right.any() else 'right'}")
    vectors = {}
    for layer in clean_run.layers:
        right = ActivationGroup(clean_run.activations, layer, is_right)
        wrong = ActivationGroup(clean_run.activations, layer, is_wrong)
        # The stream starts anew at each layer, so that every layer draws the same rows.
        vectors[layer] = vector_between(right, wrong, stream("contrast", seed))
    return along(name, vectors, clean_run.norms)


def oracle(work: Work, clean_run: CleanRun, seed: int) -> tuple[Direction, Direction]:
    """Returns the oracle of Zhang's post, and its control.

    At each step, the closing token's included, the oracle adds the right token's unembedding row to the last block's
    output. The control has a Gaussian vector of the same norm in place of each row.
    """
    closing = closing_token(work, clean_run)
    last_layer = work.model.n_layers - 1
    right_tokens = [(*prompt.answer_ids, closing) for prompt in clean_run.data.prompts]
    try:
        edit = writing_tokens(work.model, right_tokens, 1.0)
    except NumleverError as error:
        raise Unavailable(str(error).rstrip(".").lower()) from None

    unembedding_rows = edit.vectors
    row_norms = unembedding_rows.norm(dim=1)
    width = unembedding_rows.shape[1]
    distinct_tokens = sorted({token for tokens in right_tokens for token in tokens})
    noise = np.array([stream("oracle control", seed, token).standard_normal(width) for token in distinct_tokens])
    random_rows = torch.nn.functional.normalize(torch.tensor(noise).float(), dim=1) * row_norms[:, None]
    mean_row_norm = float(row_norms[edit.choices[edit.choices >= 0]].mean())
    scales = {"relative": {last_layer: clean_run.norms[last_layer] / mean_row_norm}}

    def add_unembedding(layer: int, strength: float) -> Edit:
        return replace(edit, strength=strength)

    def add_random(layer: int, strength: float) -> Edit:
        return replace(edit, vectors=random_rows, strength=strength)

    return (
        Direction("oracle", [last_layer], add_unembedding, scales, told_answer=True),
        Direction("random", [last_layer], add_random, scales),
    )
