"""Chooses the checks that a variable's intervention must pass to count as a lever."""

from numlever.experiments.map.metrics import MapMetrics
from numlever.methods.verdict import PUSHES_ALONG, Check, gain_check, overshoot_check, specificity_check
from numlever.metrics import Estimate


def variable_checks(gain: Estimate, figures: MapMetrics, *, is_the_answer: bool) -> list[Check]:
    """Returns the check of a variable's gain over random edits, and those of its controls that it is able to fail.

    `is_the_answer` says that the variable alone decides what is judged, so that no donor could bring another answer.
    """
    checks = [gain_check(gain)]
    if figures.steered_over_overshoots and figures.saturates_over_overshoots:
        checks.append(overshoot_check(figures.steered_over_overshoots))
        checks.append(specificity_check(figures.saturates_over_overshoots, PUSHES_ALONG))
    elif figures.donor_over_copied and not is_the_answer:
        checks.append(specificity_check(figures.donor_over_copied, "a donor's activation brings its own answer along"))
    return checks
