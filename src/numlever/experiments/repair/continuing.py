"""Supports `--start-from`: checks that a saved repair can be fitted further, and tracks what its fits have seen."""

from dataclasses import asdict
from typing import Any

from numlever.errors import NumleverError
from numlever.experiments.repair.repair import Repair, method_named
from numlever.experiments.repair.settings import RepairSettings
from numlever.experiments.repair.training_data import TrainingData
from numlever.runs import digest
from numlever.tasks import ARITHMETIC, OPERATIONS
from numlever.tasks.prompts.templates import other_template, other_wordings, reads_alike


def check_start(settings: RepairSettings, start: Repair) -> None:
    """Refuses settings that do not suit the saved repair, or that would make a score unfair."""
    file = settings.start_from
    if not method_named(start.method).can_continue:
        raise NumleverError(f"{file} is a {start.method} repair, whose fit cannot go on. Leave --start-from out.")
    if settings.method not in (None, (start.method,)):
        raise NumleverError(f"{file} is a {start.method} repair, and only that can go on from it. Leave --method out.")
    saved_rank = start.arrays["down"].shape[-1] if "down" in start.arrays else None
    if settings.rank not in (None, saved_rank):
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


def record_of_fit(training: TrainingData) -> dict[str, Any]:
    """Returns what a saved repair records about its training problems. A user's problems are recorded as a hash."""
    problems = training.train
    are_generated = training.generated or training.like
    return {
        "wordings": training.wordings,
        "split_by": training.split_by,
        "ops": sorted({problem.op for problem in problems}),
        "digits": sorted({problem.digits for problem in problems}),
        "problems": "generated" if are_generated else digest([asdict(problem) for problem in problems]),
    }


def fits_of(repair: Repair) -> list[dict[str, Any]]:
    """Returns the record of each fit that went into a repair, oldest first. A record may hold only the wording."""
    latest = {name: value for name, value in repair.settings.items() if name not in ("earlier", "steps", "gate_layer")}
    latest["template"] = repair.prompt["template"]
    return [*repair.settings.get("earlier", ()), latest]


def has_seen(repair: Repair, template: str) -> bool:
    """Returns whether any of a repair's fits had prompts in this template."""
    for fit in fits_of(repair):
        for op in OPERATIONS:
            fitted_templates = other_wordings(op, fit["template"]) if fit["wordings"] == "many" else [fit["template"]]
            if any(reads_alike(template, fitted, op) for fitted in fitted_templates):
                return True
    return False


def earlier_notes(training: TrainingData, start: Repair) -> list[str]:
    """Returns notes on which of this run's scores are no test on new data, because of the earlier fits."""
    earlier_fits = fits_of(start)
    this_fit = record_of_fit(training)
    text = f"{start.method} goes on from a saved fit of {start.settings['steps']:,} steps."
    earlier_ops = {op for fit in earlier_fits for op in fit.get("ops", ())}
    if all("ops" in fit for fit in earlier_fits):
        earlier_lengths = {length for fit in earlier_fits for length in fit["digits"]}
        ops = ", ".join(sorted(earlier_ops))
        lengths = ", ".join(map(str, sorted(earlier_lengths)))
        text += f" That saw {ops} at {lengths} digits, so scores on those are no test of transfer."
    dropped_ops = earlier_ops - set(this_fit["ops"])
    if dropped_ops and start.gate:
        text += f" The new gate is fitted to stay off for {', '.join(sorted(dropped_ops))}."
    second_template = other_template(training.template)
    if has_seen(start, second_template):
        text += f" It saw the {second_template} template, so the score there is not one on an unseen wording."
    notes = [text]
    if {fit.get("problems") for fit in earlier_fits} != {this_fit["problems"]}:
        notes.append(
            "The saved fit is not known to have had this run's split of the problems, so it may have been fitted on "
            "some that are tested here."
        )
    return notes
