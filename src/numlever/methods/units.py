"""Units of work. Each is a pure function of the model, so it can be stored under a key or sent to another process."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Protocol, Self

import numpy as np

from numlever.engine import Arm, StopRule
from numlever.engine.edits import name_of_arm
from numlever.engine.sampling import GREEDY, Sampling
from numlever.model import Model
from numlever.runs import Arrays, digest
from numlever.tasks import Prompt


class Job(Protocol):
    """Any work whose result can be stored, such as a generation or a fit."""

    def key(self, context: str) -> str:
        """Returns a hash of all that the result depends on. `context` covers the model and the stop rule."""

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        """Does the work, and returns its result as named arrays."""


@dataclass(frozen=True)
class Unit:
    """Generates from some prompts under some arms, and reads the first arm's activations on the way.

    Attributes:
        prompts: The prompts, one for each row.
        arms: The sets of edits to run them under.
        wanted: Which rows run under which arm, with the shape (arms, rows).
        at: The positions at which activations are read.
        layers: The layers or sites at which they are read.
        sampling: How tokens are chosen. If they are sampled, it must be `numbered` for these prompts.
    """

    prompts: Sequence[Prompt]
    arms: Sequence[Arm]
    wanted: np.ndarray
    at: Sequence[str] = ()
    layers: Sequence[int] = ()
    sampling: Sampling = GREEDY

    def take(self, rows: np.ndarray) -> Self:
        """Returns the same work on these rows alone."""
        arms = [tuple(edit.take(rows.tolist()) for edit in arm) for arm in self.arms]
        prompts = [self.prompts[row] for row in rows]
        sampling = self.sampling.take(rows.tolist())
        return replace(self, prompts=prompts, arms=arms, wanted=self.wanted[:, rows], sampling=sampling)

    def key(self, context: str) -> str:
        rows = [
            (prompt.ids, prompt.answer_ids, prompt.spans, prompt.columns, prompt.reply_length)
            for prompt in self.prompts
        ]
        arm_names = [name_of_arm(arm) for arm in self.arms]
        reads = list(self.at), list(self.layers)
        return digest(context, type(self).__name__, rows, arm_names, self.wanted, *reads, astuple(self.sampling))

    def compute(self, model: Model, stop: StopRule) -> Arrays:
        """Returns the result, with the batch size that it ran at, which is smaller if memory ran out."""
        model.shrunk_to = None
        return self.run(model, stop) | {"batch": np.array([model.shrunk_to or model.batch])}

    def run(self, model: Model, stop: StopRule) -> Arrays:
        decoded = model.decode(
            self.prompts, self.arms, stop, wanted=self.wanted, at=self.at, sites=self.layers, sampling=self.sampling
        )
        return {"tokens": decoded.tokens, "activations": decoded.activations.numpy()}

    def row_bytes(self, width: int) -> int:
        """Returns the bytes of activations that one row stores."""
        return 4 * width * len(self.at) * len(self.layers)

    def stopped_by(self, stop: StopRule, tokens: np.ndarray) -> bool:
        """Returns whether the stop rule would have ended each of these generations exactly where it ends."""
        return all(
            _ends_there(stop, (), tokens[arm, row], stop.max_tokens) for arm, row in np.argwhere(self.wanted).tolist()
        )


class Resume(Unit):
    """Generates after each prompt's answer, which is teacher-forced. `wanted` holds each token limit."""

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


def _ends_there(stop: StopRule, forced: Sequence[int], padded: np.ndarray, limit: int) -> bool:
    """Returns whether the tokens after the `forced` ones end at the rule's first stop, or else at the limit."""
    written = padded[padded >= 0].tolist()
    is_done = [stop.done([*forced, *written[: index + 1]]) for index in range(len(written))]
    return not any(is_done[:-1]) and (is_done[-1] or len(written) == limit)
