"""A study in a few plain lines: what can be read, what is a lever, what the repair gained, and what to try next."""

import shlex
from collections.abc import Iterator

from numlever.reporting.words import VARIABLES, Headline, copies_donor, rough
from numlever.runs import Results
from numlever.runs.tables import fixed_rows
from numlever.settings import DEFAULT_MODEL, METHODS

_CHANCE_MARGIN = 0.05  # how far the whole interval must lie above chance and shuffled labels


def in_short(results: Results) -> list[str]:
    """Empty for a run with neither a map nor a repair, whose findings are short already."""
    figures = {name: figure for name, figure in results.summary.items() if figure["value"] is not None}
    return [*_readable(figures), *_levers(figures), *_repaired(figures)]


def _readable(figures: dict[str, Headline]) -> Iterator[str]:
    mapped = {name: figures[key] for name in VARIABLES if (key := f"map.{name}.readable") in figures}
    if not mapped:
        return
    exact = figures.get("probe.a.exact")
    found = [f"operand a, exactly ({_brief(exact)})"] if exact and exact["low"] > 0.5 else []
    doubtful = []
    for name, figure in mapped.items():
        baseline = max(figures.get(f"map.{name}.{arm}", {"value": 0})["value"] for arm in ("chance", "shuffled"))
        if (figure["low"] or 0) > baseline + _CHANCE_MARGIN:
            found.append(f"{VARIABLES[name]} ({_brief(figure, {'magnitude': 'R²', 'correct': 'AUC'}.get(name))})")
        else:
            doubtful.append(VARIABLES[name])
    yield f"Can be read: {'; '.join(found) or 'nothing'}." + _rest("Not clearly above chance", doubtful)


def _levers(figures: dict[str, Headline]) -> Iterator[str]:
    judged = {name: figures[key] for name in VARIABLES if (key := f"map.{name}.over_random") in figures}
    found, doubtful = [], []
    for name, gain in judged.items():
        own, random = (figures[f"map.{name}.{arm}"] for arm in ("steerable", "random"))
        if gain["setting"]["lever"]:
            effect = {"magnitude": "larger minus smaller ", "correct": "fixes "}.get(name, "") + _brief(own)
            kept = f", keeping {rough(stay['value'])}" if (stay := figures.get(f"map.{name}.kept")) else ""
            control = f"against {rough(random['value'])} at random"
            found.append(f"{VARIABLES[name]} ({effect}{kept}, {control}{_caveat(figures, name)})")
        else:
            doubtful.append(VARIABLES[name])
    if judged:
        yield f"Levers: {'; '.join(found) or 'none found'}." + _rest("Not shown to be one", doubtful)


def _caveat(figures: dict[str, Headline], name: str) -> str:
    if figures.get(f"map.{name}.restated", {"value": 0})["value"] > 0.5:
        return ", mostly by making the model restate the problem"
    return ", but it fails the donor control" if copies_donor(figures, name) else ""


def _repaired(figures: dict[str, Headline]) -> Iterator[str]:
    for method in (method for method in METHODS if f"repair.{method}.accuracy" in figures):
        plain, own, shown = (figures[f"repair.{name}.accuracy"]["value"] for name in ("plain", method, "fewshot"))
        name = "calculator, which does its arithmetic outside the model," if method == "calculator" else method
        gain = figures[f"repair.{method}.gain"]
        yield (
            f"Repair: {name} takes accuracy from {rough(plain)} to {rough(own)} "
            f"(a change of {100 * gain['low']:+z.0f} to {100 * gain['high']:+z.0f} points); "
            f"four more worked examples give {rough(shown)}."
        )


def next_command(results: Results) -> str | None:
    """One problem that the run's best fitted repair fixed, to be looked at digit by digit.

    None for a model that the user loaded, which a command could not load again.
    """
    if not results.record["model"].get("by_name"):
        return None
    model, settings = results.record["model"]["name"], results.record["settings"]
    loading = ["--revision", settings["revision"]] if settings["revision"] else []
    loading += ["--trust-remote-code"] if settings["trust_remote_code"] else []
    answers = results.tables.get("repair_answers")
    if answers is not None and not results.record["problems"]["own_wording"]:
        fixed = fixed_rows(answers[answers["method"].isin(METHODS)])
        if not fixed.empty:
            inside = fixed[fixed["method"] != "calculator"]
            method = (fixed if inside.empty else inside)["method"].mode()[0]
            problem, file = fixed[fixed["method"] == method]["problem"].iloc[0], f"repairs/{method}.safetensors"
            return shlex.join(["numlever", "ask", problem, "--repair", str(results.folder / file), *loading])
    if "map" in results.tables:
        return shlex.join(["numlever", "repair", *([] if model == DEFAULT_MODEL else [model]), *loading, "--dry-run"])
    return None


def _brief(figure: Headline, metric: str | None = None) -> str:
    value = f"{metric} {figure['value']:.2f}" if metric else rough(figure["value"])
    return f"{value} at layer {figure['setting']['layer']}"


def _rest(lead: str, names: list[str]) -> str:
    return f" {lead}: {'; '.join(names)}." if names else ""
