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
    """Arguments go before a study file's keys."""
    filed = read_study_file(config, command) if config else {}
    models, revisions = filed.pop("models", [DEFAULT_MODEL]), filed.pop("revisions", None)
    out = out or filed.get("out")
    values = {name: value for name, value in filed.items() if name not in ("out", "seeds")}
    values |= {name: value for name, value in given.items() if value is not None or name not in values}
    models, revisions = models if model is None else [model], None if values.get("revision") else revisions
    repeats = seeds_of(seeds, given.get("seed")) or (filed.get("seeds", ()) if given.get("seed") is None else ())
    first, *others = templates_of(values.get("template"))
    request = settle(command, problems, values | {"template": first})  # before the seconds that importing torch takes
    request = _once_each(request)
    for template in others:
        request.source.task.resolve(template)
    loaded = list(product(models, revisions or [request.settings.loading.revision]))
    subjects = subjects_of(loaded, [request.settings.prompt.template, *others], repeats)

    from numlever.api.narrator import Narrator
    from numlever.api.running import Command
    from numlever.api.series import Series

    narrator = Narrator(on_finding, on_step)
    with nullcontext() if dry_run else _connection(request.settings.cluster.ray):
        if len(subjects) == 1 and not repeats:
            job = Command(request, subjects[0].revision)
            if dry_run:
                return job.estimate(models[0], tokenizer)
            return job.run(models[0], tokenizer, out, progress, narrator)
        series = Series(request, subjects, tokenizer if len(models) == 1 else None)
        if len(loaded) > 1:
            out = out or Path("runs") / f"{command}-{Path(str(config)).stem}"
        return series.estimate() if dry_run else series.run(out, progress, narrator)


def _once_each(request: Request) -> Request:
    """Without the repeats among the user's problems, and the donors that were listed for those."""
    given, settings = request.source.given, request.settings
    if given is None:
        return request
    donors = getattr(settings, "donor", None)
    donors = donors if isinstance(donors, Sequence) and not isinstance(donors, str) else ()
    listed = donors if len(donors) == len(given) else None
    experiment = experiment_named(request.command)
    rows, remarks = distinct_rows(
        given,
        has_own_splits=settings.problems.split_by == "problem",
        donors=listed if experiment.takes_donor_for_each_problem else None,
        is_reworded=experiment.rewords_problems,
    )
    return replace(
        request,
        settings=settings.changed(donor=[listed[row] for row in rows]) if listed else settings,
        source=replace(request.source, given=[given[row] for row in rows]),
        skipped=request.skipped + remarks,
    )


def _connection(address: str | None) -> AbstractContextManager[None]:
    if address is None:
        return nullcontext()
    from numlever.runs.connection import check_address, connected

    check_address(address)
    return connected(address)
