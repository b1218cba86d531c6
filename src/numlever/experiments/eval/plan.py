"""Chooses the problems and the steps of `numlever eval`."""

from numlever.experiments.eval.settings import EvalSettings
from numlever.experiments.eval.step import EvalStep
from numlever.framework.part import Part
from numlever.framework.problems import ProblemSource


def plan_eval(settings: EvalSettings, source: ProblemSource) -> list[Part]:
    return [Part(source.choose(settings), [EvalStep()])]
