"""Chooses the problems and the steps of `numlever eval`."""

from numlever.framework.part import Part
from numlever.framework.problems import ProblemSource
from numlever.settings.groups import EvalSettings


def plan_eval(settings: EvalSettings, source: ProblemSource) -> list[Part]:
    return [Part(source.choose(settings), evaluates=True)]
