"""Fits probes on train, chooses their penalty on validation, and keeps what they read on test."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.linalg import blas

from numlever.engine.sites import Site
from numlever.methods.probes.probe import Probe
from numlever.methods.probes.ridge import HOST, fit_ridge
from numlever.methods.probes.targets import Target
from numlever.metrics import Estimate
from numlever.runs import Arrays

VERSION = 1  # raise it whenever a change to the fitting could change a stored unit

# Gives pairs of row numbers and their features, for the rows where a mask is true.
Chunks = Callable[[np.ndarray], Iterator[tuple[np.ndarray, np.ndarray]]]


@dataclass(frozen=True, eq=False)
class ProbeFit:
    target: Target
    layer: Any  # its number, or a site inside it
    position: str
    penalty: float
    merit: float  # on validation
    weight: np.ndarray
    bias: np.ndarray
    outputs: np.ndarray  # on the target's test rows

    @property
    def place(self) -> dict[str, Any]:
        return Site.of(self.layer).place

    def metrics(self) -> dict[str, Estimate]:
        return score(self.target, self.outputs)

    def probe(self, origin: dict[str, Any]) -> Probe:
        """Returns the probe that can be saved. `origin` gives its model, prompt and task."""
        name, code = self.target.name, self.target.code
        return Probe(name, at=self.position, code=code, weight=self.weight, bias=self.bias, **self.place | origin)


def score(target: Target, outputs: np.ndarray) -> dict[str, Estimate]:
    test = target.mask("test")
    return target.metrics(outputs, target.truth[test], target.lengths[test])


def length_only(target: Target) -> np.ndarray:
    """Returns, for the test rows, a guess that knows only the digit count: the training mean at that length."""
    train = target.mask("train")
    lengths = target.lengths[target.mask("test")]
    guesses = {}
    for length in np.unique(lengths):
        alike = train & (target.lengths == length)
        guesses[length] = target.truth[alike if alike.any() else train].mean(axis=0)
    return np.array([guesses[length] for length in lengths])


def fit_targets(
    chunks: Chunks, targets: Sequence[Target], penalties: Sequence[Sequence[float]], device: torch.device = HOST
) -> Arrays:
    groups = defaultdict(list)
    for number, target in enumerate(targets):
        groups[target.mask("train").tobytes()].append(number)
    found = {}
    for numbers in groups.values():
        tried = sorted({penalty for number in numbers for penalty in penalties[number]})
        truths = [targets[number].truth for number in numbers]
        train = chunks(targets[numbers[0]].mask("train"))
        weights, biases = fit_ridge(((x, np.hstack([t[rows] for t in truths])) for rows, x in train), tried, device)
        ends = np.cumsum([truth.shape[1] for truth in truths])
        for number, end, truth in zip(numbers, ends, truths, strict=True):
            target, columns = targets[number], slice(end - truth.shape[1], end)
            own = [tried.index(penalty) for penalty in penalties[number]]
            weight, bias, val = weights[own, :, columns], biases[own, columns], target.mask("val")
            outputs = predict(chunks, val, np.hstack(list(weight)), bias.ravel())
            merits = [target.code.merit(each, truth[val]) for each in np.hsplit(outputs, len(own))]
            best = int(np.argmax(merits))
            found[f"{number}.choice"] = np.array([penalties[number][best], merits[best]])
            found[f"{number}.weight"], found[f"{number}.bias"] = weight[best], bias[best]
            found[f"{number}.test"] = predict(chunks, target.mask("test"), weight[best], bias[best])
    return found


def predict(chunks: Chunks, mask: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Outputs for the rows of `mask`, in their order."""
    outputs, place = np.empty((int(mask.sum()), len(bias))), np.cumsum(mask) - 1
    weight = np.asfortranarray(weight)
    for rows, x in chunks(mask):
        outputs[place[rows]] = blas.dgemm(1.0, x.T, weight, trans_a=True) + bias
    return outputs
