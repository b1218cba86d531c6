"""The solutions that a run studies: the model's own, or the given ones as the model would read them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numlever.engine.context_length import context_length
from numlever.engine.sampling import Sampling
from numlever.engine.trace import Trace, Tracer
from numlever.errors import NumleverError
from numlever.experiments.reasoning.problems.word_problem import WordProblem
from numlever.experiments.reasoning.settings import ReasoningSettings
from numlever.experiments.reasoning.working import Working
from numlever.framework.costs import Prices
from numlever.framework.step import Step
from numlever.methods.clean_answers import CleanAnswers
from numlever.methods.dataset import Dataset
from numlever.methods.work import Work
from numlever.tasks import Prompt
from numlever.tasks.prompts.thinking import has_mark

USUAL_TOKENS = 100  # A dry run takes a base model's solution to have so many, if the problems come with none.


@dataclass(frozen=True, eq=False)
class Solution:
    """One solution to one problem.

    Attributes:
        number: Its place among the run's solutions, by which the tables refer to it.
        row: Its problem's place among the run's problems. Intervals resample these.
        problem: That problem.
        trace: The tokens of the prompt and of the solution.
        working: Its steps and its answer.
    """

    number: int
    row: int
    problem: WordProblem
    trace: Trace
    working: Working

    @property
    def is_held_out(self) -> bool:
        """Whether it serves to take means and to choose a layer, so that neither is tested on it."""
        return self.problem.split == "train"

    def tokens_of(self, span: tuple[int, int]) -> tuple[int, ...]:
        """Returns the indices into the trace of the tokens that hold some characters of the solution."""
        start = len(self.trace.text) - len(self.working.text)
        return self.trace.tokens_of(start + span[0], start + span[1])

    def text_of(self, start: int, end: int) -> str:
        """Returns the text of the trace's tokens from `start` to before `end`."""
        return "".join(self.trace.token_texts[start:end])


@dataclass(frozen=True)
class SolutionStep(Step):
    """A step on worked solutions. Each step asks for them, and only the first has to generate them."""

    command = "reasoning"

    settings: ReasoningSettings

    def teacher_forces(self, data: Dataset) -> bool:
        return False

    def check(self, hf: Any, data: Dataset, layers: Sequence[int]) -> None:
        context = context_length(hf.config.get_text_config(decoder=True))
        if self.settings.solutions != "given" or context is None:
            return
        for row, prompt, tokens in _given_replies(data):
            if len(prompt) + len(tokens) > context:
                raise NumleverError(
                    f"The problem {data.problems[row].question!r:.60} takes {len(prompt) + len(tokens):,} tokens with "
                    f"its solution, but the model holds {context:,}, which is the limit. Remove it, or use fewer shots."
                )

    def solutions(self, work: Work, data: Dataset) -> list[Solution]:
        """Returns the run's solutions. Those of one problem stand together."""
        is_given = self.settings.solutions == "given"
        tracer = Tracer(data.tokenizer, work.stop.end_tokens)
        solutions: list[Solution] = []
        for row, prompt, tokens in _given_replies(data) if is_given else self._generated_replies(work, data):
            problem = data.problems[row]
            trace = tracer.trace(prompt, tokens)
            ended = is_given or work.stop.done(tokens)
            answer = answer_of(work, trace, trace.reply, ended)
            working = Working(problem.question, trace.reply, answer, ended)
            solutions.append(Solution(len(solutions), row, problem, trace, working))
        return solutions

    def _generated_replies(self, work: Work, data: Dataset) -> Iterator[tuple[int, Prompt, Sequence[int]]]:
        """Yields each problem's row and prompt, with the tokens of each solution that the model writes."""
        settings = self.settings
        rows = np.repeat(np.arange(len(data)), settings.samples).tolist()
        prompts = [data.prompts[row] for row in rows]
        sampling = Sampling(settings.temperature or 0, seed=settings.problems.seed)
        # The run's notes on its clean answers are about short answers, so solutions are kept out of them.
        work = replace(work, clean_answers=CleanAnswers())
        (replies,) = work.generate("Solving", prompts, [()], sampling=sampling)
        yield from zip(rows, prompts, replies.tokens, strict=True)

    def count(self, prices: Prices) -> int:
        """Returns the number of solutions, for a dry run."""
        if self.settings.solutions == "given":
            return sum(len(problem.solutions) for problem in prices.data.problems)
        return prices.rows * self.settings.samples

    def mean_tokens(self, prices: Prices) -> float:
        """Returns a guess at a solution's number of tokens. A base model's is about as long as a given one."""
        if self.settings.solutions == "generated" and prices.machine.extra_tokens:
            return prices.machine.extra_tokens
        return float(np.mean([len(tokens) for _, _, tokens in _given_replies(prices.sample)] or [USUAL_TOKENS]))


def _given_replies(data: Dataset) -> Iterator[tuple[int, Prompt, Sequence[int]]]:
    """Yields each problem's row and prompt, with the tokens of each solution that came with it.

    A model that thinks reads a solution without a thought as its reply after an empty one.
    """
    tracer = Tracer(data.tokenizer)
    without_thought = replace(data, wording=data.wording.for_teacher_forcing())
    for row, problem in enumerate(data.problems):
        for text in problem.solutions:
            prompt = (data if has_mark(text) else without_thought).prompts[row]
            opens_turn = data.wording.chat and not data.wording.prefill
            follows_space = tracer.continuations.text(prompt.ids[-1:])[-1:].isspace()
            lead = "" if opens_turn or follows_space else " "
            yield row, prompt, tracer.continuations.ids(lead + text.removeprefix(prompt.thought).lstrip())


def answer_of(work: Work, prompt: Prompt, reply: str, ended: bool) -> Any:
    """Returns the answer of a reply to the prompt. One that the token limit cut off has none, whatever the parser."""
    return work.rule.parse(prompt.thought + reply, True, prompt.inputs) if ended else None
