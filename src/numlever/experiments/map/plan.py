"""Chooses the problems and the steps of `numlever map`."""

from numlever.experiments.eval.step import EvalStep
from numlever.experiments.map.settings import MapSettings
from numlever.experiments.map.step import MapStep
from numlever.framework.part import Part
from numlever.framework.plans import ZHANG_DIGITS, searching_part
from numlever.framework.problems import ProblemSource


def plan_map(settings: MapSettings, source: ProblemSource) -> list[Part]:
    problems = source.choose(settings, ZHANG_DIGITS)
    return [searching_part(settings, problems, [EvalStep(), MapStep.of(settings)])]
