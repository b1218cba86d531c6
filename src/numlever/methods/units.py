"""Units of work: pure functions of the model, which can be stored under a key and sent to another process."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from numlever.engine import Arm, StopRule
from numlever.engine.edits import name_of_arm
from numlever.model import Model
from numlever.runs import Arrays, digest
from numlever.tasks import Prompt


class Job(Protocol):
    def key(self, context: str) -> str: ...

    def compute(self, model: Model, stop: StopRule) -> Arrays: ...


@dataclass(frozen=True)
class Unit:
    """Some prompts under some arms. It generates, and reads the first arm's activations on the way."""

    prompts: Sequence[Prompt]
    arms: Sequence[Arm]
    wanted: np.ndarray  # (arms, rows)
    at: Sequence[str] = ()
    layers: Sequence[int] = ()

    def take(self, rows: np.ndarray) -> Self:
        arms = [tuple(edit.take(rows.tolist()) for edit in arm) for arm in self.arms]
        return replace(self, prompts=[self.prompts[row] for row in rows], arms=arms, wanted=self.wanted[:, rows])

    def key(self, context: str) -> str:
        rows = [(prompt.ids, prompt.answer_ids, prompt.spans, prompt.columns) for prompt in self.prompts]
        edits = list(map(name_of_arm, self.arms))
        return digest(context, type(self).__name__, rows, edits, self.wanted, list(self.at), list(self.layers))

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        model.shrunk_to = None
        return self.run(model, stop) | {"batch": np.array([model.shrunk_to or model.batch])}

    def run(self, model: Model, stop: StopRule) -> Arrays:
        done = model.decode(self.prompts, self.arms, stop, wanted=self.wanted, at=self.at, sites=self.layers)
        return {"tokens": done.tokens, "activations": done.activations.numpy()}

    def row_bytes(self, width: int) -> int:
        return 4 * width * len(self.at) * len(self.layers)

    def stopped_by(self, stop: StopRule, tokens: np.ndarray) -> bool:
        """Whether that rule would have ended these generations where they end."""
        return all(
            _ends_there(stop, (), tokens[arm, row], stop.max_tokens) for arm, row in np.argwhere(self.wanted).tolist()
        )


class Resume(Unit):
    """Generates after each prompt's answer, which is teacher-forced. `wanted` counts the tokens."""

    def run(self, model: Model, stop: StopRule) -> Arrays:
        return {"tokens": model.resume(self.prompts, self.arms, stop, self.wanted)}

    def stopped_by(self, stop: StopRule, tokens: np.ndarray) -> bool:
        return all(
            _ends_there(stop, self.prompts[row].answer_ids, tokens[arm, row], self.wanted[arm, row])
            for arm, row in np.argwhere(self.wanted).tolist()
        )


class Read(Unit):
    """Reads every arm's activations, and generates nothing."""

    def run(self, model: Model, stop: StopRule) -> Arrays:
        return {"activations": model.read(self.prompts, self.at, self.layers, self.arms, self.wanted).numpy()}

    def row_bytes(self, width: int) -> int:
        return len(self.arms) * super().row_bytes(width)


def _ends_there(stop: StopRule, given: Sequence[int], padded: np.ndarray, most: int) -> bool:
    written = padded[padded >= 0].tolist()
    ended = [stop.done([*given, *written[: count + 1]]) for count in range(len(written))]
    return not any(ended[:-1]) and (ended[-1] or len(written) == most)
