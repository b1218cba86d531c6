"""The steering experiment: search a direction and its random controls alike, test the best of each, and rank them.

Fixing, magnitude steering and the map's whole answers all run this, and differ in the `Criterion` that they give it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from numlever.engine import Arm
from numlever.experiments.steer.objectives import Criterion
from numlever.framework.result import TableRow, estimate_rows
from numlever.framework.step import StepContext
from numlever.methods import directions
from numlever.methods.clean_run import CleanRun
from numlever.methods.directions import Direction
from numlever.methods.guessing import leads_over_guessing
from numlever.methods.outcomes import Outcome
from numlever.methods.search import Grid, Search, Trial, search, try_out
from numlever.methods.stats import paired_difference, rate
from numlever.methods.sweep import Sweep
from numlever.methods.verdict import FEWEST_CONTROLS, Check, RankAmongControls, judged, on_every_layer, skill_check
from numlever.metrics import Estimate
from numlever.settings import RunSettings

TESTING = "Steering test problems"  # This labels the progress bar.


class ControlSettings(RunSettings, Protocol):
    """The settings of an experiment that has `--controls`."""

    @property
    def controls(self) -> int | None: ...


def control_count(settings: ControlSettings) -> int:
    """Returns how many random directions are searched beside each direction."""
    return settings.controls or (FEWEST_CONTROLS if settings.problems.size == "full" else 1)


def random_controls(context: StepContext, settings: ControlSettings, at: str = "answer") -> list[Direction]:
    """Returns the random directions that are the controls of a direction which is added `at` a position."""
    d_model = context.work.model.d_model
    return directions.controls(d_model, context.clean_run, settings.problems.seed, control_count(settings), at)


def model_skill(clean_run: CleanRun) -> Check:
    """Checks, on the training problems, that the unedited model answers better than a constant guess."""
    rows = clean_run.data.rows("train")
    return skill_check(leads_over_guessing(clean_run.data, rows, [clean_run.answers.values[row] for row in rows]))


@dataclass(frozen=True)
class ControlledSearch:
    """The layers and strengths that the validation rows chose for a direction, and for each of its controls."""

    criterion: Criterion
    search: Search
    chosen: Trial
    controls: list[Trial]

    @classmethod
    def run(
        cls, criterion: Criterion, direction: Direction, grid: Grid, controls: Sequence[Direction], validation: Sweep
    ) -> "ControlledSearch":
        """Searches a direction, and each control over the same layers and strengths."""
        matched = [replace(control, layers=direction.layers, scales=direction.scales) for control in controls]
        searches = [Search(candidate, grid, criterion.score) for candidate in (direction, *matched)]
        results = search(validation, dict(enumerate(searches)))
        chosen, *chosen_controls = (result.best() for result in results.values())
        return cls(criterion, searches[0], chosen, chosen_controls)

    @property
    def trials(self) -> list[Trial]:
        return [self.chosen, *self.controls]

    def arms(self, test: Sweep) -> list[Arm]:
        """Returns the interventions that must be run on the test rows."""
        return [trial.arm(test.rows) for trial in self.trials]

    def outcome(self, test: Sweep) -> Outcome:
        """Returns the answers to the test problems under the direction itself."""
        return try_out(test, TESTING, [self.chosen])[self.chosen]

    def ranking(self, test: Sweep) -> RankAmongControls:
        """Returns the effects of the direction and of its controls on the test rows."""
        outcomes = try_out(test, TESTING, self.trials)
        effects, *control_effects = (self.criterion.effects(outcomes[trial]) for trial in self.trials)
        return RankAmongControls(effects, np.array(control_effects))

    def verdict(self, clean_run: CleanRun, test: Sweep, *, is_users: bool = False) -> Estimate:
        """Returns the direction's mean effect on the test rows, with its setting and its verdict.

        A direction that the user brings may belong to some layers alone, and then only those need to be searched.
        """
        ranking = self.ranking(test)
        n_layers = test.work.model.n_layers
        width = self.search.grid.width
        available = n_layers - width + 1
        if is_users and len(clean_run.layers) == n_layers:
            available = len(self.search.starts)
        checks = on_every_layer(ranking.checks, len(self.search.coarse_starts), available, width)

        skill = model_skill(clean_run)
        if not skill.passed:  # The intervention itself may be what makes the model do the task.
            steered = self.outcome(test).edited
            skill = skill_check(leads_over_guessing(clean_run.data, test.rows, steered.values))
        return judged(mean_effect(ranking.effects).at(**self.chosen.setting), [*checks, skill])

    def table_rows(self, ranking: RankAmongControls, metric: str, **keys: str) -> list[TableRow]:
        """Returns the rows of the table `controls`, in which control 0 is the direction itself."""
        all_effects = [ranking.effects, *ranking.controls]
        rows = []
        for number, (trial, effects) in enumerate(zip(self.trials, all_effects, strict=True)):
            rows += estimate_rows({metric: mean_effect(effects)}, **keys, control=number, **trial.setting)
        return rows


def mean_effect(effects: np.ndarray) -> Estimate:
    """Returns the share of successes; or, if the effects are signs, the share larger minus the share smaller."""
    return rate(effects) if effects.dtype == bool else paired_difference(effects > 0, effects < 0)


def strongest_control(ranking: RankAmongControls) -> Estimate:
    """Returns the mean effect of the random direction that did best on the test rows."""
    return mean_effect(ranking.controls[ranking.controls.sum(axis=1).argmax()])
