"""Has the model write the rest of each solution again, with a number changed in its text or in its activations.

Replacing the activations with those of the changed text is an interchange intervention, whose donor differs in that
one number.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from numlever.engine import Arm, Replace
from numlever.engine.context_length import context_length
from numlever.experiments.reasoning.counterfactuals import Change, Counterfactual
from numlever.experiments.reasoning.metrics import FOLLOWS, OTHER, STAYS, UNPARSED
from numlever.experiments.reasoning.problems.word_problem import Number
from numlever.experiments.reasoning.solutions import answer_of
from numlever.methods.work import Work
from numlever.tasks import Prompt

# The rest of a solution may take so many times its original tokens, and so many more.
LENGTH_FACTOR = 2
SPARE_TOKENS = 32


class Intervention(NamedTuple):
    """What is changed in each case: "result", "control" or "nothing"; at a layer's output, or with None in the text."""

    number: str
    layer: int | None = None

    def change_of(self, case: Counterfactual) -> Change | None:
        return {"result": case.result, "control": case.control}.get(self.number)


UNCHANGED = Intervention("nothing")
RESULT_IN_TEXT = Intervention("result")
CONTROL_IN_TEXT = Intervention("control")


@dataclass(frozen=True)
class Continuation:
    """What the model wrote in one case under one intervention, and the answer that the whole solution then has."""

    case: Counterfactual
    text: str
    answer: Number | None

    @property
    def outcome(self) -> str:
        if self.answer is None:
            return UNPARSED
        return {self.case.expected: FOLLOWS, self.case.solution.working.answer: STAYS}.get(self.answer, OTHER)


def continue_solutions(
    work: Work, label: str, cases: Sequence[Counterfactual], interventions: Sequence[Intervention]
) -> dict[Intervention, list[Continuation]]:
    """Returns each case's greedy continuation under each intervention.

    They all run in one pass. A case's prompts then share the tokens before the change, and the interventions on
    activations share every layer below their own.
    """
    if not cases:
        return {intervention: [] for intervention in interventions}
    in_text = [intervention if intervention.layer is None else UNCHANGED for intervention in interventions]
    variants = list(dict.fromkeys(in_text))  # Each has one row for every case.
    prompts = [Prompt(_ids(case, variant)) for variant in variants for case in cases]
    rows_of = {variant: np.arange(len(cases)) + place * len(cases) for place, variant in enumerate(variants)}

    patched = [intervention for intervention in interventions if intervention.layer is not None]
    arms = [(), *_patching_arms(work, cases, patched, rows_of.get(UNCHANGED), len(prompts))]
    arm_indices = [1 + patched.index(intervention) if intervention in patched else 0 for intervention in interventions]
    token_limits = np.zeros((len(arms), len(prompts)), dtype=int)
    for arm, variant in zip(arm_indices, in_text, strict=True):
        token_limits[arm, rows_of[variant]] = [_token_limit(work, case) for case in cases]
    replies = work.resume(label, prompts, arms, token_limits)

    return {
        intervention: [
            _continuation(work, case, intervention, replies[arm].tokens[row])
            for case, row in zip(cases, rows_of[variant], strict=True)
        ]
        for intervention, arm, variant in zip(interventions, arm_indices, in_text, strict=True)
    }


def _ids(case: Counterfactual, intervention: Intervention) -> tuple[int, ...]:
    change = intervention.change_of(case)
    return change.in_ids(case.ids) if change else case.ids


def _token_limit(work: Work, case: Counterfactual) -> int:
    limit = LENGTH_FACTOR * (len(case.solution.trace) - len(case.ids)) + SPARE_TOKENS
    context = context_length(work.model.config)
    return min(limit, context - len(case.ids)) if context else limit


def _patching_arms(
    work: Work, cases: Sequence[Counterfactual], patched: Sequence[Intervention], rows: Any, n_rows: int
) -> list[Arm]:
    """Returns, for each intervention, the arm that gives a number's tokens the activations of the changed text.

    The arms act on `rows`, which are the cases' unchanged prompts among `n_rows`.
    """
    if not patched:
        return []
    numbers = list(dict.fromkeys(intervention.number for intervention in patched))
    donors = [(case, getattr(case, number)) for number in numbers for case in cases]
    most_tokens = max(len(change.tokens) for _, change in donors)
    prompts = []
    for case, change in donors:
        padded_tokens = change.tokens + change.tokens[-1:] * (most_tokens - len(change.tokens))
        prompts.append(Prompt(change.in_ids(case.ids), spans=(("number", padded_tokens),)))
    positions = [f"number.digit[{place}]" for place in range(most_tokens)]
    layers = sorted({intervention.layer for intervention in patched if intervention.layer is not None})
    activations = work.read("Reading the changed numbers", prompts, positions, layers)

    arms: list[Arm] = []
    for number, layer in patched:
        by_donor = np.stack([activations.gather(layer, position) for position in positions], axis=1)
        tokens: list[tuple[int, ...]] = [()] * n_rows
        values = []
        for donor, row in enumerate(rows, start=numbers.index(number) * len(cases)):
            tokens[row] = donors[donor][1].tokens
            values.append(by_donor[donor, : len(tokens[row])])
        arms.append((Replace(str(layer), torch.from_numpy(np.concatenate(values)), at=tokens),))
    return arms


def _continuation(work: Work, case: Counterfactual, intervention: Intervention, tokens: Sequence[int]) -> Continuation:
    """Reads the answer from the whole solution, as it would stand with the change in its text."""
    change = intervention.change_of(case)
    beginning = change.in_text(case.text) if change else case.text
    text = work.stop.text(tokens)
    answer = answer_of(work, case.solution.trace, beginning + text, work.stop.done(tokens))
    return Continuation(case, text, answer)
