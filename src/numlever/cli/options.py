"""Flags made from `Settings`, so that a setting is declared once."""

from collections.abc import Callable
from dataclasses import fields
from inspect import Parameter, signature
from typing import Annotated, Any

import typer

from numlever.settings import Settings, settings_of

_PANELS = {"problems": "Problems", "prompt": "Prompt", "model": "Model"}


def with_settings(command: str, function: Callable[..., None], omit: tuple[str, ...] = ()) -> Callable[..., None]:
    """Gives `function`, which ends in `**settings`, a flag for each setting of `command`."""
    parameters = [each for each in signature(function).parameters.values() if each.kind != each.VAR_KEYWORD]
    for each in fields(Settings):
        if each.name in settings_of(command) and each.name not in omit:
            option = typer.Option(
                "--" + each.name.replace("_", "-"),
                help=each.metadata["help"],
                rich_help_panel=_PANELS.get(each.metadata["group"], "Experiment"),
            )
            kind: Any = each.metadata["type"] if each.default is not None else each.metadata["type"] | None
            parameters.append(
                Parameter(
                    each.name,
                    Parameter.KEYWORD_ONLY,
                    default=each.default,
                    annotation=Annotated[kind, option],
                )
            )
    function.__signature__ = signature(function).replace(parameters=parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {each.name: each.annotation for each in parameters}
    return function
