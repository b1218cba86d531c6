"""The commands, what they print, and how they exit."""

import io
import json
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import numlever
from numlever.cli.options import with_flags
from numlever.errors import NumleverError
from numlever.experiments.registry import all_experiments, combined_view
from numlever.settings import DEFAULT_MODEL
from numlever.terminal import aligned, printable

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Model = Annotated[str, typer.Argument(help="A hub name or a folder.")]
Column = Annotated[int | None, typer.Option(help="For a digit or carry lever: the column, from 0 at the units.")]
Value = Annotated[
    int | None, typer.Option(help="The value to write into that column, or with a code into its operand.")
]
Scale = Annotated[float | None, typer.Option(help="A multiple of the saved strength.")]
Seeds = Annotated[
    str | None,
    typer.Option(help="Repeat the run, as 0-4, for each figure's mean and spread.", rich_help_panel="Problems"),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Print every figure in sentences, instead of tables.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the work and its cost, and do none of it.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"numlever {numlever.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Which numbers can be read from a language model's hidden states, and which are levers on its answer."""


def _experiment_command(name: str) -> Callable[..., None]:
    """Returns the command that runs an experiment, with a flag for each of its settings."""

    def command(
        model: Annotated[str | None, typer.Argument(help="A hub name or a folder.", show_default=DEFAULT_MODEL)] = None,
        config: Annotated[
            Path | None, typer.Option(help="A study file in TOML. Flags take precedence over its keys.")
        ] = None,
        out: Annotated[Path | None, typer.Option(help="The run folder. Default: a new one under runs/.")] = None,
        seeds: Seeds = None,
        dry_run: DryRun = False,
        as_json: Json = False,
        verbose: Verbose = False,
        **settings: Any,
    ) -> None:
        with _polite_exit():
            callback_name = "on_finding" if verbose else "on_step"
            settings[callback_name] = partial(_print_block, to_stderr=as_json)
            run = getattr(numlever, name)
            result = run(model, config=config, out=out, seeds=seeds, dry_run=dry_run, **settings)
            if as_json:
                work = {"work": result.tables["work"].to_dict("records")} if dry_run else {}
                print(json.dumps(result.summary | work, indent=2))
            elif dry_run:
                print(result)
            if not dry_run:
                printed_tables = [] if verbose else result.steps
                _print("\n".join(["", *result.closing(printed_tables)]), to_stderr=as_json)

    return with_flags(name, command)


def _inspect(model: Model = DEFAULT_MODEL, dry_run: DryRun = False, as_json: Json = False, **settings: Any) -> None:
    with _polite_exit():
        result = numlever.inspect(model, dry_run=dry_run, **_one_template("inspect", settings))
        print(json.dumps(result.summary, indent=2) if as_json else result)


def _data(
    file: Annotated[Path | None, typer.Argument(help="CSV, JSON, Parquet or text. Default: generated.")] = None,
    dry_run: DryRun = False,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
    **settings: Any,
) -> None:
    with _polite_exit():
        problems = numlever.data(file, **settings)
        if dry_run:
            _print_estimate(f"{len(problems):,} problems would be printed", "no", as_json)
            return
        from numlever.tasks.prompts.templates import question_of

        for problem in problems:
            row = problem.inputs | {"answer": problem.answer, "split": problem.split}
            print(json.dumps(row | {"question": question_of(problem)}))


def _ask(
    text: Annotated[str, typer.Argument(help="A sum or a question, such as '12345 + 67890'.")],
    model: Annotated[str | None, typer.Option(help="A hub name or a folder. Default: that of the saved edit.")] = None,
    repair: Annotated[Path | None, typer.Option(help="A file from a run's repairs/ folder.")] = None,
    lever: Annotated[Path | None, typer.Option(help="A file from a run's directions/ folder.")] = None,
    code: Annotated[Path | None, typer.Option(help="A file from a run's codes/ folder, to write --value.")] = None,
    column: Column = None,
    value: Value = None,
    scale: Scale = None,
    strength: Annotated[
        float | None, typer.Option(help="The oracle's strength. Default: just over what flips the answer.")
    ] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    with _polite_exit():
        settings = _one_template("ask", settings)
        settings |= {"column": column, "value": value, "scale": scale, "strength": strength}
        result = numlever.ask(text, model, repair=repair, lever=lever, code=code, dry_run=dry_run, **settings)
        print(json.dumps(result.summary, indent=2) if as_json else result)


def _read(
    probe: Annotated[Path, typer.Argument(help="A file from a run's probes/ folder.")],
    texts: Annotated[list[str], typer.Argument(help="One or more texts, or one file of them.")],
    model: Annotated[str | None, typer.Option(help="A hub name or a folder. Default: that of the probe.")] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    with _polite_exit():
        from numlever.api.reading_texts import texts_for

        loaded_probe = numlever.Probe.load(probe)
        given = texts[0] if len(texts) == 1 else texts
        if dry_run:
            what = "The texts" if texts_for(loaded_probe, given) else "The problems"
            _print_estimate(f"{what} would be read at layer {loaded_probe.layer}", "no", as_json)
            return
        settings = _one_template("read", settings)
        table = numlever.read(model or loaded_probe.model["name"], loaded_probe, given, **settings)
        rows = table.to_dict("records")
        if as_json:
            print(json.dumps(rows, indent=2, default=str))
        elif rows:
            _print("\n".join(aligned([list(table), *(list(map(_as_cell, row.values())) for row in rows)])))
        else:
            _print("The texts have no number.")


def _as_cell(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _export(
    file: Annotated[Path, typer.Argument(help="A constant repair, or a lever scored at every token.")],
    to: Annotated[str, typer.Option(help="The format: gguf, a control vector for llama.cpp.")] = "gguf",
    out: Annotated[Path | None, typer.Option(help="The file to write. Default: the same name, here.")] = None,
    scale: Scale = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    with _polite_exit():
        if dry_run:
            with tempfile.TemporaryDirectory() as folder:  # Only a trial shows whether GGUF can express it.
                numlever.export(file, to=to, out=Path(folder, "try.gguf"), scale=scale)
            _print_estimate(f"{file} would be written as {to}", "a few kB of", as_json)
            return
        path = numlever.export(file, to=to, out=out, scale=scale)
        print(json.dumps({"file": str(path)}) if as_json else printable(f"Wrote {path}. Use: --control-vector {path}"))
        _print(
            "It has no gate: llama.cpp adds it at every token of every text. Only `constant` is fitted so.",
            to_stderr=True,
        )


def _report(
    runs: Annotated[list[Path], typer.Argument(help="One run folder, or several to compare.")],
    out: Annotated[Path | None, typer.Option(help="The HTML file, or a folder for it.")] = None,
    figures: Annotated[
        Path | None,
        typer.Option(help="A folder for panels as SVG and PDF, a column wide, and tables as CSV and LaTeX."),
    ] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    with _polite_exit():
        if dry_run:
            tables = sum(len(numlever.Result.load(run).tables) for run in runs)
            _print_estimate(f"{tables} tables would be drawn", "a few MB of", as_json)
        elif as_json:
            print(json.dumps({"report": str(numlever.report(*runs, out=out, figures=figures))}))
        else:
            from numlever.reporting.comparison import in_words
            from numlever.runs import RunResults

            path = numlever.report(*runs, out=out, figures=figures)
            for text in in_words(list(map(RunResults.load, runs)), combined_view(), verbose):
                _print_block(text)
            _print(f"\nReport: {path}")


def _register(name: str, function: Callable[..., None], summary: str, example: str) -> None:
    """Adds a command, with its line and its example for `--help`."""
    app.command(name, help=summary, epilog=f"Example: numlever {name} {example}")(function)


for _experiment in all_experiments():
    _register(_experiment.name, _experiment_command(_experiment.name), _experiment.question, _experiment.example)
_register("inspect", with_flags("inspect", _inspect), "A prompt's tokens and positions; self-checks.", "gpt2")
_register("data", with_flags("data", _data), "The problems as read, one JSON object a line.", "--digits 3 --n 10")
_register("ask", with_flags("ask", _ask), "One problem, digit by digit, clean and edited.", "'12345 + 67890'")
_register(
    "read",
    with_flags("read", _read),
    "What a probe reads at each number of any text.",
    "runs/texts/probes/number.digits.safetensors 'It opened in 1932.'",
)
_register("export", _export, "A lever or a repair, for other tools.", "runs/fix/repairs/constant.safetensors --to gguf")
_register("report", _report, "Draw a report again, or compare several runs.", "runs/first runs/second")


def _one_template(command: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings with their only template, and refuses a repeated `--template`."""
    template, *others = settings["template"] or [None]
    if others:
        raise NumleverError(f"{command} takes one --template. Give one, or compare several with eval.")
    return settings | {"template": template}


def _print_estimate(work: str, disk: str, as_json: bool) -> None:
    """Prints the dry run of a command that loads no model."""
    _print(json.dumps({"work": work}) if as_json else f"{work}. That takes seconds, little memory and {disk} disk.")


def _print_block(text: str, *, to_stderr: bool = False) -> None:
    """Prints a sentence, or a table with an empty line above it."""
    is_table = "\n" in text
    _print(f"\n{text}" if is_table else text, to_stderr=to_stderr)


def _print(text: str, *, to_stderr: bool = False) -> None:
    """Prints a text at once, without the control characters that a model or a file may have put into it."""
    print(printable(text), file=sys.stderr if to_stderr else sys.stdout, flush=True)


@contextmanager
def _polite_exit() -> Iterator[None]:
    """Prints warnings, a user's mistake and Ctrl-C as one line each, with no traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _print(str(message), to_stderr=True)
            yield
    except NumleverError as error:
        _print(f"Error: {error}", to_stderr=True)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        _print("Stopped. Finished work is stored: run the same command to go on.", to_stderr=True)
        raise typer.Exit(130) from None


def main() -> None:
    """Runs the command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A console's encoding may lack a bar or a dash.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    app(prog_name="numlever")
