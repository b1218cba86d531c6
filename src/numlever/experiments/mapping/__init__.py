"""Readable beside steerable, for each variable and layer; and why answers go wrong."""

from numlever.experiments.lab import Lab
from numlever.experiments.mapping.diagnosis import diagnose
from numlever.experiments.mapping.reading import VARIABLES, read_columns
from numlever.experiments.mapping.whole import map_whole_answers
from numlever.experiments.mapping.writing import write_columns
from numlever.experiments.steering.directions import Unavailable
from numlever.experiments.steering.trials import require_splits
from numlever.experiments.steps import lab_digit_tokens, step_positions


def positions(lab: Lab) -> list[str]:
    """The states to read while the model answers."""
    return ["last", *(step_positions(lab.prompts) if lab_digit_tokens(lab) else [])]


def map_levers(lab: Lab) -> None:
    map_whole_answers(lab)
    try:
        require_splits(lab)
        if lab_digit_tokens(lab) is None:
            raise Unavailable("this tokenizer does not write answers digit by digit, so a column has no step")
    except Unavailable as reason:
        figures = [f"map.{name}.{arm}" for name in VARIABLES for arm in ("readable", "steerable", "random")]
        lab.unmeasured("map", f"Digits and carries could not be mapped: {reason}.", figures)
        return
    columns = read_columns(lab)
    diagnose(lab, columns, write_columns(lab, columns))
