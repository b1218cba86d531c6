"""Scores the probes of each variable of the map, beside chance, shuffled labels and the problem alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from numlever.errors import Unavailable
from numlever.experiments.map.metrics import MapMetrics
from numlever.experiments.map.tables import column_rows, curve_rows
from numlever.experiments.map.variables.reading import VariableProbes, best_layer
from numlever.experiments.steer.controlled_search import model_skill
from numlever.framework.result import ExperimentResult
from numlever.methods.clean_run import CleanRun
from numlever.methods.probes.baselines import from_features, problem_features, read_from_problem
from numlever.methods.probes.codes import Binary
from numlever.methods.probes.fitting import ProbeFit, score
from numlever.methods.probes.scan import Ridge, scan
from numlever.methods.probes.targets import Target
from numlever.methods.stats import area_under_curve, clustered_bootstrap, mean_difference, mean_rate, weighted_r2
from numlever.methods.verdict import Check, against_controls, on_enough_problems, provided
from numlever.methods.work import Work
from numlever.metrics import Estimate

CHANCE = "chance"
SHUFFLED = "shuffled"
PROBLEM_ALONE = "problem alone"


def read_group(probes: VariableProbes, group: str, skill: Check) -> ExperimentResult:
    """Scores the probes of one of the task's variables at each layer, and judges those of the chosen layer.

    `skill` says whether the model does the task at all. Given enough rows, the random features of a wide untrained
    model can beat a probe of the problem.
    """
    result = ExperimentResult()
    data = probes.data
    layers = probes.clean_run.layers
    targets = {slot: probes.target(slot) for slot in probes.slots(group)}
    cases = [(slot, row) for slot, target in targets.items() for row in np.flatnonzero(target.mask("test")).tolist()]
    slots = [slot for slot, _ in cases]
    rows = [row for _, row in cases]

    hits = {}
    figures = {}
    for arm, fits_by_layer in (("readable", probes.fits(group)), ("shuffled", probes.fits(group, control=True))):
        best = best_layer(fits_by_layer)
        layer = best[0].layer
        curve = {fits[0].layer: mean_rate(_probe_hits(fits), slots, rows) for fits in fits_by_layer}
        result.add("map", curve_rows(group, arm, curve, layer))
        hits[arm] = _probe_hits(best)
        figures[arm] = curve[layer].at(layer=layer)
    readable = figures["readable"]
    result.add("map_columns", column_rows(data, group, "readable", readable.setting["layer"], cases, hits["readable"]))

    problem_outputs = read_from_problem(data, targets)
    hits["chance"] = np.concatenate([_hits(target, _commonest_class(target)) for target in targets.values()])
    hits["problem_only"] = np.concatenate(
        [_hits(target, problem_outputs[slot].argmax(axis=1)) for slot, target in targets.items()]
    )
    for arm in ("chance", "problem_only"):
        figures[arm] = mean_rate(hits[arm], slots, rows)
        result.add("map", curve_rows(group, arm, dict.fromkeys(layers, figures[arm]), None))

    controls = {CHANCE: hits["chance"], SHUFFLED: hits["shuffled"], PROBLEM_ALONE: hits["problem_only"]}
    leads = {name: mean_difference(hits["readable"], control, slots, rows) for name, control in controls.items()}
    figures["readable"] = provided(against_controls(readable, leads), on_enough_problems([skill], rows))
    result.put(MapMetrics(**figures, over_problem_only=leads[PROBLEM_ALONE]), group)
    return result


def _probe_hits(fits: Sequence[ProbeFit]) -> np.ndarray:
    return np.concatenate([_hits(fit.target, fit.outputs.argmax(axis=1)) for fit in fits])


def _commonest_class(target: Target) -> np.ndarray:
    return target.truth[target.mask("train")].sum(axis=0).argmax()


def _hits(target: Target, chosen_classes: np.ndarray) -> np.ndarray:
    """Returns whether the chosen class is the true one, for each test row."""
    truth = target.truth[target.mask("test")]
    return truth[np.arange(len(truth)), chosen_classes] > 0


def read_whole_answer(
    work: Work, clean_run: CleanRun, name: str, target: Target, ridge: Ridge, seed: int
) -> ExperimentResult:
    """Scores and judges the probes of the answer's correctness, by AUC, or of its magnitude, by R² within length."""
    if fault := target.fault():
        raise Unavailable(fault)
    result = ExperimentResult()
    is_binary = isinstance(target.code, Binary)
    metric = "auc" if is_binary else "r2_within_length"
    chance = 0.5 if is_binary else 0.0
    (reading,) = scan(work, clean_run.activations, [(target, "last")], clean_run.layers, ridge, seed)
    probe = reading.best
    shuffled = reading.best_control

    figures = {}
    for arm, fits, best in (("readable", reading.fits, probe), ("shuffled", reading.controls, shuffled)):
        curve = {fit.layer: fit.metrics()[metric] for fit in fits}
        result.add("map", curve_rows(name, arm, curve, best.layer))
        figures[arm] = curve[best.layer].at(layer=best.layer)
    readable = figures["readable"]

    problem_outputs = from_features(problem_features(clean_run.data), target)
    figures["chance"] = Estimate(chance, None, None, readable.n)
    figures["problem_only"] = score(target, problem_outputs)[metric]
    for arm in ("chance", "problem_only"):
        result.add("map", curve_rows(name, arm, dict.fromkeys(clean_run.layers, figures[arm]), None))

    leads = {
        CHANCE: clustered_bootstrap(lambda weights: _resampled(target, probe.outputs, weights) - chance, readable.n),
        SHUFFLED: _lead(probe, shuffled.target, shuffled.outputs),
        PROBLEM_ALONE: _lead(probe, target, problem_outputs),
    }
    rows = np.flatnonzero(target.mask("test"))
    if is_binary:  # An AUC rests on the rarer outcome, and its bootstrap collapses on a few.
        is_right = target.truth[rows, 0] > 0
        rows = min(rows[is_right], rows[~is_right], key=len)
    checks = on_enough_problems([model_skill(clean_run)], rows.tolist())
    figures["readable"] = provided(against_controls(readable, leads), checks)
    result.put(MapMetrics(**figures, over_problem_only=leads[PROBLEM_ALONE]), name)
    return result


def _lead(probe: ProbeFit, control_target: Target, control_outputs: np.ndarray) -> Estimate:
    """Returns the probe's paired lead over a control on the same test rows, which may have labels of its own."""

    def difference(weights: np.ndarray) -> np.ndarray:
        return _resampled(probe.target, probe.outputs, weights) - _resampled(control_target, control_outputs, weights)

    return replace(clustered_bootstrap(difference, len(probe.outputs)), bounds=(None, None))


def _resampled(target: Target, outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the AUC, or the R² within each length, under each row of `weights`."""
    test = target.mask("test")
    if isinstance(target.code, Binary):
        return area_under_curve(outputs[:, 0], target.truth[test, 0], weights)
    return weighted_r2(outputs, target.truth[test], weights, target.lengths[test])
