"""Chooses the problems and the steps of `numlever steer`."""

from collections.abc import Sequence
from typing import Any

from numlever.experiments.eval.step import EvalStep
from numlever.experiments.steer.catalogue import DIRECTIONS
from numlever.experiments.steer.settings import SteerSettings
from numlever.experiments.steer.steer_fix import FixStep
from numlever.experiments.steer.steer_magnitude import MagnitudeStep
from numlever.experiments.steer.step import FIXING, RESIZING, USUAL
from numlever.experiments.steer.user_direction import UserDirection
from numlever.framework.part import Part
from numlever.framework.plans import searching_part
from numlever.framework.problems import ProblemSource
from numlever.framework.step import Step


def plan_steer(settings: SteerSettings, source: ProblemSource) -> list[Part]:
    problems = source.choose(settings)
    return [searching_part(settings, problems, [EvalStep(), *steering_steps(settings, problems)])]


def steering_steps(settings: SteerSettings, problems: Sequence[Any], **sizes: int) -> list[Step]:
    """`random` is the control of both aims, so on its own it asks for both. So does a direction of the user's."""
    given = settings.direction or USUAL
    names = [each for each in given if isinstance(each, str) and each in DIRECTIONS]
    brought = [UserDirection.of(each) for each in given if not (isinstance(each, str) and each in DIRECTIONS)]
    own = {f"own{k + 1 if k else ''}": each for k, each in enumerate(brought)}
    fixing, resizing = (tuple(name for name in names if name in aim) for aim in (FIXING, RESIZING))
    wants_both = bool(own) or not (fixing or resizing)
    steps: list[Step] = [FixStep(settings, fixing, own, **sizes)] if fixing or wants_both else []
    if resizing or (wants_both and not isinstance(problems[0].answer, str)):
        steps.append(MagnitudeStep(settings, resizing, own))
    return steps
