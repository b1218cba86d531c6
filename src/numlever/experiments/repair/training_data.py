"""What repairs are fitted on: fresh training problems, in one wording or many."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from numlever.experiments.repair.fresh_problems import another
from numlever.methods import directions
from numlever.methods.clean_run import CleanRun, closing_token
from numlever.methods.dataset import Dataset
from numlever.methods.search import Grid, Search, search
from numlever.methods.sweep import Sweep
from numlever.methods.work import Work
from numlever.tasks import OPERATIONS, Problem
from numlever.tasks.prompts.templates import other_wordings

GATE_DEPTH = 8 / 32
ORACLE_GRID = Grid(tuple((size, "relative") for size in (2.0, 1.0, 0.5, 0.25)), 1)


@dataclass(frozen=True, eq=False)
class TrainingData:
    work: Work
    plain: CleanRun  # of at least the training rows
    validation: Sweep
    generated: bool  # whether the problems were drawn, so that more like them can be
    seed: int = 0
    split_by: str = "problem"
    wordings: str = "same"
    like: Sequence[Problem] = ()  # if given, fresh problems have these ones' lengths, and not the run's

    @property
    def data(self) -> Dataset:
        return self.plain.data

    @property
    def template(self) -> str:
        return self.data.wording.template or self.data.task.template

    @cached_property
    def train(self) -> list[Problem]:
        return list(self.like) or [self.data.problems[row] for row in self.data.rows("train")]

    @cached_property
    def closing(self) -> int:
        return closing_token(self.work, self.plain)

    @cached_property
    def oracle_strength(self) -> float:
        """The one that is most accurate on validation: the greatest, of equals."""
        oracle = directions.oracle(self.work, self.plain, self.seed)[0]
        best = search(self.validation, {"": Search(oracle, ORACLE_GRID, lambda own: own.after.sum())})[""].best()
        return best.size(best.layer)

    def on(self, work: Work) -> "TrainingData":
        """Returns the same problems for work on a changed copy of the model, whose answers end as the model's do."""
        material = replace(self, work=work)
        vars(material)["closing"] = self.closing
        return material

    def layer_at(self, depth: float) -> int:
        """The allowed layer nearest to a share of the model's depth."""
        return min(self.plain.layers, key=lambda layer: abs(layer - depth * self.work.model.n_layers))

    def batch(self, size: int, seed: str, hardness: float = 0, siblings: int = 1) -> list[Problem]:
        """Fresh problems like the run's own, in one wording. A user's problems are drawn from instead.

        With any `hardness`, longer ones come more often, and that share of the columns is put on the brink of a carry.
        Fresh problems come in groups of `siblings` with one first operand, which the model then need read only once.
        """
        rng = random.Random(f"{self.seed} {seed}")
        batch = rng.choices(self.train, [problem.digits if hardness else 1 for problem in self.train], k=size)
        if self.generated or self.like:
            for row, like in enumerate(batch):
                follows = row % siblings > 0
                batch[row] = another(batch[row - 1] if follows else like, self.split_by, hardness, rng, follows)
            if not self.generated:  # a file has splits of its own
                held = {(p.op, frozenset((p.a, p.b))) for p in self.data.problems if p.split != "train"}
                batch = [problem for problem in batch if (problem.op, frozenset((problem.a, problem.b))) not in held]
        if self.wordings == "same":
            return batch
        draw, options = rng.random(), {op: other_wordings(op, self.template) for op in OPERATIONS}
        return [replace(p, question=options[p.op][int(draw * len(options[p.op]))]) for p in batch]
