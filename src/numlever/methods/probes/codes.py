"""Encodes a target's values as columns for least squares, and decodes a probe's outputs. Each kind has a class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from numlever.methods.stats import Estimate, area_under_curve, auc, magnitude_metrics, regression_metrics
from numlever.methods.stats.metrics import Clusters, hit_rate

TIE_BREAK = 1e-6  # Among settings that are right equally often, the closer fit wins.


@dataclass(frozen=True)
class TargetCode:
    """The base of the ways to encode a target.

    In the methods, `outputs` are a probe's outputs of shape (rows, columns), and `truth` is what `encode` returned.
    """

    kind: ClassVar[str]
    headline: ClassVar[str]  # This names the metric on which the probe is judged.

    def encode(self, values: Sequence[Any]) -> np.ndarray:
        """Returns the regression targets for these values, of shape (rows, columns)."""
        raise TypeError("Code is abstract.")

    def decode(self, outputs: np.ndarray) -> list[Any]:
        """Returns the value that each row of outputs stands for."""
        raise TypeError("Code is abstract.")

    def merit(self, outputs: np.ndarray, truth: np.ndarray) -> float:
        """Returns the score by which validation chooses a penalty and a layer. Higher is better."""
        return -float(np.mean((outputs - truth) ** 2))

    def metrics(
        self, outputs: np.ndarray, truth: np.ndarray, lengths: np.ndarray, clusters: Clusters = None
    ) -> dict[str, Estimate]:
        """Returns this kind's metrics by name. `lengths` holds each row's digit count."""
        raise TypeError("Code is abstract.")


@dataclass(frozen=True)
class Number(TargetCode):
    """A number, read on its own scale."""

    kind = "number"
    headline = "r2"

    def encode(self, values: Sequence[float]) -> np.ndarray:
        return np.array(values, dtype=float)[:, None]

    def decode(self, outputs: np.ndarray) -> list[float]:
        return outputs[:, 0].tolist()

    def metrics(
        self, outputs: np.ndarray, truth: np.ndarray, lengths: np.ndarray, clusters: Clusters = None
    ) -> dict[str, Estimate]:
        return regression_metrics(outputs[:, 0], truth[:, 0], lengths, clusters)


@dataclass(frozen=True)
class Magnitude(TargetCode):
    """A positive number, read as its log2 (Zhu et al., arXiv 2401.03735, Eq. 3)."""

    kind = "magnitude"
    headline = "r2"

    def encode(self, values: Sequence[float]) -> np.ndarray:
        return np.array([math.log2(value) for value in values])[:, None]

    def decode(self, outputs: np.ndarray) -> list[float]:
        return np.exp2(np.minimum(outputs[:, 0], 1023)).tolist()

    def metrics(
        self, outputs: np.ndarray, truth: np.ndarray, lengths: np.ndarray, clusters: Clusters = None
    ) -> dict[str, Estimate]:
        return magnitude_metrics(outputs[:, 0], truth[:, 0], lengths, clusters)


@dataclass(frozen=True)
class Binary(TargetCode):
    """True or false, read as a score that ranks the true rows higher."""

    kind = "binary"
    headline = "auc"

    def encode(self, values: Sequence[bool]) -> np.ndarray:
        return np.array(values, dtype=float)[:, None]

    def decode(self, outputs: np.ndarray) -> list[float]:
        return outputs[:, 0].tolist()

    def merit(self, outputs: np.ndarray, truth: np.ndarray) -> float:
        area = area_under_curve(outputs[:, 0], truth[:, 0], np.ones((1, len(truth))))[0]
        return float(np.nan_to_num(area)) + TIE_BREAK * super().merit(outputs, truth)

    def metrics(
        self, outputs: np.ndarray, truth: np.ndarray, lengths: np.ndarray, clusters: Clusters = None
    ) -> dict[str, Estimate]:
        return {"auc": auc(outputs[:, 0], truth[:, 0], clusters)}


@dataclass(frozen=True)
class Discrete(TargetCode):
    """A value made of one or more symbols, which is right only if all of them are."""

    def symbols(self, outputs: np.ndarray) -> np.ndarray:
        """Returns the index of each symbol that is read, of shape (rows, symbols)."""
        raise TypeError("Code is abstract.")

    def hits(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Returns whether each row's symbols are all read right."""
        return (self.symbols(outputs) == self.symbols(truth)).all(axis=1)

    def merit(self, outputs: np.ndarray, truth: np.ndarray) -> float:
        return float(self.hits(outputs, truth).mean()) + TIE_BREAK * super().merit(outputs, truth)

    def metrics(
        self, outputs: np.ndarray, truth: np.ndarray, lengths: np.ndarray, clusters: Clusters = None
    ) -> dict[str, Estimate]:
        return {self.headline: hit_rate(self.hits(outputs, truth), clusters)}


@dataclass(frozen=True)
class Classes(Discrete):
    """One column for each class seen in training. A value outside them is never read right."""

    classes: Sequence[Any]
    kind = "class"
    headline = "accuracy"

    def encode(self, values: Sequence[Any]) -> np.ndarray:
        column = {value: index for index, value in enumerate(self.classes)}
        columns = np.array([column.get(value, -1) for value in values])
        return (columns[:, None] == np.arange(len(self.classes))).astype(float)

    def symbols(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(axis=1)[:, None]

    def hits(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return super().hits(outputs, truth) & truth.any(axis=1)

    def decode(self, outputs: np.ndarray) -> list[Any]:
        return [self.classes[index] for index in outputs.argmax(axis=1)]


@dataclass(frozen=True)
class Digits(Discrete):
    """A ten-way choice for each of `places` digits, from the units up, with leading zeros."""

    places: int
    kind = "digits"
    headline = "exact"

    def encode(self, values: Sequence[int]) -> np.ndarray:
        digits = np.array([[value // 10**place % 10 for place in range(self.places)] for value in values])
        return self._patterns()[digits].reshape(len(values), -1)

    def symbols(self, outputs: np.ndarray) -> np.ndarray:
        patterns = self._patterns()
        return (outputs.reshape(len(outputs), self.places, patterns.shape[1]) @ patterns.T).argmax(axis=2)

    def decode(self, outputs: np.ndarray) -> list[int]:
        return [int("".join(map(str, digits[::-1]))) for digits in self.symbols(outputs)]

    def _patterns(self) -> np.ndarray:
        """Returns the columns that encode a digit, with one row for each of 0 to 9."""
        return np.eye(10)


@dataclass(frozen=True)
class Circular(Digits):
    """Each digit d as the cosine and sine of 2πd/10 (Levy and Geva, arXiv 2410.11781)."""

    kind = "circular"

    def _patterns(self) -> np.ndarray:
        angles = 2 * np.pi * np.arange(10) / 10
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)


CODES = {code.kind: code for code in (Number, Magnitude, Binary, Classes, Digits, Circular)}
