"""Fits codes and probes to the activations of an operand's values. Each value is judged by a fit that never saw it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from numlever.experiments.encoding.codes import CODES, ValueSpan, features_of, weights_for
from numlever.methods.probes.ridge import ZHU_PENALTY, fit_ridge
from numlever.methods.rng import stream

LONGEST_PERIOD = 900  # This ends the spectrum. Every period of a three-digit helix but the last divides it.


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
class OperandValues:
    """Distinct values of one length. The methods take their activations (values, d_model) in the same order."""

    values: Sequence[int]
    seed: int = 0

    @cached_property
    def span(self) -> ValueSpan:
        return ValueSpan(min(self.values), max(self.values))

    @cached_property
    def folds(self) -> list[np.ndarray]:
        """Masks of the values that are held out together: those whose digits have the same sum, modulo 10.

        Changing any one digit leads to another fold, so a fit has seen each digit of a value, but never the value.
        """
        sums = np.array([sum(map(int, str(value))) % 10 for value in self.values])
        return [sums == fold for fold in np.unique(sums)]

    @cached_property
    def features(self) -> dict[str, np.ndarray]:
        return {code: features_of(code, self.values, self.span) for code in CODES}

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The number of independent dimensions of each code, not counting the constant."""
        return {code: int(np.linalg.matrix_rank(matrix, rtol=1e-10)) - 1 for code, matrix in self.features.items()}

    @cached_property
    def shuffle(self) -> np.ndarray:
        """The permutation of the values that the shuffled control is fitted to."""
        return stream("shuffled values", self.seed).permutation(len(self.values))

    @property
    def with_unseen_digit(self) -> int:
        """How many values have a digit that, in its column, no value of another fold has."""
        digits = self.features["digits"]
        count = 0
        for is_held_out in self.folds:
            is_unseen_digit = ~digits[~is_held_out].any(axis=0)
            count += int(digits[is_held_out][:, is_unseen_digit].any(axis=1).sum())
        return count

    def held_out(self, predict: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Calls `predict` with each fold's mask, and returns its results for all the values in their order."""
        order = np.concatenate([np.flatnonzero(fold) for fold in self.folds])
        return np.concatenate([predict(fold) for fold in self.folds])[np.argsort(order)]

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
        """Returns the features (values, features) from which a fit predicts the activations."""
        if fit.control == "relabelled":
            return features_of(fit.code, self.relabelled(fit.draw), self.span)
        return self.features[fit.code][self.shuffle] if fit.control == "shuffled" else self.features[fit.code]

    def fitted(self, activations: np.ndarray, fits: Sequence[CodeFit]) -> dict[CodeFit, np.ndarray]:
        """Returns each value's activation as each fit gives it, from the other folds.

        Principal components are no function of the value: they keep a part of its own activation.
        """

        def regressed(features: np.ndarray) -> np.ndarray:
            def predict(is_held_out: np.ndarray) -> np.ndarray:
                return features[is_held_out] @ weights_for(features[~is_held_out], activations[~is_held_out])

            return self.held_out(predict)

        fitted = {fit: regressed(self.features_for(fit)) for fit in fits if fit.control != "pca"}
        if component_counts := {fit: self.sizes[fit.code] for fit in fits if fit.control == "pca"}:
            sizes = sorted(set(component_counts.values()))
            projected = self.held_out(lambda fold: _projected(activations[~fold], activations[fold], sizes))
            fitted |= {fit: projected[:, sizes.index(size)] for fit, size in component_counts.items()}
        return fitted

    def baseline_errors(self, activations: np.ndarray) -> np.ndarray:
        """Returns each value's squared error when its activation is guessed to be the mean of the other folds."""
        residuals = self.held_out(lambda is_held_out: activations[is_held_out] - activations[~is_held_out].mean(axis=0))
        return (residuals**2).sum(axis=1)

    def spectrum(self, activations: np.ndarray) -> dict[float, float]:
        """Returns the share of the variance at each period. They sum to 1 if no value of the span is missing."""
        longest = min(self.span.high - self.span.low + 1, LONGEST_PERIOD)
        centred = activations - activations.mean(axis=0)
        cycles = np.arange(1, longest // 2 + 1)
        waves = np.exp(-2j * np.pi / longest * np.outer(cycles, [value % longest for value in self.values]))
        # Each frequency counts twice, for its negative too, except that of period 2, which is its own negative.
        power = (np.abs(waves @ centred) ** 2).sum(axis=1) * np.where(2 * cycles == longest, 1, 2)
        shares = power / (len(centred) * (centred**2).sum())
        return dict(zip((longest / cycles).tolist(), shares.tolist(), strict=True))

    def probes(self, activations: np.ndarray) -> Iterator[PeriodProbe]:
        """Yields, for each period, whether a linear probe reads a value's remainder, beside its two controls.

        A period above ten is cut into tenths, since a whole remainder would be a class that the probe never saw.
        """
        periods = self.span.periods
        scaled = activations / np.sqrt(activations.var(axis=0).sum())
        classes = np.array([[value % period // max(period // 10, 1) for period in periods] for value in self.values])
        classes = np.hstack([classes, classes[self.shuffle]])
        targets = np.eye(10)[classes].reshape(len(classes), -1)

        def read(is_held_out: np.ndarray) -> np.ndarray:
            (weights,), (bias,) = fit_ridge([(scaled[~is_held_out], targets[~is_held_out])], [ZHU_PENALTY])
            return (scaled[is_held_out] @ weights + bias).reshape(-1, classes.shape[1], 10).argmax(axis=2)

        hits = (self.held_out(read) == classes).T
        for index, period in enumerate(periods):
            is_commonest = classes[:, index] == np.bincount(classes[:, index]).argmax()
            yield PeriodProbe(period, hits[index], hits[len(periods) + index], is_commonest)

    def on_helix(self, activations: np.ndarray) -> np.ndarray:
        """Returns each value's line, cosines and sines, solved from its activation by a fit that never saw it.

        In many dimensions, a fit that had seen the values would draw circles out of pure noise.
        """

        def placed(is_held_out: np.ndarray) -> np.ndarray:
            weights = weights_for(self.features["helix"][~is_held_out], activations[~is_held_out])
            return weights_for(weights[1:].T, (activations[is_held_out] - weights[0]).T).T

        return self.held_out(placed)


def _projected(seen: np.ndarray, unseen: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Projects unseen activations on the first principal components of the seen ones: (unseen, sizes, d_model)."""
    mean = seen.mean(axis=0)
    count = len(seen)
    centred = seen - mean
    _, eigenvectors = eigh(centred @ centred.T, subset_by_index=(max(count - max(sizes), 0), count - 1))
    leading = eigenvectors[:, ::-1]
    axes = np.linalg.qr(centred.T @ leading).Q
    return np.stack([mean + (unseen - mean) @ axes[:, :size] @ axes[:, :size].T for size in sizes], axis=1)
