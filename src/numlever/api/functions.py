"""One function for each command. Settings are keyword arguments, named like the flags.

`model` is a hub name, a folder, a `Model`, or a transformers model that is already loaded, with `tokenizer` beside it.
`task` is a `Task`, by default arithmetic. `problems` is a list of its problems or a file; without it they are drawn.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numlever.api.arguments import Problems, settle, with_saved_prompt
from numlever.api.launching import launch
from numlever.errors import NumleverError, unknown
from numlever.settings.groups import DEFAULT_MODEL
from numlever.tasks import Problem, problem_in, task_of

if TYPE_CHECKING:
    import pandas as pd

    from numlever.api.result import Result
    from numlever.experiments.encoding.codes import Code
    from numlever.experiments.repair.repair import Repair
    from numlever.methods.lever import Lever
    from numlever.methods.probes import Probe

    Run = str | Path | Result


def data(file: str | Path | None = None, **settings: Any) -> list[Any]:
    """The problems in a file, or drawn ones (`task`, `op`, `digits`, `n`, `seed`, `split_by`).

    Each kind of row that a file cannot give is reported in a warning.
    """
    return _chosen("data", file, settings)[1]


def study(model: Any = None, problems: Problems = None, **options: Any) -> "Result":
    """The experiments below, as one report. With `size="full"`, at the sizes of both sources.

    Like every function that makes a run, it takes these beside its settings: `config`, a study file; `tokenizer`;
    `out`, the run folder; `dry_run`, to get an estimate instead; `progress=False`, for no bars; and `on_step`
    and `on_finding`, which are called with each step's table, and with each long sentence, as soon as it is known.
    """
    return launch("study", model, problems, **options)


def tour(model: Any = None, problems: Problems = None, **options: Any) -> "Result":
    """One short story: the model's errors, what it reads, the carry as a lever, its heads, and their repair."""
    return launch("tour", model, problems, **options)


def eval(model: Any = None, problems: Problems = None, **options: Any) -> "Result":
    """How well the model calculates, and which digits go wrong."""
    return launch("eval", model, problems, **options)


def probe(
    model: Any = None,
    problems: Problems = None,
    *,
    target: str | Sequence[str] | Callable[[Any], Any] | None = None,
    kind: str | None = None,
    name: str | None = None,
    **options: Any,
) -> "Result":
    """What can be read from the hidden states, at every layer.

    `target` names some of the task's inputs and variables, output and correct, or is any function of a problem. A
    function's `kind` is "number" (the default), "magnitude" (read in log2) or "class", and `name` labels its figures.
    """
    if callable(target):
        own = getattr(target, "__name__", "")
        label = name or (own if own.isidentifier() else "target")
        return launch("probe", model, problems, function=(label, target, kind or "number"), **options)
    if kind or name:
        raise NumleverError("kind and name describe a target that is a function. Pass one, or leave them out.")
    return launch("probe", model, problems, target=target, **options)


def patch(model: Any = None, problems: Problems = None, **options: Any) -> "Result":
    """Which states the answer depends on: each layer and position in turn is taken from a donor prompt.

    `donor` names a variable or an input in which donors differ, or is a function that gives the changed inputs, or a
    list with a donor for each problem.
    """
    return launch("patch", model, problems, **options)


def steer(model: Any = None, problems: Problems = None, **options: Any) -> "Result":
    """What adding each `direction` does to the answers, beside random directions.

    A direction is a name, a vector, a dict of vectors by layer, a `Probe`, a `Lever`, or the file of one.
    """
    return launch("steer", model, problems, **options)


def map(model: Any = None, problems: Problems = None, **options: Any) -> "Result":
    """Readable beside steerable, for each variable and layer; and why answers go wrong."""
    return launch("map", model, problems, **options)


def circuit(model: Any = None, problems: Problems = None, **options: Any) -> "Result":
    """Which heads, MLPs and neurons carry each `variable` of the task, what they look at, and whether they suffice."""
    return launch("circuit", model, problems, **options)


def encoding(model: Any = None, problems: Problems = None, **options: Any) -> "Result":
    """Which code explains the activations of the prompt's first number, and which restores the model's behaviour."""
    return launch("encoding", model, problems, **options)


def repair(model: Any = None, problems: Problems = None, **options: Any) -> "Result":
    """Fits each `method` of fixing answers, saves it, and scores it beside a few-shot prompt and the oracle."""
    return launch("repair", model, problems, **options)


def ask(
    text: str | Problem,
    model: Any = None,
    *,
    tokenizer: Any = None,
    repair: "Repair | str | Path | None" = None,
    lever: "Lever | str | Path | None" = None,
    code: "Code | str | Path | None" = None,
    column: int | None = None,
    value: int | None = None,
    scale: float | None = None,
    strength: float | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> "Result":
    """One problem's logits at each step, and its answer, plain and edited.

    The edit is a saved `repair`; or a saved `lever`, at `scale` times its strength, which for a digit or a carry
    writes `value` into `column`; or a saved `code`, which writes `value` in place of an operand; or else the oracle,
    at `strength`. A saved edit brings its own model and prompt.
    """
    problem = text if isinstance(text, Problem) else problem_in(str(text))
    with_saved_prompt({}, settings)  # a mistake is found before torch is imported
    if sum(each is not None for each in (repair, lever, code, strength)) > 1:
        raise NumleverError("--repair, --lever, --code and the oracle's --strength are different edits. Give one.")
    if lever is None and (column, None if code else value, scale) != (None, None, None):
        raise NumleverError("--column, --value and --scale describe a lever. Add --lever FILE.")
    from numlever.api.asking import ask_model
    from numlever.api.dry_run import estimate_of_asking
    from numlever.experiments.encoding.codes import Code
    from numlever.experiments.repair.repair import Repair
    from numlever.methods.lever import Lever
    from numlever.model import load_model

    edit: Lever | Repair | Code | None = None
    if lever is not None:
        edit = _set(lever if isinstance(lever, Lever) else Lever.load(lever), column, value, scale, problem)
    elif repair is not None:
        edit = repair if isinstance(repair, Repair) else Repair.load(repair)
    elif code is not None:
        edit = code if isinstance(code, Code) else Code.load(code)
        edit.writing(value, problem)  # a mistake is found before the model is loaded
    chosen = with_saved_prompt(edit.prompt if edit else {}, settings)
    source = model if model is not None else edit.model["name"] if edit else DEFAULT_MODEL
    if dry_run:
        return estimate_of_asking(source, tokenizer, chosen, problem)
    return ask_model(load_model(source, tokenizer, chosen), chosen, problem, edit, strength, value)


def export(
    file: "Lever | Repair | str | Path",
    *,
    to: str = "gguf",
    out: str | Path | None = None,
    scale: float | None = None,
) -> Path:
    """Writes a `constant` repair, or a lever that was scored at every token, as a control vector for llama.cpp.

    llama.cpp adds it at every token of every text, with no gate, so a lever for other positions is refused. Returns
    the file's path.
    """
    if to != "gguf":
        raise unknown("--to", to, ["gguf"])
    from numlever.api.control_vector import as_lever, write_control_vector
    from numlever.experiments.repair.repair import Repair
    from numlever.methods.lever import Lever
    from numlever.runs import kind_of

    if isinstance(file, str | Path):
        out = out or Path(file).with_suffix(".gguf").name
        file = Repair.load(file) if kind_of(Path(file)) == "repair" else Lever.load(file)
    if out is None or Path(out).suffix != ".gguf":
        raise NumleverError("The control vector needs a name that ends in .gguf. Give it as --out.")
    lever = as_lever(file) if isinstance(file, Repair) else file
    write_control_vector(lever if scale is None else lever.scaled(scale), Path(out))
    return Path(out)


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
    from numlever.api.inspecting import look_at

    chosen, found = _chosen("inspect", problems, settings)
    return look_at(model, tokenizer, chosen, found[0], dry_run)


def read(
    model: Any, probe: "Probe | str | Path", problems: Problems, *, tokenizer: Any = None, **settings: Any
) -> "pd.DataFrame":
    """What a saved probe reads from new problems.

    Unless a `template` is given, problems of the probe's task are put in the probe's template, and those of another
    task in that task's.
    """
    from numlever.api.inspecting import read_with
    from numlever.methods.probes import Probe

    loaded = probe if isinstance(probe, Probe) else Probe.load(probe)
    if isinstance(problems, Iterable) and not isinstance(problems, str):
        problems = list(problems)
        tasks = {(task_of(problem).name, task_of(problem).template) for problem in problems}
        if len(tasks) > 1:
            names = ", ".join(sorted(name for name, _ in tasks))
            raise NumleverError(f"The problems belong to {len(tasks)} tasks ({names}). Read one task at a time.")
    _, chosen_problems = _chosen("data", problems, {})
    task = task_of(chosen_problems[0])
    is_settled = settings.get("template") and loaded.task is None
    prompt = loaded.prompt if is_settled else loaded.prompt_for(task)
    return read_with(model, tokenizer, with_saved_prompt(prompt, settings), loaded, chosen_problems)


def report(*runs: "Run | Iterable[Run]", out: str | Path | None = None, figures: str | Path | None = None) -> Path:
    """Draws a finished run's report again, or one that compares several runs. Returns its path.

    A run is its folder or its `Result`, and several may come in a list.
    `figures` is a folder for every panel as SVG and PDF at a column's width, and for tables as CSV and LaTeX.
    """
    from numlever.api.reports import draw
    from numlever.runs import RunResults

    listed = (
        each for run in runs for each in (run if isinstance(run, Iterable) and not isinstance(run, str) else [run])
    )
    folders: list[Any] = [getattr(each, "folder", each) for each in listed]
    if not folders or not all(isinstance(folder, str | PathLike) for folder in folders):
        raise NumleverError("No run was given, or something else was. Name the folder of each run.")
    loaded = [RunResults.load(Path(folder)) for folder in folders]
    name = "report.html" if len(loaded) == 1 else "comparison.html"
    path = Path(out) if out else (loaded[0].folder if len(loaded) == 1 else loaded[0].folder.parent) / name
    if path.suffix.lower() not in (".html", ".htm"):
        path = path / name
    draw(loaded, path, Path(figures) if figures else None, compare=len(loaded) > 1)
    return path


def _chosen(command: str, problems: Problems, values: dict[str, Any]) -> tuple[Any, list[Any]]:
    request = settle(command, problems, values)
    for remark in request.skipped:
        warnings.warn(remark, stacklevel=3)
    return request.settings, request.source.choose(request.settings)


def _set(
    lever: "Lever", column: int | None, value: int | None, scale: float | None, problem: Problem | None
) -> "Lever":
    lever.require_model()
    if column is not None and value is None:
        raise NumleverError("--column and --value go together. Give both.")
    lever = lever if value is None else lever.writing(value, column, problem)
    return lever if scale is None else lever.scaled(scale)
