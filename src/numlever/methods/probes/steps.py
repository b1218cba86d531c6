"""One probe for all the steps of an answer. Its cases are numbered problem by problem, and then step by step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlever.methods.dataset import Dataset
from numlever.methods.probes.codes import TargetCode
from numlever.methods.probes.targets import Target
from numlever.methods.work import Activations, Work
from numlever.tasks import Prompt

STEPS = "answer"  # the position of such a probe


@dataclass(frozen=True)
class Steps(Activations):
    """Activations whose rows are those cases."""

    @classmethod
    def read(cls, work: Work, prompts: Sequence[Prompt], layers: Sequence[Any]) -> "Steps":
        """At the step that writes each of the prompts' `answer_ids`, and at the one after them."""
        at = [f"answer.step[{step}]" for step in range(max(len(prompt.answer_ids) for prompt in prompts) + 1)]
        return cls(**vars(work.read("Reading answer steps", prompts, at, layers)))

    def chunks(
        self, layer: Any, position: str, keep: np.ndarray | None, arm: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for step, name in enumerate(self.at):
            for rows, found in super().chunks(layer, name, None if keep is None else keep[step :: len(self.at)], arm):
                yield rows * len(self.at) + step, found

    def spread(self, values: Sequence[Sequence[Any]], filler: Any = None) -> list[Any]:
        """One value for each case, from each problem's values by step."""
        return [own[step] if step < len(own) else filler for own in values for step in range(len(self.at))]

    def target(self, data: Dataset, name: str, code: TargetCode, values: Sequence[Sequence[Any]]) -> Target:
        """The step takes the place of the length, so a control shuffles values within one step."""
        steps = np.tile(np.arange(len(self.at)), len(data))
        return Target(name, code, self.spread(values), steps, np.repeat(data.splits, len(self.at)))
