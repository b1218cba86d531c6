"""Teacher-forces solutions under ablations, and notes the model's likeliest token at each step."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from numlever.engine import Arm, StopRule
from numlever.engine.scoring import forced_scores
from numlever.engine.sites import Site
from numlever.experiments.reasoning.solutions import Solution
from numlever.methods.circuits.circuit import Ablation, Circuit
from numlever.methods.circuits.means import measure_means
from numlever.methods.units import Unit
from numlever.methods.work import Work
from numlever.model import Model
from numlever.runs import Arrays
from numlever.tasks import Prompt


class Predict(Unit):
    """Stores the argmax at each teacher-forced token (arms, tokens of all rows), and -1 where an arm does not run."""

    def run(self, model: Model, stop: StopRule) -> Arrays:
        tokens = forced_scores(model, self.prompts, self.arms, _likeliest, self.wanted)
        return {"tokens": tokens.nan_to_num(-1).long().numpy()}

    def stopped_by(self, stop: StopRule, tokens: np.ndarray) -> bool:
        return True  # Nothing is generated, so no stop rule matters.


def _likeliest(logits: Tensor, _: Tensor) -> Tensor:
    return logits.argmax(dim=-1)


def mean_ablation(
    work: Work, circuit: Circuit, kind: str, training: Sequence[Solution], has_examples: bool
) -> Ablation:
    """Returns the arm that holds a circuit's components of one kind at their mean over the training solutions.

    Few-shot examples are neither averaged over nor ablated.
    """
    prompts = []
    for solution in training:
        cut = 1 + _first_ablated(solution, has_examples)
        prompts.append(Prompt(solution.trace.ids[:cut], solution.trace.ids[cut:]))
    layers = sorted({Site.of(name).layer for name in getattr(circuit, kind)})
    source = f"{len(training):,} held-out solutions"
    means = measure_means(work, prompts, "answer" if has_examples else "all", source, [kind.removesuffix("s")], layers)
    return replace(circuit, means=means).ablation(kind)


def predicted_tokens(
    work: Work, solutions: Sequence[Solution], arms: Sequence[Arm], wanted: np.ndarray, has_examples: bool
) -> list[np.ndarray]:
    """Returns the likeliest tokens (arms, tokens) along each solution, where `wanted` (arms, solutions) is true."""
    traces = [solution.trace for solution in solutions]
    prompts = [Prompt(trace.ids[: trace.prompt_length], trace.ids[trace.prompt_length :]) for trace in traces]
    if has_examples:
        tokens = [range(_first_ablated(solution, True), len(solution.trace)) for solution in solutions]
        arms = [tuple(replace(edit, at=tokens) for edit in arm) for arm in arms]
    by_row: dict[int, np.ndarray] = {}
    for key, rows in work.compute("Ablating in solutions", Predict(prompts, arms, wanted)):
        ends = np.cumsum([len(prompts[row].answer_ids) for row in rows])
        by_row.update(zip(rows.tolist(), np.split(work.store.part(key, "tokens"), ends[:-1], axis=1), strict=True))
    return [by_row[row] for row in range(len(solutions))]


def _first_ablated(solution: Solution, has_examples: bool) -> int:
    """Returns the first token of the question if examples precede it, and otherwise that of the whole prompt."""
    return solution.trace.first_input if has_examples else 0
