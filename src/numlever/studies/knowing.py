"""Does the model know which digit it gets wrong, and what does declining to answer gain?"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numlever.errors import Unavailable
from numlever.methods.dataset import Dataset
from numlever.methods.probes.baselines import from_features, problem_features
from numlever.methods.probes.errors import Written, read_written, step_features
from numlever.methods.probes.scan import Ridge, scan
from numlever.methods.probes.steps import STEPS, by_problem
from numlever.methods.probes.targets import target_of
from numlever.methods.stats import area_under_curve, auc, rate
from numlever.methods.work import Work
from numlever.results import Estimate
from numlever.results.probes import Probed
from numlever.studies.found import Found, Row, estimate_rows

COVERAGES = np.arange(1, 21) / 20


def probe_errors(work: Work, data: Dataset, layers: Sequence[Any], ridge: Ridge, seed: int) -> Found:
    found, written = Found(), read_written(work, data, layers)
    rows, steps = written.cases
    wrong = written.wrong.truth[written.wrong.mask("test"), 0].astype(bool)
    if len(set(wrong[written.scored])) < 2:
        count = wrong[written.scored].sum()
        raise Unavailable(f"{count} of the {written.scored.sum()} digits that begin its test answers are wrong")

    def area(scores: np.ndarray, rival: np.ndarray | None = None, own: np.ndarray = written.scored) -> Estimate:
        def statistic(weights: np.ndarray) -> np.ndarray:
            less = 0 if rival is None else area_under_curve(rival[own], wrong[own], weights)
            return area_under_curve(scores[own], wrong[own], weights) - less

        return by_problem(statistic, rows[own])

    right, direct = scan(work, written.held, [(written.fed, STEPS), (written.wrong, STEPS)], layers, ridge, seed)
    alone = from_features(step_features(data, written.held), written.wrong)[:, 0]
    scores = {"probe": written.risk(right.best.outputs), "confidence": written.doubt, "problem only": alone}
    figures = {"auc_confidence": area(written.doubt), "auc_operands_only": area(alone)}
    for name, arm, fits, best in (
        ("auc", "probe", right.fits, right.best),
        ("auc_control", "control", right.controls, right.best_control),
        ("auc_direct", "direct", direct.fits, direct.best),
    ):
        for fit in fits:
            own = area(fit.outputs[:, 0] if arm == "direct" else written.risk(fit.outputs))
            found.add("error_probes", estimate_rows({"auc": own}, **fit.place, arm=arm, chosen=fit is best))
            figures |= {name: own.at(**fit.place, at=STEPS, penalty=fit.penalty)} if fit is best else {}
    for arm, name in (("confidence", "auc_confidence"), ("problem only", "auc_operands_only")):
        for fit in right.fits:
            found.add("error_probes", estimate_rows({"auc": figures[name]}, **fit.place, arm=arm, chosen=False))
    for step in np.unique(steps[written.scored]).tolist():
        for arm, each in scores.items():
            own = area(each, own=written.scored & (steps == step))
            found.add("error_by_step", estimate_rows({"auc": own}, step=step, arm=arm))
    for k in np.flatnonzero(written.scored).tolist():
        about = {"row": int(rows[k]), "step": int(steps[k]), "wrong": bool(wrong[k])}
        found.add("error_digits", [about | {arm.replace(" ", "_"): each[k] for arm, each in scores.items()}])
    found.put(Probed(**figures, auc_over_confidence=area(scores["probe"], written.doubt)), "error")
    if data.is_numeric and not data.digit_tokens:
        found.note("error", "The answers are not written digit by digit, so errors are probed at each token.")
    return found | _decline(data, written, scores)


def _decline(data: Dataset, written: Written, scores: dict[str, np.ndarray]) -> Found:
    """An answer is as doubtful as its most doubtful step."""
    found, failed, starts = Found(), written.failed[data.splits == "test"], np.flatnonzero(written.cases[1] == 0)
    risks = {arm: np.maximum.reduceat(scores[arm], starts) for arm in ("probe", "confidence")}
    whole = target_of(data, "error", written.failed.tolist(), "binary")
    risks["problem only"] = from_features(problem_features(data), whole)[:, 0]
    areas = {arm: auc(own, failed) for arm, own in risks.items()}
    found.put(Probed(auc_answer=areas["probe"], auc_answer_confidence=areas["confidence"]), "error")
    for arm, own in risks.items():
        found.add("declining", coverage_rows(own, ~failed, arm))
    return found


def coverage_rows(risks: np.ndarray, right: np.ndarray, arm: str) -> Iterator[Row]:
    """The accuracy of the least doubtful answers, for each share of the problems that is answered."""
    ordered = right[np.argsort(risks, kind="stable")]
    for count in np.unique(np.ceil(np.round(COVERAGES * len(right), 9)).astype(int)).tolist():
        yield from estimate_rows({"accuracy": rate(ordered[:count])}, arm=arm, coverage=count / len(right))
