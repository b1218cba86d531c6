"""One function for each command. Settings are keyword arguments, named like the flags.

`model` is a hub name, a folder, or a transformers model that is already loaded, with `tokenizer` beside it.
`problems` is a list of `Problem` or a file; without it they are generated.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numlever.errors import NumleverError
from numlever.problem_sets import choose_problems
from numlever.problems import Problem
from numlever.settings import DEFAULT_MODEL, Settings

if TYPE_CHECKING:
    import pandas as pd

    from numlever.commands.result import Result
    from numlever.probes import Probe

Problems = Sequence[Problem] | str | Path | None


def data(file: str | Path | None = None, **settings: Any) -> list[Problem]:
    """The problems in a file, or generated ones (`op`, `digits`, `n`, `seed`, `split_by`)."""
    return choose_problems(*_settle("data", file, settings))


def study(model: Any = DEFAULT_MODEL, problems: Problems = None, **options: Any) -> "Result":
    """Evaluation, probes and steering, as one report. With `size="full"`, all of both sources.

    Like `eval`, `probe`, `patch` and `steer`, it takes these beside its settings: `tokenizer`; `out`, the
    run folder; `dry_run`, to get an estimate instead; `progress=False`, for no bars; and `on_finding`, which
    is called with each sentence as soon as it is known.
    """
    return _run("study", model, problems, **options)


def eval(model: Any = DEFAULT_MODEL, problems: Problems = None, **options: Any) -> "Result":
    """How well the model calculates, and which digits go wrong."""
    return _run("eval", model, problems, **options)


def probe(
    model: Any = DEFAULT_MODEL,
    problems: Problems = None,
    *,
    target: str | Sequence[str] | Callable[[Problem], Any] | None = None,
    kind: str | None = None,
    name: str | None = None,
    **options: Any,
) -> "Result":
    """What can be read from the hidden states, at every layer.

    `target` names some of a, b, output and correct, or is any function of a problem. A function's `kind` is
    "number" (the default), "magnitude" (read in log2) or "class", and `name` labels its figures.
    """
    if callable(target):
        own = getattr(target, "__name__", "")
        label = name or (own if own.isidentifier() else "target")
        return _run("probe", model, problems, function=(label, target, kind or "number"), **options)
    if kind or name:
        raise NumleverError("kind and name describe a target that is a function. Pass one, or leave them out.")
    return _run("probe", model, problems, target=target, **options)


def patch(model: Any = DEFAULT_MODEL, problems: Problems = None, **options: Any) -> "Result":
    """Which states the answer depends on: each layer and position in turn is taken from a donor prompt."""
    return _run("patch", model, problems, **options)


def steer(model: Any = DEFAULT_MODEL, problems: Problems = None, **options: Any) -> "Result":
    """What adding each `direction` does to the answers, beside random directions."""
    return _run("steer", model, problems, **options)


def inspect(
    model: Any = DEFAULT_MODEL,
    problems: Problems = None,
    *,
    tokenizer: Any = None,
    dry_run: bool = False,
    **settings: Any,
) -> "Result":
    """The first problem's tokens and named positions, and the model's self-checks.

    A dry run fetches no weights, and so leaves out the checks.
    """
    from numlever.commands.looking import look_at

    chosen, given = _settle("inspect", problems, settings)
    return look_at(model, tokenizer, chosen, choose_problems(chosen, given)[0], dry_run)


def read(
    model: Any, probe: "Probe | str | Path", problems: Problems, *, tokenizer: Any = None, **settings: Any
) -> "pd.DataFrame":
    """What a saved probe reads from new problems, in its own template unless another is given."""
    from numlever.commands.looking import read_with
    from numlever.probes import Probe

    loaded = probe if isinstance(probe, Probe) else Probe.load(probe)
    Settings.of("read", settings)
    chosen = Settings(**loaded.prompt | settings)
    return read_with(model, tokenizer, chosen, loaded, choose_problems(*_settle("data", problems, {})))


def report(*runs: str | Path, out: str | Path | None = None) -> Path:
    """Draws a finished run's report again, or one that compares several runs. Returns its path."""
    from numlever.reporting.page import write_comparison, write_report
    from numlever.runs import Results

    if not runs:
        raise NumleverError("No run was given. Name the folder of at least one.")
    loaded = [Results.load(Path(run)) for run in runs]
    name = "report.html" if len(loaded) == 1 else "comparison.html"
    path = Path(out) if out else (loaded[0].folder if len(loaded) == 1 else loaded[0].folder.parent) / name
    if path.suffix.lower() not in (".html", ".htm"):
        path = path / name
    if len(loaded) == 1:
        write_report(loaded[0], path)
    else:
        write_comparison(loaded, path)
    return path


def _settle(command: str, problems: Problems, values: dict[str, Any]) -> tuple[Settings, list[Problem] | None]:
    if isinstance(problems, str | Path):
        if values.get("data"):
            raise NumleverError("Two files of problems were given. Leave one out.")
        return Settings.of(command, values | {"data": problems}), None
    if isinstance(problems, Problem):
        problems = [problems]
    if problems is not None and hasattr(problems, "convert_ids_to_tokens"):
        raise NumleverError("The second argument is the problems. Pass a tokenizer as tokenizer=...")
    return Settings.of(command, values), None if problems is None else list(problems)


def _run(
    command: str,
    model: Any,
    problems: Problems,
    *,
    tokenizer: Any = None,
    out: str | Path | None = None,
    dry_run: bool = False,
    progress: bool = True,
    on_finding: Callable[[str], None] | None = None,
    function: tuple[str, Callable[[Problem], Any], str] | None = None,
    **values: Any,
) -> "Result":
    # A function of the problem needs no answers, just as the operands need none.
    settings, given = _settle(command, problems, values | ({"target": "a"} if function else {}))
    from numlever.prompts.templates import resolve

    resolve(settings.template)  # before the seconds that importing torch takes
    from numlever.commands.running import Job

    job = Job(command, settings, given, function)
    if dry_run:
        return job.estimate(model, tokenizer)
    return job.run(model, tokenizer, out, progress, on_finding or (lambda finding: None))
