"""Chooses the problems and the steps of `numlever eval`."""

from numlever.experiments.eval.edits_step import EditsStep
from numlever.experiments.eval.settings import EvalSettings
from numlever.experiments.eval.step import EvalStep
from numlever.framework.part import Part
from numlever.framework.problems import ProblemSource
from numlever.framework.step import Step


def plan_eval(settings: EvalSettings, source: ProblemSource) -> list[Part]:
    """Returns one part, in which the model answers the problems as it is and under any arms of the user's."""
    problems = source.choose(settings)
    steps: list[Step] = [EvalStep()]
    if settings.edits:
        rows_are_as_given = list(map(str, problems)) == list(map(str, source.given or ()))
        steps.append(EditsStep(settings.edits, settings.problems.seed, len(problems), rows_are_as_given))
    return [Part(problems, steps)]
