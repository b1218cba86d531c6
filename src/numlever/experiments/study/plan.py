"""Chooses the experiments of `numlever study`, their problems and their sizes."""

from dataclasses import replace

from numlever.experiments.circuit.plan import plan_circuit
from numlever.experiments.circuit.settings import CircuitSettings
from numlever.experiments.circuit.step import CircuitStep
from numlever.experiments.encoding.plan import encoding_part
from numlever.experiments.encoding.settings import EncodingSettings
from numlever.experiments.encoding.step import ENCODING_PAIRS
from numlever.experiments.eval.step import EvalStep
from numlever.experiments.map.settings import MapSettings
from numlever.experiments.map.step import FEWEST_CONTROL_CASES, MapStep
from numlever.experiments.patch.plan import patch_part
from numlever.experiments.patch.settings import PatchSettings
from numlever.experiments.probe.settings import ProbeSettings
from numlever.experiments.probe.step import ProbeStep
from numlever.experiments.repair.plan import ONLY_ARITHMETIC, plan_repair, repair_step
from numlever.experiments.repair.settings import RepairSettings
from numlever.experiments.steer.catalogue import DIRECTIONS
from numlever.experiments.steer.plan import steering_steps
from numlever.experiments.steer.settings import SteerSettings
from numlever.experiments.steer.steer_fix import FixStep
from numlever.experiments.steer.steer_magnitude import MagnitudeStep
from numlever.experiments.study.settings import STUDIED, StudySettings
from numlever.framework.part import Part
from numlever.framework.plans import INTERVENTION_DIGITS, ZHANG_DIGITS, searching_part
from numlever.framework.problems import ProblemSource
from numlever.framework.step import Step
from numlever.tasks import ARITHMETIC
from numlever.tasks.prompts.template_checks import for_any_operation, names_an_operation
from numlever.tasks.prompts.templates import resolve

QUICK_ENCODING_PAIRS = (5, 16)  # A quick study searches on the first number of pairs, and tests on the second.


def plan_study(settings: StudySettings, source: ProblemSource) -> list[Part]:
    """Returns the parts of a study. The first one has the problems that the report's heading describes."""
    wanted = set(settings.experiments or STUDIED)
    notes = []
    if "repair" in wanted and not source.task.has_repairs:
        wanted.remove("repair")
        notes.append(("repair", f"{ONLY_ARITHMETIC}, so this study has none."))
    if settings.problems.size == "full" and _draws_sums(settings, source) and not _can_ask_for_differences(settings):
        notes.append(
            ("data", "Subtraction is left out, as the prompt does not follow the operation. Write {op} in it.")
        )
    plan_main_parts = _full_study if settings.problems.size == "full" else _quick_study
    first, *later_parts = plan_main_parts(settings, source, wanted)
    if "circuit" in wanted:
        later_parts += _circuit_parts(settings, source, first)
    if "encoding" in wanted:
        later_parts.append(_encoding_part(settings, source))
    return [replace(first, notes=notes), *(_noting_its_problems(part, first) for part in later_parts)]


def _quick_study(settings: StudySettings, source: ProblemSource, wanted: set[str]) -> list[Part]:
    """Returns each step at its smallest. All but patching share one set of problems, and so one clean run.

    `--n` asks for more test cases, so with it the steps keep their usual numbers of those.
    """
    problems = source.choose(settings)
    steps: list[Step] = [EvalStep()]
    if "probe" in wanted:
        steps.append(ProbeStep(settings.narrowed(ProbeSettings)))
    if "steer" in wanted:
        sizes = {} if settings.problems.n else {"flip_rows": 60}
        steps += steering_steps(settings.narrowed(SteerSettings), problems, **sizes)
    if "map" in wanted:
        map_step = MapStep.of(settings.narrowed(MapSettings))
        map_step = replace(map_step, search_cases=settings.search_rows or 10, curve_rows=12, is_brief=True)
        if not settings.problems.n:
            map_step = replace(map_step, test_cases=50, control_cases=FEWEST_CONTROL_CASES, truth_rows=24)
        steps.append(map_step)
    if "repair" in wanted:
        usual_repair = repair_step(settings.narrowed(RepairSettings), source, usual=("vector",))
        steps.append(
            replace(usual_repair, short_steps=12, gate_share=1 / 3, tries_other_problems=bool(settings.lengths))
        )
    parts = [searching_part(settings, problems, steps, usual_rows=24)]
    if "patch" in wanted:
        patching = patch_part(
            settings.narrowed(PatchSettings),
            source,
            is_capped=True,
            most_layers=3,
            always_scores_logits=not source.is_arithmetic,
        )
        parts.append(patching)
    return parts


def _full_study(settings: StudySettings, source: ProblemSource, wanted: set[str]) -> list[Part]:
    """Returns the experiments of Zhu et al. for addition and subtraction, then those of Zhang's post, then repairs.

    If the user gives problems, every part uses those. Subtraction needs a prompt that can ask for it.
    """
    steer_settings = settings.narrowed(SteerSettings, direction=settings.direction or DIRECTIONS)
    settings_by_prefix = {"": settings}
    if _draws_sums(settings, source) and _can_ask_for_differences(settings):
        settings_by_prefix["sub."] = settings.changed(op="sub")
    problems = source.choose(settings)
    steering = steering_steps(steer_settings, problems) if "steer" in wanted else []

    parts = []
    magnitude_steps: list[Step] = [step for step in steering if isinstance(step, MagnitudeStep)]
    for prefix, operation_settings in settings_by_prefix.items():
        operation_parts = _parts_of_zhu_et_al(operation_settings, source, wanted, magnitude_steps)
        parts += [replace(part, prefix=prefix) for part in operation_parts]

    zhang_steps: list[Step] = [step for step in steering if isinstance(step, FixStep)]
    if "map" in wanted:
        zhang_steps.append(MapStep.of(settings.narrowed(MapSettings)))
    if zhang_steps:
        parts.append(searching_part(settings, source.choose(settings, ZHANG_DIGITS), zhang_steps))
    if "repair" in wanted:
        parts += plan_repair(settings.narrowed(RepairSettings), source)
    return parts


def _draws_sums(settings: StudySettings, source: ProblemSource) -> bool:
    return settings.problems.op == "add" and source.given is None and source.is_arithmetic


def _can_ask_for_differences(settings: StudySettings) -> bool:
    """Returns whether the template follows each problem's operation, and any prefill names none."""
    template = resolve(settings.prompt.template or ARITHMETIC.template)
    return for_any_operation(template) == template and not names_an_operation(settings.prompt.prefill or "")


def _parts_of_zhu_et_al(
    settings: StudySettings, source: ProblemSource, wanted: set[str], magnitude_steps: list[Step]
) -> list[Part]:
    """Returns the probing, the patching and the steering of the answer's magnitude, for one operation."""
    steps: list[Step] = [EvalStep()]
    if "probe" in wanted:
        steps.append(ProbeStep(settings.narrowed(ProbeSettings)))
    parts = [Part(source.choose(settings), steps, settings.layers)]
    if "patch" in wanted:
        parts.append(patch_part(settings.narrowed(PatchSettings), source, is_capped=True))
    if magnitude_steps:
        parts.append(searching_part(settings, source.choose(settings, INTERVENTION_DIGITS), magnitude_steps))
    return parts


def _circuit_parts(settings: StudySettings, source: ProblemSource, first: Part) -> list[Part]:
    """Returns the search for circuits. A quick study uses a few of its first part's problems, and draws no curves."""
    if settings.problems.size == "full":
        return plan_circuit(settings.narrowed(CircuitSettings), source)
    circuit_settings = settings.narrowed(
        CircuitSettings,
        variable="carry" if source.is_arithmetic else None,
        search_rows=settings.search_rows or 16,
        test_rows=settings.test_rows or 32,
    )
    return [Part(first.problems, [CircuitStep(circuit_settings, curves=False)], settings.layers)]


def _encoding_part(settings: StudySettings, source: ProblemSource) -> Part:
    """Returns the fits of number codes. Drawn problems have two digits here, so that a fit can see every value."""
    draws_by_length = source.task.draws_by_length and source.given is None
    reset_to_defaults = {"digits": None, "n": None} if draws_by_length else {}
    encoding_settings = settings.narrowed(EncodingSettings, **reset_to_defaults)
    if settings.problems.size == "quick":
        return encoding_part(encoding_settings, source, QUICK_ENCODING_PAIRS, most_layers=2, most_values=100)
    return encoding_part(encoding_settings, source, ENCODING_PAIRS["full"])


def _noting_its_problems(part: Part, first: Part) -> Part:
    """Returns the part, with a note if its problems are not those that the report's heading describes."""
    if part.problems == first.problems or not part.problems[0].digits:
        return part
    step = part.steps[0]
    lengths = ", ".join(map(str, sorted({problem.digits for problem in part.problems})))
    return replace(part, notes=[(step.topic, f"{step.title} draws its own problems, of {lengths} digits.")])
