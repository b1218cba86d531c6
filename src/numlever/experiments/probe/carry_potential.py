"""Probes the carry potential of sums, whose whole part is the carry (Wen et al., arXiv 2606.03645)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from numlever.errors import Unavailable
from numlever.experiments.probe.metrics import CHANCE, PROBLEM_ALONE, SHUFFLED, TRUE_CARRY, ProbeMetrics
from numlever.framework.result import ExperimentResult, estimate_rows
from numlever.methods.dataset import Dataset
from numlever.methods.probes import Number
from numlever.methods.probes.baselines import from_best_features
from numlever.methods.probes.features import Shown
from numlever.methods.probes.scan import Ridge, scan
from numlever.methods.probes.steps import STEPS, Steps
from numlever.methods.stats import clustered_bootstrap, weighted_r2
from numlever.methods.verdict import against_controls, on_enough_problems, provided
from numlever.methods.work import Work
from numlever.metrics import Estimate
from numlever.tasks.builtin.sums import potential


def probe_potential(work: Work, data: Dataset, layers: Sequence[Any], ridge: Ridge, seed: int) -> ExperimentResult:
    """Fits one probe for all columns but the units, at the teacher-forced step that writes each.

    The potential is a weighted sum of the operands' digits, so even an untrained network's activations tell some of
    it. The problem-only control sees those digits and the step, and has to find the step's column as the model does.
    """
    data.require_splits()
    if not data.digit_tokens:
        raise Unavailable("this tokenizer does not write answers digit by digit, so a column has no step")
    result = ExperimentResult()
    steps = Steps.read(work, data.prompts, layers)
    columns = [range(len(problem.written) - 1, 0, -1) for problem in data.problems]
    potentials = [
        [potential(list(problem.inputs.values()), column) for column in problem_columns]
        for problem, problem_columns in zip(data.problems, columns, strict=True)
    ]
    target = steps.target(data, "potential", Number(), potentials)
    if fault := target.fault():
        raise Unavailable(fault)
    (reading,) = scan(work, steps, [(target, STEPS)], layers, ridge, seed)
    shown = Shown.at_steps(data, steps, [prompt.answer_ids for prompt in data.prompts])

    test = target.mask("test")
    rows = (np.flatnonzero(test) // len(steps.at)).tolist()
    truth = target.truth[test, 0]
    # Digits form a group if they have the same column and the same carry.
    _, groups = np.unique([np.array(steps.spread(columns, 0))[test], truth // 1], axis=1, return_inverse=True)
    by_problem = partial(clustered_bootstrap, n=len(rows), clusters=rows)

    def within_carry(values: np.ndarray) -> np.ndarray:
        return values - (np.bincount(groups, values) / np.bincount(groups))[groups]

    def r2(predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weighted_r2(predicted, truth, weights)

    def pearson(predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
        x = within_carry(predicted)
        y = within_carry(truth)
        return weights @ (x * y) / np.sqrt((weights @ x**2) * (weights @ y**2))

    def metrics(predicted: np.ndarray) -> dict[str, Estimate]:
        return {
            "r2": by_problem(partial(r2, predicted)),
            "pearson_within_carry": by_problem(partial(pearson, predicted)),
        }

    def lead(metric: Callable[[np.ndarray, np.ndarray], np.ndarray], control: np.ndarray) -> Estimate:
        return by_problem(lambda weights: metric(reading.best.outputs[:, 0], weights) - metric(control, weights))

    figures: dict[str, Estimate] = {}
    for arm, ending, fits, best in (
        ("probe", "", reading.fits, reading.best),
        ("control", "_control", reading.controls, reading.best_control),
    ):
        for fit in fits:
            scores = metrics(fit.outputs[:, 0])
            result.add("potential_probes", estimate_rows(scores, **fit.place, arm=arm, chosen=fit is best))
            if fit is best:
                setting = fit.place | {"at": STEPS, "penalty": fit.penalty}
                figures |= {name + ending: score.at(**setting) for name, score in scores.items()}
    from_problem = from_best_features(shown.candidates(target), target)[:, 0]
    from_carry = truth - within_carry(truth)
    for arm, scores in (
        ("carry only", {"r2": by_problem(partial(r2, from_carry))}),
        ("problem only", metrics(from_problem)),
    ):
        figures |= {f"{name}_{arm.replace(' ', '_')}": score for name, score in scores.items()}
        for fit in reading.fits:
            result.add("potential_probes", estimate_rows(scores, **fit.place, arm=arm, chosen=False))

    controls = {SHUFFLED: reading.best_control.outputs[:, 0], PROBLEM_ALONE: from_problem}
    r2_leads = {name: lead(r2, predicted) for name, predicted in (controls | {TRUE_CARRY: from_carry}).items()}
    pearson_leads = {name: lead(pearson, predicted) for name, predicted in controls.items()}
    pearson_leads[CHANCE] = figures["pearson_within_carry"]
    for name, leads in (("r2", r2_leads), ("pearson_within_carry", pearson_leads)):
        figures[name] = provided(against_controls(figures[name], leads), on_enough_problems([], rows))
    result.put(ProbeMetrics(**figures), "potential")
    return result
