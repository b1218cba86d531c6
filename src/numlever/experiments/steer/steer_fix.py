"""Can a direction make wrong answers right? The post's experiments, each with a random control."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from numlever.errors import Unavailable
from numlever.experiments.steer.controlled_search import ControlledSearch, control_count, strongest
from numlever.experiments.steer.metrics import FixMetrics
from numlever.experiments.steer.oracle import measure_flips, measure_geometry
from numlever.experiments.steer.scoring import fixing
from numlever.experiments.steer.step import SteerStep
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import Choice, ExperimentResult, TableRow, estimate_rows
from numlever.framework.step import StepContext
from numlever.methods import directions
from numlever.methods.clean_run import CleanRun, origin
from numlever.methods.outcomes import Outcome, fixed_then_kept, fixes_of_same_form, same_form_merit
from numlever.methods.search import Grid, Search, Searched, Trial, search, try_out
from numlever.methods.stats import paired_difference, rate
from numlever.methods.sweep import Sweep
from numlever.methods.work import Work
from numlever.tasks.builtin.arithmetic import Arithmetic

COARSE_LAYERS = 4
RELATIVE = {"quick": (0.1, 0.3), "full": (0.03, 0.1, 0.3, 1.0)}
ORACLE = {"quick": (10, 50, 100, 200), "full": (5, 10, 20, 30, 50, 100, 200, 400)}
ORACLE_RELATIVE = (0.5,)


class Entry(NamedTuple):
    name: str
    arm: str  # "direction", its "random" control, or "zero" strength


# These are tested at every strength: for the oracle's curve, and for the choice that adaptive strength makes.
WHOLE_CURVES = (("oracle", "direction"), ("pca", "direction"), ("pca", "random"))
Verdicts = tuple[np.ndarray, np.ndarray]  # which rows are right before an edit, and after it


@dataclass(frozen=True)
class FixStep(SteerStep):
    command = "steer"
    topic = "steer"
    title = "Steering to fix"

    flip_rows: int = 200  # for the oracle's least strengths: each wrong step takes twenty trips through the head

    def grids(self) -> dict[str, Grid]:
        """What is searched for each direction, and for its control. The post gives only the oracle absolute strengths.
        The user's own direction is tried at every layer, as it may belong to one alone."""
        size, names = self.settings.problems.size, [*self.user_directions, *self.names, "random"]
        if "meandiff" in names and (size == "full" or "pca" in names):
            names.insert(names.index("meandiff") + 1, "meandiff_once")
        grids = {
            name: self.grid((), RELATIVE[size], None if name in self.user_directions else COARSE_LAYERS)
            for name in names
        }
        return grids | ({"oracle": self.grid(ORACLE[size], ORACLE_RELATIVE, None)} if "oracle" in names else {})

    def run(self, context: StepContext) -> ExperimentResult:
        return self.choose(context.work, context.clean_run, context.validation, context.test).as_result()

    def choose(self, work: Work, plain: CleanRun, validation: Sweep, test: Sweep) -> Choice:
        found, searches = ExperimentResult(), dict[Entry, Search]()
        for name, grid in self.grids().items():
            try:
                plain.data.require_splits()
                searches |= self._searches(work, plain, name, grid)
            except Unavailable as reason:
                text = f"Steering by {name} could not be measured: {reason}."
                found.unmeasured("steer", text, FixMetrics, ["fixed", "kept"], name)
        searched = search(validation, searches)
        chosen = {entry: own.best() for entry, own in searched.items()}
        for name in (entry.name for entry in searches if entry.arm == "random"):
            chosen[Entry(name, "zero")] = replace(chosen[Entry(name, "direction")], strength=0.0)
        tested = {k: searches[k].trials([t.layer]) if k in WHOLE_CURVES else [t] for k, t in chosen.items()}
        arms = [trial.arm(test.rows) for trials in tested.values() for trial in trials]
        contests = {
            name: ControlledSearch.pair(validation, own, self._controls(work, plain, name), same_form_merit)
            for (name, arm), own in searches.items()
            if arm == "direction" and name not in ("oracle", "random")
        }
        arms += [trial.arm(test.rows) for pair in contests.values() for contest in pair for trial in contest.trials]
        return Choice(
            arms,
            lambda: (
                found | self._test(work, plain, test, searched, chosen, tested) | self._ranks(contests, plain, test)
            ),
        )

    def _controls(self, work: Work, plain: CleanRun, name: str) -> list[directions.Direction]:
        at = (
            self.user_directions[name].at
            if name in self.user_directions
            else "last"
            if name == "meandiff_once"
            else "answer"
        )
        return directions.controls(
            work.model.d_model, plain, self.settings.problems.seed, control_count(self.settings), at
        )

    def _searches(self, work: Work, plain: CleanRun, name: str, grid: Grid) -> dict[Entry, Search]:
        seed, at = (
            self.settings.problems.seed,
            self.user_directions[name].at if name in self.user_directions else "answer",
        )
        if not grid.strengths:
            raise Unavailable("it has no strength to try; give --strength")
        if name == "oracle":
            own, control = directions.oracle(work, plain, seed)
            sizes = {each: Trial(own, 0, 1, *each).size(own.layers[0]) for each in grid.strengths}
            grid = replace(grid, strengths=tuple(sorted(sizes, key=lambda s: -sizes[s])))  # ties go to the greatest
        else:
            control = self._controls(work, plain, name)[0]
            if name == "random":
                return {Entry(name, "direction"): Search(control, grid, fixed_then_kept)}
            if name in self.user_directions:
                own = directions.along(
                    name, self.user_directions[name].by_layer(work.model.hf, plain.layers), plain.norms, at
                )
            elif name == "meandiff_once":
                own = directions.along(name, directions.contrast(plain, "meandiff", seed).vectors, plain.norms, "last")
            else:
                own = directions.contrast(plain, name, seed)
        arms = {"direction": own, "random": replace(control, layers=own.layers)}
        return {Entry(name, arm): Search(direction, grid, fixed_then_kept) for arm, direction in arms.items()}

    def _test(
        self,
        work: Work,
        plain: CleanRun,
        test: Sweep,
        searched: dict[Entry, Searched],
        chosen: dict[Entry, Trial],
        tested: dict[Entry, list[Trial]],
    ) -> ExperimentResult:
        found, outcomes = (
            ExperimentResult(),
            try_out(test, "Steering test problems", (t for own in tested.values() for t in own)),
        )
        for entry, own in searched.items():
            found.add("fixing", _rows(entry, "val", own.outcomes, chosen[entry]))
        for entry, trial in chosen.items():
            found.add("fixing", _rows(entry, "test", {each: outcomes[each] for each in tested[entry]}, trial))
            keys = {"direction": entry.name, "arm": entry.arm, **trial.setting}
            found.add("fixing_answers", test.answer_rows(outcomes[trial], **keys))
        for name, best in ((entry.name, trial) for entry, trial in chosen.items() if entry.arm == "direction"):
            arms = {k.arm: (outcomes[t].before, outcomes[t].after) for k, t in chosen.items() if k.name == name}
            found |= _headlines(name, arms, best.setting | {"told_answer": best.direction.told_answer})
            found.put(FixMetrics(restated=outcomes[best].restated()), name)
            if name != "random":
                found.shown[name] = best.arm(test.rows), None
            if name == "oracle":
                found |= measure_flips(work, plain, test.rows[: self.flip_rows])
                found |= measure_geometry(work.model, plain.data, self.settings.problems.seed)
            elif name != "random":
                found.saved[f"directions/{name}"] = best.lever(name, origin(work, plain.data))
            if name == "pca":
                curves = {arm: [outcomes[t] for t in tested[Entry(name, arm)]] for arm in ("direction", "random")}
                adaptive = {arm: _adaptive(curve) for arm, curve in curves.items()}
                found |= _headlines("adaptive", adaptive, {"layer": best.layer, "told_answer": True})
                found.add("pca_cosine", _cosines(best.direction, directions.contrast(plain, "meandiff", 0)))
        if (
            "meandiff" in self.names
            and self.settings.prompt.template != "bare"
            and isinstance(plain.data.task, Arithmetic)
        ):
            found.note(
                "steer", "These figures do not judge the post's claims on its own prompt, which is --template bare."
            )
        for right in [outcome.before for outcome in outcomes.values()][:1]:
            if right.all() or not right.any():
                missing, state = ("Fixed", "wrong") if right.all() else ("Kept", "right")
                found.note("steer", f"{missing} could not be measured: the model gets no test problem {state}.")
        return found

    def _ranks(
        self, contests: dict[str, tuple[ControlledSearch, ControlledSearch]], plain: CleanRun, test: Sweep
    ) -> ExperimentResult:
        """Ranks each direction among its controls.

        Zhang's post counts every fix. The verdict counts only those that leave the answer's form alone.
        """
        result = ExperimentResult()
        for name, (loose, strict) in contests.items():
            any_form = loose.ranking(test, lambda outcome: outcome.fixes)
            same_form = strict.ranking(test, fixes_of_same_form)
            figures = FixMetrics(
                fixed_over_random=any_form.gain,
                fixed_p=any_form.p_value,
                fixed_random_best=strongest(any_form),
                fixed_same_form=strict.verdict(plain, test, fixes_of_same_form, is_users=name in self.user_directions),
            )
            result.put(figures, name)
            result.add("controls", loose.rows(any_form, "fixed", step="fix", direction=name))
            result.add("controls", strict.rows(same_form, "fixed_same_form", step="fix", direction=name))
        return result

    def costs(self, prices: Prices) -> Iterator[Cost]:
        """An arm of the oracle counts as a third of one. Directions share the usual random control's trials."""
        search_rows = prices.search_rows
        test_rows = prices.test_rows
        searched, tested, controls = 0, 0, control_count(self.settings)
        for name, grid in self.grids().items():
            if name == "oracle":
                searched, tested = searched + 2 * grid.count(1) // 3, tested + (grid.count(1) + 2) // 3
            else:
                searched += grid.count(prices.layers) * (
                    1 + controls if name in (*self.user_directions, "meandiff_once") else 1
                )
                tested += 2 * len(grid.strengths) if name == "pca" else 2
        usual = self.grids()["random"].count(prices.layers)
        searched, tested = searched + (controls - 1) * usual, tested + 2 * controls - 1
        yield prices.sweep("steer to fix: search", search_rows, searched, passes=2)
        yield prices.sweep("steer to fix: test", test_rows, tested)


def _cosines(pca: directions.Direction, meandiff: directions.Direction) -> Iterator[TableRow]:
    for layer in (layer for layer in pca.vectors if layer in meandiff.vectors):
        first, second = pca.vectors[layer], meandiff.vectors[layer]
        yield {"layer": layer, "cosine": float(first @ second / np.linalg.norm(first) / np.linalg.norm(second))}


def _adaptive(curve: list[Outcome]) -> Verdicts:
    """Right if any strength is, 0 among them. Only the answer can say which, so this is an upper bound."""
    return curve[0].before, np.any([curve[0].before, *(outcome.after for outcome in curve)], axis=0)


def _rows(entry: Entry, split: str, outcomes: dict[Trial, Outcome], chosen: Trial) -> Iterator[TableRow]:
    for trial, outcome in outcomes.items():
        keys = {"direction": entry.name, "arm": entry.arm, "told_answer": trial.direction.told_answer, "split": split}
        keys |= trial.setting | {"chosen": trial == chosen}
        yield from estimate_rows(fixing(outcome.before, outcome.after), **keys)
        yield from estimate_rows({"unparsed": rate([value is None for value in outcome.edited.values])}, **keys)


def _headlines(name: str, arms: dict[str, Verdicts], setting: TableRow) -> ExperimentResult:
    found, (before, after) = ExperimentResult(), arms["direction"]
    for arm, verdicts in arms.items():
        if arm == "direction":
            found.put(fixing(*verdicts).at(**setting), name)
        else:
            found.put(fixing(*verdicts), name, f"{arm}_")
    if "random" in arms:
        found.put(FixMetrics(fixed_over_random=paired_difference(after[~before], arms["random"][1][~before])), name)
    return found
