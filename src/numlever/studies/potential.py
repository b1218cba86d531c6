"""The carry potential of sums: whether it explains off-by-one errors, and whether it can be read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numlever.errors import Unavailable
from numlever.methods.carry_law import BINS, Slips, chance_of_slip
from numlever.methods.dataset import Dataset
from numlever.methods.probes import Number
from numlever.methods.probes.scan import Ridge, scan
from numlever.methods.probes.steps import STEPS, Steps, by_problem
from numlever.methods.stats import mean_rate, rate
from numlever.methods.work import Work
from numlever.results import Estimate
from numlever.results.probes import CarryLaw, Probed
from numlever.studies.found import Found, estimate_rows
from numlever.tasks.columns import digits_of
from numlever.tasks.sums import potential

FEWEST_SLIPS = 10


def fit_law(data: Dataset, values: Sequence[Any]) -> Found:
    """On answers of the right length, from the first digit to the first wrong one. The units have no carry."""
    found, cases = Found(), []
    for row, (problem, value) in enumerate(zip(data.problems, values, strict=True)):
        if value is not None and value > 0 and len(wrote := digits_of(value)) == len(due := digits_of(problem.answer)):
            for column in range(len(due) - 1, 0, -1):
                shift = (wrote[column] - due[column]) % 10
                cases.append((row, potential(list(problem.inputs.values()), column) % 1, shift))
                if shift:
                    break
    rows, fractions, shifts = np.reshape(cases, (-1, 3)).T
    slips = Slips(rows, fractions, np.isin(shifts, (1, 9)))
    found.put(CarryLaw(off_by_one=rate(slips.slipped[shifts != 0])))
    if (count := slips.slipped.sum()) < FEWEST_SLIPS:
        text = f"The carry-potential law could not be fitted: only {count} digits are off by one"
        found.unmeasured("potential", f"{text}, and it takes {FEWEST_SLIPS}.", CarryLaw, ["sigma", "r2"])
        return found
    sigma, r2 = slips.fit()
    found.put(CarryLaw(sigma=sigma, r2=r2))
    for tenth in np.unique(slips.bins).tolist():
        own = slips.bins == tenth
        kinds = {"off_by_one": slips.slipped[own], "one_low": shifts[own] == 9, "one_high": shifts[own] == 1}
        rates = {name: mean_rate(hits, [0] * len(hits), rows[own].tolist()) for name, hits in kinds.items()}
        law = Estimate(float(chance_of_slip(fractions[own], sigma.value or 0).mean()), None, None, int(own.sum()))
        found.add("carry_law", estimate_rows(rates | {"law": law}, fraction=tenth / BINS))
    return found


def probe_potential(work: Work, data: Dataset, layers: Sequence[Any], ridge: Ridge, seed: int) -> Found:
    """One probe for all columns but the units, at the teacher-forced step that writes each."""
    data.require_splits()
    if not data.digit_tokens:
        raise Unavailable("this tokenizer does not write answers digit by digit, so a column has no step")
    found, held = Found(), Steps.read(work, data.prompts, layers)
    columns = [range(len(problem.written) - 1, 0, -1) for problem in data.problems]
    values = [[potential(list(p.inputs.values()), k) for k in ks] for p, ks in zip(data.problems, columns, strict=True)]
    target = held.target(data, "potential", Number(), values)
    if fault := target.fault():
        raise Unavailable(fault)
    (reading,), test = scan(work, held, [(target, STEPS)], layers, ridge, seed), target.mask("test")
    rows, truth = np.flatnonzero(test) // len(held.at), target.truth[test, 0]
    # Digits are alike if they have one column and one carry.
    _, alike = np.unique([np.array(held.spread(columns, 0))[test], truth // 1], axis=1, return_inverse=True)

    def within(own: np.ndarray) -> np.ndarray:
        return own - (np.bincount(alike, own) / np.bincount(alike))[alike]

    def r2(errors: np.ndarray) -> Estimate:
        return by_problem(lambda w: 1 - w @ errors**2 / (w @ truth**2 - (w @ truth) ** 2 / w.sum(axis=1)), rows)

    def metrics(read: np.ndarray) -> dict[str, Estimate]:
        x, y = within(read), within(truth)
        pearson = by_problem(lambda w: w @ (x * y) / np.sqrt((w @ x**2) * (w @ y**2)), rows)
        return {"r2": r2(read - truth), "pearson_within_carry": pearson}

    figures = {"r2_carry_only": r2(within(truth))}
    for arm, fits, best in (("probe", reading.fits, reading.best), ("control", reading.controls, reading.best_control)):
        for fit in fits:
            own = metrics(fit.outputs[:, 0])
            found.add("potential_probes", estimate_rows(own, **fit.place, arm=arm, chosen=fit is best))
            if fit is best:
                own = own if arm == "probe" else {"r2_control": own["r2"]}
                figures |= {name: each.at(**fit.place, at=STEPS, penalty=fit.penalty) for name, each in own.items()}
    for fit in reading.fits:
        carry = {"r2": figures["r2_carry_only"]}
        found.add("potential_probes", estimate_rows(carry, **fit.place, arm="carry only", chosen=False))
    found.put(Probed(**figures), "potential")
    return found
