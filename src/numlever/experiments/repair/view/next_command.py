"""Suggests the command to try after a run: a look at one repaired problem, or a repair."""

import shlex
from typing import Any

from numlever.experiments.repair.catalogue import REPAIRS
from numlever.experiments.repair.view.words import rung
from numlever.reporting.reported_run import ReportedRun
from numlever.runs import RunResults
from numlever.runs.tables import fixed_rows
from numlever.settings import DEFAULT_MODEL


def next_command(results: RunResults) -> str | None:
    """Returns a command that shows one repaired problem digit by digit, or after a map one that plans a repair.

    There is none for a model that the user loaded, which a command could not load again, or for a task that is not
    arithmetic.
    """
    if not (results.record["model"].get("by_name") and ReportedRun.of(results).is_arithmetic):
        return None
    loading_flags = _loading_flags(results.record["settings"])
    if example := _fixed_example(results):
        method, problem = example
        file = results.folder / "repairs" / f"{method}.safetensors"
        return shlex.join(["numlever", "ask", problem, "--repair", str(file), *loading_flags])
    if "map" in results.tables:
        model = results.record["model"]["name"]
        model_argument = [] if model == DEFAULT_MODEL else [model]
        return shlex.join(["numlever", "repair", *model_argument, *loading_flags, "--dry-run"])
    return None


def _loading_flags(settings: dict[str, Any]) -> list[str]:
    """Returns the flags that load the model as the run did."""
    flags = []
    if settings.get("revision"):
        flags += ["--revision", settings["revision"]]
    if settings.get("dtype", "auto") != "auto":
        flags += ["--dtype", settings["dtype"]]
    if settings.get("trust_remote_code"):
        flags.append("--trust-remote-code")
    return flags


def _fixed_example(results: RunResults) -> tuple[str, str] | None:
    """Returns the method that fixed most problems, and one of them. One that works inside the model is preferred."""
    answers = results.tables.get("repair_answers")
    if answers is None or results.record["problems"].get("own_wording"):
        return None
    fixed = fixed_rows(answers[answers["method"].isin(list(REPAIRS))])
    if fixed.empty:
        return None
    fixed_inside = fixed[[not rung(name).calculates_outside for name in fixed["method"]]]
    candidates = fixed if fixed_inside.empty else fixed_inside
    method = candidates["method"].mode()[0]
    return method, fixed[fixed["method"] == method]["problem"].iloc[0]
