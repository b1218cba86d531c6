"""Tests whether the heads of the carry's circuit bring the carry itself, or only fetch digits."""

from dataclasses import replace

from numlever.errors import Unavailable
from numlever.experiments.circuit.carry_pairs import CARRY, chained_pairs, same_carry_pairs
from numlever.experiments.circuit.metrics import OTHER_HEADS, RANDOM, SAME_CARRY, CircuitMetrics
from numlever.framework.result import ExperimentResult, TableRow
from numlever.methods.circuits.component_patching import patch_each
from numlever.methods.circuits.components import require_enough, require_gap
from numlever.methods.circuits.controls import mean_restored, restored_lead
from numlever.methods.circuits.faithfulness import Faithfulness
from numlever.methods.counterfactual_pairs import CounterfactualPairs
from numlever.methods.dataset import Dataset
from numlever.methods.stats import paired_difference, rate
from numlever.methods.verdict import against_controls
from numlever.methods.work import Work
from numlever.metrics import UNMEASURED


def carry_controls(work: Work, data: Dataset, pairs: CounterfactualPairs, curves: Faithfulness) -> ExperimentResult:
    """Tests the heads that restore 90% of the gap on chained carries, and under donors with the same carry."""
    size = curves.least_sizes.get("head")
    if not size:
        return ExperimentResult()
    return _test_chained(work, data, pairs, curves, size) | _test_same_carry(work, data, pairs, curves, size)


def pair_rows(variable: str, pairs: CounterfactualPairs, role: str) -> list[TableRow]:
    """Returns the rows of the table `circuit_pairs`. `role` names the test that the pairs serve."""
    return [
        {
            "variable": variable,
            "pairs": role,
            "row": pair.row,
            "problem": str(pair.problem),
            "donor": str(pair.donor),
            "differs_in": pair.slot.name,
            "column": pair.slot.column,
        }
        for pair in pairs.items
    ]


def _test_chained(
    work: Work, data: Dataset, pairs: CounterfactualPairs, curves: Faithfulness, size: int
) -> ExperimentResult:
    """Patches the top `size` heads on pairs whose carry comes from further down than the column below.

    A head that only fetches the column below restores nothing there, as that column sums to 9 in both runs.
    """
    result = ExperimentResult()
    try:
        if data.task.variables[CARRY].kind is None:
            raise Unavailable("the task does not say which carries are chained")
        chained = chained_pairs(work, data, pairs, curves.seed)
        require_enough(chained, "chained")
        patches = [patch for curve in ("top", "all but top", "random") for patch in curves.patches("head", curve, size)]
        patched = patch_each(work, chained, patches)
        require_gap(patched, "chained")
    except Unavailable as reason:
        result.note("circuit", f"The carry's heads were not tested on chained carries: {reason}.")
        result.put(CircuitMetrics(chained=UNMEASURED), CARRY, "heads_")
        return result
    top = patched.take(slice(0, 1))
    controls = {OTHER_HEADS: patched.take(slice(1, 2))}
    if len(patches) > 2:
        controls[RANDOM] = patched.take(slice(2, None))
    leads = {name: restored_lead(top, control) for name, control in controls.items()}
    figures = CircuitMetrics(
        chained=against_controls(mean_restored(top), leads),
        chained_all_but=mean_restored(controls[OTHER_HEADS]),
        chained_random=mean_restored(controls[RANDOM]) if RANDOM in controls else UNMEASURED,
    )
    result.put(figures, CARRY, "heads_")
    result.add("circuit_pairs", pair_rows(CARRY, chained, "chained"))
    return result


def _test_same_carry(
    work: Work, data: Dataset, pairs: CounterfactualPairs, curves: Faithfulness, size: int
) -> ExperimentResult:
    """Patches the top `size` heads from donors that have other digits and the same carry.

    Heads that bring the carry and nothing else then change no digit. This is the control of the figure `flipped`.
    """
    result = ExperimentResult()
    matched = same_carry_pairs(work, data, pairs, curves.seed)
    if not matched:
        reason = f"none of {len(pairs)} problems has such a donor that the model gets right"
        result.note("circuit", f"The carry's heads were not tested on donors with the same carry: {reason}.")
        result.put(CircuitMetrics(same_carry=UNMEASURED), CARRY, "heads_")
        return result
    same_carry = replace(pairs, items=list(matched.values()))
    changed = ~patch_each(work, same_carry, curves.patches("head", "top", size)).stays[0]
    flipped = curves.points["head", "top", size].flips[0]
    matched_flips = flipped[list(matched)]
    judged = against_controls(rate(matched_flips), {SAME_CARRY: paired_difference(matched_flips, changed)})
    judged_flips = replace(rate(flipped), verdict=judged.verdict, control=judged.control)
    result.put(CircuitMetrics(flipped=judged_flips, same_carry=rate(changed)), CARRY, "heads_")
    result.add("circuit_pairs", pair_rows(CARRY, same_carry, SAME_CARRY))
    return result
