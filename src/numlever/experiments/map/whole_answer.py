"""The map's two variables that belong to the whole answer: its magnitude, and whether it is right."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numlever.errors import Unavailable
from numlever.experiments.map.metrics import MapMetrics
from numlever.experiments.map.readability import read_whole_answer
from numlever.experiments.map.settings import MapSettings
from numlever.experiments.map.tables import curve_rows
from numlever.experiments.steer.controlled_search import (
    ControlledSearch,
    Effects,
    control_count,
    mean_effect,
    strongest,
)
from numlever.experiments.steer.scoring import resizing
from numlever.framework.result import Choice, ExperimentResult
from numlever.methods import directions
from numlever.methods.clean_run import CleanRun, origin
from numlever.methods.outcomes import (
    Outcome,
    fixes_of_same_form,
    moves_of_same_length,
    same_form_merit,
    same_length_merit,
)
from numlever.methods.probes.scan import Ridge
from numlever.methods.probes.targets import named_target
from numlever.methods.search import Grid, Search, search, try_out
from numlever.methods.stats import rate
from numlever.methods.sweep import Sweep
from numlever.methods.verdict import gain_check
from numlever.methods.work import Work
from numlever.metrics import LEVER

FIGURES = ("readable", "steerable", "random")  # left null for a variable that could not be mapped


@dataclass(frozen=True)
class Whole:
    title: str
    target: str
    direction: Callable[[Work, CleanRun, Ridge], directions.Direction]
    merit: Callable[[Outcome], float]
    effects: Effects  # what the verdict rests on
    any_form: Effects  # the same, with the answers that change their form or length


WHOLE = {
    "magnitude": Whole(
        "Magnitude",
        "output",
        directions.magnitude,
        same_length_merit,
        moves_of_same_length,
        lambda own: np.nan_to_num(own.signs),
    ),
    "correct": Whole(
        "Correctness",
        "correct",
        lambda work, plain, ridge: directions.contrast(plain, "meandiff", 0),
        same_form_merit,
        fixes_of_same_form,
        lambda own: own.fixes,
    ),
}


def choose(
    work: Work, plain: CleanRun, names: list[str], sweeps: tuple[Sweep, Sweep, Sweep], grid: Grid, settings: MapSettings
) -> Choice:
    """`sweeps` are the validation rows, the test rows, and the few test rows for the layers that are not chosen."""
    found, searches, (validation, test, _), ridge = (
        ExperimentResult(),
        {},
        sweeps,
        Ridge(settings.penalty, settings.problems.size),
    )
    for name, whole in ((name, whole) for name, whole in WHOLE.items() if name in names):
        try:
            plain.data.require_splits()
            target = named_target(plain.data, whole.target, plain.answers.values)
            found |= read_whole_answer(work, plain, name, target, ridge, settings.problems.seed)
            searches[name] = Search(whole.direction(work, plain, ridge), grid, whole.merit)
        except Unavailable as reason:
            found.unmeasured("map", f"{whole.title} could not be mapped: {reason}.", MapMetrics, FIGURES, name)
    if not searches:
        return Choice([], lambda: found)
    controls = directions.controls(work.model.d_model, plain, settings.problems.seed, control_count(settings))
    contests = {name: ControlledSearch.of(validation, own, controls) for name, own in searches.items()}

    def tested() -> ExperimentResult:
        result = found | _curves(contests, searches, sweeps)
        for name, contest in contests.items():
            result |= _verdict(name, contest, plain, test, origin(work, plain.data))
        return result

    return Choice([trial.arm(test.rows) for contest in contests.values() for trial in contest.trials], tested)


def _curves(
    contests: dict[str, ControlledSearch], searches: dict[str, Search], sweeps: tuple[Sweep, Sweep, Sweep]
) -> ExperimentResult:
    """Each direction and its first control, at the best strength of each layer that the search tried."""
    found, (validation, test, few) = ExperimentResult(), sweeps
    wanted = {
        (name, arm): replace(searches[name], direction=trial.direction)
        for name, contest in contests.items()
        for arm, trial in (("steerable", contest.own), ("random", contest.controls[0]))
    }
    searched = search(validation, wanted)
    others = (trial for own in searched.values() for trial in own.by_layer().values() if trial != own.best())
    outcomes = try_out(few, "Steering at the other layers", others)
    outcomes |= try_out(test, "Steering test problems", (own.best() for own in searched.values()))
    for (name, arm), own in searched.items():
        trials, best = own.by_layer(), own.best()
        lines = {arm: {layer: mean_effect(WHOLE[name].effects(outcomes[trial])) for layer, trial in trials.items()}}
        if (name, arm) == ("correct", "steerable"):
            lines["kept"] = {layer: rate(outcomes[t].after[outcomes[t].before]) for layer, t in trials.items()}
        for line, curve in lines.items():
            found.add("map", curve_rows(name, line, curve, best.layer, {k: t.strength for k, t in trials.items()}))
        found.add("map_answers", test.answer_rows(outcomes[best], variable=name, arm=arm, **best.setting))
    return found


def _verdict(
    name: str, contest: ControlledSearch, plain: CleanRun, test: Sweep, belongs_to: dict[str, Any]
) -> ExperimentResult:
    """Returns a variable's steering figures, and its direction if that gains over the random ones."""
    result = ExperimentResult()
    variable = WHOLE[name]
    chosen = contest.own
    ranking = contest.ranking(test, variable.effects)
    outcome = try_out(test, "Steering test problems", [chosen])[chosen]
    steerable = contest.verdict(plain, test, variable.effects)
    figures = MapMetrics(
        steerable=steerable,
        random=mean_effect(ranking.controls[0]).at(**contest.controls[0].setting),
        random_best=strongest(ranking),
        over_random=ranking.gain.at(lever=steerable.verdict == LEVER),
        p=ranking.p_value,
        any_form=mean_effect(variable.any_form(outcome)),
    )
    if name == "correct":
        result.put(replace(figures, kept=rate(outcome.after[outcome.before]), restated=outcome.restated()), name)
    else:
        result.put(replace(figures, length_changed=resizing(outcome).length_changed), name)
    result.add("controls", contest.rows(ranking, "steerable", step="map", direction=name))
    if gain_check(ranking.gain).passed:
        result.saved[f"directions/{name}"] = chosen.lever(name, belongs_to)
    return result
