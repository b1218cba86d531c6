"""Chooses the problems and the steps of `numlever circuit`."""

from numlever.experiments.circuit.file_step import FileCircuitStep
from numlever.experiments.circuit.settings import CircuitSettings
from numlever.experiments.circuit.step import CircuitStep
from numlever.framework.part import Part
from numlever.framework.plans import ZHANG_DIGITS
from numlever.framework.problems import ProblemSource


def plan_circuit(settings: CircuitSettings, source: ProblemSource) -> list[Part]:
    """Returns the one part of `numlever circuit`."""
    if settings.pairs:  # One clean prompt may have several corrupted ones.
        return [Part(source.choose(settings, keeps_repeats=True), [FileCircuitStep(settings)], settings.layers)]
    return [Part(source.choose(settings, ZHANG_DIGITS), [CircuitStep(settings)], settings.layers)]
