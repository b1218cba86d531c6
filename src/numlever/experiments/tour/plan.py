"""Chooses the five experiments of `numlever tour`, their problems and their sizes."""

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

DEFAULT_DIGITS = 5
# The repair is fitted on operands with up to so many more digits than the tour's, and tested on still longer ones.
EXTRA_DIGITS_FITTED = 1
EXTRA_DIGITS_REPAIRED = 3
PROBED_LAYERS = (1, 2, 3)


def plan_tour(settings: TourSettings, source: ProblemSource) -> list[Part]:
    """Returns the tour's parts: the accuracy, the operands' probes, the carry's map, its circuit and the repair."""
    digits, *other_lengths = settings.problems.digits or (DEFAULT_DIGITS,)
    sets_a_size = settings.problems.n or settings.problems.size != "quick"
    if other_lengths or sets_a_size or source.given is not None or not source.is_arithmetic:
        raise NumleverError("The tour draws its own arithmetic problems, of one length. For others, use study.")

    def drawn(length: int, **counts: int) -> list[Problem]:
        return draw_problems(settings.problems.op, [length], counts, settings.problems.seed, settings.problems.split_by)

    probe_step = ProbeStep(settings.narrowed(ProbeSettings, target="a,b"))
    map_step = MapStep(
        settings.narrowed(MapSettings, variable="carry", subspace_sites=0),
        search_cases=10,
        test_cases=20,
        control_cases=FEWEST_CONTROL_CASES,
    )
    circuit_step = CircuitStep(settings.narrowed(CircuitSettings, variable="carry", test_rows=32), curves=False)
    # The repair seeks its heads on training problems of this length too, so the two share that work.
    circuit_digits = min(SHORT, digits)
    circuit_note = ("circuit", f"Heads are sought on {circuit_digits} digits.")
    repair_settings = settings.narrowed(RepairSettings, method="pointer", fit_digits=digits + EXTRA_DIGITS_FITTED)
    repair_step = RepairStep(repair_settings, generated=True, gate_share=1 / 4, tries_other_problems=False)
    return [
        Part(drawn(digits, test=100), [EvalStep()]),
        Part(drawn(digits, train=600, val=50, test=100), [probe_step], layers=PROBED_LAYERS),
        Part(drawn(digits, train=120, val=16, test=40), [map_step], stride=2),
        Part(drawn(circuit_digits, train=SHORT_PROBLEMS, test=100), [circuit_step], notes=[circuit_note]),
        Part(drawn(digits + EXTRA_DIGITS_REPAIRED, train=8, val=4, test=40), [repair_step]),
    ]
