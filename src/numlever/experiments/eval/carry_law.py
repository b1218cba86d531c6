"""The carry-potential law of off-by-one errors (Wen et al., arXiv 2606.03645).

A column's potential is the sum of all that lies to its right, in units of that column, and the carry is its whole part.
The law says that the model sees the potential with Gaussian noise. A slip is a digit that is off by one.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtr

from numlever.methods.stats import clustered_bootstrap
from numlever.metrics import Estimate

BINS = 10
SIGMAS = np.geomspace(0.005, 2, 600)  # The fit tries these noise levels, which lie 1% apart.


def chance_of_slip(fractions: np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
    """Returns the chance that noise takes a potential with this fractional part across a whole number."""
    return ndtr(-fractions / sigma) + ndtr((fractions - 1) / sigma)


@dataclass(frozen=True)
class LawFit:
    """The law beside a control with one rate for each column and right digit, which explains any constant guess."""

    sigma: Estimate
    r2: Estimate  # A flat rate of slips scores 0.
    r2_digit_only: Estimate
    over_digit_only: Estimate


@dataclass(frozen=True, eq=False)
class Slips:
    """The digits to which the law is fitted. Each array has one entry for each digit.

    Attributes:
        rows: The row of the digit's problem.
        fractions: The fractional part of its column's potential.
        slipped: Whether it is off by one.
        kinds: A number that digits share if they have the same column and the same right value.
    """

    rows: np.ndarray
    fractions: np.ndarray
    slipped: np.ndarray
    kinds: np.ndarray

    @property
    def bins(self) -> np.ndarray:
        """The tenth in which each digit's fraction lies."""
        return np.minimum(self.fractions * BINS + 1e-9, BINS - 1).astype(int)

    def fit(self) -> LawFit:
        """Fits sigma by least squares, and scores the law on the rates of the bins, each counted by its digits."""
        chances = chance_of_slip(self.fractions[:, None], SIGMAS)
        errors = (chances - self.slipped[:, None]) ** 2
        in_bin = np.eye(BINS)[self.bins]
        of_kind = np.eye(self.kinds.max() + 1)[self.kinds]

        def best_sigmas(weights: np.ndarray) -> np.ndarray:
            return (weights @ errors).argmin(axis=1)

        def r2(weights: np.ndarray, predicted: np.ndarray) -> np.ndarray:
            counts = np.maximum(weights @ in_bin, 1)

            def misfit(chance: np.ndarray) -> np.ndarray:
                return (((weights * (self.slipped - chance)) @ in_bin) ** 2 / counts).sum(axis=1)

            flat_rate = weights @ self.slipped / weights.sum(axis=1)
            return 1 - misfit(predicted) / misfit(flat_rate[:, None])

        def r2_of_law(weights: np.ndarray) -> np.ndarray:
            return r2(weights, chances.T[best_sigmas(weights)])

        def r2_of_digit(weights: np.ndarray) -> np.ndarray:
            rates = (weights * self.slipped) @ of_kind / np.maximum(weights @ of_kind, 1)
            return r2(weights, rates[:, self.kinds])

        by_problem = partial(clustered_bootstrap, n=len(self.rows), clusters=self.rows.tolist())
        return LawFit(
            sigma=by_problem(lambda weights: SIGMAS[best_sigmas(weights)]),
            r2=by_problem(r2_of_law),
            r2_digit_only=by_problem(r2_of_digit),
            over_digit_only=by_problem(lambda weights: r2_of_law(weights) - r2_of_digit(weights)),
        )
