"""The two things that a direction can be steered for: to fix wrong answers, or to make answers larger."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from numlever.methods.outcomes import Outcome


@dataclass(frozen=True)
class Criterion:
    """One way to count what an intervention achieves."""

    metric: str  # This is the name of its mean effect in tables and summaries.
    effects: Callable[[Outcome], np.ndarray]  # It returns a success or a sign for each row that counts.
    tie_break: Callable[[Outcome], float] = lambda outcome: 0.0  # It stays under 1, so it only settles ties.

    def score(self, outcome: Outcome) -> float:
        """Returns what a search maximises."""
        return float(self.effects(outcome).sum() + self.tie_break(outcome))


@dataclass(frozen=True)
class Objective:
    """What steering aims for, counted in two ways.

    `published` counts every answer, as the method's authors do. `strict` leaves out the answers whose form or length
    the intervention changes, and the verdict rests on it.
    """

    name: str  # The table `controls` has it in its column `step`.
    published: Criterion
    strict: Criterion


def all_fixes(outcome: Outcome) -> np.ndarray:
    """Returns whether each wrong answer is fixed."""
    return outcome.fixes


def fixes_of_same_form(outcome: Outcome) -> np.ndarray:
    """Returns whether each wrong answer is fixed with no change of format, such as restating the problem first."""
    return (outcome.after & outcome.same_form)[~outcome.before]


def kept_as_tie_break(outcome: Outcome) -> float:
    """Returns the number of right answers that stay right, scaled to count for less than one fix."""
    return outcome.keeps.sum() / (len(outcome.before) + 1)


def all_moves(outcome: Outcome) -> np.ndarray:
    """Returns 1 for each larger answer and -1 for each smaller one, as mere damage makes about half of them larger."""
    return np.nan_to_num(outcome.signs)


def moves_of_same_length(outcome: Outcome) -> np.ndarray:
    """Returns 1 for each larger answer and -1 for each smaller one, but 0 for one that gains or loses a digit."""
    return np.where(outcome.same_length, outcome.signs, 0)


FIX = Objective(
    "fix",
    published=Criterion("fixed", all_fixes, kept_as_tie_break),
    strict=Criterion("fixed_same_form", fixes_of_same_form, kept_as_tie_break),
)
ENLARGE = Objective(
    "resize",
    published=Criterion("net", all_moves),
    strict=Criterion("net_same_length", moves_of_same_length),
)
