"""The carry potential of sums: whether it explains off-by-one errors, and whether it can be read."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from numlever.errors import Unavailable
from numlever.methods.carry_law import BINS, Slips, chance_of_slip
from numlever.methods.dataset import Dataset
from numlever.methods.probes import Number
from numlever.methods.probes.baselines import from_best_features
from numlever.methods.probes.features import Shown
from numlever.methods.probes.scan import Ridge, scan
from numlever.methods.probes.steps import STEPS, Steps
from numlever.methods.stats import clustered_bootstrap, mean_rate, rate, weighted_r2
from numlever.methods.verdict import against_controls, on_enough_problems, provided
from numlever.methods.work import Work
from numlever.results import Estimate
from numlever.results.probes import (
    CHANCE,
    FLAT_RATE,
    PROBLEM_ALONE,
    RIGHT_DIGIT,
    SHUFFLED,
    TRUE_CARRY,
    CarryLaw,
    Probed,
)
from numlever.studies.found import Found, estimate_rows
from numlever.tasks.columns import digits_of
from numlever.tasks.sums import potential

FEWEST_SLIPS = 10


def fit_law(data: Dataset, values: Sequence[Any]) -> Found:
    """Fits the law to answers of the right length, up to their first wrong digit. The units have no carry."""
    result = Found()
    cases = []
    for row, (problem, value) in enumerate(zip(data.problems, values, strict=True)):
        if value is not None and value > 0 and len(wrote := digits_of(value)) == len(due := digits_of(problem.answer)):
            for column in range(len(due) - 1, 0, -1):
                shift = (wrote[column] - due[column]) % 10
                fraction = potential(list(problem.inputs.values()), column) % 1
                cases.append((row, fraction, shift, 10 * column + due[column]))
                if shift:
                    break
    rows, fractions, shifts, kinds = np.reshape(cases, (-1, 4)).T
    slips = Slips(rows, fractions, np.isin(shifts, (1, 9)), kinds.astype(int))
    result.put(CarryLaw(off_by_one=rate(slips.slipped[shifts != 0])))
    if (count := slips.slipped.sum()) < FEWEST_SLIPS:
        text = f"The carry-potential law could not be fitted: only {count} digits are off by one"
        result.unmeasured("potential", f"{text}, and it takes {FEWEST_SLIPS}.", CarryLaw, ["sigma", "r2"])
        return result

    fit = slips.fit()
    r2 = against_controls(fit.r2, {FLAT_RATE: fit.r2, RIGHT_DIGIT: fit.over_digit_only})
    result.put(CarryLaw(sigma=fit.sigma, r2=r2, r2_digit_only=fit.r2_digit_only))
    outcomes = {"off_by_one": slips.slipped, "one_low": shifts == 9, "one_high": shifts == 1}
    for tenth in np.unique(slips.bins).tolist():
        in_bin = slips.bins == tenth
        size = int(in_bin.sum())
        rates = {name: mean_rate(hits[in_bin], [0] * size, rows[in_bin].tolist()) for name, hits in outcomes.items()}
        law = Estimate(float(chance_of_slip(fractions[in_bin], fit.sigma.value or 0).mean()), None, None, size)
        result.add("carry_law", estimate_rows(rates | {"law": law}, fraction=tenth / BINS))
    return result


def probe_potential(work: Work, data: Dataset, layers: Sequence[Any], ridge: Ridge, seed: int) -> Found:
    """Fits one probe for all columns but the units, at the teacher-forced step that writes each.

    The potential is a weighted sum of the operands' digits, so even an untrained network's activations tell some of
    it. The problem-only control sees those digits and the step, and has to find the step's column as the model does.
    """
    data.require_splits()
    if not data.digit_tokens:
        raise Unavailable("this tokenizer does not write answers digit by digit, so a column has no step")
    result = Found()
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
    # Digits are alike if they have one column and one carry.
    _, alike = np.unique([np.array(steps.spread(columns, 0))[test], truth // 1], axis=1, return_inverse=True)
    by_problem = partial(clustered_bootstrap, n=len(rows), clusters=rows)

    def within_carry(values: np.ndarray) -> np.ndarray:
        return values - (np.bincount(alike, values) / np.bincount(alike))[alike]

    def r2(read: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weighted_r2(read, truth, weights)

    def pearson(read: np.ndarray, weights: np.ndarray) -> np.ndarray:
        x = within_carry(read)
        y = within_carry(truth)
        return weights @ (x * y) / np.sqrt((weights @ x**2) * (weights @ y**2))

    def metrics(read: np.ndarray) -> dict[str, Estimate]:
        return {"r2": by_problem(partial(r2, read)), "pearson_within_carry": by_problem(partial(pearson, read))}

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
    r2_leads = {name: lead(r2, read) for name, read in (controls | {TRUE_CARRY: from_carry}).items()}
    pearson_leads = {name: lead(pearson, read) for name, read in controls.items()}
    pearson_leads[CHANCE] = figures["pearson_within_carry"]
    for name, leads in (("r2", r2_leads), ("pearson_within_carry", pearson_leads)):
        figures[name] = provided(against_controls(figures[name], leads), on_enough_problems([], rows))
    result.put(Probed(**figures), "potential")
    return result
