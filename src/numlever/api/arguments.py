"""Turns a public function's arguments into checked settings, a task and problems."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from numlever.api.command_settings import SETTINGS, AskSettings, InspectSettings
from numlever.errors import NumleverError
from numlever.experiments.registry import EXPERIMENTS, experiment_named
from numlever.framework.problems import ProblemSource
from numlever.tasks import ARITHMETIC, Task, Wording, find_task, read_problems, task_of

Problems = Iterable[Any] | str | Path | None
_TASK_OPTIONS = ("data", "op", "digits", "operands")  # The settings that `find_task` is told of, if they are given.


@dataclass(frozen=True)
class Request:
    """A command whose arguments have passed all the checks that need no model."""

    command: str
    settings: Any  # An instance of the command's class in `SETTINGS`.
    source: ProblemSource
    skipped: list[str]  # A sentence for each kind of row that was left out of the user's problems.


def settle(command: str, problems: Problems, values: dict[str, Any]) -> Request:
    """Checks a command's settings, finds its task, and reads its file of problems if it has one.

    `values` has the settings that the user gave, by their flat names.
    """
    if isinstance(problems, str | Path):
        if values.get("data"):
            raise NumleverError("Two files of problems were given. Leave one out.")
        values = values | {"data": problems}
        problems = None
    if hasattr(problems, "convert_ids_to_tokens"):
        raise NumleverError("The second argument is the problems. Pass a tokenizer as tokenizer=...")
    settings: Any = SETTINGS[command].of(values)
    given = _as_list(problems)
    if settings.problems.data is not None and given is not None:
        raise NumleverError("Both problems and a data file were given. Leave one out.")
    if settings.problems.encoding and not (settings.problems.data or values.get("pairs") or values.get("texts")):
        raise NumleverError("--encoding describes a file of problems. Add --data FILE, or leave it out.")
    if command in EXPERIMENTS and (special_source := experiment_named(command).own_source(settings, given)):
        return Request(command, settings, *special_source)

    options = {name: getattr(settings.problems, name) for name in _TASK_OPTIONS if values.get(name) is not None}
    implied_task = _implied_task(given, options)
    task = find_task(implied_task if settings.problems.task is None else settings.problems.task, **options)

    skipped: list[str] = []
    if settings.problems.data is not None:
        given, skipped = read_problems(settings.problems.data, options.get("op"), settings.problems.encoding)
    source = replace(ProblemSource.of(task, given), op_is_given="op" in options)
    if hasattr(settings, "prompt"):
        settings = settings.changed(template=settings.prompt.template or task.template)
        source.check_template(settings.prompt, settings.problems.op)
    return Request(command, settings, source, skipped)


def _as_list(problems: Any) -> list[Any] | None:
    if problems is None:
        return None
    return list(problems) if isinstance(problems, Iterable) else [problems]


def _implied_task(given: list[Any] | None, options: dict[str, Any]) -> Task | str:
    """Returns the task, or its name, that is meant if `--task` is not given."""
    if given:
        return task_of(given[0])
    return "sums" if "operands" in options else ARITHMETIC


def with_saved_prompt(prompt: dict[str, Any], given: dict[str, Any]) -> InspectSettings:
    """Returns the settings in `given`, with a fitted file's prompt where they name none.

    Only the wording is taken from the file, so that someone else's file cannot set such things as `trust_remote_code`.
    """
    AskSettings.of(given)  # This refuses the settings that only `inspect` takes.
    saved: dict[str, Any] = {field.name: prompt.get(field.name) for field in fields(Wording)}
    return InspectSettings.of(saved | {name: value for name, value in given.items() if value is not None})
