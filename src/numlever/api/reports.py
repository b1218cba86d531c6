"""Draws reports where the chart libraries are installed. Computing needs none of them."""

import shlex
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from numlever.errors import NumleverError
from numlever.experiments.registry import combined_view
from numlever.runs import RunResults


def why_undrawn(*folders: Path) -> list[str]:
    """Nothing, or a sentence that says how to get these runs' report."""
    try:
        import_module("numlever.reporting.page")
    except ImportError as error:
        command = shlex.join(["numlever", "report", *map(str, folders)])
        return [f"No report was drawn ({error}). Where numlever has its chart libraries, here or on a copy: {command}"]
    return []


def draw(runs: Sequence[RunResults], path: Path, figures: Path | None = None, *, compare: bool = False) -> None:
    for reason in why_undrawn(*(run.folder for run in runs)):
        raise NumleverError(reason)
    from numlever.reporting import page

    if compare:
        page.write_comparison(runs, combined_view(), path, figures)
    else:
        page.write_report(runs[0], combined_view(), path, figures)


def write_report(results: RunResults, path: Path) -> None:
    """Where none can be drawn, an earlier one must not pass for it."""
    path.unlink(missing_ok=True)
    if not why_undrawn(results.folder):
        draw([results], path)
