"""Going on from a saved repair, without scoring on anything that its fit has seen."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from numlever.errors import NumleverError
from numlever.levers import Repair
from numlever.problems import OPERATIONS, Problem
from numlever.prompts.templates import fill, other_template, other_wordings
from numlever.settings import Settings


def starting_repair(settings: Settings) -> Repair | None:
    return None if settings.start_from is None else Repair.load(Path(settings.start_from).expanduser())


def fitting_settings(settings: Settings, start: Repair) -> Settings:
    """With the saved repair's method. Refuses settings that it does not fit, or that would make a score unfair."""
    file, rank = settings.start_from, start.arrays["down"].shape[-1] if "down" in start.arrays else None
    if start.method == "calculator":
        raise NumleverError(f"{file} is a calculator, which is not fitted in steps. Leave --start-from out.")
    if settings.method not in (None, (start.method,)):
        raise NumleverError(f"{file} is a {start.method} repair, and only that can go on from it. Leave --method out.")
    if settings.rank not in (None, rank):
        raise NumleverError(f"{file} does not have rank {settings.rank}. Leave --rank out.")
    if settings.layers and not set(start.layers) <= set(settings.layers):
        raise NumleverError(f"{file} edits layers {', '.join(map(str, start.layers))}. Add them to --layers.")
    if settings.split_by not in ("problem", start.settings.get("split_by")):
        raise NumleverError(
            f"{file} was not fitted with --split-by {settings.split_by}, so it may have seen the test values. "
            "Leave --split-by out."
        )
    if settings.wordings == "many" and has_seen(start, settings.template):
        raise NumleverError(
            f"--wordings many tests on an unseen wording, but {file} was fitted on {settings.template!r}. "
            "Give another --template."
        )
    return replace(settings, method=(start.method,))


def fits_of(repair: Repair) -> list[dict[str, Any]]:
    """How each fit that went into it was worded, oldest first."""
    own = {"template": repair.prompt["template"], "wordings": repair.settings["wordings"]}
    return [*repair.settings.get("earlier", ()), own]


def has_seen(repair: Repair, template: str) -> bool:
    for fit in fits_of(repair):
        for op in OPERATIONS:
            seen = other_wordings(op, fit["template"]) if fit["wordings"] == "many" else [fit["template"]]
            if fill(template, Problem(1, 2, op))[0] in (fill(each, Problem(1, 2, op))[0] for each in seen):
                return True
    return False


def remark_on(start: Repair, settings: Settings) -> str:
    text = f"{start.method} goes on from a saved fit of {start.settings['steps']:,} steps."
    if has_seen(start, other := other_template(settings.template)):
        text += f" That fit saw the {other} template, so the score there is not one on an unseen wording."
    return text
