"""Puts the stored verdict of a probe into words."""

from numlever.metrics import BEATS_CONTROL, BELOW_CONTROL, NOT_CLEAR, NOT_TESTED, TOO_FEW_CASES, Estimate
from numlever.reporting.topic import VerdictRow

_OUTCOMES = {
    None: "has no verdict",
    BEATS_CONTROL: "beats every control",
    BELOW_CONTROL: "does worse than a control ({control})",
    NOT_CLEAR: "is not clearly better than a control ({control})",
    TOO_FEW_CASES: "has too few cases to be judged ({n})",
    NOT_TESTED: "is not judged, as {reason}",
}


def level(value: float) -> Estimate:
    """Returns a control that needs no measuring, such as chance."""
    return Estimate(value, None, None, 0)


def verdict_sentence(figure: Estimate) -> str:
    """Returns a sentence on the figure's verdict, to follow another sentence, or nothing if it has no verdict."""
    return f" That {_outcome(figure, figure.control)}." if figure.verdict else ""


def verdict_clause(row: VerdictRow) -> str:
    """Returns the end of a sentence that has just given the row's figure."""
    return f", and {_outcome(row.figure, row.rival)}" if row.figure.verdict else ""


def verdict_predicate(row: VerdictRow) -> str:
    """Returns what follows the subject of a sentence about the row's figure."""
    return _outcome(row.figure, row.rival)


def _outcome(figure: Estimate, control: str | None) -> str:
    return _OUTCOMES[figure.verdict].format(control=control, n=figure.n, reason=figure.reason)
