"""Flags made from each command's settings class, so that a setting is declared once."""

import re
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Annotated, Any

import typer

from numlever.api.command_settings import SETTINGS
from numlever.experiments.registry import EXPERIMENTS
from numlever.settings import flag_of

_WITH_LINE_BREAKS = ("template", "prefill", "stop")  # These take `\n`, as a shell makes a line break hard to type.
_LATEX_WITH_N = re.compile(r"(?<!\\)\\n(?:eq|leq|geq|mid|otin|abla|ewline)\b")


def _unescaped(text: str) -> str:
    r"""Turns `\n` into a line break, and `\\n` into a backslash and an n. Any other backslash stays."""
    if command := _LATEX_WITH_N.search(text):
        raise typer.BadParameter(
            f"{command[0]} would be read as a line break and {command[0][2:]!r}. Write \\{command[0]} for LaTeX's "
            "command, or type the line break itself."
        )
    return re.sub(r"\\(\\?)n", lambda escape: "\\n" if escape[1] else "\n", text)


def _with_line_breaks(value: Any) -> Any:
    """Reads the escapes in a flag's text, or in each text of a flag that is repeated."""
    if isinstance(value, list | tuple):
        return [_unescaped(text) for text in value]
    return None if value is None else _unescaped(value)


def with_flags(command: str, function: Callable[..., None]) -> Callable[..., None]:
    """Gives `function`, which ends in `**settings`, a flag for each setting of `command`."""
    declared = signature(function).parameters.values()
    parameters = [parameter for parameter in declared if parameter.kind != parameter.VAR_KEYWORD]
    for name, declaration in SETTINGS[command].flags().items():
        kind = declaration.kind
        help_text = declaration.help + kind.limit
        if name == "template" and command in EXPERIMENTS:
            help_text += " Repeat the flag to compare several."
        option = typer.Option(
            flag_of(name),
            help=help_text,
            callback=_with_line_breaks if name in _WITH_LINE_BREAKS else None,
            rich_help_panel=declaration.panel,
            show_default=False if declaration.default in (None, False) else str(declaration.default),
        )
        # A flag that is not given is None, so that a study file or a saved edit can fill it in.
        typed_as = list[str] if name == "template" else kind.typed_as
        annotation: Any = Annotated[typed_as | None, option]
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    function.__signature__ = signature(function).replace(parameters=parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function
