"""The directions that can be added, each made from the training split alone."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps

import numpy as np
import torch
from scipy.sparse.linalg import svds

from numlever.errors import NumleverError
from numlever.experiments.lab import Lab
from numlever.experiments.probing.fitting import fit_layer
from numlever.experiments.probing.targets import named_target
from numlever.model import Add, Edit, Stretch, writing_tokens

MOST_PAIRS = 4096  # for pca, which holds them all at once


class Unavailable(Exception):
    """This model and these problems give no such direction. The message says why."""


@dataclass(frozen=True, eq=False)
class Direction:
    name: str
    layers: Sequence[int]
    edit: Callable[[int, float, Sequence[int]], Edit]  # from a layer, a strength and the rows to be run
    norm: float = 1.0  # of what is added at strength 1
    told_answer: bool = False
    vectors: Mapping[int, np.ndarray] = field(default_factory=dict)  # before scaling to unit length

    def starts(self, width: int) -> list[int]:
        """The first layers of the windows of that width which it has."""
        layers = set(self.layers)
        return [layer for layer in sorted(layers) if layers >= set(range(layer, layer + width))]


def _shared(make: Callable[[Lab], Direction]) -> Callable[[Lab], Direction]:
    """One object for each study, so that no trial of it runs twice."""
    return wraps(make)(lambda lab: lab.once(make, lambda: make(lab)))


def along(name: str, vectors: Mapping[int, np.ndarray], at: str = "answer") -> Direction:
    """Each layer's own vector, as a unit vector."""
    vectors = {layer: vector for layer, vector in vectors.items() if np.linalg.norm(vector) > 0}
    if not vectors:
        raise Unavailable("the states do not vary")
    units = {layer: torch.tensor(v / np.linalg.norm(v), dtype=torch.float32) for layer, v in vectors.items()}
    return Direction(name, list(units), lambda layer, size, _: Add(layer, at, size * units[layer]), vectors=vectors)


def random(lab: Lab, at: str = "answer") -> Direction:
    rngs = {layer: np.random.default_rng([lab.settings.seed, layer]) for layer in lab.layers}
    vectors = {layer: rng.standard_normal(lab.model.d_model) for layer, rng in rngs.items()}
    return lab.once(("random", at), lambda: along("random", vectors, at))


def null(lab: Lab) -> Direction:
    return Direction("null", lab.layers, lambda layer, size, _: Stretch(layer, "answer", size))


@_shared
def magnitude(lab: Lab) -> Direction:
    """The weights of each layer's probe for the model's own output (Zhu et al., Eq. 9)."""
    target, states = named_target(lab, "output"), lab.states(["last"])
    if fault := target.fault():
        raise Unavailable(f"there is no probe for the output, as {fault}")
    fits = (fit_layer(lab, states, layer, "last", [target])[0] for layer in lab.layers)
    return along("magnitude", {fit.layer: fit.weight[:, 0] for fit in fits})


@_shared
def meandiff(lab: Lab) -> Direction:
    """The mean state of right answers minus that of wrong ones."""
    states, vectors = lab.states(["last"]), {}
    for layer in lab.layers:
        right, wrong = (
            sum(x.sum(axis=0, dtype=float) for _, x in states.chunks(layer, "last", mask)) / mask.sum()
            for mask in _right_and_wrong(lab)
        )
        vectors[layer] = right - wrong
    return along("meandiff", vectors)


def pca(lab: Lab) -> Direction:
    """The first singular vector of right-minus-wrong differences, paired at random."""
    states, rng = lab.states(["last"]), np.random.default_rng(lab.settings.seed)
    groups = [np.flatnonzero(mask) for mask in _right_and_wrong(lab)]
    pairs = min(*map(len, groups), MOST_PAIRS)
    chosen = [np.isin(np.arange(len(lab.problems)), rng.choice(rows, pairs, replace=False)) for rows in groups]
    partner, vectors = rng.permutation(pairs), {}
    for layer in lab.layers:
        right, wrong = (states.gather(layer, "last", mask).astype(float) for mask in chosen)
        vectors[layer] = first_component(right, wrong[partner])
    return along("pca", vectors)


def first_component(right: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Of the paired differences, pointing toward the right rows.

    They are not centred: they are consistently ordered, so their mean is the signal.
    """
    differences = right - wrong
    if len(differences) == 1 or not differences.any():
        return differences[0]
    first = svds(differences, k=1, random_state=0)[2][0]
    return first if differences.mean(axis=0) @ first >= 0 else -first


def oracle(lab: Lab) -> tuple[Direction, Direction]:
    """The right token's unembedding row at each step, the closing token included; and its control, which
    has a Gaussian vector of the same norm in place of each row."""
    closing = closing_token(lab)
    written = [(*prompt.answer_ids, closing) for prompt in lab.prompts]
    try:
        own = writing_tokens(lab.model, written, 1.0)
    except NumleverError as error:
        raise Unavailable(str(error).rstrip(".").lower()) from None
    rows, tokens = own.vectors, sorted({token for each in written for token in each})
    noise = np.array([np.random.default_rng([lab.settings.seed, t]).standard_normal(rows.shape[1]) for t in tokens])
    control = torch.nn.functional.normalize(torch.tensor(noise).float(), dim=1) * rows.norm(dim=1, keepdim=True)
    norm = float(rows.norm(dim=1)[own.choices[own.choices >= 0]].mean())

    def direction(name: str, vectors: torch.Tensor) -> Direction:
        def edit(layer: int, size: float, chosen: Sequence[int]) -> Edit:
            return replace(own, vectors=vectors, strength=size).take(chosen)

        return Direction(name, [own.layer], edit, norm, told_answer=name == "oracle")

    return direction("oracle", rows), direction("random", control)


def closing_token(lab: Lab) -> int:
    """The token with which the model most often ends a training answer, else a line break."""
    stop, tokenizer = lab.work.stop, lab.model.tokenizer
    ended = [lab.clean.tokens[row] for row in lab.rows("train") if stop.done(lab.clean.tokens[row])]
    common = [token for token, _ in Counter(tokens[-1] for tokens in ended).most_common()]
    digits = lab.prompts[0].answer_ids
    for token in (
        *common,
        tokenizer("\n", add_special_tokens=False)["input_ids"][-1],
        *sorted(stop.end_tokens),
    ):
        if stop.answer([*digits, token]) == lab.problems[0].answer and stop.done([*digits, token]):
            return int(token)
    raise Unavailable("the tokenizer has no token that ends an answer")


def _right_and_wrong(lab: Lab) -> tuple[np.ndarray, np.ndarray]:
    train = lab.splits == "train"
    right, wrong = train & lab.correct, train & ~lab.correct
    if not right.any() or not wrong.any():
        raise Unavailable(f"the model gets no training problem {'wrong' if right.any() else 'right'}")
    return right, wrong
