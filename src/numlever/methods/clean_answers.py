"""Each prompt's first clean answer in a run, and how often later passes differ from it."""

from collections.abc import Sequence

from numlever.methods.stats import rate
from numlever.metrics import Estimate
from numlever.tasks import Prompt

Tokens = tuple[int, ...]


class CleanAnswers:
    """In 16 bits an answer can change with its batch. Later passes are counted against the first one."""

    def __init__(self) -> None:
        self._first: dict[Tokens, Tokens] = {}
        self._differs: dict[Tokens, bool] = {}  # for the prompts that have run again

    def settle(self, prompts: Sequence[Prompt], written: Sequence[Tokens]) -> list[Tokens]:
        """The run's answers, given those of one more pass. A row that did not run has no tokens, and keeps none."""
        ran = {prompt.ids: tokens for prompt, tokens in zip(prompts, written, strict=True) if tokens}
        for ids in ran.keys() & self._first.keys():
            self._differs[ids] = self._differs.get(ids, False) or ran[ids] != self._first[ids]
        self._first = ran | self._first
        return [self._first[prompt.ids] if tokens else () for prompt, tokens in zip(prompts, written, strict=True)]

    def of(self, prompt: Prompt) -> Tokens:
        """No tokens if the run has not answered it."""
        return self._first.get(prompt.ids, ())

    @property
    def disagreement(self) -> Estimate:
        """Among the prompts that ran more than once, the share whose text differed in some pass."""
        return rate(list(self._differs.values()))
