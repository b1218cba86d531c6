"""Fitting edits that fix answers without being told them, and scoring each against what it may know."""

from dataclasses import replace

from numlever.experiments.lab import Lab
from numlever.experiments.repairing.calculator import fit_calculator, oracle_setting
from numlever.experiments.repairing.descent import fit_by_descent
from numlever.experiments.repairing.gate import GATED, fit_gate, measure_side_effects
from numlever.experiments.repairing.scoring import score_ladder
from numlever.experiments.steering.directions import Unavailable
from numlever.experiments.steering.trials import require_splits
from numlever.levers import Repair
from numlever.settings import METHODS


def repair(lab: Lab) -> None:
    methods, repairs, oracle, fitting = lab.settings.method or METHODS, [], None, fitting_lab(lab)
    for method in ("oracle", *methods):
        try:
            require_splits(lab)
            if method == "oracle":
                oracle = oracle_setting(fitting)
            else:
                repairs.append(fit(fitting, method))
                repairs[-1].save(lab.results.folder / "repairs" / f"{method}.safetensors")
        except Unavailable as reason:
            figures = [f"repair.{method}.{metric}" for metric in ("accuracy", "fixed", "kept")]
            lab.unmeasured("repair", f"The {method} repair could not be fitted: {reason}.", figures)
    if repairs:
        score_ladder(lab, repairs, oracle)
        measure_side_effects(lab, [each for each in repairs if each.method != "calculator"])


def fitting_lab(lab: Lab) -> Lab:
    """Fitting needs no answers to the test problems, so it does not wait for them."""
    if lab.has_answers:
        return lab
    rows = lab.rows("train") + lab.rows("val") + lab.rows("test", 1)
    own = lab.on([lab.problems[row] for row in rows])
    own.also_read(["last"])
    own.say = lambda finding: None
    return own


def fit(lab: Lab, method: str) -> Repair:
    if method == "calculator":
        return fit_calculator(lab)
    found = fit_by_descent(lab, method)
    if method not in GATED:
        return found
    layer, gate = lab.once(fit_gate, lambda: fit_gate(lab))
    return replace(found, arrays=found.arrays | {"gate": gate}, settings=found.settings | {"gate_layer": layer})
