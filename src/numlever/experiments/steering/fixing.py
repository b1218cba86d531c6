"""Can a direction make wrong answers right? The post's experiments, each with a random control."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numlever.experiments.lab import Lab, estimate_rows
from numlever.experiments.steering import directions
from numlever.experiments.steering.directions import Direction, Unavailable
from numlever.experiments.steering.trials import Outcome, Scales, Search, Trial, Trials, search, strengths
from numlever.stats import Estimate, paired_difference, rate

FIXING = ("meandiff", "pca", "oracle")
COARSE_LAYERS = 4
RELATIVE = {"quick": (0.1, 0.3), "full": (0.03, 0.1, 0.3, 1.0)}
ORACLE = {"quick": (10, 50, 100, 200), "full": (5, 10, 20, 30, 50, 100, 200, 400)}
ORACLE_RELATIVE = (0.5,)


@dataclass(frozen=True)
class Method:
    name: str
    own: Search
    control: Search | None


def steer_to_fix(lab: Lab, names: Sequence[str]) -> None:
    def give_up(name: str, reason: str) -> None:
        figures = [f"steer.{name}.{metric}" for metric in ("fixed", "kept")]
        lab.unmeasured("steer", f"Steering by {name} could not be measured: {reason}.", figures)

    if empty := [split for split in ("train", "val", "test") if not lab.rows(split)]:
        for name in (*names, "random"):
            give_up(name, f"the {empty[0]} split is empty; raise --n")
        return
    methods = _methods(lab, names, give_up)
    scales = Scales(lab)
    validation, test = Trials(lab, "val", scales), Trials(lab, "test", scales)
    searches = list(dict.fromkeys(each for m in methods for each in (m.own, m.control) if each))
    best = search(validation, searches, _fixed_then_kept, COARSE_LAYERS)

    arms = {}
    for method in methods:
        chosen = best[method.own]
        arms[method.name, "direction"] = chosen
        if method.control:
            arms[method.name, "random"] = best[method.control]
            arms[method.name, "zero"] = replace(chosen, strength=0.0)
    # Every strength at the chosen layer: the oracle's curve, and the choice that adaptive strength makes.
    curves = {
        (method.name, arm): each.trials([best[each].layer])
        for method in methods
        for arm, each in (("direction", method.own), ("random", method.control))
        if each and (method.name, arm) in (("oracle", "direction"), ("pca", "direction"), ("pca", "random"))
    }
    test.run("Steering test problems", [*arms.values(), *(trial for curve in curves.values() for trial in curve)])

    rows = []
    for method in methods:
        for arm, each in (("direction", method.own), ("random", method.control)):
            for trial in (t for t in each.trials(each.starts) if t in validation.outcomes) if each else ():
                rows += _rows(validation, method.name, arm, trial, chosen=trial == best[each])  # type: ignore[index]
    for (name, arm), trial in arms.items():
        for shown in curves.get((name, arm), [trial]):
            rows += _rows(test, name, arm, shown, chosen=shown == trial)
        lab.record("fixing_answers", test.answer_rows(trial, direction=name, arm=arm))
    lab.record("fixing", rows)

    for method in methods:
        found = {arm: _verdicts(test.outcomes[t]) for (name, arm), t in arms.items() if name == method.name}
        _headlines(lab, method.name, found, best[method.own])
        if method.name == "pca":
            found = {arm: _adaptive(test, curves["pca", arm]) for arm in ("direction", "random")}
            _headlines(lab, "adaptive", found, replace(best[method.own], strength=np.nan))
    right = _verdicts(next(iter(test.outcomes.values())))[0]
    if right.all() or not right.any():
        missing, state = ("Fixed", "wrong") if right.all() else ("Kept", "right")
        lab.note("steer", f"{missing} could not be measured: the model gets no test problem {state}.")


def _methods(lab: Lab, names: Sequence[str], give_up: Callable[[str, str], None]) -> list[Method]:
    size = lab.settings.size
    tried = strengths(lab, (), RELATIVE[size]) or [(value, "relative") for value in RELATIVE[size]]
    control = Search(directions.random(lab), tuple(tried))
    methods: list[Method] = []
    fitted: dict[str, Direction] = {}
    for name in names:
        try:
            if name == "oracle":
                # A ceiling, so of equally good strengths it takes the greatest.
                falling = tuple(reversed(strengths(lab, ORACLE[size], ORACLE_RELATIVE)))
                methods.append(Method(name, *(Search(each, falling) for each in directions.oracle(lab))))
            else:
                fitted[name] = getattr(directions, name)(lab)
                methods.append(Method(name, replace(control, direction=fitted[name]), control))
        except Unavailable as reason:
            give_up(name, str(reason))
    if "meandiff" in fitted and (size == "full" or "pca" in names):
        once = (
            directions.along("meandiff", fitted["meandiff"].vectors, "last"),
            directions.random(lab, "last"),
        )
        methods.append(Method("meandiff_once", *(replace(control, direction=each) for each in once)))
    if "pca" in fitted:
        means, first = directions.meandiff(lab).vectors, fitted["pca"].vectors
        cosines = {
            layer: float(means[layer] @ first[layer] / np.linalg.norm(means[layer]) / np.linalg.norm(first[layer]))
            for layer in first
            if layer in means
        }
        lab.record("pca_cosine", [{"layer": layer, "cosine": cosine} for layer, cosine in cosines.items()])
    return [*methods, Method("random", control, None)]


def _verdicts(outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are right before the edit, and after it."""
    before, after = (
        np.array([value == truth for value, truth in zip(answers.values, outcome.truth, strict=True)])
        for answers in (outcome.clean, outcome.edited)
    )
    return before, after


def _adaptive(test: Trials, curve: list[Trial]) -> tuple[np.ndarray, np.ndarray]:
    """Right if any strength is, 0 among them. Only the answer can say which, so this is an upper bound."""
    verdicts = [_verdicts(test.outcomes[trial]) for trial in curve]
    return verdicts[0][0], np.any([verdicts[0][0], *(after for _, after in verdicts)], axis=0)


def _fixed_then_kept(outcome: Outcome) -> float:
    before, after = _verdicts(outcome)
    return float(after[~before].sum() + after[before].sum() / (len(before) + 1))


def _metrics(before: np.ndarray, after: np.ndarray) -> dict[str, Estimate]:
    return {"fixed": rate(after[~before]), "kept": rate(after[before]), "accuracy": rate(after)}


def _rows(trials: Trials, name: str, arm: str, trial: Trial, chosen: bool) -> list[dict[str, object]]:
    outcome = trials.outcomes[trial]
    metrics = _metrics(*_verdicts(outcome)) | {"unparsed": rate([value is None for value in outcome.edited.values])}
    keys = {"direction": name, "arm": arm, "told_answer": trial.direction.told_answer, "split": trials.split}
    return estimate_rows(metrics, **keys, **trial.setting, chosen=chosen)


def _headlines(lab: Lab, name: str, arms: dict[str, tuple[np.ndarray, np.ndarray]], trial: Trial) -> None:
    setting = {key: value for key, value in trial.setting.items() if value == value}
    setting["told_answer"] = trial.direction.told_answer or name == "adaptive"
    for arm, verdicts in arms.items():
        prefix, about = ("", setting) if arm == "direction" else (f"{arm}_", {})
        for metric, estimate in _metrics(*verdicts).items():
            lab.headline(f"steer.{name}.{prefix}{metric}", estimate, **about)
    if "random" in arms:
        wrong = ~arms["direction"][0]
        gain = paired_difference(arms["direction"][1][wrong], arms["random"][1][wrong])
        lab.headline(f"steer.{name}.fixed_over_random", gain)
