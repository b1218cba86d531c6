"""Draws reports where the chart libraries are installed. Computing needs none of them."""

import shlex
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from numlever.errors import NumleverError
from numlever.experiments.registry import combined_view
from numlever.runs import RunResults


def why_undrawn(*folders: Path) -> list[str]:
    """Returns a sentence on how to get these runs' report if the chart libraries are missing, and else no sentence."""
    try:
        import_module("numlever.reporting.page")
    except ImportError as error:
        command = shlex.join(["numlever", "report", *map(str, folders)])
        return [f"No report was drawn ({error}). Where numlever has its chart libraries, here or on a copy: {command}"]
    return []


def draw(runs: Sequence[RunResults], path: Path, figures: Path | None = None, *, compare: bool = False) -> None:
    """Writes the first run's report, or with `compare` one of all the runs. `figures` is a folder for a paper."""
    if reasons := why_undrawn(*(run.folder for run in runs)):
        raise NumleverError(reasons[0])
    from numlever.reporting import page

    if compare:
        page.write_comparison(runs, combined_view(), path, figures)
    else:
        page.write_report(runs[0], combined_view(), path, figures)


def write_report(results: RunResults, path: Path) -> None:
    """Writes a run's report if it can. An earlier one is removed either way, so that it cannot pass for this one."""
    path.unlink(missing_ok=True)
    if not why_undrawn(results.folder):
        draw([results], path)
