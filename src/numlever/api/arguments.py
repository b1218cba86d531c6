"""From a function's arguments to checked settings, a task and problems."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from numlever.api.command_settings import SETTINGS, AskSettings, InspectSettings
from numlever.errors import NumleverError
from numlever.framework.problems import ProblemSource
from numlever.tasks import ARITHMETIC, Wording, find_task, read_problems, task_of

Problems = Iterable[Any] | str | Path | None
_SIZES = ("data", "op", "digits", "operands")


@dataclass(frozen=True)
class Request:
    command: str
    settings: Any  # of that command's class
    source: ProblemSource
    skipped: list[str]  # a sentence for each kind of row that a file could not give


def settle(command: str, problems: Problems, values: dict[str, Any]) -> Request:
    if isinstance(problems, str | Path):
        if values.get("data"):
            raise NumleverError("Two files of problems were given. Leave one out.")
        problems, values = None, values | {"data": problems}
    if hasattr(problems, "convert_ids_to_tokens"):
        raise NumleverError("The second argument is the problems. Pass a tokenizer as tokenizer=...")
    settings: Any = SETTINGS[command].of(values)
    skipped: list[str] = []
    given: list[Any] | None
    given = None if problems is None else list(problems) if isinstance(problems, Iterable) else [problems]
    sizes = {name: getattr(settings.problems, name) for name in _SIZES if values.get(name) is not None}
    usual = task_of(given[0]) if given else "sums" if "operands" in sizes else ARITHMETIC
    task = find_task(usual if settings.problems.task is None else settings.problems.task, **sizes)
    if settings.problems.data is not None:
        if given is not None:
            raise NumleverError("Both problems and a data file were given. Leave one out.")
        given, skipped = read_problems(settings.problems.data, sizes.get("op"), settings.problems.encoding)
    elif settings.problems.encoding:
        raise NumleverError("--encoding describes a file of problems. Add --data FILE, or leave it out.")
    source = replace(ProblemSource.of(task, given), op_is_given="op" in sizes)
    if hasattr(settings, "prompt"):
        settings = settings.changed(template=settings.prompt.template or task.template)
        source.check_template(settings.prompt, settings.problems.op)
    return Request(command, settings, source, skipped)


def with_saved_prompt(prompt: dict[str, Any], given: dict[str, Any]) -> InspectSettings:
    """A saved file's prompt, unless `given` says otherwise. No other setting is taken from a file."""
    AskSettings.of(given)
    own: dict[str, Any] = {each.name: prompt.get(each.name) for each in fields(Wording)}
    return InspectSettings.of(own | {name: value for name, value in given.items() if value is not None})
