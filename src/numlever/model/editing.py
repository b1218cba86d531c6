"""The method of `Model` that keeps an arm on the model while the user's own code runs it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from numlever.engine.attaching import attached, attachments_of
from numlever.engine.edits import Arm
from numlever.engine.sites import Site
from numlever.errors import NumleverError
from numlever.model.arguments import OneArm, with_known_keywords
from numlever.model.text import TextRunner
from numlever.tasks import Prompt


class Editing(TextRunner):
    """Runs ordinary transformers code under edits."""

    @with_known_keywords
    @contextmanager
    def editing(self, arm: OneArm, *, prompt_length: int | None = None) -> Iterator[None]:
        """Applies an arm to every pass of the transformers model inside the block. On exit the model is as it was.

        Positions count from each row's first token that is not padding. Pad on the left to generate. "numbers" and
        functions choose among each batch's prompts, and values for each row must match the batch's rows, which
        `generate` repeats for beams and samples.

        Args:
            arm: The edits that act together.
            prompt_length: How many tokens of a forward pass, with any padding, are the prompt. By default all of them
                are. `generate` needs no such hint.

        Returns:
            A context manager.

        Example:
            with model.editing([numlever.Replace("9.head[1]", 0, at="all")]):
                output = hf_model.generate(**inputs, max_new_tokens=8)
        """
        (given,) = self._as_arms([arm])
        # The model has just been checked, and need not be again for each batch.
        edits = tuple(edit.moved_to(edit.positions.in_plain_text()).owned_by(None) for edit in given)
        for edit in edits:
            shape = self.parts.shape(edit.site)
            if not edit.depends_on_rows:
                edit.check(1, shape)
        depends_on_rows = any(edit.depends_on_rows for edit in edits)
        plan = _ArmForEachBatch(self, edits) if depends_on_rows else edits
        with attached(self.hf, plan, None, prompt_length):
            attachment = attachments_of(self.network.blocks)[-1]
            yield
        for edit in edits:
            if edit.positions.needs_reply and attachment.has_run_prompts and not attachment.has_run_replies:
                raise NumleverError(
                    f"An edit at {edit.positions} applied nowhere, as every token was taken for the prompt. Use "
                    "generate, or say where the prompt ends with prompt_length=."
                )


@dataclass(frozen=True)
class _ArmForEachBatch:
    """A `Plan` that checks and prepares a user's arm for each batch of prompts that reaches the model."""

    model: TextRunner
    edits: Arm
    needs_first_tokens = False

    @property
    def sites(self) -> list[Site]:
        return [edit.site for edit in self.edits]

    def __call__(self, prompts: Sequence[Prompt], first_tokens: np.ndarray | None = None) -> tuple[Arm, np.ndarray]:
        (arm,) = self.model.prepare([self.edits], prompts)
        for edit in arm:
            if edit.positions.is_listed:  # Nothing says how many tokens will follow the prompts.
                edit.positions.check_reach(prompts, 0)
        return arm, np.ones(len(prompts), dtype=bool)
