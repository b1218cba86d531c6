"""Chooses the problems and the steps of `numlever circuit`."""

from numlever.experiments.circuit.step import CircuitStep
from numlever.framework.part import Part
from numlever.framework.plans import POST_DIGITS
from numlever.framework.problems import ProblemSource
from numlever.settings.groups import CircuitSettings


def plan_circuit(settings: CircuitSettings, source: ProblemSource) -> list[Part]:
    return [Part(source.choose(settings, POST_DIGITS), settings.layers, standalone=[CircuitStep(settings)])]
