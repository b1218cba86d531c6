"""Gives the public functions a named, typed and documented parameter for each of their settings."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from numlever.settings import Setting, Settings

Function = TypeVar("Function", bound=Callable[..., Any])
_DOCSTRING_WIDTH = 112


class _SourceText(str):
    """An annotation as source code, which a signature prints without quotes. Nothing is imported to evaluate it."""

    def __repr__(self) -> str:
        return str(self)


def with_settings(settings_class: type[Settings], *, several_templates: bool = False) -> Callable[[Function], Function]:
    """Returns a decorator that spells out a function's `**settings` in its signature and its docstring.

    The function still gets only the settings that its caller gave, so that a study file or a saved edit can supply
    the others. Its annotations must be texts, and its docstring must have "Returns:" right after "Args:".
    """

    def spell_out(function: Function) -> Function:
        signature = inspect.signature(function)
        parameters = [
            parameter.replace(annotation=_SourceText(parameter.annotation))
            for parameter in signature.parameters.values()
            if parameter.kind != parameter.VAR_KEYWORD
        ]
        descriptions = []
        for name, declaration in settings_class.declared().items():
            accepts = "str | Iterable[str]" if several_templates and name == "template" else declaration.kind.accepts
            parameters.append(_parameter(name, accepts, declaration.default))
            descriptions.append(_description(name, declaration))
        result = _SourceText(signature.return_annotation)
        function.__signature__ = inspect.Signature(parameters, return_annotation=result)  # type: ignore[attr-defined]
        arguments, returns, rest = inspect.cleandoc(function.__doc__ or "").partition("\n\nReturns:")
        function.__doc__ = "\n".join([arguments, *descriptions]) + returns + rest
        return function

    return spell_out


def _parameter(name: str, accepts: str, default: Any) -> inspect.Parameter:
    annotation = f"{accepts} | None" if default is None and accepts != "Any" else accepts
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=_SourceText(annotation))


def _description(name: str, declaration: Setting) -> str:
    text = f"{name}: {declaration.help}{declaration.kind.limit}"
    return textwrap.fill(text, _DOCSTRING_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)
