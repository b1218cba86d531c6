"""Supplies what repairs are fitted on: fresh training problems, in one wording or in many."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from numlever.experiments.repair.fresh_problems import fresh_problem
from numlever.methods import directions
from numlever.methods.clean_run import CleanRun, closing_token
from numlever.methods.dataset import Dataset
from numlever.methods.search import Grid, Search, search
from numlever.methods.sweep import Sweep
from numlever.methods.work import Work
from numlever.tasks import OPERATIONS, Problem
from numlever.tasks.prompts.templates import other_wordings

GATE_DEPTH = 8 / 32  # The gate reads the residual stream at this share of the model's depth.
ORACLE_GRID = Grid(tuple((size, "relative") for size in (2.0, 1.0, 0.5, 0.25)), 1)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The problems that a repair may be fitted on, and the means to run the model on them.

    Attributes:
        clean_run: The unedited model's run on at least the training rows.
        generated: Whether numlever drew the problems, so that it can draw more like them.
        wordings: "same" for the tested template, or "many" for others.
        like: If given, fresh problems have the lengths of these, and not those of the run's problems.
    """

    work: Work
    clean_run: CleanRun
    validation: Sweep
    generated: bool
    seed: int = 0
    split_by: str = "problem"
    wordings: str = "same"
    like: Sequence[Problem] = ()

    @property
    def data(self) -> Dataset:
        return self.clean_run.data

    @property
    def template(self) -> str:
        return self.data.wording.template or self.data.task.template

    @cached_property
    def train(self) -> list[Problem]:
        """The problems that batches are drawn from, or modelled on."""
        return list(self.like) or [self.data.problems[row] for row in self.data.rows("train")]

    @cached_property
    def closing(self) -> int:
        """The token with which the model ends an answer."""
        return closing_token(self.work, self.clean_run)

    @cached_property
    def oracle_strength(self) -> float:
        """The oracle's most accurate strength on the validation rows. A tie goes to the greater strength."""
        oracle = directions.oracle(self.work, self.clean_run, self.seed)[0]
        by_accuracy = Search(oracle, ORACLE_GRID, lambda outcome: outcome.after.sum())
        best = search(self.validation, {"": by_accuracy})[""].best()
        return best.size(best.layer)

    def on(self, work: Work) -> "TrainingData":
        """Returns the same problems for work on a changed copy of the model, whose answers end as the model's do."""
        training = replace(self, work=work)
        vars(training)["closing"] = self.closing
        return training

    def layer_at(self, depth: float) -> int:
        """Returns the allowed layer that is nearest to a share of the model's depth."""
        return min(self.clean_run.layers, key=lambda layer: abs(layer - depth * self.work.model.n_layers))

    def batch(self, size: int, seed: str, hardness: float = 0, siblings: int = 1) -> list[Problem]:
        """Returns fresh problems like the run's, all in one wording. A user's problems are sampled instead.

        With any `hardness`, longer ones come more often, and that share of the columns is put on the brink of a carry.
        Fresh problems come in groups of `siblings` with one first operand, which the model then need read only once.
        """
        rng = random.Random(f"{self.seed} {seed}")
        weights = [problem.digits if hardness else 1 for problem in self.train]
        batch = rng.choices(self.train, weights, k=size)
        if self.generated or self.like:
            for row in range(size):
                is_later_sibling = row % siblings > 0
                pattern = batch[row - 1] if is_later_sibling else batch[row]
                batch[row] = fresh_problem(pattern, self.split_by, hardness, rng, keep_a=is_later_sibling)
            if not self.generated:
                batch = self.outside(batch, "val", "test")
        if self.wordings == "same":
            return batch
        return self._reworded(batch, rng.random())

    def outside(self, problems: list[Problem], *splits: str) -> list[Problem]:
        """Returns the problems that these splits of the run's own lack, with their operands in any order."""

        def identity(problem: Problem) -> tuple[str, frozenset[int]]:
            return problem.op, frozenset((problem.a, problem.b))

        taken = {identity(problem) for problem in self.data.problems if problem.split in splits}
        return [problem for problem in problems if identity(problem) not in taken]

    def _reworded(self, problems: list[Problem], draw: float) -> list[Problem]:
        """Returns the problems in one of the untested wordings, which a `draw` between 0 and 1 picks."""
        questions = {}
        for op in OPERATIONS:
            wordings = other_wordings(op, self.template)
            questions[op] = wordings[int(draw * len(wordings))]
        return [replace(problem, question=questions[problem.op]) for problem in problems]
