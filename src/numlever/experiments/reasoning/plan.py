"""Chooses the problems and the steps of `numlever reasoning`."""

from collections.abc import Sequence
from dataclasses import replace

from numlever.errors import NumleverError
from numlever.experiments.reasoning.ablation import AblationStep
from numlever.experiments.reasoning.errors import ErrorsStep
from numlever.experiments.reasoning.problems.stories import draw_stories
from numlever.experiments.reasoning.problems.word_problem import WordProblem
from numlever.experiments.reasoning.settings import PROBLEMS, ReasoningSettings, WordProblemSettings
from numlever.experiments.reasoning.uses import UsesStep
from numlever.framework.part import Part
from numlever.framework.problems import ProblemSource
from numlever.framework.step import Step
from numlever.methods.circuits.circuit import Circuit
from numlever.methods.rng import stream

STEPS = (2, 3)
DIGITS = (2,)
MOST_HELD_OUT = 32


def plan_reasoning(settings: ReasoningSettings, source: ProblemSource) -> list[Part]:
    """Returns the one part of `numlever reasoning`, with a step for each question that is asked."""
    steps: list[Step] = [ErrorsStep(settings)]
    if settings.asks("text") or settings.asks("activations"):
        steps.append(UsesStep(settings))
    if settings.asks("ablation"):
        is_file = not isinstance(settings.circuit, Circuit | None)
        steps.append(AblationStep(settings, Circuit.load(str(settings.circuit)) if is_file else settings.circuit))
    return [Part(choose_problems(settings.problems, source.given), steps, settings.layers)]


def choose_problems(settings: WordProblemSettings, given: Sequence[WordProblem] | None = None) -> list[WordProblem]:
    """Returns built-in problems, or a sample of the given ones in their order, with a few held out for training."""
    if given is None:
        problems = draw_stories(
            settings.n or PROBLEMS, settings.steps or STEPS, settings.digits or DIGITS, settings.seed
        )
        rows = list(range(len(problems)))
    elif settings.n and settings.n > len(given):
        raise NumleverError(f"--n is {settings.n:,}, but there are only {len(given):,} problems. Lower or omit it.")
    else:
        problems = list(given)
        rows = stream("word problems", settings.seed).permutation(len(given))[: settings.n or PROBLEMS].tolist()
    held_out = set(rows[: min(round(len(rows) / 5), MOST_HELD_OUT)])
    return [replace(problems[row], split="train" if row in held_out else "test") for row in sorted(rows)]
