"""Chooses the problems and the steps of `numlever steer`."""

from collections.abc import Sequence
from typing import Any

from numlever.experiments.eval.step import EvalStep
from numlever.experiments.steer.catalogue import CONTRASTS, DIRECTIONS
from numlever.experiments.steer.settings import SteerSettings
from numlever.experiments.steer.steer_fix import FixStep
from numlever.experiments.steer.steer_magnitude import MagnitudeStep
from numlever.experiments.steer.user_direction import UserDirection
from numlever.framework.part import Part
from numlever.framework.plans import searching_part
from numlever.framework.problems import ProblemSource
from numlever.framework.step import Step

FIXING_DIRECTIONS = (*CONTRASTS, "oracle")
ENLARGING_DIRECTIONS = ("magnitude", "null")
DEFAULT_DIRECTIONS = ("meandiff", "oracle", "random")


def plan_steer(settings: SteerSettings, source: ProblemSource) -> list[Part]:
    problems = source.choose(settings)
    return [searching_part(settings, problems, [EvalStep(), *steering_steps(settings, problems)])]


def steering_steps(settings: SteerSettings, problems: Sequence[Any], **sizes: int) -> list[Step]:
    """Returns a step for each objective that the directions serve. `sizes` are fields of `FixStep`.

    A direction that the user brings is tried for both objectives, and so is `random` if it is the only one.
    """
    names = []
    user_directions: dict[str, UserDirection] = {}
    for direction in settings.direction or DEFAULT_DIRECTIONS:
        if isinstance(direction, str) and direction in DIRECTIONS:
            names.append(direction)
        else:
            name = f"own{len(user_directions) + 1}" if user_directions else "own"
            user_directions[name] = UserDirection.of(direction)
    fixing = tuple(name for name in names if name in FIXING_DIRECTIONS)
    enlarging = tuple(name for name in names if name in ENLARGING_DIRECTIONS)
    wants_both = bool(user_directions) or not (fixing or enlarging)

    steps: list[Step] = []
    if fixing or wants_both:
        steps.append(FixStep(settings, fixing, user_directions, **sizes))
    if enlarging or (wants_both and not isinstance(problems[0].answer, str)):
        steps.append(MagnitudeStep(settings, enlarging, user_directions))
    return steps
