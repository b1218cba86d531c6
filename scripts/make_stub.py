"""Writes `numlever/api/public.pyi`, from which editors learn the parameters of the public functions."""

import inspect
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numlever.api import public

PATH = Path(public.__file__).with_suffix(".pyi")
HEAD = """\
# Written by `make stub`. Do not edit.
# ruff: noqa
# fmt: off
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from numlever.api.arguments import Problems
from numlever.api.result import Result
from numlever.experiments.encoding.codes import Code
from numlever.experiments.repair.repair import Repair
from numlever.methods.circuits.circuit import Circuit
from numlever.methods.lever import Lever
from numlever.methods.probes import Probe
from numlever.tasks import Problem, Task
"""


def stub() -> str:
    """Returns the text of the stub."""
    return "\n".join([HEAD, *(_declaration(function) for function in public.FUNCTIONS.values())])


def _declaration(function: Callable[..., Any]) -> str:
    """Returns one function's signature and docstring, as a stub has them."""
    signature = inspect.signature(function)
    lines = [f"def {function.__name__}("]
    is_past_star = False
    for parameter in signature.parameters.values():
        if parameter.kind == parameter.KEYWORD_ONLY and not is_past_star:
            lines.append("    *,")
        is_past_star = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_POSITIONAL)
        star = "*" if parameter.kind == parameter.VAR_POSITIONAL else ""
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        lines.append(f"    {star}{parameter.name}: {parameter.annotation}{default},")
    lines.append(f") -> {signature.return_annotation}:")
    lines.append(textwrap.indent(f'r"""{inspect.getdoc(function)}\n"""\n', "    "))
    return "\n".join(lines)


if __name__ == "__main__":
    PATH.write_text(stub(), encoding="utf-8")
