"""Remembers each prompt's first clean answer in a run, and counts how often later passes differ from it."""

from collections.abc import Sequence

from numlever.methods.stats import rate
from numlever.metrics import Estimate
from numlever.tasks import Prompt

Tokens = tuple[int, ...]


class CleanAnswers:
    """A run's clean answers. In 16 bits an answer can change with its batch, so the first one is taken as the run's."""

    def __init__(self) -> None:
        self._first: dict[Tokens, Tokens] = {}
        self._differs: dict[Tokens, bool] = {}  # It holds only the prompts that have run more than once.

    def settle(self, prompts: Sequence[Prompt], written: Sequence[Tokens]) -> list[Tokens]:
        """Records one more pass, and returns each prompt's first answer. A row that this pass left out stays empty."""
        latest = {prompt.ids: tokens for prompt, tokens in zip(prompts, written, strict=True) if tokens}
        for ids in latest.keys() & self._first.keys():
            self._differs[ids] = self._differs.get(ids, False) or latest[ids] != self._first[ids]
        self._first = latest | self._first
        return [self._first[prompt.ids] if tokens else () for prompt, tokens in zip(prompts, written, strict=True)]

    def of(self, prompt: Prompt) -> Tokens:
        """Returns the tokens of the prompt's first answer, or none if the run has not answered it."""
        return self._first.get(prompt.ids, ())

    @property
    def disagreement(self) -> Estimate:
        """Among the prompts that ran more than once, the share whose text differed in some pass."""
        return rate(list(self._differs.values()))
