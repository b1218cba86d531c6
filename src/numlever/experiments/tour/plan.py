"""The tour: five of the other commands, each at the smallest size that still tells its part of one story."""

from numlever.errors import NumleverError
from numlever.experiments.circuit.settings import CircuitSettings
from numlever.experiments.circuit.step import CircuitStep
from numlever.experiments.eval.step import EvalStep
from numlever.experiments.map.settings import MapSettings
from numlever.experiments.map.step import FEWEST_CONTROL_CASES, MapStep
from numlever.experiments.probe.settings import ProbeSettings
from numlever.experiments.probe.step import ProbeStep
from numlever.experiments.repair.pointing.method import SHORT, SHORT_PROBLEMS
from numlever.experiments.repair.settings import RepairSettings
from numlever.experiments.repair.step import RepairStep
from numlever.experiments.tour.settings import TourSettings
from numlever.framework.part import Part
from numlever.framework.problems import ProblemSource
from numlever.tasks import Problem, draw_problems

DIGITS = 5
FITTED, REPAIRED = 1, 3  # digits more than the tour's own
EARLY_LAYERS = (1, 2, 3)


def plan_tour(settings: TourSettings, source: ProblemSource) -> list[Part]:
    digits, *others = settings.problems.digits or (DIGITS,)
    if (
        others
        or settings.problems.n
        or settings.problems.size != "quick"
        or source.given is not None
        or not source.is_arithmetic
    ):
        raise NumleverError("The tour draws its own arithmetic problems, of one length. For others, use study.")

    def drawn(length: int, **counts: int) -> list[Problem]:
        return draw_problems(settings.problems.op, [length], counts, settings.problems.seed, settings.problems.split_by)

    short = min(SHORT, digits)  # the pointer seeks its heads on these training problems too, so the work is shared
    probing = ProbeStep(settings.narrowed(ProbeSettings, target="a,b"))
    mapping = MapStep(settings.narrowed(MapSettings, variable="carry", subspace_sites=0), 10, 20, FEWEST_CONTROL_CASES)
    circuit = CircuitStep(settings.narrowed(CircuitSettings, variable="carry", test_rows=32), curves=False)
    pointer = settings.narrowed(RepairSettings, method="pointer", fit_digits=digits + FITTED)
    repairing = RepairStep(pointer, generated=True, gate_share=1 / 4, tries_other_problems=False)
    return [
        Part(drawn(digits, test=100), [EvalStep()]),
        Part(drawn(digits, train=600, val=50, test=100), [probing], EARLY_LAYERS),
        Part(drawn(digits, train=120, val=16, test=40), steps=[mapping], stride=2),
        Part(
            drawn(short, train=SHORT_PROBLEMS, test=100),
            steps=[circuit],
            notes=[("circuit", f"Heads are sought on {short} digits.")],
        ),
        Part(drawn(digits + REPAIRED, train=8, val=4, test=40), steps=[repairing]),
    ]
