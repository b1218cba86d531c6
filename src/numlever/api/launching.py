"""Starts a command that makes a run: one, or one for each model, revision, template and seed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numlever.api.arguments import Problems, Request, settle
from numlever.api.study_file import read_study_file, seeds_of
from numlever.api.subjects import subjects_of, templates_of
from numlever.experiments.registry import experiment_named
from numlever.framework.distinct import distinct_rows
from numlever.settings import DEFAULT_MODEL

if TYPE_CHECKING:
    from numlever.api.result import Result


def launch(
    command: str,
    model: Any,
    problems: Problems,
    *,
    config: str | Path | None = None,
    tokenizer: Any = None,
    out: str | Path | None = None,
    seeds: str | int | Iterable[int] | None = None,
    dry_run: bool = False,
    progress: bool = True,
    on_finding: Callable[[str], None] | None = None,
    on_step: Callable[[str], None] | None = None,
    **given: Any,
) -> Result:
    """Runs an experiment. The arguments are those of its public function, and take precedence over a study file."""
    study = read_study_file(config, command) if config else {}
    models = study.pop("models", [DEFAULT_MODEL])
    revisions = study.pop("revisions", None)
    study_out = study.pop("out", None)
    study_seeds = study.pop("seeds", ())
    values = study | {name: value for name, value in given.items() if value is not None or name not in study}
    out = out or study_out
    if model is not None:
        models = [model]
    if values.get("revision"):
        revisions = None
    repeated_seeds = seeds_of(seeds, given.get("seed"))
    if not repeated_seeds and given.get("seed") is None:
        repeated_seeds = study_seeds

    # Mistakes are refused here, before the seconds that importing torch takes.
    first_template, *other_templates = templates_of(values.get("template"))
    request = _without_repeats(settle(command, problems, values | {"template": first_template}))
    for template in other_templates:
        request.source.task.resolve(template)
    checkpoints = list(product(models, revisions or [request.settings.loading.revision]))
    subjects = subjects_of(checkpoints, [request.settings.prompt.template, *other_templates], repeated_seeds)

    from numlever.api.narrator import Narrator
    from numlever.api.running import Command
    from numlever.api.series import Series

    narrator = Narrator(on_finding, on_step)
    with nullcontext() if dry_run else _connection(request.settings.cluster.ray):
        if len(subjects) == 1 and not repeated_seeds:
            single_run = Command(request, subjects[0].revision)
            if dry_run:
                return single_run.estimate(models[0], tokenizer)
            return single_run.run(models[0], tokenizer, out, progress, narrator)
        series = Series(request, subjects, tokenizer if len(models) == 1 else None)
        if len(checkpoints) > 1:
            out = out or Path("runs") / f"{command}-{Path(str(config)).stem}"
        return series.estimate() if dry_run else series.run(out, progress, narrator)


def _without_repeats(request: Request) -> Request:
    """Returns the request without the repeats among the user's problems, or the donors that were listed for those."""
    given = request.source.given
    if given is None:
        return request
    settings = request.settings
    donors = _listed_donors(settings, len(given))
    experiment = experiment_named(request.command)
    rows, remarks = distinct_rows(
        given,
        has_own_splits=settings.problems.split_by == "problem",
        donors=donors if experiment.takes_donor_for_each_problem else None,
        is_reworded=experiment.rewords_problems,
    )
    if donors:
        settings = settings.changed(donor=[donors[row] for row in rows])
    source = replace(request.source, given=[given[row] for row in rows])
    return replace(request, settings=settings, source=source, skipped=request.skipped + remarks)


def _listed_donors(settings: Any, n_problems: int) -> Sequence[Any] | None:
    """Returns the setting `donor` if it lists one donor for each problem, and None if it is a name or a function."""
    donors = getattr(settings, "donor", None)
    if isinstance(donors, Sequence) and not isinstance(donors, str) and len(donors) == n_problems:
        return donors
    return None


def _connection(address: str | None) -> AbstractContextManager[None]:
    """Returns a context that is connected to Ray, or one that does nothing if `--ray` is not given."""
    if address is None:
        return nullcontext()
    from numlever.runs.connection import check_address, connected

    check_address(address)
    return connected(address)
