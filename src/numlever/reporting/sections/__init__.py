"""One section of the report for each question. A section is left out if the run has no table for it."""

from collections.abc import Iterator

from numlever.reporting.charts import Section
from numlever.reporting.findings import PARTS
from numlever.reporting.sections import accuracy, fixing, mapping, oracle, patching, probes, repairs, resizing
from numlever.runs import Results

_QUESTIONS = {
    "map": ("Which readable features are levers?", mapping.figures),
    "eval": ("How well does it calculate?", accuracy.figures),
    "probe": ("What can be read from the hidden states?", probes.figures),
    "patch": ("Which states does the answer depend on?", patching.figures),
    "resize": ("Can a direction make the answer larger?", resizing.figures),
    "steer": ("Can a direction fix wrong answers?", fixing.figures),
    "oracle": ("How does the oracle move a digit?", oracle.figures),
    "repair": ("Can the arithmetic be repaired?", repairs.figures),
}


def sections(results: Results) -> Iterator[Section]:
    for prefix, lead in PARTS.items():
        tables = {name.removeprefix(prefix): t for name, t in results.tables.items() if name.startswith(prefix)}
        noted = tables.get("notes")
        for topic, (question, draw) in _QUESTIONS.items():
            notes = [] if noted is None else noted["text"][noted["topic"] == topic].unique().tolist()
            figures = [figure.under(prefix) for figure in draw(tables)]
            if figures or notes:
                yield Section(lead + question, figures, notes)
