"""The directions that can be added, each made from the training split alone.

Those in `catalogue.CONTRASTS` are a module each, whose `vector` gets one layer's right and wrong rows.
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
    """`scales` give each layer's absolute strength for a strength of 1 in another unit: "relative" to the layer's mean
    norm, or "probed", the change in what the layer's probe reads (Zhu et al., Eq. 11)."""

    name: str
    layers: Sequence[int]
    edit: Callable[[int, float], Edit]  # from a layer and an absolute strength, for all rows
    scales: Mapping[str, ByLayer] = field(default_factory=dict)
    vectors: Mapping[int, np.ndarray] = field(default_factory=dict)  # before scaling to unit length
    told_answer: bool = False

    def starts(self, width: int) -> list[int]:
        """The first layers of the windows of that width which it has."""
        layers = set(self.layers)
        return [layer for layer in sorted(layers) if layers >= set(range(layer, layer + width))]


def along(name: str, vectors: Mapping[int, np.ndarray], norms: ByLayer, at: str = "answer") -> Direction:
    """Each layer's own vector, as a unit vector."""
    vectors = {layer: vector for layer, vector in vectors.items() if np.linalg.norm(vector) > 0}
    if not vectors:
        raise Unavailable("the states do not vary")
    units = {layer: torch.tensor(v / np.linalg.norm(v), dtype=torch.float32) for layer, v in vectors.items()}
    return Direction(name, list(units), lambda k, size: Add(k, size * units[k], at=at), {"relative": norms}, vectors)


def random(width: int, plain: CleanRun, seed: int, at: str = "answer", number: int = 0) -> Direction:
    """The control of that number."""
    vectors = {layer: stream(f"control {number}", seed, layer).standard_normal(width) for layer in plain.layers}
    return along("random", vectors, plain.norms, at)


def controls(width: int, plain: CleanRun, seed: int, count: int, at: str = "answer") -> list[Direction]:
    return [random(width, plain, seed, at, number) for number in range(count)]


def null(plain: CleanRun) -> Direction:
    return Direction("null", plain.layers, lambda k, size: Stretch(k, size, at="answer"), {"relative": plain.norms})


def magnitude(work: Work, plain: CleanRun, ridge: Ridge) -> Direction:
    """The weights of each layer's probe for the model's own output (Zhu et al., Eq. 9)."""
    target = named_target(plain.data, "output", plain.answers.values)
    if fault := target.fault():
        raise Unavailable(f"there is no probe for the output, as {fault}")
    (reading,) = scan(work, plain.activations, [(target, "last")], plain.layers, ridge)
    own = along("magnitude", {fit.layer: fit.weight[:, 0] for fit in reading.fits}, plain.norms)
    probed = {layer: 1 / float(np.linalg.norm(vector)) for layer, vector in own.vectors.items()}
    return replace(own, scales={**own.scales, "probed": probed})


@dataclass(frozen=True)
class Group:
    """Some rows' activations at one layer and the last prompt token. They stay on disk until they are asked for."""

    activations: Activations
    layer: int
    mask: np.ndarray

    def __len__(self) -> int:
        return int(self.mask.sum())

    def mean(self) -> np.ndarray:
        sums = [x.sum(axis=0, dtype=float) for _, x in self.activations.chunks(self.layer, "last", self.mask)]
        return np.sum(sums, axis=0) / len(self)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, d_model): different rows, in a random order."""
        chosen = np.isin(np.arange(len(self.mask)), rng.choice(np.flatnonzero(self.mask), count, replace=False))
        return rng.permutation(self.activations.gather(self.layer, "last", chosen).astype(float))


def contrast(plain: CleanRun, name: str, seed: int) -> Direction:
    """One of the catalogue's. Every layer draws the same rows."""
    train, vector = plain.data.splits == "train", import_module(f"{__name__}.{name}").vector
    right, wrong = train & plain.correct, train & ~plain.correct
    if not right.any() or not wrong.any():
        raise Unavailable(f"the model gets no training problem {'wrong' if right.any() else 'right'}")
    groups = {layer: [Group(plain.activations, layer, mask) for mask in (right, wrong)] for layer in plain.layers}
    return along(name, {k: vector(*own, stream("contrast", seed)) for k, own in groups.items()}, plain.norms)


def oracle(work: Work, plain: CleanRun, seed: int) -> tuple[Direction, Direction]:
    """The right token's unembedding row at each step, the closing token included; and its control, which
    has a Gaussian vector of the same norm in place of each row."""
    closing, top = closing_token(work, plain), work.model.n_layers - 1
    written = [(*prompt.answer_ids, closing) for prompt in plain.data.prompts]
    try:
        own = writing_tokens(work.model, written, 1.0)
    except NumleverError as error:
        raise Unavailable(str(error).rstrip(".").lower()) from None
    rows, tokens = own.vectors, sorted({token for each in written for token in each})
    noise = np.array([stream("oracle control", seed, token).standard_normal(rows.shape[1]) for token in tokens])
    control = torch.nn.functional.normalize(torch.tensor(noise).float(), dim=1) * rows.norm(dim=1, keepdim=True)
    scales = {"relative": {top: plain.norms[top] / float(rows.norm(dim=1)[own.choices[own.choices >= 0]].mean())}}
    return (
        Direction("oracle", [top], lambda _, size: replace(own, strength=size), scales, told_answer=True),
        Direction("random", [top], lambda _, size: replace(own, vectors=control, strength=size), scales),
    )
