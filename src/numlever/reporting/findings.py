"""A run in words: at length, and in brief for a terminal."""

from collections.abc import Iterator

from numlever.reporting.reported_run import parts
from numlever.reporting.sections import TOPICS, answers
from numlever.reporting.topic import COLUMNS
from numlever.runs import RunResults
from numlever.terminal import aligned


def findings(results: RunResults) -> list[str]:
    """Every headline figure in sentences, and then the notes."""
    said = [part.lead + each for part in parts(results) for topic in TOPICS for each in topic.findings(part)]
    return said + _notes(results)


def steps(results: RunResults) -> Iterator[str]:
    """Each step's question, table and sentence; and then the notes. A tour leaves minor rows to its report."""
    for part, topic, answer in answers(results):
        rows = [row.cells for row in answer.rows if not (row.minor and results.record["command"] == "tour")]
        table = aligned([COLUMNS, *rows]) if rows else []
        said = answer.story if answer.story and part.record["command"] == topic.name else answer.sentence
        yield "\n".join([part.lead + topic.question, *(f"  {line}" for line in table), part.lead + said])
    yield from (f"Note: {note}" for note in _notes(results))


def _notes(results: RunResults) -> list[str]:
    return [part.lead + note for part in parts(results) for note in part.notes()]


def in_short(results: RunResults) -> list[str]:
    """One sentence for each step."""
    return [part.lead + answer.sentence for part, _, answer in answers(results)]
