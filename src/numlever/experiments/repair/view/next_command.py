"""Suggests the command to try after a run: a look at one repaired problem, or a repair."""

import shlex

from numlever.experiments.repair.catalogue import REPAIRS
from numlever.experiments.repair.view.words import rung
from numlever.reporting.reported_run import ReportedRun
from numlever.runs import RunResults
from numlever.runs.tables import fixed_rows
from numlever.settings import DEFAULT_MODEL


def next_command(results: RunResults) -> str | None:
    """One problem that the run's best fitted repair fixed, to be looked at digit by digit; or else a repair.

    None for a model that the user loaded, which a command could not load again, and for any task but arithmetic.
    """
    if not (results.record["model"].get("by_name") and ReportedRun.of(results).is_arithmetic):
        return None
    model, settings = results.record["model"]["name"], results.record["settings"]
    loading = ["--revision", settings["revision"]] if settings.get("revision") else []
    loading += ["--dtype", settings["dtype"]] if settings.get("dtype", "auto") != "auto" else []
    loading += ["--trust-remote-code"] if settings.get("trust_remote_code") else []
    repaired = results.tables.get("repair_answers")
    if repaired is not None and not results.record["problems"].get("own_wording"):
        fixed = fixed_rows(repaired[repaired["method"].isin(list(REPAIRS))])
        if not fixed.empty:
            inside = fixed[[not rung(name).calculates_outside for name in fixed["method"]]]
            method = (fixed if inside.empty else inside)["method"].mode()[0]
            problem, file = fixed[fixed["method"] == method]["problem"].iloc[0], f"repairs/{method}.safetensors"
            return shlex.join(["numlever", "ask", problem, "--repair", str(results.folder / file), *loading])
    if "map" in results.tables:
        return shlex.join(["numlever", "repair", *([] if model == DEFAULT_MODEL else [model]), *loading, "--dry-run"])
    return None
