"""Decides every verdict: whether a figure beats its controls, and whether an intervention is a lever.

A lever is an intervention that changes the answer as the causal model predicts for the counterfactual value.
It must pass every check, and one failure is enough against it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numlever.methods.stats import paired_difference
from numlever.metrics import (
    BEATS_CONTROL,
    BELOW_CONTROL,
    LEVER,
    NO_LEVER,
    NOT_CLEAR,
    NOT_TESTED,
    TOO_FEW_CASES,
    Estimate,
)

MARGIN = 0.05  # A gain must exceed this, as several variables are judged at once and one sure point is no lever.
RULED_OUT = 0.15  # A gain within the margin counts against a lever only if its interval stays under this.
LEVEL = 0.05  # This is the significance level of the rank tests and the permutation tests.
FEWEST_CONTROLS = 19  # With fewer random directions, not even the first rank reaches that level.
FEWEST_CASES = 30  # On fewer cases, a real lever often ties with a random direction.
FEWEST_PROBLEMS = 10  # One long problem has a case in every column, and those succeed or fail together.
LEAST_ACCURACY = 0.5  # Where a model is mostly wrong, its right answers may be luck, which any edit undoes.
PUSHES_ALONG = "it pushes the answer along whatever the variable's value"


def against_controls(figure: Estimate, leads: Mapping[str, Estimate], n_problems: int | None = None) -> Estimate:
    """Returns the figure with its verdict, and with the name of the control that decided it.

    `leads` holds, by each control's name, the paired difference by which the figure is better than that control on the
    same rows. The figure beats its controls only if the whole interval of every lead lies above zero. A figure that
    could not be measured, or that has no control, gets no verdict. Where one problem may give several cases,
    `n_problems` counts the problems.
    """
    if figure.value is None or not leads:
        return figure
    hardest = min(leads, key=lambda name: _rank_of_lead(leads[name]))
    lead = leads[hardest]
    if figure.n < FEWEST_CASES or (n_problems is not None and n_problems < FEWEST_PROBLEMS):
        verdict = TOO_FEW_CASES
    elif lead.low is not None and lead.low > 0:
        verdict = BEATS_CONTROL
    elif lead.high is not None and lead.high < 0:
        verdict = BELOW_CONTROL
    else:
        verdict = NOT_CLEAR
    return replace(figure, verdict=verdict, control=hardest)


def _rank_of_lead(lead: Estimate) -> tuple[bool, float]:
    """Sorts a clear loss first, and then the lead that is least sure."""
    is_loss = lead.high is not None and lead.high < 0
    return not is_loss, -np.inf if lead.low is None else lead.low


def against_permutations(figure: Estimate, p_value: Estimate, control: str) -> Estimate:
    """Returns the figure with the verdict of a one-sided permutation test, whose permutations are named `control`."""
    is_significant = p_value.value is not None and p_value.value <= LEVEL
    return replace(figure, verdict=BEATS_CONTROL if is_significant else NOT_CLEAR, control=control)


@dataclass(frozen=True)
class Check:
    """The outcome of one test that a verdict depends on."""

    passed: bool | None  # None means that the test could not tell.
    reason: str = ""  # This says why it did not pass.


def gain_check(gain: Estimate) -> Check:
    """Passes if the whole interval of the paired gain over random edits lies above the margin."""
    if gain.value is None or gain.low is None or gain.high is None:
        return Check(None, "there is no case to test it on")
    if gain.low > MARGIN:
        return Check(True)
    if gain.value <= MARGIN and gain.high < RULED_OUT:
        return Check(False, "it does no better than random edits")
    return Check(None, "there are too few cases to tell it from random edits")


def specificity_check(lead: Estimate, failure: str) -> Check:
    """Passes if the answers follow the variable more often than they follow a rival explanation.

    `lead` is the paired difference between those two rates, and `failure` states the rival explanation.
    """
    if lead.low is not None and lead.low > 0:
        return Check(True)
    if lead.high is not None and lead.high < 0:
        return Check(False, failure)
    return Check(None, f"there are too few cases to rule out that {failure}")


def overshoot_check(lead: Estimate) -> Check:
    """Tells a variable of two values from "add one", which overshoots as often as it steers, however often that is.

    `lead` is the paired excess of the cases that are steered over those that overshoot under the opposite push.
    """
    check = specificity_check(lead, PUSHES_ALONG)
    is_ruled_out = lead.value is not None and lead.high is not None and lead.value <= MARGIN and lead.high < RULED_OUT
    return Check(False, PUSHES_ALONG) if check.passed is None and is_ruled_out else check


def side_effect_check(loss: Estimate, subject: str) -> Check:
    """Passes if an ablation costs what it should leave alone no more than the margin.

    `loss` is the paired fall in the rate of `subject`. An ablation that breaks everything says nothing of one skill.
    """
    if loss.value is not None and loss.value <= MARGIN:
        return Check(True)
    return Check(None, f"the ablation also harms {subject}")


def skill_check(leads: Sequence[Estimate]) -> Check:
    """Passes if the model's answers beat a constant guess by any of these paired leads.

    Any network's activations tell and move its own output, trained or not, and an untrained one is right now and then
    by luck. So neither says anything about the task until the model is seen to do it.
    """
    if any(lead.low is not None and lead.low > 0 for lead in leads):
        return Check(True)
    return Check(None, "the model's answers are not clearly better than a constant guess")


def ability_checks(accuracy: Estimate, lead_over_guessing: Estimate, task_name: str) -> list[Check]:
    """Pass if the model gets most of a task's problems right, and clearly more of them than a constant guess does."""
    if accuracy.value is None:
        return [Check(None, f"{task_name} has no test problem")]
    return [
        Check(accuracy.value >= LEAST_ACCURACY, f"the model gets only {accuracy.value:.0%} of {task_name} right"),
        Check(skill_check([lead_over_guessing]).passed, f"no lead over a constant guess is shown on {task_name}"),
    ]


@dataclass(frozen=True)
class RankAmongControls:
    """Ranks a direction among random directions that had the same search, by their effects on the same test rows."""

    effects: np.ndarray  # The direction's effects have the shape (rows,).
    controls: np.ndarray  # The random directions' effects have the shape (controls, rows).

    @property
    def gain(self) -> Estimate:
        """The direction's paired gain over the mean of the controls."""
        return paired_difference(self.effects, self.controls.mean(axis=0))

    @property
    def as_good(self) -> int:
        """The number of controls that do at least as well as the direction."""
        return int((self.controls.sum(axis=1) >= self.effects.sum()).sum())

    @property
    def p_value(self) -> Estimate:
        """The chance of so high a rank for one more random direction. `n` counts the controls."""
        return Estimate((1 + self.as_good) / (1 + len(self.controls)), None, None, len(self.controls))

    @property
    def checks(self) -> list[Check]:
        """The checks that the direction ranks above the controls, and that it beats their mean by the margin."""
        count = len(self.controls)
        if count < FEWEST_CONTROLS:
            tried = "1 random direction was" if count == 1 else f"{count} random directions were"
            return [Check(None, f"{tried} tried, and a verdict needs --controls {FEWEST_CONTROLS}")]
        ranks_high = (1 + self.as_good) / (1 + count) <= LEVEL
        if not ranks_high and len(self.effects) < FEWEST_CASES:
            return [gain_check(self.gain), Check(None, "there are too few cases to rank it among random directions")]
        return [
            Check(ranks_high, f"it is matched by {self.as_good} of {count} random directions"),
            gain_check(self.gain),
        ]


def on_enough_problems(checks: list[Check], rows: Sequence[int]) -> list[Check]:
    """Returns the checks, or one inconclusive check if their cases come from too few different `rows`."""
    is_enough = len(set(rows)) >= FEWEST_PROBLEMS
    return checks if is_enough else [Check(None, "its cases come from too few problems to tell")]


def on_every_layer(checks: Sequence[Check], searched: int, available: int, width: int = 1) -> list[Check]:
    """Returns the checks, with each failure turned into a doubt unless the search was complete.

    A lever may work at one layer alone. `searched` and `available` count layers, or windows of `width` layers.
    """
    failures = [check.reason for check in checks if check.passed is False]
    if searched >= available or not failures:
        return list(checks)
    places = "layers" if width == 1 else f"windows of {width} layers"
    return [Check(None, f"the search covered only {searched} of {available} {places}, where {failures[0]}")]


def provided(figure: Estimate, checks: Sequence[Check]) -> Estimate:
    """Returns the figure, but as not tested if it beats its controls while one of these checks does not pass."""
    return only_if(figure, checks) if figure.verdict == BEATS_CONTROL else figure


def only_if(figure: Estimate, checks: Sequence[Check]) -> Estimate:
    """Returns the figure, but as not tested, whatever its verdict was, if one of these checks does not pass."""
    reasons = [check.reason for check in checks if not check.passed]
    return replace(figure, verdict=NOT_TESTED, reason=reasons[0]) if reasons else figure


def judged(figure: Estimate, checks: Sequence[Check]) -> Estimate:
    """Returns the figure as a lever if every check passes, and otherwise with the first failure or doubt as reason."""
    for outcome, verdict in ((False, NO_LEVER), (None, NOT_TESTED)):
        if reasons := [check.reason for check in checks if check.passed is outcome]:
            return replace(figure, verdict=verdict, reason=reasons[0])
    return replace(figure, verdict=LEVER)
