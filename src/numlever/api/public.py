"""All the public functions. Editors read `public.pyi` instead, which `make stub` writes from these."""

from numlever.api.experiment_functions import function_for
from numlever.api.functions import ask, data, export, inspect, read, report
from numlever.experiments.registry import all_experiments

FUNCTIONS = {function.__name__: function for function in (ask, data, export, inspect, read, report)}
FUNCTIONS |= {experiment.name: function_for(experiment) for experiment in all_experiments()}
globals().update(FUNCTIONS)
