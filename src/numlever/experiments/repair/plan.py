"""Chooses the problems and the steps of `numlever repair`."""

from pathlib import Path

from numlever.errors import NumleverError
from numlever.experiments.repair.catalogue import REPAIRS
from numlever.experiments.repair.continuing import check_start
from numlever.experiments.repair.repair import Repair
from numlever.experiments.repair.settings import RepairSettings
from numlever.experiments.repair.step import RepairStep
from numlever.framework.part import Part
from numlever.framework.plans import ZHANG_DIGITS, searching_part
from numlever.framework.problems import ProblemSource

REPAIR_PROBLEMS = {"train": 100, "val": 50, "test": 1000}  # A fit draws fresh problems like the training ones.
ONLY_ARITHMETIC = "Repairs are fitted and gated for arithmetic alone"


def plan_repair(settings: RepairSettings, source: ProblemSource) -> list[Part]:
    """Returns the run's one part, which has the same number of test problems at either size."""
    if not source.task.has_repairs:
        raise NumleverError(f"{ONLY_ARITHMETIC}. Leave --task out, or use steer or map.")
    problems = source.choose(settings.changed(size="quick"), ZHANG_DIGITS, REPAIR_PROBLEMS)
    return [searching_part(settings, problems, [repair_step(settings, source)])]


def repair_step(settings: RepairSettings, source: ProblemSource, usual: tuple[str, ...] | None = None) -> RepairStep:
    """Returns the step for the method of the `--start-from` file, or else the user's methods, or else the `usual`."""
    start = Repair.load(Path(settings.start_from).expanduser()) if settings.start_from else None
    if start:
        check_start(settings, start)
    method = (start.method,) if start else settings.method or usual
    _check_pointer_controls(settings, method or tuple(REPAIRS))
    return RepairStep(settings.changed(method=method), generated=source.given is None, start=start)


def _check_pointer_controls(settings: RepairSettings, methods: tuple[str, ...]) -> None:
    """Refuses a control for the guided pointer in a run that does not fit that pointer."""
    is_set_by_flag = {"--random-heads": settings.random_heads, "--random-mlps": settings.random_mlps}
    for flag, is_set in is_set_by_flag.items():
        if is_set and "pointer" not in methods:
            raise NumleverError(
                f"{flag} is a control for the method pointer, and this run has only {', '.join(methods)}. "
                f"Leave {flag} out, or name pointer in --method."
            )
