"""Chooses the problems and the steps of `numlever map`."""

from dataclasses import replace

from numlever.experiments.map.step import MapStep
from numlever.framework.part import Part
from numlever.framework.plans import POST_DIGITS, searching_part
from numlever.framework.problems import ProblemSource
from numlever.settings.groups import MapSettings


def plan_map(settings: MapSettings, source: ProblemSource) -> list[Part]:
    return [
        replace(searching_part(settings, source.choose(settings, POST_DIGITS), [MapStep.of(settings)]), evaluates=True)
    ]
