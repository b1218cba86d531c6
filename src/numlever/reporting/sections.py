"""One section for each question, in the order of the story. A section is left out if the run has nothing for it."""

from collections.abc import Iterator

from numlever.experiments.circuit.view import section as circuit
from numlever.experiments.encoding import view as encoding
from numlever.experiments.eval import view as accuracy
from numlever.experiments.map.view import causes
from numlever.experiments.map.view import levers as mapping
from numlever.experiments.patch import view as patching
from numlever.experiments.probe.view import carry_potential as potential
from numlever.experiments.probe.view import error_probe as knowing
from numlever.experiments.probe.view import probes
from numlever.experiments.repair.view import section as repairs
from numlever.experiments.steer.view import oracle
from numlever.experiments.steer.view import steer_fix as fixing
from numlever.experiments.steer.view import steer_magnitude as resizing
from numlever.reporting.reported_run import ReportedRun, parts
from numlever.reporting.topic import Conclusion, Section, Topic
from numlever.runs import RunResults

TOPICS = (
    accuracy.TOPIC,
    probes.TOPIC,
    knowing.TOPIC,
    potential.TOPIC,
    encoding.TOPIC,
    patching.TOPIC,
    mapping.TOPIC,
    circuit.TOPIC,
    causes.TOPIC,
    resizing.TOPIC,
    fixing.TOPIC,
    oracle.TOPIC,
    repairs.TOPIC,
)


def answers(results: RunResults) -> Iterator[tuple[ReportedRun, Topic, Conclusion]]:
    return ((part, topic, own) for part in parts(results) for topic in TOPICS if (own := topic.answer(part)))


def sections(results: RunResults) -> Iterator[Section]:
    for part in parts(results):
        for topic in TOPICS:
            figures = [figure.under(part.prefix) for figure in topic.figures(part)]
            answer, findings, notes = topic.answer(part), list(topic.findings(part)), part.notes(topic.name)
            if answer or figures or findings or notes:
                yield Section(part.lead + topic.title, part.lead + topic.question, answer, figures, findings, notes)
