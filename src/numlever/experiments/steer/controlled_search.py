"""A direction against random ones that each get the same search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from numlever.framework.result import TableRow, estimate_rows
from numlever.methods.clean_run import CleanRun
from numlever.methods.directions import Direction
from numlever.methods.guessing import leads_over_guessing
from numlever.methods.outcomes import Outcome
from numlever.methods.search import Objective, Search, Trial, search, try_out
from numlever.methods.stats import paired_difference, rate
from numlever.methods.sweep import Sweep
from numlever.methods.verdict import FEWEST_CONTROLS, Check, RankAmongControls, judged, on_every_layer, skill_check
from numlever.metrics import Estimate
from numlever.settings import RunSettings

Effects = Callable[[Outcome], np.ndarray]  # one for each row that counts


class ControlSettings(RunSettings, Protocol):
    """The settings of an experiment that has `--controls`."""

    @property
    def controls(self) -> int | None: ...


def control_count(settings: ControlSettings) -> int:
    return settings.controls or (FEWEST_CONTROLS if settings.problems.size == "full" else 1)


def model_skill(plain: CleanRun) -> Check:
    """Checks, on the training problems, that the unedited model answers better than a constant guess."""
    rows = plain.data.rows("train")
    return skill_check(leads_over_guessing(plain.data, rows, [plain.answers.values[row] for row in rows]))


@dataclass(frozen=True)
class ControlledSearch:
    """The settings that validation chose for a direction and for each of its controls."""

    own: Trial
    controls: list[Trial]
    search: Search

    @classmethod
    def of(cls, validation: Sweep, own: Search, controls: Sequence[Direction]) -> "ControlledSearch":
        like = own.direction
        alike = (replace(own, direction=replace(each, layers=like.layers, scales=like.scales)) for each in controls)
        best, *others = (each.best() for each in search(validation, dict(enumerate([own, *alike]))).values())
        return cls(best, others, own)

    @classmethod
    def pair(
        cls, validation: Sweep, own: Search, controls: Sequence[Direction], strict: Objective
    ) -> tuple["ControlledSearch", "ControlledSearch"]:
        """By the search's own merit, and by the verdict's. Controls that were chosen for changing an answer's form
        would be no rivals on the answers that keep it."""
        return cls.of(validation, own, controls), cls.of(validation, replace(own, merit=strict), controls)

    @property
    def trials(self) -> list[Trial]:
        return [self.own, *self.controls]

    def ranking(self, test: Sweep, effects: Effects) -> RankAmongControls:
        outcomes = try_out(test, "Steering test problems", self.trials)
        own, *others = (effects(outcomes[trial]) for trial in self.trials)
        return RankAmongControls(own, np.array(others))

    def verdict(self, plain: CleanRun, test: Sweep, effects: Effects, *, is_users: bool = False) -> Estimate:
        """Returns the direction's mean effect on the test rows, with its setting and its verdict.

        A direction that the user brings may belong to some layers alone, and then only those need to be searched.
        """
        ranking = self.ranking(test, effects)
        n_layers = test.work.model.n_layers
        grid = self.search.grid
        available = n_layers - grid.width + 1
        if is_users and len(plain.layers) == n_layers:
            available = len(self.search.starts)
        checks = on_every_layer(ranking.checks, len(grid.coarse(self.search.starts)), available, grid.width)

        skill = model_skill(plain)
        if not skill.passed:  # the edit itself may be what makes the model do the task
            steered = try_out(test, "Steering test problems", [self.own])[self.own].edited
            skill = skill_check(leads_over_guessing(plain.data, test.rows, steered.values))
        return judged(mean_effect(ranking.own).at(**self.own.setting), [*checks, skill])

    def rows(self, ranking: RankAmongControls, metric: str, **keys: str) -> list[TableRow]:
        """For the table `controls`. Control 0 is the direction itself."""
        found = enumerate(zip(self.trials, [ranking.own, *ranking.controls], strict=True))
        return [
            row
            for number, (trial, effects) in found
            for row in estimate_rows({metric: mean_effect(effects)}, **keys, control=number, **trial.setting)
        ]


def mean_effect(effects: np.ndarray) -> Estimate:
    """A share; or, of signs, larger minus smaller."""
    return rate(effects) if effects.dtype == bool else paired_difference(effects > 0, effects < 0)


def strongest(ranking: RankAmongControls) -> Estimate:
    return mean_effect(ranking.controls[ranking.controls.sum(axis=1).argmax()])
