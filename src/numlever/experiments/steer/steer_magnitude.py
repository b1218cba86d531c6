"""Does adding a direction make answers larger?

This is the intervention of Zhu et al., "Language Models Encode the Value of Numbers Linearly" (arXiv 2401.03735),
section 4.2 and appendix I. A direction is added at each layer of a window of consecutive layers.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numlever.errors import Unavailable
from numlever.experiments.steer.controlled_search import TESTING, control_count
from numlever.experiments.steer.metrics import MagnitudeMetrics
from numlever.experiments.steer.objectives import ENLARGE, all_moves
from numlever.experiments.steer.scoring import resizing
from numlever.experiments.steer.step import Replication, SteerStep, longest_stretch
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import Choice, ExperimentResult, estimate_rows
from numlever.framework.step import StepContext
from numlever.methods import directions
from numlever.methods.clean_run import origin
from numlever.methods.directions import Direction
from numlever.methods.outcomes import Outcome
from numlever.methods.probes.scan import Ridge
from numlever.methods.search import Grid, Search, Trial, search, try_out
from numlever.methods.stats import median, paired_difference, rate
from numlever.methods.sweep import Sweep
from numlever.methods.verdict import RankAmongControls
from numlever.metrics import Estimate

COARSE_WINDOWS = 7
RELATIVE = {"quick": (0.03, 0.1, 0.3), "full": (0.01, 0.03, 0.1, 0.3)}
WIDTHS = {"quick": (6,), "full": (6, 5)}
PUBLISHED_STRENGTH = (2.0, "absolute")
DOUBLING_STRENGTH = (1.0, "probed")  # It raises the log2 that the probe reads by 1 (Zhu et al., Eq. 10-12).
ON_TARGET = 0.1  # An answer counts as doubled or halved if its log2 is this near.

# The variants of a direction's figures: the best trial of all, the best at the published strength, and the best at
# the doubling strength. Each begins the names of its metrics in the summary.
BEST = ""
PUBLISHED = "paper_"
DOUBLING = "set_"
ChosenTrials = dict[tuple[str, str], Trial]  # The keys are a direction's name and a variant.


@dataclass(frozen=True)
class MagnitudeStep(SteerStep):
    """Steers to make answers larger, and with the opposite sign to make them smaller."""

    topic = "resize"
    title = "Magnitude steering"
    objective = ENLARGE
    metrics = MagnitudeMetrics
    null_if_unavailable = ("larger",)

    def widths(self, layers: Sequence[int]) -> list[int]:
        """Returns the widths of the windows. The usual ones shrink to fit the layers, and `--window` must fit."""
        self.check_window(layers)
        if self.settings.window:
            return list(self.settings.window)
        longest = longest_stretch(layers)
        usual = (1,) if self.user_directions else WIDTHS[self.settings.problems.size]
        return list(dict.fromkeys(min(width, longest) for width in usual))

    def search_grid(self, width: int) -> Grid:
        starts = None if self.user_directions else COARSE_WINDOWS
        return self.grid([PUBLISHED_STRENGTH[0]], RELATIVE[self.settings.problems.size], starts, width)

    def growing_widths(self, most: int) -> list[int]:
        """Returns the widths of a window that grows: all of them at full size, and otherwise the powers of two."""
        is_full = self.settings.problems.size == "full"
        return [width for width in range(1, most + 1) if is_full or width.bit_count() == 1]

    def position(self, name: str) -> str:
        """Returns where a direction is added. All the user's, and the random one, go where the user's first does."""
        if self.user_directions and name in (*self.user_directions, "random"):
            return next(iter(self.user_directions.values())).at
        return "answer"

    def ranked_metrics(self, published: RankAmongControls, verdict: Estimate) -> MagnitudeMetrics:
        return MagnitudeMetrics(net_over_random=published.gain, net_same_length=verdict)

    def replicate(self, context: StepContext) -> Replication:
        clean_run = context.clean_run
        names = (*self.user_directions, *self.names, "random")
        by_name, result = self.prepare_each(names, lambda name: self._direction(context, name), clean_run.data)
        if not by_name:
            return Replication(Choice([], lambda: result), {})

        # Every direction gets the same layers and scales, and so the same search.
        layers = [layer for layer in clean_run.layers if all(layer in one.layers for one in by_name.values())]
        scales = {scale: sizes for direction in by_name.values() for scale, sizes in direction.scales.items()}
        by_name = {name: replace(direction, layers=layers, scales=scales) for name, direction in by_name.items()}
        width, *other_widths = self.widths(layers)
        grid = self.search_grid(width)
        chosen, searched = self._choose(context.validation, by_name, grid)

        # The curves over windows try every direction at the first direction's best strengths.
        first_name = next(iter(by_name))
        best = chosen[first_name, BEST]
        anchors = [
            replace(chosen[first_name, variant], direction=direction)
            for variant in (BEST, PUBLISHED)
            if (first_name, variant) in chosen
            for direction in by_name.values()
        ]
        windows = searched + [trial for anchor in anchors for trial in self._other_windows(anchor, other_widths)]
        growing = [
            replace(anchor, width=grown_width)
            for anchor in anchors
            for grown_width in self.growing_widths(len(layers))
            if anchor.layer in anchor.direction.starts(grown_width)
        ]
        result |= _window_curves(context.validation, windows, growing, best)

        for name in {"magnitude", *self.user_directions} & by_name.keys():
            lever = chosen[name, BEST].lever(f"{name}_window", origin(context.work, clean_run.data))
            result.saved[f"directions/{name}_window"] = lever
        zero = replace(best, strength=0.0)
        tested = [*chosen.values(), *(trial.reversed for trial in chosen.values()), zero]
        arms = [trial.arm(context.test.rows) for trial in tested]
        to_judge = {name: (direction, grid) for name, direction in by_name.items() if name != "random"}
        return Replication(Choice(arms, lambda: result | _test(context.test, tested, chosen, zero)), to_judge)

    def _direction(self, context: StepContext, name: str) -> Direction:
        clean_run = context.clean_run
        problems = self.settings.problems
        if not clean_run.data.is_numeric:
            raise Unavailable("the answers are words, which have no size")
        if name in self.user_directions:
            return self._like_the_first(context, name)
        if name == "magnitude":
            return directions.magnitude(context.work, clean_run, Ridge(self.settings.penalty, problems.size))
        if name == "null":
            return directions.null(clean_run)
        return directions.random(context.work.model.d_model, clean_run, problems.seed, self.position(name))

    def _like_the_first(self, context: StepContext, name: str) -> Direction:
        """Returns one of the user's directions, if the search that it shares with the first of them suits it."""
        first_name = next(iter(self.user_directions))
        first = self.user_direction(context, first_name)
        direction = self.user_direction(context, name)
        if list(direction.layers) != list(first.layers) or self.user_directions[name].at != self.position(first_name):
            raise Unavailable(f"it has other layers or tokens than {first_name}, so resizing needs a run of its own")
        return direction

    def _choose(self, validation: Sweep, by_name: dict[str, Direction], grid: Grid) -> tuple[ChosenTrials, list[Trial]]:
        """Returns the best trial of each direction and variant, and all the trials that were searched."""
        score = self.objective.published.score
        searches = {(name, BEST): Search(direction, grid, score) for name, direction in by_name.items()}
        if "magnitude" in by_name:
            doubling_grid = replace(grid, strengths=(DOUBLING_STRENGTH,))
            for name in ("magnitude", "random"):
                searches[name, DOUBLING] = Search(by_name[name], doubling_grid, score)
        results = search(validation, searches)
        chosen = {key: result.best() for key, result in results.items()}
        if PUBLISHED_STRENGTH in grid.strengths:
            for name in by_name:
                chosen[name, PUBLISHED] = results[name, BEST].best(_has_published_strength)
        return chosen, [trial for result in results.values() for trial in result.outcomes]

    def _other_windows(self, anchor: Trial, other_widths: Sequence[int]) -> Iterator[Trial]:
        """Yields the anchor at each start, reversed and at other widths (Zhu et al., Fig. 17 and 15)."""
        for variant in (anchor.reversed, *(replace(anchor, width=width) for width in other_widths)):
            starts = self.search_grid(variant.width).coarse(anchor.direction.starts(variant.width))
            yield from (replace(variant, layer=start) for start in starts)

    def costs(self, prices: Prices) -> Iterator[Cost]:
        widths = self.widths(self.settings.layers or range(prices.layers))
        grid = self.search_grid(widths[0])
        n_directions = len(self.user_directions) + len(self.names) + 1
        n_doubling = 2 if "magnitude" in self.names else 0
        more_controls = control_count(self.settings) - 1

        arms_in_search = grid.count(prices.layers)
        arms_in_curve = replace(grid, strengths=(DOUBLING_STRENGTH,)).count(prices.layers)
        arms_growing = len(self.growing_widths(prices.layers // 2))
        arms_per_direction = arms_in_search + 2 * len(widths) * arms_in_curve + 2 * arms_growing
        search_arms = n_directions * arms_per_direction + n_doubling * arms_in_curve + more_controls * arms_in_search
        test_arms = 4 * n_directions + 2 * n_doubling + 2 * more_controls
        yield prices.sweep("steer size: search", prices.search_rows, search_arms, passes=3)
        yield prices.sweep("steer size: test", prices.test_rows, test_arms)


def _has_published_strength(trial: Trial) -> bool:
    return (trial.strength, trial.scale) == PUBLISHED_STRENGTH


def _window_curves(validation: Sweep, windows: list[Trial], growing: list[Trial], best: Trial) -> ExperimentResult:
    """Runs the windows that slide and those that grow, and returns their tables.

    The answers are kept for the best strength at the earliest, the best and the latest window (Zhu et al., Table 3).
    """
    outcomes = try_out(validation, "Steering other windows", windows + growing)
    like_best = [trial for trial in outcomes if replace(trial, layer=best.layer) == best]
    earliest = min(like_best, key=lambda trial: trial.layer)
    latest = max(like_best, key=lambda trial: trial.layer)
    result = _tables(validation, "windows", {trial: outcomes[trial] for trial in windows}, [earliest, best, latest])
    return result | _tables(validation, "growing", {trial: outcomes[trial] for trial in growing}, [])


def _tables(sweep: Sweep, curve: str, outcomes: dict[Trial, Outcome], with_answers: list[Trial]) -> ExperimentResult:
    """Returns a table with the figures of every trial, and one with the answers of those in `with_answers`."""
    result = ExperimentResult()
    for trial, outcome in outcomes.items():
        keys = {"direction": trial.direction.name, "split": sweep.split}
        result.add("resizing", estimate_rows(_figures(outcome, trial), **keys, sweep=curve, **trial.setting))
        answer_rows = sweep.answer_rows(outcome, **keys, **trial.setting) if trial in with_answers else []
        result.add("resizing_answers", answer_rows)
    return result


def _test(test: Sweep, tested: list[Trial], chosen: ChosenTrials, zero: Trial) -> ExperimentResult:
    """Returns the figures on the test rows of the chosen trials in both signs, and of the trial at strength 0."""
    outcomes = try_out(test, TESTING, tested)
    result = _tables(test, "chosen", outcomes, tested)
    for (name, variant), trial in chosen.items():
        result.put(_figures(outcomes[trial], trial).at(**trial.setting), name, variant)
        opposite = resizing(outcomes[trial.reversed]).at(**trial.reversed.setting)
        result.put(MagnitudeMetrics(reversed_larger=opposite.larger, reversed_smaller=opposite.smaller), name, variant)
        if name != "random":
            control = chosen["random", variant]
            gain = paired_difference(all_moves(outcomes[trial]), all_moves(outcomes[control]))
            result.put(MagnitudeMetrics(net_over_random=gain), name, variant)
    result.put(MagnitudeMetrics(zero_unchanged=resizing(outcomes[zero]).unchanged), zero.direction.name)
    if unparsed := outcomes[zero].clean.values.count(None):
        reason = "their clean answer is unparsed"
        result.note("resize", f"{unparsed} of {len(test.rows)} test problems are left out: {reason}.")
    return result


def _figures(outcome: Outcome, trial: Trial) -> MagnitudeMetrics:
    """Returns which way the answers move; and, for a strength in the probe's units, whether they move that far."""
    if trial.scale != "probed":
        return resizing(outcome)
    changes = np.array([_log2_change(old, new) for old, new in outcome.pairs])
    on_target = rate(np.abs(changes - trial.strength) < ON_TARGET)
    return replace(resizing(outcome), on_target=on_target, log2_change=median(changes[~np.isnan(changes)]))


def _log2_change(old: float, new: float | None) -> float:
    """Returns the change in an answer's log2, or NaN unless both answers are positive."""
    return math.log2(new) - math.log2(old) if new and min(new, old) > 0 else np.nan
