"""Converts the maps that were stored before there were verdicts.

Such a map judged each intervention against one random edit, and classed wrong answers by what the probes read.
"""

from typing import Any

_NO_VERDICT = "these figures were judged against one random edit, and are not verdicts"
# The fields of `CauseClasses` in the map's view.
_CAUSE_CLASSES = {
    "titles": {
        "operand_misread": "an operand digit misread",
        "carry_wrong": "the carry wrong",
        "length_wrong": "the length wrong",
        "sum_wrong": "all read right, sum wrong",
        "not_a_number": "no bare number",
        "unprobed": "no probe for that column",
    },
    "baselines": {"operand_misread": "operand_misread_if_right", "carry_wrong": "carry_wrong_if_right"},
    "misreadings": {},
    "lead_in": "At the first wrong digit of",
    "panel_title": "Diagnosis",
    "basis": "by what the probes read at its first wrong digit. Probes err too, so a cause counts only as far as it is "
    "commoner there than at a random digit of a right answer.",
}


def with_procedures(record: dict[str, Any], summary: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a record that says how such a map was made, and a summary that says why it has no verdicts.

    Any other run is returned as it is.
    """
    figures = {name: figure for name, figure in summary.items() if name.startswith("map.")}
    if not figures or any(figure.keys() & {"verdict", "reason"} for figure in figures.values()):
        return record, summary
    explained = {
        name: figure | {"reason": _NO_VERDICT} for name, figure in figures.items() if name.endswith(".steerable")
    }
    procedures = {"levers_judged": "against one random edit", "cause_classes": _CAUSE_CLASSES}
    return record | procedures, summary | explained
