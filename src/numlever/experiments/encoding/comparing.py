"""Sets each code beside its controls, on the same rows. One procedure serves what a code explains and restores."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from numlever.experiments.encoding.reading import CodeFit
from numlever.methods.verdict import FEWEST_CONTROLS, against_controls
from numlever.metrics import BEATS_CONTROL, Estimate

FULL = CodeFit("full")  # the real activation, in place of a fit
FIRST_RELABELLINGS = 4  # A code that beats so many goes on to `FEWEST_CONTROLS` of them.
# The code that is fitted to relabelled digits, as a control for each shape. The two lines have one size, and share one.
RELABELLED = {"log": "linear", "linear": "linear", "helix": "helix"}
# The codes without periods that the helix must beat. They have its size.
HELIX_RIVALS = {"polynomial": CodeFit("polynomial"), "digit polynomial": CodeFit("digit_polynomial")}


def relabellings(code: str, count: int) -> list[CodeFit]:
    """Returns `count` fits to relabelled digits as controls for a code, or none if the code has no such control."""
    if code not in RELABELLED:
        return []
    return [CodeFit(RELABELLED[code], "relabelled", draw) for draw in range(count)]


@dataclass
class FitScores:
    """Each fit's score on each row, which is a value or a pair. A fit is measured when it is first needed."""

    measure: Callable[[Sequence[CodeFit]], Mapping[CodeFit, np.ndarray]]
    share: Callable[[np.ndarray, np.ndarray], Estimate]  # divides the sum of a fit's scores by the real activation's
    rows: dict[CodeFit, np.ndarray] = field(default_factory=dict)

    def require(self, fits: Sequence[CodeFit]) -> None:
        """Measures, in one pass, those of the fits that are new."""
        if new := [fit for fit in dict.fromkeys([FULL, *fits]) if fit not in self.rows]:
            self.rows |= self.measure(new)

    def figure(self, fit: CodeFit) -> Estimate:
        """Returns the fit's score as a share of the real activation's."""
        return self.share(self.rows[fit], self.rows[FULL])

    def lead(self, fit: CodeFit, control: CodeFit) -> Estimate:
        """Returns the paired difference between two fits' figures."""
        return self.share(self.rows[fit] - self.rows[control], self.rows[FULL])

    def strongest(self, fits: Sequence[CodeFit]) -> CodeFit:
        """Returns the fit with the highest total score."""
        self.require(fits)
        return max(fits, key=lambda fit: self.rows[fit].sum())


@dataclass(frozen=True)
class CodeComparison:
    """A code's figure, and the controls that it was compared with, by name."""

    figure: Estimate
    controls: Mapping[str, CodeFit]
    relabellings: int  # how many were tried, of which the strongest is among the controls


def compare_with_controls(
    scores: FitScores, code: str, judged_codes: Collection[str], zero: str = ""
) -> CodeComparison:
    """Compares a code with its controls, and gives it a verdict if it is one of `judged_codes`.

    If a model holds each digit as an arbitrary vector, a shape does as well as any relabelling of it, and is the best
    of twenty once in twenty times. So a shape beats its controls only if it beats the strongest of nineteen
    relabellings. `zero` names the control that a score of 0 stands for, if the figure must be above that too.
    """
    for count in (FIRST_RELABELLINGS, FEWEST_CONTROLS):
        controls = {"shuffled": CodeFit(code, "shuffled")}
        if code == "helix":
            controls |= HELIX_RIVALS
        draws = relabellings(code, count)
        if draws:
            controls["relabelled"] = scores.strongest(draws)
        scores.require([CodeFit(code), *controls.values()])
        figure = scores.figure(CodeFit(code))
        if code in judged_codes:
            leads = {name: scores.lead(CodeFit(code), control) for name, control in controls.items()}
            if zero:
                leads[zero] = figure
            figure = against_controls(figure, leads)
        if figure.verdict != BEATS_CONTROL:
            break
    return CodeComparison(figure, controls, len(draws))
