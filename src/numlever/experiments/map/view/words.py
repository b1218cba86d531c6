"""Names the map's variables in sentences."""

from numlever.experiments.map.metrics import MapMetrics
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.words import in_order, variable_titles

_ANSWER_TITLES = {"magnitude": "the answer's magnitude", "correct": "the answer's correctness"}
IN_THE_PROMPT = (
    "An operand's digits stand in the prompt and can be read from an untrained model too, so reading them is no "
    "achievement of training."
)


def map_titles(run: ReportedRun) -> dict[str, str]:
    """Returns what a sentence calls each variable that has a title, in the order in which they are reported."""
    return variable_titles(run) | _ANSWER_TITLES


def mapped(run: ReportedRun) -> dict[str, MapMetrics]:
    """Returns the figures of each variable of a run's map, in the order in which they are reported."""
    variables = dict(MapMetrics.by_subject(run.summary))
    return {name: variables[name] for name in in_order(variables, map_titles(run))}


def is_by_column(run: ReportedRun, variable: str) -> bool:
    """Returns whether a variable of the task has a value for each digit of the answer."""
    table = run.tables.get("map_columns")
    return run.is_arithmetic or (table is not None and variable in set(table["variable"]))
