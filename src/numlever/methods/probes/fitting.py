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

VERSION = 1  # Raise this whenever a change to the fitting could change a stored unit.

# Gives pairs of row numbers and their features, for the rows where a mask is true.
Chunks = Callable[[np.ndarray], Iterator[tuple[np.ndarray, np.ndarray]]]


@dataclass(frozen=True, eq=False)
class ProbeFit:
    """A probe of one target at one layer and position, with the penalty that validation chose."""

    target: Target
    layer: Any  # This is a layer's number, or a site inside the layer.
    position: str
    penalty: float
    merit: float  # This is the score on the validation rows.
    weight: np.ndarray
    bias: np.ndarray
    outputs: np.ndarray  # These are the outputs on the target's test rows.

    @property
    def place(self) -> dict[str, Any]:
        """The layer, and the site if there is one, as columns of a table."""
        return Site.of(self.layer).place

    def metrics(self) -> dict[str, Estimate]:
        """Returns the probe's metrics on the test rows."""
        return score(self.target, self.outputs)

    def probe(self, origin: dict[str, Any]) -> Probe:
        """Returns the probe that can be saved. `origin` gives its model, prompt and task."""
        target = self.target
        where = self.place | origin
        return Probe(target.name, at=self.position, code=target.code, weight=self.weight, bias=self.bias, **where)


def score(target: Target, outputs: np.ndarray) -> dict[str, Estimate]:
    """Returns the metrics of outputs for the target's test rows."""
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
    """Fits a ridge probe for each target, and chooses among that target's `penalties` on validation.

    Targets with the same training rows share one factorisation. For target i the result holds "i.choice" (the penalty
    and its merit), "i.weight", "i.bias" and "i.test" (the outputs on the test rows).
    """
    indices_by_training_rows = defaultdict(list)
    for index, target in enumerate(targets):
        indices_by_training_rows[target.mask("train").tobytes()].append(index)
    arrays = {}
    for indices in indices_by_training_rows.values():
        all_penalties = sorted({penalty for index in indices for penalty in penalties[index]})
        truths = [targets[index].truth for index in indices]
        training_chunks = (
            (features, np.hstack([truth[rows] for truth in truths]))
            for rows, features in chunks(targets[indices[0]].mask("train"))
        )
        weights, biases = fit_ridge(training_chunks, all_penalties, device)
        ends = np.cumsum([truth.shape[1] for truth in truths])
        for index, end, truth in zip(indices, ends, truths, strict=True):
            target = targets[index]
            columns = slice(end - truth.shape[1], end)
            allowed = [all_penalties.index(penalty) for penalty in penalties[index]]
            weight = weights[allowed, :, columns]
            bias = biases[allowed, columns]
            val = target.mask("val")
            side_by_side = predict(chunks, val, np.hstack(list(weight)), bias.ravel())
            merits = [target.code.merit(outputs, truth[val]) for outputs in np.hsplit(side_by_side, len(allowed))]
            best = int(np.argmax(merits))
            arrays[f"{index}.choice"] = np.array([penalties[index][best], merits[best]])
            arrays[f"{index}.weight"] = weight[best]
            arrays[f"{index}.bias"] = bias[best]
            arrays[f"{index}.test"] = predict(chunks, target.mask("test"), weight[best], bias[best])
    return arrays


def predict(chunks: Chunks, mask: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Returns a linear probe's outputs for the rows of `mask`, in their order."""
    outputs = np.empty((int(mask.sum()), len(bias)))
    output_row = np.cumsum(mask) - 1
    weight = np.asfortranarray(weight)
    for rows, features in chunks(mask):
        outputs[output_row[rows]] = blas.dgemm(1.0, features.T, weight, trans_a=True) + bias
    return outputs
