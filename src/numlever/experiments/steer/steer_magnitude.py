"""Does pushing along a direction make answers larger? (Zhu et al., section 4.2 and App. I)"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numlever.errors import Unavailable
from numlever.experiments.steer.controlled_search import ControlledSearch, control_count
from numlever.experiments.steer.metrics import MagnitudeMetrics
from numlever.experiments.steer.scoring import resizing
from numlever.experiments.steer.step import SteerStep, longest_stretch
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import Choice, ExperimentResult, estimate_rows
from numlever.framework.step import StepContext
from numlever.methods import directions
from numlever.methods.clean_run import CleanRun, origin
from numlever.methods.directions import Direction
from numlever.methods.outcomes import Outcome, moves_of_same_length, net, same_length_merit
from numlever.methods.probes.scan import Ridge
from numlever.methods.search import Grid, Search, Trial, search, try_out
from numlever.methods.stats import median, paired_difference, rate
from numlever.methods.sweep import Sweep
from numlever.methods.work import Work

COARSE_WINDOWS = 7
PAPER_STRENGTH = (2.0, "absolute")
RELATIVE = {"quick": (0.03, 0.1, 0.3), "full": (0.01, 0.03, 0.1, 0.3)}
WIDTHS = {"quick": (6,), "full": (6, 5)}
DOUBLE = (1.0, "probed")  # Eq. 10-12: raise the probed log2 by 1
NEAR = 0.1  # in log2: how close to doubled or halved counts as having set the value

# The settings to test, by direction and variant: "" for the best of all, "paper_" for the best at the paper's
# strength, and "set_" for the best under Eq. 10-12.
Picks = dict[tuple[str, str], Trial]


@dataclass(frozen=True)
class MagnitudeStep(SteerStep):
    command = "steer"
    topic = "resize"
    title = "Magnitude steering"

    def widths(self, layers: Sequence[int]) -> list[int]:
        """The usual widths shrink to fit the layers; the user's must fit. Their own direction takes one layer."""
        given = self.settings.window
        self.check_window(layers)
        longest = longest_stretch(layers)
        usual = (1,) if self.user_directions else WIDTHS[self.settings.problems.size]
        return list(given or dict.fromkeys(min(width, longest) for width in usual))

    def search_grid(self, width: int) -> Grid:
        return self.grid(
            PAPER_STRENGTH[:1],
            RELATIVE[self.settings.problems.size],
            None if self.user_directions else COARSE_WINDOWS,
            width,
        )

    def growing_widths(self, most: int) -> list[int]:
        """A quick run doubles the width each time."""
        return [n for n in range(1, most + 1) if self.settings.problems.size == "full" or n.bit_count() == 1]

    def run(self, context: StepContext) -> ExperimentResult:
        return self.choose(context.work, context.clean_run, context.validation, context.test).as_result()

    def choose(self, work: Work, plain: CleanRun, validation: Sweep, test: Sweep) -> Choice:
        """The curves over windows come from the validation rows, and each chosen setting is then tested."""
        found, made = ExperimentResult(), {}
        for name in (*self.user_directions, *self.names, "random"):
            try:
                plain.data.require_splits()
                made[name] = self._direction(work, plain, name)
            except Unavailable as reason:
                text = f"Steering by {name} could not be measured: {reason}."
                found.unmeasured("resize", text, MagnitudeMetrics, ["larger"], name)
        if not made:
            return Choice([], lambda: found)
        # All get the same layers, and so the same search.
        layers = [layer for layer in plain.layers if all(layer in each.layers for each in made.values())]
        scales = {scale: own for each in made.values() for scale, own in each.scales.items()}
        made = {name: replace(each, layers=layers, scales=scales) for name, each in made.items()}
        lead, widths = next(iter(made)), self.widths(layers)
        picks, tried = self._pick(validation, made, self.search_grid(widths[0]))
        anchors = [picks[key] for key in ((lead, ""), (lead, "paper_")) if key in picks]
        alike = [replace(anchor, direction=direction) for anchor in anchors for direction in made.values()]
        windows = [*tried, *(trial for each in alike for trial in self._other_windows(each, widths[1:]))]
        widest = self.growing_widths(len(layers))
        growing = [replace(each, width=n) for each in alike for n in widest if each.layer in each.direction.starts(n)]
        outcomes = try_out(validation, "Steering other windows", windows + growing)
        found |= _recorded(validation, "windows", {t: outcomes[t] for t in windows}, _samples(outcomes, anchors[0]))
        found |= _recorded(validation, "growing", {t: outcomes[t] for t in growing}, [])
        for name in {"magnitude", *self.user_directions} & made.keys():
            found.saved[f"directions/{name}_window"] = picks[name, ""].lever(f"{name}_window", origin(work, plain.data))
        zero = replace(anchors[0], strength=0.0)
        tested = [*picks.values(), *(trial.reversed for trial in picks.values()), zero]
        searches = {name: Search(made[name], self.search_grid(widths[0]), net) for name in made if name != "random"}
        contests = {
            k: ControlledSearch.pair(validation, own, self._controls(work, plain, k), same_length_merit)
            for k, own in searches.items()
        }
        ranked = (trial for pair in contests.values() for contest in pair for trial in contest.trials)
        arms = [trial.arm(test.rows) for trial in (*tested, *ranked)]
        return Choice(arms, lambda: found | _test(test, picks, tested) | self._ranks(contests, plain, test))

    @property
    def at(self) -> str:
        return next((own.at for own in self.user_directions.values()), "answer")

    def _controls(self, work: Work, plain: CleanRun, name: str) -> list[Direction]:
        at = self.at if name in self.user_directions else "answer"
        return directions.controls(
            work.model.d_model, plain, self.settings.problems.seed, control_count(self.settings), at
        )

    def _direction(self, work: Work, plain: CleanRun, name: str) -> Direction:
        if not plain.data.is_numeric:
            raise Unavailable("the answers are words, which have no size")
        if name in self.user_directions:
            return directions.along(
                name, self.user_directions[name].by_layer(work.model.hf, plain.layers), plain.norms, self.at
            )
        if name == "magnitude":
            return directions.magnitude(work, plain, Ridge(self.settings.penalty, self.settings.problems.size))
        if name == "null":
            return directions.null(plain)
        return directions.random(work.model.d_model, plain, self.settings.problems.seed, self.at)

    def _pick(self, validation: Sweep, made: dict[str, Direction], grid: Grid) -> tuple[Picks, list[Trial]]:
        searches = {(name, ""): Search(direction, grid, net) for name, direction in made.items()}
        for name in ("magnitude", "random") if "magnitude" in made else ():
            searches[name, "set_"] = Search(made[name], replace(grid, strengths=(DOUBLE,)), net)
        searched = search(validation, searches)
        picks = {key: each.best() for key, each in searched.items()}
        for name in made if PAPER_STRENGTH in grid.strengths else ():
            picks[name, "paper_"] = searched[name, ""].best(lambda t: (t.strength, t.scale) == PAPER_STRENGTH)
        return picks, [trial for each in searched.values() for trial in each.outcomes]

    def _other_windows(self, anchor: Trial, other_widths: Sequence[int]) -> Iterator[Trial]:
        """The anchor's strength reversed (Fig. 17), and at other widths (Fig. 15)."""
        for variant in (anchor.reversed, *(replace(anchor, width=width) for width in other_widths)):
            starts = self.search_grid(variant.width).coarse(anchor.direction.starts(variant.width))
            yield from (replace(variant, layer=start) for start in starts)

    def _ranks(
        self, contests: dict[str, tuple[ControlledSearch, ControlledSearch]], plain: CleanRun, test: Sweep
    ) -> ExperimentResult:
        """Ranks each direction among its controls.

        Zhu et al. count every larger answer. The verdict counts only those of unchanged length.
        """
        result = ExperimentResult()
        for name, (loose, strict) in contests.items():
            any_length = loose.ranking(test, lambda outcome: np.nan_to_num(outcome.signs))
            same_length = strict.ranking(test, moves_of_same_length)
            verdict = strict.verdict(plain, test, moves_of_same_length, is_users=name in self.user_directions)
            result.put(MagnitudeMetrics(net_over_random=any_length.gain, net_same_length=verdict), name)
            result.add("controls", loose.rows(any_length, "net", step="resize", direction=name))
            result.add("controls", strict.rows(same_length, "net_same_length", step="resize", direction=name))
        return result

    def costs(self, prices: Prices) -> Iterator[Cost]:
        search_rows = prices.search_rows
        test_rows = prices.test_rows
        widths, count = (
            self.widths(self.settings.layers or range(prices.layers)),
            len([*self.user_directions, *self.names]) + 1,
        )
        grid, doubling = self.search_grid(widths[0]), 2 * ("magnitude" in self.names)
        windows = replace(grid, strengths=(DOUBLE,)).count(prices.layers)
        each = grid.count(prices.layers) + 2 * len(widths) * windows + 2 * len(self.growing_widths(prices.layers // 2))
        more = control_count(self.settings) - 1
        searched = count * each + doubling * windows + more * grid.count(prices.layers)
        yield prices.sweep("steer size: search", search_rows, searched, passes=3)
        yield prices.sweep("steer size: test", test_rows, 4 * count + 2 * doubling + 2 * more)


def _samples(tried: dict[Trial, Outcome], best: Trial) -> list[Trial]:
    """The best setting's strength at the earliest, the best and the latest window (Table 3)."""
    alike = [trial for trial in tried if replace(trial, layer=best.layer) == best]
    return [min(alike, key=lambda trial: trial.layer), best, max(alike, key=lambda trial: trial.layer)]


def _recorded(sweep: Sweep, name: str, outcomes: dict[Trial, Outcome], with_answers: list[Trial]) -> ExperimentResult:
    found = ExperimentResult()
    for trial, outcome in outcomes.items():
        keys = {"direction": trial.direction.name, "split": sweep.split}
        found.add("resizing", estimate_rows(_figures(outcome, trial), **keys, sweep=name, **trial.setting))
        found.add(
            "resizing_answers", sweep.answer_rows(outcome, **keys, **trial.setting) if trial in with_answers else ()
        )
    return found


def _test(test: Sweep, picks: Picks, tested: list[Trial]) -> ExperimentResult:
    """The last of `tested` has strength 0."""
    outcomes = try_out(test, "Steering test problems", tested)
    found, zero = _recorded(test, "chosen", outcomes, tested), outcomes[tested[-1]]
    for (name, variant), trial in picks.items():
        found.put(_figures(outcomes[trial], trial).at(**trial.setting), name, variant)
        back = resizing(outcomes[trial.reversed]).at(**trial.reversed.setting)
        found.put(MagnitudeMetrics(reversed_larger=back.larger, reversed_smaller=back.smaller), name, variant)
        if name != "random":
            own, control = (np.nan_to_num(outcomes[each].signs) for each in (trial, picks["random", variant]))
            found.put(MagnitudeMetrics(net_over_random=paired_difference(own, control)), name, variant)
    found.put(MagnitudeMetrics(zero_unchanged=resizing(zero).unchanged), tested[-1].direction.name)
    if unparsed := zero.clean.values.count(None):
        reason = "their clean answer is unparsed"
        found.note("resize", f"{unparsed} of {len(test.rows)} test problems are left out: {reason}.")
    return found


def _figures(outcome: Outcome, trial: Trial) -> MagnitudeMetrics:
    if trial.scale != "probed":
        return resizing(outcome)
    pairs = outcome.pairs
    shifts = np.array([math.log2(new) - math.log2(old) if new and min(new, old) > 0 else np.nan for old, new in pairs])
    on_target = rate(np.abs(shifts - trial.strength) < NEAR)
    return replace(resizing(outcome), on_target=on_target, log2_change=median(shifts[~np.isnan(shifts)]))
