"""Reads the file that `--pairs` names, in place of a task's problems."""

from typing import Any

from numlever.errors import NumleverError
from numlever.experiments.circuit.settings import CircuitSettings
from numlever.framework.problems import ProblemSource
from numlever.settings import flag_of
from numlever.tasks import find_task
from numlever.tasks.pair_task import PairTask

# These settings choose or word a task's problems, so a file of pairs would ignore them.
_FOR_TASKS = ("data", "op", "digits", "operands", "n", "split_by", "template", "shots", "stop", "parse")


def pairs_source(settings: CircuitSettings, given: list[Any] | None) -> tuple[ProblemSource, list[str]] | None:
    """Returns the rows of the user's file of pairs and remarks on its reading, or None if there is no such file."""
    if not settings.pairs:
        return None
    if given is not None:
        raise NumleverError("Both problems and a file of pairs were given. Leave one out.")
    values = settings.flat()
    defaults = CircuitSettings.of({}).flat()
    for name in _FOR_TASKS:
        if values[name] != defaults[name]:
            raise NumleverError(f"--pairs takes its prompts from the file as they are. Leave out {flag_of(name)}.")
    if settings.variable not in (None, ("answer",)):
        raise NumleverError("A file of pairs has one circuit, which is called answer. Leave out --variable.")
    scoring = None if settings.problems.task is None else find_task(settings.problems.task)
    task, remarks = PairTask.read(settings.pairs, settings.problems.encoding, scoring)
    return ProblemSource(task, uses_every_row=True), remarks
