"""Puts a run's results into words for the terminal, either at length or in brief."""

from collections.abc import Iterator

from numlever.reporting.reported_run import reported_runs
from numlever.reporting.topic import COLUMNS
from numlever.reporting.view import View
from numlever.runs import RunResults
from numlever.terminal import aligned


def findings(results: RunResults, view: View) -> list[str]:
    """Returns every estimate in sentences, and then the notes."""
    sentences = [
        run.lead + sentence
        for run in reported_runs(results)
        for topic in view.topics
        for sentence in topic.findings(run)
    ]
    return sentences + _notes(results)


def steps(results: RunResults, view: View) -> Iterator[str]:
    """Yields each topic's question, table and conclusion as one text, and then the notes."""
    command = results.record["command"]
    hides_minor_rows = command in view.brief_commands
    for run, topic, conclusion in view.conclusions(results):
        rows = [row.cells for row in conclusion.rows if not (row.minor and hides_minor_rows)]
        table = aligned([COLUMNS, *rows]) if rows else []
        runs_alone = command == topic.name
        text = conclusion.story if runs_alone and conclusion.story else conclusion.sentence
        yield "\n".join([run.lead + topic.question, *(f"  {line}" for line in table), run.lead + text])
    yield from (f"Note: {note}" for note in _notes(results))


def in_short(results: RunResults, view: View) -> list[str]:
    """Returns one sentence for each topic."""
    return [run.lead + conclusion.sentence for run, _, conclusion in view.conclusions(results)]


def _notes(results: RunResults) -> list[str]:
    return [run.lead + note for run in reported_runs(results) for note in run.notes()]
