"""Can a direction make wrong answers right?

These are the experiments of Hongchao Zhang's post "Vanilla Steering for LLM Arithmetic", each with a random control.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from numlever.errors import Unavailable
from numlever.experiments.steer.controlled_search import TESTING, control_count, random_controls, strongest_control
from numlever.experiments.steer.metrics import FixMetrics
from numlever.experiments.steer.objectives import FIX
from numlever.experiments.steer.oracle import measure_flips, measure_geometry
from numlever.experiments.steer.scoring import fixing
from numlever.experiments.steer.step import Replication, SteerStep
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import Choice, ExperimentResult, TableRow, estimate_rows
from numlever.framework.step import StepContext
from numlever.methods import directions
from numlever.methods.clean_run import origin
from numlever.methods.dataset import Dataset
from numlever.methods.directions import Direction
from numlever.methods.outcomes import Outcome
from numlever.methods.search import Grid, Search, SearchResult, Strength, Trial, search, try_out
from numlever.methods.stats import paired_difference, rate
from numlever.methods.verdict import RankAmongControls
from numlever.metrics import Estimate
from numlever.tasks.builtin.arithmetic import Arithmetic

COARSE_LAYERS = 4
RELATIVE = {"quick": (0.1, 0.3), "full": (0.03, 0.1, 0.3, 1.0)}
ORACLE_ABSOLUTE = {"quick": (10, 50, 100, 200), "full": (5, 10, 20, 30, 50, 100, 200, 400)}
ORACLE_RELATIVE = (0.5,)


class DirectionArm(NamedTuple):
    """One condition of a direction's experiment."""

    name: str
    arm: str  # This is the "direction" itself, its "random" control, or the direction at "zero" strength.


class Correctness(NamedTuple):
    """Which rows are right before an intervention, and after it."""

    before: np.ndarray
    after: np.ndarray


# The oracle's curve needs these at every strength, and so does the adaptive choice of a strength for each problem.
TESTED_AT_EVERY_STRENGTH = (("oracle", "direction"), ("pca", "direction"), ("pca", "random"))


@dataclass(frozen=True)
class FixStep(SteerStep):
    """Steers to fix wrong answers, and counts the right answers that are kept."""

    topic = "steer"
    title = "Steering to fix"
    objective = FIX
    metrics = FixMetrics
    null_if_unavailable = ("fixed", "kept")

    flip_rows: int = 200  # The oracle's least strengths use so many rows, as each takes some twenty unembeddings.

    def grids(self) -> dict[str, Grid]:
        """Returns the grid of each direction, which its control shares."""
        size = self.settings.problems.size
        names = [*self.user_directions, *self.names, "random"]
        if "meandiff" in names and (size == "full" or "pca" in names):
            names.insert(names.index("meandiff") + 1, "meandiff_once")
        grids = {}
        for name in names:
            if name == "oracle":  # Zhang's post gives absolute strengths for the oracle alone.
                grids[name] = self.grid(ORACLE_ABSOLUTE[size], ORACLE_RELATIVE, None)
            elif name in self.user_directions:  # It may belong to one layer, so every layer is tried.
                grids[name] = self.grid((), RELATIVE[size], None)
            else:
                grids[name] = self.grid((), RELATIVE[size], COARSE_LAYERS)
        return grids

    def position(self, name: str) -> str:
        if name in self.user_directions:
            return self.user_directions[name].at
        return "last" if name == "meandiff_once" else "answer"

    def ranked_metrics(self, published: RankAmongControls, verdict: Estimate) -> FixMetrics:
        return FixMetrics(
            fixed_over_random=published.gain,
            fixed_p=published.p_value,
            fixed_random_best=strongest_control(published),
            fixed_same_form=verdict,
        )

    def replicate(self, context: StepContext) -> Replication:
        grids = self.grids()
        by_name, notes = self.prepare_each(
            grids, lambda name: self._searches(context, name, grids[name]), context.clean_run.data
        )
        searches = {
            DirectionArm(name, arm): planned for name, by_arm in by_name.items() for arm, planned in by_arm.items()
        }
        searched = search(context.validation, searches)
        chosen = {condition: result.best() for condition, result in searched.items()}
        for name in by_name:
            if name != "random":
                chosen[DirectionArm(name, "zero")] = replace(chosen[DirectionArm(name, "direction")], strength=0.0)

        tested = {condition: [trial] for condition, trial in chosen.items()}
        for condition, trial in chosen.items():
            if condition in TESTED_AT_EVERY_STRENGTH:
                tested[condition] = searches[condition].trials([trial.layer])
        arms = [trial.arm(context.test.rows) for trials in tested.values() for trial in trials]
        to_judge = {
            name: (by_arm["direction"].direction, by_arm["direction"].grid)
            for name, by_arm in by_name.items()
            if name not in ("oracle", "random")
        }
        return Replication(Choice(arms, lambda: notes | self._test(context, searched, chosen, tested)), to_judge)

    def _searches(self, context: StepContext, name: str, grid: Grid) -> dict[str, Search]:
        """Returns the searches for a direction and for its first random control, by the name of the arm."""
        if not grid.strengths:
            raise Unavailable("it has no strength to try; give --strength")
        score = self.objective.published.score
        if name == "oracle":
            direction, control = directions.oracle(context.work, context.clean_run, self.settings.problems.seed)
            grid = _greatest_first(grid, direction)
        else:
            control = random_controls(context, self.settings, self.position(name))[0]
            if name == "random":
                return {"direction": Search(control, grid, score)}
            direction = self._direction(context, name)
        return {
            "direction": Search(direction, grid, score),
            "random": Search(replace(control, layers=direction.layers), grid, score),
        }

    def _direction(self, context: StepContext, name: str) -> Direction:
        """Returns the user's direction of that name, or one that contrasts right answers with wrong ones."""
        clean_run = context.clean_run
        seed = self.settings.problems.seed
        if name in self.user_directions:
            return self.user_direction(context, name)
        if name == "meandiff_once":
            vectors = directions.contrast(clean_run, "meandiff", seed).vectors
            return directions.along(name, vectors, clean_run.norms, self.position(name))
        return directions.contrast(clean_run, name, seed)

    def _test(
        self,
        context: StepContext,
        searched: dict[DirectionArm, SearchResult],
        chosen: dict[DirectionArm, Trial],
        tested: dict[DirectionArm, list[Trial]],
    ) -> ExperimentResult:
        """Returns the tables and figures of the chosen interventions on the test rows."""
        result = ExperimentResult()
        test = context.test
        outcomes = try_out(test, TESTING, (trial for trials in tested.values() for trial in trials))
        curves = {condition: {trial: outcomes[trial] for trial in trials} for condition, trials in tested.items()}
        for condition, validated in searched.items():
            result.add("fixing", _fixing_rows(condition, "val", validated.outcomes, chosen[condition]))
        for condition, trial in chosen.items():
            result.add("fixing", _fixing_rows(condition, "test", curves[condition], trial))
            keys = {"direction": condition.name, "arm": condition.arm, **trial.setting}
            result.add("fixing_answers", test.answer_rows(outcomes[trial], **keys))

        for name in (condition.name for condition in chosen if condition.arm == "direction"):
            best = chosen[DirectionArm(name, "direction")]
            by_arm = {
                condition.arm: Correctness(outcomes[trial].before, outcomes[trial].after)
                for condition, trial in chosen.items()
                if condition.name == name
            }
            result |= _headlines(name, by_arm, best.setting | {"told_answer": best.direction.told_answer})
            result.put(FixMetrics(restated=outcomes[best].restated()), name)
            if name != "random":
                result.shown[name] = (best.arm(test.rows), None)
            if name == "oracle":
                result |= measure_flips(context.work, context.clean_run, test.rows[: self.flip_rows])
                result |= measure_geometry(context.work.model, context.clean_run.data, self.settings.problems.seed)
            elif name != "random":
                result.saved[f"directions/{name}"] = best.lever(name, origin(context.work, context.clean_run.data))
            if name == "pca":
                adaptive = {arm: _adaptive(curves[DirectionArm(name, arm)]) for arm in ("direction", "random")}
                result |= _headlines("adaptive", adaptive, {"layer": best.layer, "told_answer": True})
                meandiff = directions.contrast(context.clean_run, "meandiff", 0)
                result.add("pca_cosine", _cosine_rows(best.direction, meandiff))

        for text in self._caveats(context.clean_run.data, next(iter(outcomes.values()), None)):
            result.note(self.topic, text)
        return result

    def _caveats(self, data: Dataset, outcome: Outcome | None) -> Iterator[str]:
        """Yields the notes that a reader needs, given any one outcome on the test rows."""
        if "meandiff" in self.names and self.settings.prompt.template != "bare" and isinstance(data.task, Arithmetic):
            yield "These figures do not judge Zhang's post on its own prompt, which is --template bare."
        if outcome is None:
            return
        if outcome.before.all():
            yield "Fixed could not be measured: the model gets no test problem wrong."
        elif not outcome.before.any():
            yield "Kept could not be measured: the model gets no test problem right."

    def costs(self, prices: Prices) -> Iterator[Cost]:
        """Counts an arm of the oracle as a third of one. Directions at the usual position share their controls."""
        n_controls = control_count(self.settings)
        grids = self.grids()
        search_arms = (n_controls - 1) * grids["random"].count(prices.layers)
        test_arms = 2 * n_controls - 1
        for name, grid in grids.items():
            if name == "oracle":
                search_arms += 2 * grid.count(1) // 3
                test_arms += (grid.count(1) + 2) // 3
                continue
            shares_controls = name not in (*self.user_directions, "meandiff_once")
            n_searches = 1 if shares_controls else 1 + n_controls
            search_arms += n_searches * grid.count(prices.layers)
            test_arms += 2 * len(grid.strengths) if name == "pca" else 2
        yield prices.sweep("steer to fix: search", prices.search_rows, search_arms, passes=2)
        yield prices.sweep("steer to fix: test", prices.test_rows, test_arms)


def _greatest_first(grid: Grid, oracle: Direction) -> Grid:
    """Returns the grid with its strengths in falling order. The oracle is a ceiling, so ties go to the greatest."""

    def size(strength: Strength) -> float:
        return Trial(oracle, 0, 1, *strength).size(oracle.layers[0])

    distinct = dict.fromkeys(grid.strengths)
    return replace(grid, strengths=tuple(sorted(distinct, key=lambda strength: -size(strength))))


def _cosine_rows(pca: Direction, meandiff: Direction) -> Iterator[TableRow]:
    """Yields the cosine between the two directions at each layer."""
    for layer, first in pca.vectors.items():
        if layer in meandiff.vectors:
            second = meandiff.vectors[layer]
            yield {"layer": layer, "cosine": float(first @ second / np.linalg.norm(first) / np.linalg.norm(second))}


def _adaptive(curve: dict[Trial, Outcome]) -> Correctness:
    """Counts a row as right if it is at any strength, 0 included. That takes the answer, so it is an upper bound."""
    outcomes = list(curve.values())
    before = outcomes[0].before
    return Correctness(before, np.any([before, *(outcome.after for outcome in outcomes)], axis=0))


def _fixing_rows(
    condition: DirectionArm, split: str, outcomes: dict[Trial, Outcome], chosen: Trial
) -> Iterator[TableRow]:
    """Yields the rows of the table `fixing` for the trials of one condition."""
    for trial, outcome in outcomes.items():
        keys = {
            "direction": condition.name,
            "arm": condition.arm,
            "told_answer": trial.direction.told_answer,
            "split": split,
            **trial.setting,
            "chosen": trial == chosen,
        }
        yield from estimate_rows(fixing(outcome.before, outcome.after), **keys)
        yield from estimate_rows({"unparsed": rate([value is None for value in outcome.edited.values])}, **keys)


def _headlines(name: str, by_arm: dict[str, Correctness], setting: TableRow) -> ExperimentResult:
    """Returns what a direction and each of its controls fix and keep, for the summary."""
    result = ExperimentResult()
    for arm, correctness in by_arm.items():
        if arm == "direction":
            result.put(fixing(*correctness).at(**setting), name)
        else:
            result.put(fixing(*correctness), name, f"{arm}_")
    if "random" in by_arm:
        was_wrong = ~by_arm["direction"].before
        gain = paired_difference(by_arm["direction"].after[was_wrong], by_arm["random"].after[was_wrong])
        result.put(FixMetrics(fixed_over_random=gain), name)
    return result
