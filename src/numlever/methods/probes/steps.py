"""Lets one probe read all the steps of an answer. Its cases are numbered problem by problem, then step by step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlever.methods.dataset import Dataset
from numlever.methods.probes.codes import TargetCode
from numlever.methods.probes.targets import Target
from numlever.methods.work import Activations, Work
from numlever.tasks import Prompt

STEPS = "answer"  # This is the name of such a probe's position.


@dataclass(frozen=True)
class Steps(Activations):
    """Activations with one row for each case, which is one step of one problem's answer."""

    @classmethod
    def read(cls, work: Work, prompts: Sequence[Prompt], layers: Sequence[Any]) -> "Steps":
        """Reads, under teacher forcing, the step that writes each of the prompts' `answer_ids` and the step after."""
        at = [f"answer.step[{step}]" for step in range(max(len(prompt.answer_ids) for prompt in prompts) + 1)]
        return cls(**vars(work.read("Reading answer steps", prompts, at, layers)))

    def chunks(
        self, layer: Any, position: str, keep: np.ndarray | None, arm: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields case numbers with their activations. `position` is ignored, as every step is read."""
        step_count = len(self.at)
        for step, step_position in enumerate(self.at):
            kept_rows = None if keep is None else keep[step::step_count]
            for rows, activations in super().chunks(layer, step_position, kept_rows, arm):
                yield rows * step_count + step, activations

    def spread(self, values: Sequence[Sequence[Any]], filler: Any = None) -> list[Any]:
        """Returns one value for each case, from each problem's values by step. `filler` pads the shorter answers."""
        return [by_step[step] if step < len(by_step) else filler for by_step in values for step in range(len(self.at))]

    def target(self, data: Dataset, name: str, code: TargetCode, values: Sequence[Sequence[Any]]) -> Target:
        """Returns a target over the cases. The step stands in for the length, so a control shuffles within a step."""
        steps = np.tile(np.arange(len(self.at)), len(data))
        return Target(name, code, self.spread(values), steps, np.repeat(data.splits, len(self.at)))
