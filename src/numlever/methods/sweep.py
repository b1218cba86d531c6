"""Runs arms, which are sets of edits that act together, on a fixed set of problems."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from numlever.engine import Arm
from numlever.engine.edits import name_of_arm
from numlever.methods.dataset import Dataset
from numlever.methods.outcomes import Outcome
from numlever.methods.work import Work

ArmName = tuple[str, ...]


class Sweep:
    """Up to `most` problems of one split, on which arms are tried.

    It remembers each arm's outcome by the arm's value, so that steps which try the same edit run it only once.
    """

    def __init__(self, work: Work, dataset: Dataset, split: str, most: int | None = None) -> None:
        self.work = work
        self.split = split
        self.rows = dataset.rows(split, most)
        self.data = dataset.take(self.rows)
        self._outcomes: dict[ArmName, Outcome] = {}

    def outcomes(self, label: str, arms: Iterable[Arm]) -> list[Outcome]:
        """Returns each arm's outcome, and runs those that are new in one pass beside a clean arm.

        All the outcomes of one call have the same clean answers, so they can be paired row by row. An edit whose values
        differ by row must have them for this sweep's rows.
        """
        named = [(name_of_arm(arm), arm) for arm in arms]
        new_arms = {name: arm for name, arm in named if name not in self._outcomes}
        if new_arms:
            self._outcomes = self._run(label, new_arms) | self._outcomes
        outcomes = {name: self._outcomes[name] for name, _ in named}
        clean_by_row = zip(*(outcome.clean.tokens for outcome in outcomes.values()), strict=True)
        is_disputed = np.array([len(set(answers)) > 1 for answers in clean_by_row], dtype=bool)
        if is_disputed.any():
            # In 16 bits two passes can differ on a row's clean answer. All the arms then take that row again together.
            for name, rerun in self._run(label, dict(named), is_disputed).items():
                if earlier := outcomes.get(name):
                    clean = rerun.clean.where(is_disputed, earlier.clean)
                    outcomes[name] = Outcome(self.data, clean, rerun.edited.where(is_disputed, earlier.edited))
        return [outcomes[name] for name, _ in named]

    def _run(self, label: str, arms: dict[ArmName, Arm], rows: np.ndarray | None = None) -> dict[ArmName, Outcome]:
        """Runs the arms and a clean one in a single pass, on all the rows or on those where `rows` is true."""
        arms = {(): (), **arms}
        wanted = None if rows is None else np.tile(rows, (len(arms), 1))
        answers = self.work.generate(label, self.data.prompts, list(arms.values()), wanted)
        return {name: Outcome(self.data, answers[0], edited) for name, edited in zip(arms, answers, strict=True)}

    def answer_rows(self, outcome: Outcome, **keys: Any) -> list[dict[str, Any]]:
        """Returns a table's row for each problem, with `keys` and its true, clean ("plain") and edited answers."""
        return [
            {
                **keys,
                "row": row,
                "problem": str(problem),
                "answer": problem.answer,
                "plain": outcome.clean.values[index],
                "predicted": outcome.edited.values[index],
                "text": outcome.edited.texts[index],
            }
            for index, (row, problem) in enumerate(zip(self.rows, self.data.problems, strict=True))
        ]
