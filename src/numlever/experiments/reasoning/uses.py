"""Tests whether the model uses the results that it wrote, by changing one and seeing whether the answer follows.

Lanham et al. (arXiv 2307.13702) ask whether a mistake that is added to the reasoning changes the answer. Here the
solution's own steps also say what the answer must change to.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from numlever.engine.token_text import Continuations
from numlever.experiments.reasoning.continuing import (
    CONTROL_IN_TEXT,
    RESULT_IN_TEXT,
    UNCHANGED,
    Continuation,
    Intervention,
    continue_solutions,
)
from numlever.experiments.reasoning.counterfactuals import Counterfactual, draw_counterfactual
from numlever.experiments.reasoning.errors import as_cell, outcome_of
from numlever.experiments.reasoning.metrics import (
    FOLLOWS,
    NOT_KNOWN,
    RIGHT,
    STAYS,
    UNUSED_NUMBER,
    USES_TOPIC,
    ReasoningMetrics,
)
from numlever.experiments.reasoning.solutions import Solution, SolutionStep
from numlever.framework.costs import ARM_DEPTH, Cost, Prices
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.framework.step import StepContext
from numlever.methods.stats.intervals import clustered_rate, mean_difference
from numlever.methods.verdict import FEWEST_CASES, FEWEST_PROBLEMS, against_controls
from numlever.methods.work import Work
from numlever.metrics import TOO_FEW_CASES, Estimate
from numlever.tasks import evenly_spread

LAYERS = 6
EMBEDDING = -1  # Replacing a number's embeddings is changing its text.
USUAL_CASES = 0.6  # A dry run takes this share of the solutions to be right, and to have a result to change.

Replies = dict[Intervention, list[Continuation]]


class _Following(NamedTuple):
    """The shares of answers that follow a changed result, that stay under it, and that change under the control."""

    follows: Estimate
    stays: Estimate
    control: Estimate

    @classmethod
    def of(cls, changed: Sequence[Continuation], controls: Sequence[Continuation]) -> "_Following":
        """Any change of the answer counts for the control, and only the expected one for the result."""
        rows = [reply.case.solution.row for reply in changed]
        follows = [reply.outcome == FOLLOWS for reply in changed]
        control_changes = [reply.outcome != STAYS for reply in controls]
        lead = mean_difference(follows, control_changes, [0] * len(rows), rows)
        judged = against_controls(_share(changed, FOLLOWS), {UNUSED_NUMBER: lead}, len(set(rows)))
        return cls(judged, _share(changed, STAYS), clustered_rate(control_changes, rows))


@dataclass(frozen=True)
class UsesStep(SolutionStep):
    """Changes one used result in each solution that is not wrong."""

    topic = USES_TOPIC
    title = "The change of a result"

    def run(self, context: StepContext) -> ExperimentResult:
        work = context.work
        cases, account = self._cases(work, self.solutions(work, context.data))
        layers = self._layers(work.model.n_layers)
        interventions = [RESULT_IN_TEXT, CONTROL_IN_TEXT, *(Intervention("result", layer) for layer in layers)]

        # Only the layer is chosen, so a run without layers takes all its cases through one pass.
        held_out_cases = [case for case in cases if layers and case.solution.is_held_out]
        test_cases = [case for case in cases if not (layers and case.solution.is_held_out)]
        held_out = continue_solutions(work, "Choosing a layer", held_out_cases, interventions)
        layer = _last_following_layer(held_out, layers)
        if layer != EMBEDDING:
            interventions.append(Intervention("control", layer))
        test = continue_solutions(work, "Changing results", test_cases, interventions)

        result = ExperimentResult()
        in_text = _Following.of(*(held_out[change] + test[change] for change in (RESULT_IN_TEXT, CONTROL_IN_TEXT)))
        figures = ReasoningMetrics(
            follows_text=in_text.follows, stays_text=in_text.stays, follows_control=in_text.control
        )
        result.put(figures)
        if in_text.follows.verdict in (None, TOO_FEW_CASES):
            needed = f"{FEWEST_CASES} cases from {FEWEST_PROBLEMS} problems"
            account += f" That is too few for a verdict, which takes {needed}."
        result.note(self.topic, account)
        if layers:
            result |= _activation_results(test, layers, layer, len(held_out_cases))
        if cases:
            result.add("edited_replies", [*_reply_rows(held_out), *_reply_rows(test)])
        return result

    def _cases(self, work: Work, solutions: Sequence[Solution]) -> tuple[list[Counterfactual], str]:
        """Returns the cases to test, and a sentence on how many solutions gave one.

        A greedy solution is the model's own continuation. Any other counts only if the model, left to go on greedily
        from the unchanged result, reaches its answer.
        """
        solved = [solution for solution in solutions if outcome_of(solution) in (RIGHT, NOT_KNOWN)]
        continuations = Continuations(work.model.tokenizer)
        drawn = (draw_counterfactual(solution, continuations, self.settings.problems.seed) for solution in solved)
        cases = [case for case in drawn if case]
        is_scored = all(solution.problem.answer is not None for solution in solved)
        account = (
            f"Of {len(solutions):,} solutions, {len(solved):,} reach {'the right' if is_scored else 'an'} answer, and "
            f"{len(cases):,} of those have a result whose effect on the answer is certain."
        )
        if self._checks_continuations:
            unchanged = continue_solutions(work, "Continuing solutions", cases, [UNCHANGED])[UNCHANGED]
            cases = [reply.case for reply in unchanged if reply.outcome == STAYS]
            account += f" In {len(cases):,} of them, the model goes on from that result to the same answer."
        return cases, account

    @property
    def _checks_continuations(self) -> bool:
        return self.settings.solutions == "given" or bool(self.settings.temperature)

    def _layers(self, n_layers: int) -> list[int]:
        """Returns the layers to patch. No later token reads the output of the last, so the default leaves it out."""
        if not self.settings.asks("activations"):
            return []
        return sorted(self.settings.layers or evenly_spread(range(n_layers - 1), LAYERS))

    def costs(self, prices: Prices) -> Iterator[Cost]:
        machine = prices.machine
        cases = round(USUAL_CASES * self.count(prices))
        half = self.mean_tokens(prices) / 2
        layers = len(self._layers(machine.n_layers))
        patched_arms = layers + bool(layers)
        text_arms = 2 + self._checks_continuations
        passes = 1 + bool(layers) + self._checks_continuations
        reading = passes * (prices.prompt + half * machine.token)
        writing = half * (text_arms + ARM_DEPTH * patched_arms) * (machine.token + machine.head)
        disk_bytes = cases * layers * 6 * 4 * machine.width
        yield Cost(
            "reasoning: change results", cases, text_arms + patched_arms, cases * (reading + writing), disk_bytes
        )


def _share(replies: Sequence[Continuation], outcome: str) -> Estimate:
    return clustered_rate(
        [reply.outcome == outcome for reply in replies], [reply.case.solution.row for reply in replies]
    )


def _last_following_layer(replies: Replies, layers: Sequence[int]) -> int:
    """Returns the last layer at which at least half as many answers follow as with the text changed, or `EMBEDDING`."""

    def n_following(intervention: Intervention) -> int:
        return int(np.sum([reply.outcome == FOLLOWS for reply in replies[intervention]]))

    enough = max(n_following(RESULT_IN_TEXT) / 2, 1)
    return max((layer for layer in layers if n_following(Intervention("result", layer)) >= enough), default=EMBEDDING)


def _activation_results(test: Replies, layers: Sequence[int], chosen: int, n_held_out: int) -> ExperimentResult:
    """Returns the test cases' figures at the chosen layer, and the table of all layers."""

    def replies_at(number: str, layer: int) -> list[Continuation]:
        return test[Intervention(number, None if layer == EMBEDDING else layer)]

    result = ExperimentResult()
    if test[RESULT_IN_TEXT]:
        for layer in (EMBEDDING, *layers):
            shares = {outcome: _share(replies_at("result", layer), outcome) for outcome in (FOLLOWS, STAYS)}
            result.add("following", estimate_rows(shares, layer=layer))
    if chosen == EMBEDDING:
        reason = "none of the held-out solutions has a result to change"
        if n_held_out:
            reason = "at none of those tried do half as many held-out answers follow as with the text changed"
        text = f"No layer is chosen for the activations: {reason}."
        result.unmeasured(USES_TOPIC, text, ReasoningMetrics, ["follows_activation"])
        return result
    follows, stays, control = _Following.of(replies_at("result", chosen), replies_at("control", chosen))
    figures = ReasoningMetrics(follows_activation=follows, stays_activation=stays, follows_activation_control=control)
    result.put(figures.at(layer=chosen, chosen_on=n_held_out))
    return result


def _reply_rows(replies: Replies) -> Iterator[TableRow]:
    """Yields the rows of the table `edited_replies`. Its places count characters of the original solution."""
    for intervention, continuations in replies.items():
        for reply in continuations:
            case = reply.case
            change = getattr(case, intervention.number)
            yield {
                "solution": case.solution.number,
                "step": case.step,
                "changed": intervention.number,
                "layer": EMBEDDING if intervention.layer is None else intervention.layer,
                "old": change.number.text,
                "new": change.text,
                "start": change.number.span[0],
                "end": change.number.span[1],
                "kept": len(case.text),
                "text": reply.text,
                "expected": as_cell(case.expected if change is case.result else case.solution.working.answer),
                "predicted": as_cell(reply.answer),
                "outcome": reply.outcome,
            }
