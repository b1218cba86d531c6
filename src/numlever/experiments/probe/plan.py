"""Chooses the problems and the steps of `numlever probe`."""

from numlever.experiments.eval.step import EvalStep
from numlever.experiments.probe.settings import ProbeSettings
from numlever.experiments.probe.step import ProbeStep, UserTarget
from numlever.experiments.probe.texts.source import TextSource
from numlever.experiments.probe.texts.step import plan_texts
from numlever.framework.part import Part
from numlever.framework.problems import ProblemSource
from numlever.methods.dataset import Dataset
from numlever.methods.probes.targets import function_values
from numlever.tasks import Wording


def plan_probe(settings: ProbeSettings, source: ProblemSource) -> list[Part]:
    """Returns one part, in which the model answers the problems only if a target is about its answers."""
    if isinstance(source, TextSource):
        return plan_texts(settings, source)
    problems = source.choose(settings)
    user_target = None
    if target := settings.target_function:
        values = function_values(problems, target.function, target.kind)
        user_target = UserTarget(target.name, values, target.kind)
    probe = ProbeStep(settings, user_target)
    needs_answers = probe.needs_answers(Dataset(source.task, problems, Wording(), None))
    steps = [EvalStep(), probe] if needs_answers else [probe]
    return [Part(problems, steps, settings.layers, settings.site)]
