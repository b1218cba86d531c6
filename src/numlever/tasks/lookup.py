"""Finds the task that `--task` names, or that a problem belongs to."""

import runpy
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from numlever.errors import NumleverError, unknown
from numlever.tasks.builtin import TASKS, arithmetic
from numlever.tasks.mechanisms import parameters_of
from numlever.tasks.task import Task


def find_task(given: Any, **sizes: Any) -> Task:
    """Returns the task that `--task` names.

    `sizes` are the settings that describe problems, such as `digits`. One that the task would ignore is refused.
    """
    task = _task_or_factory(given)
    if isinstance(task, Task):
        accepted = ["data", "op", "digits"] if task.draws_by_length else []
    else:
        accepted = [parameter.name for parameter in parameters_of(given, task)]
        task = task(**{name: sizes[name] for name in accepted if name in sizes})
    for name in sizes:
        if name not in accepted:
            subject = "the task sums" if name == "operands" else "arithmetic problems"
            raise NumleverError(f"--{name} describes {subject}, and the task is {task.name}. Leave it out.")
    return task


def _task_or_factory(given: Any) -> Task | Callable[..., Task]:
    """Returns a task, or a function that makes one.

    `given` is a task, the name of a built-in one, or `FILE.py:NAME`, which runs that file.
    """
    if isinstance(given, Task):
        return given
    file, _, name = str(given).rpartition(":")
    if not file.endswith(".py"):
        if given not in TASKS:
            raise unknown("task", given, [*TASKS, "FILE.py:NAME"])
        return import_module(f"numlever.tasks.builtin.{given.replace('-', '_')}").TASK
    tasks = {key: definition for key, definition in defined_in(file).items() if isinstance(definition, Task)}
    if name not in tasks:
        raise unknown(f"task in {file}:", name, tasks or ["nothing, as it defines no numlever.Task"])
    return tasks[name]


def defined_in(file: str) -> dict[str, Any]:
    """Runs a user's Python file, and returns what it defines, by name."""
    try:
        return runpy.run_path(str(Path(file).expanduser()))
    except NumleverError:
        raise
    except Exception as error:
        raise NumleverError(f"Cannot run {file}: {type(error).__name__}: {error}") from error


def task_of(problem: Any) -> Task:
    """Returns the task that a problem belongs to. A `Problem` belongs to arithmetic."""
    return getattr(problem, "task", arithmetic.TASK)
