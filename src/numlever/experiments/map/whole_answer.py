"""Maps the two variables that belong to the whole answer: its magnitude, and whether it is right.

Each is read by a probe, and steered as `numlever steer` does it, by the strict criterion of its objective.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from numlever.errors import Unavailable
from numlever.experiments.map.metrics import HEADLINE_FIGURES, MapMetrics
from numlever.experiments.map.readability import read_whole_answer
from numlever.experiments.map.settings import MapSettings
from numlever.experiments.map.tables import curve_rows
from numlever.experiments.steer.controlled_search import (
    TESTING,
    ControlledSearch,
    mean_effect,
    random_controls,
    strongest_control,
)
from numlever.experiments.steer.objectives import ENLARGE, FIX, Objective
from numlever.experiments.steer.scoring import resizing
from numlever.framework.result import Choice, ExperimentResult
from numlever.framework.step import StepContext
from numlever.methods import directions
from numlever.methods.clean_run import CleanRun, origin
from numlever.methods.outcomes import Outcome
from numlever.methods.probes.scan import Ridge
from numlever.methods.probes.targets import named_target
from numlever.methods.search import Grid, search, try_out
from numlever.methods.stats import rate
from numlever.methods.sweep import Sweep
from numlever.methods.verdict import gain_check
from numlever.methods.work import Work
from numlever.metrics import LEVER


@dataclass(frozen=True)
class AnswerVariable:
    """A property of the whole answer, with the probe's target that reads it and the direction that steers it."""

    title: str
    target: str
    direction: Callable[[Work, CleanRun, Ridge], directions.Direction]
    objective: Objective
    side_effects: Callable[[Outcome], MapMetrics]


ANSWER_VARIABLES = {
    "magnitude": AnswerVariable(
        title="Magnitude",
        target="output",
        direction=directions.magnitude,
        objective=ENLARGE,
        side_effects=lambda outcome: MapMetrics(length_changed=resizing(outcome).length_changed),
    ),
    "correct": AnswerVariable(
        title="Correctness",
        target="correct",
        direction=lambda work, clean_run, ridge: directions.contrast(clean_run, "meandiff", 0),
        objective=FIX,
        side_effects=lambda outcome: MapMetrics(kept=rate(outcome.keeps), restated=outcome.restated()),
    ),
}


def choose(context: StepContext, names: list[str], grid: Grid, curve_test: Sweep, settings: MapSettings) -> Choice:
    """Reads the whole answer's variables among `names`, and chooses how to steer them on the validation rows.

    `curve_test` has the few test rows on which the layers that are not chosen are tested.
    """
    work = context.work
    clean_run = context.clean_run
    ridge = Ridge(settings.penalty, settings.problems.size)
    readings = ExperimentResult()
    steering_directions = {}
    for name, variable in ANSWER_VARIABLES.items():
        if name not in names:
            continue
        try:
            clean_run.data.require_splits()
            target = named_target(clean_run.data, variable.target, clean_run.answers.values)
            readings |= read_whole_answer(work, clean_run, name, target, ridge, settings.problems.seed)
            steering_directions[name] = variable.direction(work, clean_run, ridge)
        except Unavailable as reason:
            text = f"{variable.title} could not be mapped: {reason}."
            readings.unmeasured("map", text, MapMetrics, HEADLINE_FIGURES, name)
    if not steering_directions:
        return Choice([], lambda: readings)

    controls = random_controls(context, settings)
    searches = {}
    for name, direction in steering_directions.items():
        criterion = ANSWER_VARIABLES[name].objective.strict
        searches[name] = ControlledSearch.run(criterion, direction, grid, controls, context.validation)

    def test() -> ExperimentResult:
        result = readings | _curves(context, searches, curve_test)
        for name, controlled in searches.items():
            result |= _verdict(context, name, controlled)
        return result

    return Choice([arm for controlled in searches.values() for arm in controlled.arms(context.test)], test)


def _curves(context: StepContext, searches: dict[str, ControlledSearch], curve_test: Sweep) -> ExperimentResult:
    """Tests each direction and its first control at the best strength of every layer that the search tried."""
    result = ExperimentResult()
    searches_by_arm = {
        (name, arm): replace(controlled.search, direction=trial.direction)
        for name, controlled in searches.items()
        for arm, trial in (("steerable", controlled.chosen), ("random", controlled.controls[0]))
    }
    searched = search(context.validation, searches_by_arm)  # The sweep remembers these outcomes.
    best = {key: validated.best() for key, validated in searched.items()}
    by_layer = {key: validated.by_layer() for key, validated in searched.items()}
    not_chosen = [trial for key, trials in by_layer.items() for trial in trials.values() if trial != best[key]]
    outcomes = try_out(curve_test, "Steering at the other layers", not_chosen)
    outcomes |= try_out(context.test, TESTING, best.values())

    for (name, arm), trials in by_layer.items():
        chosen = best[name, arm]
        effects = searches[name].criterion.effects
        curves = {arm: {layer: mean_effect(effects(outcomes[trial])) for layer, trial in trials.items()}}
        if (name, arm) == ("correct", "steerable"):
            curves["kept"] = {layer: rate(outcomes[trial].keeps) for layer, trial in trials.items()}
        strengths = {layer: trial.strength for layer, trial in trials.items()}
        for metric, curve in curves.items():
            result.add("map", curve_rows(name, metric, curve, chosen.layer, strengths))
        result.add("map_answers", context.test.answer_rows(outcomes[chosen], variable=name, arm=arm, **chosen.setting))
    return result


def _verdict(context: StepContext, name: str, controlled: ControlledSearch) -> ExperimentResult:
    """Returns a variable's steering figures, and its direction if that gains over the random ones."""
    result = ExperimentResult()
    variable = ANSWER_VARIABLES[name]
    ranking = controlled.ranking(context.test)
    outcome = controlled.outcome(context.test)
    steerable = controlled.verdict(context.clean_run, context.test)
    figures = replace(
        variable.side_effects(outcome),
        steerable=steerable,
        random=mean_effect(ranking.controls[0]).at(**controlled.controls[0].setting),
        random_best=strongest_control(ranking),
        over_random=ranking.gain.at(lever=steerable.verdict == LEVER),
        p=ranking.p_value,
        any_form=mean_effect(variable.objective.published.effects(outcome)),
    )
    result.put(figures, name)
    result.add("controls", controlled.table_rows(ranking, "steerable", step="map", direction=name))
    if gain_check(ranking.gain).passed:
        result.saved[f"directions/{name}"] = controlled.chosen.lever(name, origin(context.work, context.clean_run.data))
    return result
