"""Chooses the problems and the steps of `numlever probe`."""

from collections.abc import Callable
from typing import Any

from numlever.experiments.probe.step import ProbeStep, UserTarget
from numlever.framework.part import Part
from numlever.framework.problems import ProblemSource
from numlever.methods.dataset import Dataset
from numlever.methods.probes.targets import function_values
from numlever.settings.groups import ProbeSettings
from numlever.tasks import Wording

Function = tuple[str, Callable[[Any], Any], str]  # a user's probe target, with its name and kind


def plan_probe(settings: ProbeSettings, source: ProblemSource, function: Function | None = None) -> list[Part]:
    problems = source.choose(settings)
    own = UserTarget(function[0], function_values(problems, *function[1:]), function[2]) if function else None
    probing = ProbeStep(settings, own)
    return [
        Part(problems, settings.layers, probing.needs_answers(Dataset(source.task, problems, Wording(), None)), probing)
    ]
