"""The commands, what they print, and how they exit."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import numlever
from numlever.cli.options import with_settings
from numlever.errors import NumleverError
from numlever.settings import DEFAULT_MODEL
from numlever.terminal import printable

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Model = Annotated[str, typer.Argument(help="A hub name or a folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of sentences.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the work and its cost, and do none of it.")]

_RUNNING = {
    "study": ("Evaluation, probes and steering, as one report.", "--digits 4"),
    "eval": ("How well does the model calculate, and where do its digits go wrong?", "--digits 2-6 --n 500"),
    "probe": ("What can be read, at which layer and position?", "--target a --n 4000 --split-by a"),
    "patch": ("Which states does the answer depend on?", "--layers 0,8,16,24,31"),
    "steer": ("What does adding a direction do?", "--direction magnitude,null,random --digits 4"),
}


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"numlever {numlever.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Which numbers can be read from a language model's hidden states, and which are levers on its answer."""


def _running(name: str) -> Callable[..., None]:
    def command(
        model: Model = DEFAULT_MODEL,
        out: Annotated[Path | None, typer.Option(help="The run folder. Default: a new one under runs/.")] = None,
        dry_run: DryRun = False,
        as_json: Json = False,
        **settings: Any,
    ) -> None:
        with _polite_exit():
            result = getattr(numlever, name)(
                model, out=out, dry_run=dry_run, on_finding=lambda text: _say(text, aside=as_json), **settings
            )
            if as_json:
                work = {"work": result.tables["work"].to_dict("records")} if dry_run else {}
                print(json.dumps(result.summary | work, indent=2))
            if dry_run and not as_json:
                print(result)
            elif not dry_run:
                _say(f"Report: {result.report}", aside=as_json)

    return with_settings(name, command)


def _inspect(model: Model = DEFAULT_MODEL, dry_run: DryRun = False, as_json: Json = False, **settings: Any) -> None:
    with _polite_exit():
        result = numlever.inspect(model, dry_run=dry_run, **settings)
        print(json.dumps(result.summary, indent=2) if as_json else result)


def _data(
    file: Annotated[Path | None, typer.Argument(help="A JSON Lines file. Without it, problems are generated.")] = None,
    dry_run: DryRun = False,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
    **settings: Any,
) -> None:
    with _polite_exit():
        problems = numlever.data(file, **settings)
        if dry_run:
            _say(f"{len(problems):,} problems would be printed. That takes seconds, little memory and no disk.")
            return
        for problem in problems:
            print(json.dumps({key: getattr(problem, key) for key in ("a", "op", "b", "answer", "split", "question")}))


def _report(
    runs: Annotated[list[Path], typer.Argument(help="One run folder, or several to compare.")],
    out: Annotated[Path | None, typer.Option(help="The HTML file, or a folder for it.")] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    with _polite_exit():
        if dry_run:
            tables = sum(len(numlever.Result.load(run).tables) for run in runs)
            _say(f"{tables} tables would be drawn. That takes seconds, little memory and a few MB of disk.")
        elif as_json:
            print(json.dumps({"report": str(numlever.report(*runs, out=out))}))
        else:
            _say(f"Report: {numlever.report(*runs, out=out)}")


def _register(name: str, function: Callable[..., None], summary: str, example: str) -> None:
    app.command(name, help=summary, epilog=f"Example: numlever {name} {example}")(function)


for _name, (_summary, _example) in _RUNNING.items():
    _register(_name, _running(_name), _summary, _example)
_register("inspect", with_settings("inspect", _inspect), "A prompt's tokens and positions; self-checks.", "gpt2")
_register("data", with_settings("data", _data), "The problems as read, one JSON object a line.", "--digits 3 --n 10")
_register("report", _report, "Draw a report again, or compare several runs.", "runs/first runs/second")


def _say(text: str, *, aside: bool = False) -> None:
    print(printable(text), file=sys.stderr if aside else sys.stdout, flush=True)


@contextmanager
def _polite_exit() -> Iterator[None]:
    try:
        yield
    except NumleverError as error:
        _say(f"Error: {error}", aside=True)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        _say("Stopped. Finished work is stored: run the same command to go on.", aside=True)
        raise typer.Exit(130) from None


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    app(prog_name="numlever")
