"""Chooses the problems and the steps of `numlever eval`."""

from numlever.experiments.eval.settings import EvalSettings
from numlever.experiments.eval.step import EvalStep
from numlever.framework.part import Part
from numlever.framework.problems import ProblemSource


def plan_eval(settings: EvalSettings, source: ProblemSource) -> list[Part]:
    """Returns one part, in which the model answers the problems and the answers are scored."""
    return [Part(source.choose(settings), [EvalStep()])]
