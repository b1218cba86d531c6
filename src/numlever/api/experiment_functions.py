"""Makes an experiment's Python function from its declaration."""

from __future__ import annotations

import inspect
import shlex
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numlever.api.arguments import Problems
from numlever.api.launching import launch
from numlever.api.signatures import with_settings
from numlever.framework.experiment import Experiment

if TYPE_CHECKING:
    from numlever.api.result import Result

_ARGUMENTS_AND_RESULT = """\
Args:
    model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
    problems: A list of the task's problems, or a file of them. By default they are drawn.
    config: A study file in TOML. Arguments take precedence over its keys.
    tokenizer: The tokenizer of a transformers model that is already loaded.
    out: The run folder. By default it is a new one under runs/.
    seeds: Seeds with which to repeat the run, as "0-4", for each figure's mean and spread.
    dry_run: Whether to return an estimate of the work and its cost, and do none of it.
    progress: Whether to show progress bars.
    on_finding: A function that is called with each finding, as a sentence, as soon as it is known.
    on_step: A function that is called with each step's table, as text, as soon as it is known.

Returns:
    A `Result`, with the figures in `summary`, the data frames in `tables` and the report's path in `report`."""


def function_for(experiment: Experiment) -> Callable[..., Result]:
    """Returns the public function that runs an experiment."""

    def run(model: Any = None, problems: Problems = None, **options: Any) -> Result:
        return launch(experiment.name, model, problems, **options)

    signature = inspect.signature(run)
    model, problems, _ = signature.parameters.values()
    options = [option for option in inspect.signature(launch).parameters.values() if option.kind == option.KEYWORD_ONLY]
    run.__signature__ = signature.replace(parameters=[model, problems, *options])  # type: ignore[attr-defined]
    run.__name__ = run.__qualname__ = experiment.name
    run.__module__ = "numlever"
    details = textwrap.fill(experiment.details, 112)
    paragraphs = [experiment.question, details, _ARGUMENTS_AND_RESULT, _example(experiment)]
    run.__doc__ = "\n\n".join(filter(None, paragraphs))
    return with_settings(experiment.settings, several_templates=True)(run)


def _example(experiment: Experiment) -> str:
    """Returns the experiment's example for the command line, rewritten as a call."""
    arguments = ['"HuggingFaceTB/SmolLM2-360M"']
    for flag in f" {experiment.example}".split(" --")[1:]:
        name, *values = shlex.split(flag)
        keyword = name.replace("-", "_")
        if not values:
            arguments.append(f"{keyword}=True")
        elif values[0].isdigit():
            arguments.append(f"{keyword}={values[0]}")
        else:
            arguments.append(f'{keyword}="{values[0]}"')
    return f"Example:\n    result = numlever.{experiment.name}({', '.join(arguments)})\n    print(result)"
