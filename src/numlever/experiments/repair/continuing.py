"""Going on from a saved repair, and keeping track of what its fits have seen."""

from dataclasses import asdict
from typing import Any

from numlever.errors import NumleverError
from numlever.experiments.repair.repair import Repair, method_named
from numlever.experiments.repair.settings import RepairSettings
from numlever.experiments.repair.training_data import TrainingData
from numlever.runs import digest
from numlever.tasks import ARITHMETIC, OPERATIONS, Problem
from numlever.tasks.prompts.templates import fill, other_template, other_wordings


def check_start(settings: RepairSettings, start: Repair) -> None:
    """Refuses settings that the saved repair does not fit, or that would make a score unfair."""
    file, rank = settings.start_from, start.arrays["down"].shape[-1] if "down" in start.arrays else None
    if not method_named(start.method).goes_on:
        raise NumleverError(f"{file} is a {start.method}, whose fit cannot go on. Leave --start-from out.")
    if settings.method not in (None, (start.method,)):
        raise NumleverError(f"{file} is a {start.method} repair, and only that can go on from it. Leave --method out.")
    if settings.rank not in (None, rank):
        raise NumleverError(f"{file} does not have rank {settings.rank}. Leave --rank out.")
    if settings.layers and not set(start.layers) <= set(settings.layers):
        raise NumleverError(f"{file} edits layers {', '.join(map(str, start.layers))}. Add them to --layers.")
    if settings.problems.split_by not in ("problem", start.settings.get("split_by")):
        raise NumleverError(
            f"{file} does not record a fit with --split-by {settings.problems.split_by}, "
            "so it may have seen the test values. "
            "Leave --split-by out."
        )
    if settings.wordings == "many" and has_seen(start, settings.prompt.template or ARITHMETIC.template):
        raise NumleverError(
            f"--wordings many tests on an unseen wording, but {file} was fitted on {settings.prompt.template!r}. "
            "Give another --template."
        )


def this_fit(material: TrainingData) -> dict[str, Any]:
    """What a saved repair records of the problems that it was fitted on. Given ones are known only by a hash."""
    train = material.train
    return {
        "wordings": material.wordings,
        "split_by": material.split_by,
        "ops": sorted({problem.op for problem in train}),
        "digits": sorted({problem.digits for problem in train}),
        "problems": "generated"
        if material.generated or material.like
        else digest([asdict(problem) for problem in train]),
    }


def fits_of(repair: Repair) -> list[dict[str, Any]]:
    """The record of each fit that went into it, oldest first. A file may lack all but the wording."""
    own = {name: value for name, value in repair.settings.items() if name not in ("earlier", "steps", "gate_layer")}
    return [*repair.settings.get("earlier", ()), own | {"template": repair.prompt["template"]}]


def has_seen(repair: Repair, template: str) -> bool:
    for fit in fits_of(repair):
        for op in OPERATIONS:
            seen = other_wordings(op, fit["template"]) if fit["wordings"] == "many" else [fit["template"]]
            if fill(template, Problem(1, 2, op))[0] in (fill(each, Problem(1, 2, op))[0] for each in seen):
                return True
    return False


def earlier_notes(material: TrainingData, start: Repair) -> list[str]:
    """Says which scores the earlier fits keep from being tests on something new."""
    fits, text = fits_of(start), f"{start.method} goes on from a saved fit of {start.settings['steps']:,} steps."
    if all("ops" in fit for fit in fits):
        ops, digits = (", ".join(map(str, sorted({x for fit in fits for x in fit[k]}))) for k in ("ops", "digits"))
        text += f" That saw {ops} at {digits} digits, so scores on those are no test of transfer."
    dropped = {op for fit in fits for op in fit.get("ops", ())} - set(this_fit(material)["ops"])
    if dropped and start.gate:
        text += f" The new gate is fitted to stay off for {', '.join(sorted(dropped))}."
    if has_seen(start, other := other_template(material.template)):
        text += f" It saw the {other} template, so the score there is not one on an unseen wording."
    if {fit.get("problems") for fit in fits} == {this_fit(material)["problems"]}:
        return [text]
    return [
        text,
        "The saved fit is not known to have had this run's split of the problems, so it may have been fitted on "
        "some that are tested here.",
    ]
