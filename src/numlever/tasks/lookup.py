"""From `--task` to a task."""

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
    """The task for these settings, which describe problems. Refuses one that it would ignore."""
    task = _defined(given)
    if isinstance(task, Task):
        taken = ["data", "op", "digits"] * isinstance(task, arithmetic.Arithmetic)
    else:
        taken = [each.name for each in parameters_of(given, task)]
        task = task(**{name: sizes[name] for name in taken if name in sizes})
    for name in (name for name in sizes if name not in taken):
        kind = "the task sums" if name == "operands" else "arithmetic problems"
        raise NumleverError(f"--{name} describes {kind}, and the task is {task.name}. Leave it out.")
    return task


def _defined(given: Any) -> Task | Callable[..., Task]:
    """A task, a built-in one's name, or `FILE.py:NAME`, which runs that file."""
    if isinstance(given, Task):
        return given
    file, _, name = str(given).rpartition(":")
    if not file.endswith(".py"):
        if given not in TASKS:
            raise unknown("task", given, [*TASKS, "FILE.py:NAME"])
        return import_module(f"numlever.tasks.builtin.{given.replace('-', '_')}").TASK
    tasks = {key: each for key, each in defined_in(file).items() if isinstance(each, Task)}
    if name not in tasks:
        raise unknown(f"task in {file}:", name, tasks or ["nothing, as it defines no numlever.Task"])
    return tasks[name]


def defined_in(file: str) -> dict[str, Any]:
    """Runs a user's file."""
    try:
        return runpy.run_path(str(Path(file).expanduser()))
    except NumleverError:
        raise
    except Exception as error:
        raise NumleverError(f"Cannot run {file}: {type(error).__name__}: {error}") from error


def task_of(problem: Any) -> Task:
    return getattr(problem, "task", arithmetic.TASK)
