"""The public functions that make no run. Those of the experiments follow from their declarations."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numlever.api.arguments import Problems, settle, with_saved_prompt
from numlever.api.command_settings import AskSettings, DataSettings, InspectSettings
from numlever.api.signatures import with_settings
from numlever.errors import NumleverError, unknown
from numlever.settings import DEFAULT_MODEL
from numlever.tasks import SPLITS, Problem, problem_in, task_of

if TYPE_CHECKING:
    import pandas as pd

    from numlever.api.result import Result
    from numlever.experiments.encoding.codes import Code
    from numlever.experiments.repair.repair import Repair
    from numlever.methods.lever import Lever
    from numlever.methods.probes import Probe


@with_settings(DataSettings)
def data(file: str | Path | None = None, **settings: Any) -> list[Any]:
    """Reads the problems in a file, or draws some.

    Each kind of row that a file cannot give is reported in a warning.

    Args:
        file: A CSV, JSON, Parquet or text file. By default the problems are drawn.

    Returns:
        The problems, each with its split.

    Example:
        problems = numlever.data(op="add", digits=3, n=300)
    """
    _, problems = _settings_and_problems("data", file, settings)
    return problems


@with_settings(AskSettings)
def ask(
    text: str | Problem,
    model: Any = None,
    *,
    tokenizer: Any = None,
    repair: Repair | str | Path | None = None,
    lever: Lever | str | Path | None = None,
    code: Code | str | Path | None = None,
    column: int | None = None,
    value: int | None = None,
    scale: float | None = None,
    strength: float | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> Result:
    """Shows one problem's logits at each step, and its answer, in the clean run and under one intervention.

    The intervention is a saved repair, lever or code, which brings its own model and prompt. By default it is the
    oracle, which adds the right token's unembedding row at each step.

    Args:
        text: A sum or a question, such as "12345 + 67890", or a `Problem`.
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        repair: A `Repair`, or its file.
        lever: A `Lever`, or its file.
        code: A `Code`, or its file. It writes `value` in place of an operand.
        column: For the lever of a digit or a carry, the column to write into, from 0 at the units.
        value: The value that the lever or the code writes.
        scale: A multiple of the lever's saved strength.
        strength: The oracle's strength. By default it is just over what flips the answer.
        dry_run: Whether to return an estimate of the cost, and load no weights.

    Returns:
        A `Result` that prints the logits as bars, and has the answers in `summary`.

    Example:
        print(numlever.ask("314 + 159", repair="runs/fix/repairs/vector.safetensors"))
    """
    problem = text if isinstance(text, Problem) else problem_in(str(text))
    with_saved_prompt({}, settings)  # This refuses a wrong setting before the seconds that importing torch takes.
    if sum(option is not None for option in (repair, lever, code, strength)) > 1:
        raise NumleverError("--repair, --lever, --code and the oracle's --strength are different edits. Give one.")
    lever_options = (column, scale) if code else (column, scale, value)
    if lever is None and any(option is not None for option in lever_options):
        raise NumleverError("--column, --value and --scale describe a lever. Add --lever FILE.")
    from numlever.api.asking import ask_model
    from numlever.api.dry_run import estimate_of_asking
    from numlever.experiments.encoding.codes import Code
    from numlever.experiments.repair.repair import Repair
    from numlever.methods.lever import Lever
    from numlever.model import load_model

    edit: Lever | Repair | Code | None = None
    if lever is not None:
        loaded_lever = lever if isinstance(lever, Lever) else Lever.load(lever)
        edit = _adjusted_lever(loaded_lever, column, value, scale, problem)
    elif repair is not None:
        edit = repair if isinstance(repair, Repair) else Repair.load(repair)
    elif code is not None:
        edit = code if isinstance(code, Code) else Code.load(code)
        if value is None:
            raise NumleverError(f"--code needs a --value to write, from {edit.span.low} to {edit.span.high}.")
        edit.writing(value, problem)  # This refuses a value that the code cannot write, before the model is loaded.
    checked_settings = with_saved_prompt(edit.prompt if edit else {}, settings)
    if model is None:
        model = edit.model["name"] if edit else DEFAULT_MODEL
    if dry_run:
        return estimate_of_asking(model, tokenizer, checked_settings, problem)
    loaded_model = load_model(model, tokenizer, checked_settings.loading)
    return ask_model(loaded_model, checked_settings, problem, edit, strength, value)


def export(
    file: Lever | Repair | str | Path,
    *,
    to: str = "gguf",
    out: str | Path | None = None,
    scale: float | None = None,
) -> Path:
    """Writes a `constant` repair, or a lever that was scored at every token, as a control vector for llama.cpp.

    llama.cpp adds it at every token of every text, with no gate, so a lever for other positions is refused.

    Args:
        file: A `Lever` or a `Repair`, or the file of one.
        to: The format, which can only be "gguf".
        out: The file to write. By default it has the name of `file`, and is in the working folder.
        scale: A multiple of the saved strength.

    Returns:
        The path of the file that was written.

    Example:
        numlever.export("runs/fix/repairs/constant.safetensors", out="constant.gguf")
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


@with_settings(InspectSettings)
def inspect(
    model: Any = DEFAULT_MODEL,
    problems: Problems = None,
    *,
    tokenizer: Any = None,
    dry_run: bool = False,
    **settings: Any,
) -> Result:
    """Shows the first problem's tokens and named positions, and the model's self-checks.

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        problems: A list of the task's problems, or a file of them. By default one is drawn.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        dry_run: Whether to fetch no weights, which leaves out the checks.

    Returns:
        A `Result` that prints the tokens and the checks, and has them in `summary`.

    Example:
        print(numlever.inspect("gpt2", template="bare"))
    """
    from numlever.api.inspecting import look_at

    checked_settings, chosen_problems = _settings_and_problems("inspect", problems, settings)
    return look_at(model, tokenizer, checked_settings, chosen_problems[0], dry_run)


@with_settings(AskSettings)
def read(
    model: Any,
    probe: Probe | str | Path,
    problems: Problems = None,
    *,
    texts: Problems = None,
    tokenizer: Any = None,
    **settings: Any,
) -> pd.DataFrame:
    """Applies a saved probe to every number in some texts, or to new problems.

    Texts are fed as they stand, and read at each number's last token. Unless a `template` is given, problems of the
    probe's task are put in the probe's template, and those of another task in that task's.

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        probe: A `Probe`, or its file.
        problems: A text, a list of texts or traces, a list of one task's problems, or a file of either.
        texts: Another name for `problems`.
        tokenizer: The tokenizer of a transformers model that is already loaded.

    Returns:
        A data frame with the probe's reading in the column `read`. It has a row for each problem or, for texts, for
        each number, with its `value`. A number's sign and decimal point are taken from the text, and not read.

    Example:
        table = numlever.read(model, "runs/t/probes/number.digits.safetensors", ["It opened in 1932."])
        table = numlever.read(model, "runs/a/probes/a.magnitude.safetensors", [numlever.Problem(314, 159)])
    """
    from numlever.api.inspecting import read_with
    from numlever.api.reading_texts import read_texts_with, texts_for
    from numlever.methods.probes import Probe

    if problems is not None and texts is not None:
        raise NumleverError("Both problems and texts were given. Leave one out.")
    problems = problems if texts is None else texts
    loaded_probe = probe if isinstance(probe, Probe) else Probe.load(probe)
    if isinstance(problems, Iterable) and not isinstance(problems, str):
        problems = list(problems)
    if given_texts := texts_for(loaded_probe, problems):
        return read_texts_with(model, tokenizer, settings, loaded_probe, given_texts)
    if isinstance(problems, list):
        tasks = {(task_of(problem).name, task_of(problem).template) for problem in problems}
        if len(tasks) > 1:
            names = ", ".join(sorted(name for name, _ in tasks))
            raise NumleverError(f"The problems belong to {len(tasks)} tasks ({names}). Read one task at a time.")
    _, chosen_problems = _settings_and_problems("data", problems, {})
    if settings.get("template") and loaded_probe.task is None:
        prompt = loaded_probe.prompt
    else:
        prompt = loaded_probe.prompt_for(task_of(chosen_problems[0]))
    return read_with(model, tokenizer, with_saved_prompt(prompt, settings), loaded_probe, chosen_problems)


def report(
    *runs: str | Path | Result | Iterable[str | Path | Result],
    out: str | Path | None = None,
    figures: str | Path | None = None,
) -> Path:
    """Draws a finished run's report again, or one that compares several runs. It needs no model.

    Args:
        runs: Each run's folder or `Result`. Several may come in a list.
        out: The HTML file, or a folder for it. By default it is in the run's folder, or beside several runs.
        figures: A folder for every panel as SVG and PDF at a column's width, and for tables as CSV and LaTeX.

    Returns:
        The path of the report.

    Example:
        numlever.report("runs/first", "runs/second", figures="figures")
    """
    from numlever.api.reports import draw
    from numlever.runs import RunResults

    loaded_runs = [RunResults.load(folder) for folder in _run_folders(runs)]
    is_comparison = len(loaded_runs) > 1
    name = "comparison.html" if is_comparison else "report.html"
    if out:
        path = Path(out)
    else:
        first_folder = loaded_runs[0].folder
        path = first_folder.parent / name if is_comparison else first_folder / name
    if path.suffix.lower() not in (".html", ".htm"):
        path = path / name
    draw(loaded_runs, path, Path(figures) if figures else None, compare=is_comparison)
    return path


def _run_folders(runs: Iterable[Any]) -> list[Path]:
    """Returns the folders of runs that are given as folders, as results, or as lists of either."""
    flat_runs: list[Any] = []
    for run in runs:
        is_list = isinstance(run, Iterable) and not isinstance(run, str)
        flat_runs += run if is_list else [run]
    folders = [getattr(run, "folder", run) for run in flat_runs]
    if not folders or not all(isinstance(folder, str | PathLike) for folder in folders):
        raise NumleverError("No run was given, or something else was. Name the folder of each run.")
    return [Path(folder) for folder in folders]


def _settings_and_problems(command: str, problems: Problems, values: dict[str, Any]) -> tuple[Any, list[Any]]:
    """Returns the checked settings and the problems for `data` or `inspect`, and warns of rows that are left out."""
    request = settle(command, problems, values)
    for remark in request.skipped:
        warnings.warn(remark, stacklevel=3)
    settings = request.settings
    if command == "data":
        return settings, request.source.select(settings.problems, None)
    one_of_each_split = dict.fromkeys(SPLITS, 1)  # `inspect` shows only the first problem.
    return settings, request.source.select(settings.problems, settings.prompt, quick=one_of_each_split)


def _adjusted_lever(
    lever: Lever, column: int | None, value: int | None, scale: float | None, problem: Problem | None
) -> Lever:
    """Returns the lever that writes `value` into `column`, at `scale` times its saved strength."""
    lever.require_model()
    if column is not None and value is None:
        raise NumleverError("--column and --value go together. Give both.")
    lever = lever if value is None else lever.writing(value, column, problem)
    return lever if scale is None else lever.scaled(scale)
