"""Names the map's variables and the causes of error in sentences."""

from numlever.experiments.map.metrics import MapMetrics
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.words import in_order, variable_titles

NO_VERDICTS = "This run's levers were judged against one random edit, and are not verdicts"
ORACLE_EDIT = "an edit after the last block is the oracle"
READINGS = {"operand_misread": "an operand digit", "carry_misread": "the carry"}
_WRITTEN_CAUSES = {
    "carry_wrong": "the digit of a flipped carry",
    "sum_wrong": "another wrong digit",
    "length_wrong": "only the length wrong",
    "not_a_number": "no bare number",
}
_PROBED_CAUSES = {
    "operand_misread": "an operand digit misread",
    "carry_wrong": "the carry wrong",
    "length_wrong": "the length wrong",
    "sum_wrong": "all read right, sum wrong",
    "not_a_number": "no bare number",
    "unprobed": "no probe for that column",
}


def mapped(part: ReportedRun) -> dict[str, MapMetrics]:
    found = dict(MapMetrics.by_subject(part.summary))
    return {name: found[name] for name in in_order(found, variable_titles(part))}


def cause_titles(part: ReportedRun) -> dict[str, str]:
    """A map without verdicts classes its wrong answers by what the probes read, not by what was written."""
    return _WRITTEN_CAUSES if has_verdicts(part) else _PROBED_CAUSES


def has_verdicts(run: ReportedRun) -> bool:
    """Returns False for a map that was stored without verdicts, whose levers and causes of error mean other things."""
    return any(name.startswith("map.") and entry.keys() & {"verdict", "reason"} for name, entry in run.summary.items())


def is_by_column(run: ReportedRun, variable: str) -> bool:
    """Returns whether a variable of the task has a value for each digit of the answer."""
    table = run.tables.get("map_columns")
    return run.is_arithmetic or (table is not None and variable in set(table["variable"]))
