"""The list of experiments, and what is looked up across all of them."""

from importlib import import_module
from typing import TYPE_CHECKING

from numlever.framework.experiment import Experiment
from numlever.metrics import Metric, find_metric

if TYPE_CHECKING:
    from numlever.reporting.view import View

# Each is a folder beside this file, whose `__init__.py` has an `EXPERIMENT`. `--help` lists them in this order.
EXPERIMENTS = (
    "tour",
    "study",
    "eval",
    "probe",
    "patch",
    "steer",
    "map",
    "circuit",
    "transfer",
    "encoding",
    "reasoning",
    "repair",
)
_SUBTRACTION = "sub."  # A full study repeats some steps on subtraction, and stores their figures under this prefix.


def experiment_named(name: str) -> Experiment:
    """Returns the declaration of an experiment."""
    return import_module(f"numlever.experiments.{name}").EXPERIMENT


def all_experiments() -> list[Experiment]:
    """Returns the declarations of all experiments."""
    return [experiment_named(name) for name in EXPERIMENTS]


def combined_view() -> "View":
    """Returns the views of all experiments as one. A run shows the topics for which it has results."""
    from numlever.reporting.view import View

    return View.combining([experiment.load_view() for experiment in all_experiments()])


def metric_named(stored_name: str) -> Metric | None:
    """Returns the declaration behind a name in `summary.json`, or None if no experiment declares it."""
    classes = [metrics_class for experiment in all_experiments() for metrics_class in experiment.metrics]
    return find_metric(stored_name.removeprefix(_SUBTRACTION), classes)


def is_headline(stored_name: str) -> bool:
    """Returns whether a figure stands in the short table that compares seeds or templates."""
    declared = metric_named(stored_name)
    return declared is not None and declared.headline and not stored_name.startswith(_SUBTRACTION)
