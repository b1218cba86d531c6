"""Which experiments each command runs, on which problems. Running and estimating both follow this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from numlever.problem_sets import choose_problems
from numlever.problems import Problem
from numlever.settings import Settings

PATCH_ROWS = {"quick": 32, "full": 100}
INTERVENTION_DIGITS = 4  # the paper's, where its model is mostly right
POST_DIGITS = 5


@dataclass(frozen=True)
class Part:
    steps: tuple[str, ...]  # from eval, probe, patch and steer
    settings: Settings
    problems: list[Problem]
    prefix: str = ""


def schedule(command: str, settings: Settings, given: Sequence[Problem] | None) -> list[Part]:
    if command == "study" and settings.size == "full":
        return _full_study(settings, given)
    if command == "patch":
        chosen = settings.n or settings.data or given is not None
        settings = replace(settings, test_rows=settings.test_rows or (None if chosen else PATCH_ROWS[settings.size]))
        return [Part(("patch",), settings, choose_problems(settings, given, INTERVENTION_DIGITS))]
    steps = {"study": ("eval", "probe", "steer"), "eval": ("eval",)}.get(command, ("eval", command))
    if command == "probe" and settings.target and not {"output", "correct"} & set(settings.target):
        steps = ("probe",)  # reading the operands needs no generation, and is several times quicker without
    return [Part(steps, settings, choose_problems(settings, given))]


def _full_study(settings: Settings, given: Sequence[Problem] | None) -> list[Part]:
    """The paper for addition and subtraction, then the post. The user's own problems serve for all of it."""
    own = given is not None or settings.data is not None

    def part(steps: tuple[str, ...], base: Settings, length: int | None = None, prefix: str = "") -> Part:
        if length and not own:
            base = replace(base, digits=base.digits or (length,))
        return Part(steps, base, choose_problems(base, given), prefix)

    wanted = settings.direction or ("magnitude", "null", "meandiff", "pca", "oracle")
    resizing = tuple(name for name in wanted if name in ("magnitude", "null"))
    fixing = tuple(name for name in wanted if name not in (*resizing, "random")) or (() if resizing else wanted)
    variants = {"": settings} | ({"sub.": replace(settings, op="sub")} if settings.op == "add" and not own else {})
    parts = []
    for prefix, base in variants.items():
        patching = replace(base, test_rows=base.test_rows or PATCH_ROWS["full"])
        parts += [
            part(("eval", "probe"), base, None, prefix),
            part(("patch",), patching, INTERVENTION_DIGITS, prefix),
        ]
        if resizing:
            parts.append(part(("steer",), replace(base, direction=resizing), INTERVENTION_DIGITS, prefix))
    if fixing:
        parts.append(part(("steer",), replace(settings, direction=fixing), POST_DIGITS))
    return parts
