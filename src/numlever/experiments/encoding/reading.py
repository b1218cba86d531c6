"""What the activations of a set of values show. Each value is judged by a fit that never saw it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from numlever.experiments.encoding.codes import CODES, Span, features_of, weights_for
from numlever.methods.probes.ridge import PAPER_PENALTY, fit_ridge
from numlever.methods.rng import stream

MOST_CYCLES = 900  # the spectrum's longest period; every period of a three-digit helix but the last divides it


class CodeFit(NamedTuple):
    """A code, or a control of its size: `shuffled` values, `relabelled` digits, or principal components (`pca`)."""

    code: str
    control: str = ""
    draw: int = 0  # which of the relabellings


class PeriodProbe(NamedTuple):
    """For each value, whether its remainder by a period was read right."""

    period: int
    hits: np.ndarray
    shuffled_hits: np.ndarray  # of the same probe on shuffled values
    guessed_hits: np.ndarray  # of always naming the commonest remainder


@dataclass(frozen=True, eq=False)
class Numbers:
    """Different values of one length. Activations (values, d_model) come in the same order."""

    values: Sequence[int]
    seed: int = 0

    @cached_property
    def span(self) -> Span:
        return Span(min(self.values), max(self.values))

    @cached_property
    def folds(self) -> list[np.ndarray]:
        """The values that are held out together: those whose digits have one sum, modulo 10.

        Changing any one digit leads to another fold, so a fit has seen each digit of a value, but never the value.
        """
        sums = np.array([sum(map(int, str(value))) % 10 for value in self.values])
        return [sums == fold for fold in np.unique(sums)]

    @cached_property
    def features(self) -> dict[str, np.ndarray]:
        return {code: features_of(code, self.values, self.span) for code in CODES}

    @cached_property
    def sizes(self) -> dict[str, int]:
        """Each code's dimensions, beside the mean."""
        return {code: int(np.linalg.matrix_rank(matrix, rtol=1e-10)) - 1 for code, matrix in self.features.items()}

    @cached_property
    def shuffle(self) -> np.ndarray:
        return stream("shuffled values", self.seed).permutation(len(self.values))

    @property
    def with_unseen_digit(self) -> int:
        """How many values have a digit that, in its column, no value of another fold has."""
        digits = self.features["digits"]
        return sum(int(digits[out][:, ~digits[~out].any(axis=0)].any(axis=1).sum()) for out in self.folds)

    def held_out(self, predict: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Joins what `predict` gives for the values of each fold, which it is handed as a mask."""
        order = np.concatenate([np.flatnonzero(out) for out in self.folds])
        return np.concatenate([predict(out) for out in self.folds])[np.argsort(order)]

    def relabelled(self, draw: int) -> list[int]:
        """Returns the values with each column's digits renamed at random, among the digits that occur there.

        Values that shared a digit still do, but the digits' order is lost, and with it every line and period.
        """
        generator = stream(f"relabelled digits {draw}", self.seed)
        columns = []
        for column in zip(*map(str, self.values), strict=True):
            digits, places = np.unique(column, return_inverse=True)
            columns.append(generator.permutation(digits)[places])
        return [int("".join(digits)) for digits in zip(*columns, strict=True)]

    def features_for(self, fit: CodeFit) -> np.ndarray:
        if fit.control == "relabelled":
            return features_of(fit.code, self.relabelled(fit.draw), self.span)
        return self.features[fit.code][self.shuffle] if fit.control == "shuffled" else self.features[fit.code]

    def fitted(self, activations: np.ndarray, fits: Sequence[CodeFit]) -> dict[CodeFit, np.ndarray]:
        """Returns each value's activation as each fit gives it, from the other folds.

        Principal components are no function of the value: they keep a part of its own activation.
        """

        def regressed(features: np.ndarray) -> np.ndarray:
            return self.held_out(lambda out: features[out] @ weights_for(features[~out], activations[~out]))

        fitted = {fit: regressed(self.features_for(fit)) for fit in fits if fit.control != "pca"}
        if component_counts := {fit: self.sizes[fit.code] for fit in fits if fit.control == "pca"}:
            sizes = sorted(set(component_counts.values()))
            projected = self.held_out(lambda out: _projected(activations[~out], activations[out], sizes))
            fitted |= {fit: projected[:, sizes.index(size)] for fit, size in component_counts.items()}
        return fitted

    def baseline_errors(self, activations: np.ndarray) -> np.ndarray:
        """Returns each value's squared error when its activation is guessed to be the mean of the other folds."""
        residuals = self.held_out(lambda out: activations[out] - activations[~out].mean(axis=0))
        return (residuals**2).sum(axis=1)

    def spectrum(self, activations: np.ndarray) -> dict[float, float]:
        """The share of the variance at each period. The shares sum to 1 if no value of the span is missing."""
        count, centred = min(self.span.high - self.span.low + 1, MOST_CYCLES), activations - activations.mean(axis=0)
        cycles = np.arange(1, count // 2 + 1)
        waves = np.exp(-2j * np.pi / count * np.outer(cycles, [value % count for value in self.values]))
        power = (np.abs(waves @ centred) ** 2).sum(axis=1) * np.where(2 * cycles == count, 1, 2)
        return dict(zip((count / cycles).tolist(), (power / (len(centred) * (centred**2).sum())).tolist(), strict=True))

    def probes(self, activations: np.ndarray) -> Iterator[PeriodProbe]:
        """Yields, for each period, where a linear probe reads a value's remainder, beside its two controls.

        A period above ten is cut into tenths, since a whole remainder would be a class that the probe never saw.
        """
        periods = self.span.periods
        scaled = activations / np.sqrt(activations.var(axis=0).sum())
        classes = np.array([[value % period // max(period // 10, 1) for period in periods] for value in self.values])
        classes = np.hstack([classes, classes[self.shuffle]])
        targets = np.eye(10)[classes].reshape(len(classes), -1)

        def read(out: np.ndarray) -> np.ndarray:
            (weights,), (bias,) = fit_ridge([(scaled[~out], targets[~out])], [PAPER_PENALTY])
            return (scaled[out] @ weights + bias).reshape(-1, classes.shape[1], 10).argmax(axis=2)

        hits = (self.held_out(read) == classes).T
        for index, period in enumerate(periods):
            is_commonest = classes[:, index] == np.bincount(classes[:, index]).argmax()
            yield PeriodProbe(period, hits[index], hits[len(periods) + index], is_commonest)

    def on_helix(self, activations: np.ndarray) -> np.ndarray:
        """Each value's line, cosines and sines, as its activation gives them.

        In many dimensions, a fit that had seen the values would draw circles out of pure noise.
        """

        def placed(out: np.ndarray) -> np.ndarray:
            weights = weights_for(self.features["helix"][~out], activations[~out])
            return weights_for(weights[1:].T, (activations[out] - weights[0]).T).T

        return self.held_out(placed)


def _projected(seen: np.ndarray, unseen: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """(unseen, sizes, d_model): what is left in the first so many principal components of those seen."""
    mean, count = seen.mean(axis=0), len(seen)
    centred = seen - mean
    leading = eigh(centred @ centred.T, subset_by_index=(max(count - max(sizes), 0), count - 1))[1][:, ::-1]
    axes = np.linalg.qr(centred.T @ leading).Q
    return np.stack([mean + (unseen - mean) @ axes[:, :size] @ axes[:, :size].T for size in sizes], axis=1)
