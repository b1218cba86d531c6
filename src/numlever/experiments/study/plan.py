"""Chooses the experiments of `numlever study`, their problems and their sizes."""

from dataclasses import replace

from numlever.experiments.circuit.plan import plan_circuit
from numlever.experiments.circuit.settings import CircuitSettings
from numlever.experiments.circuit.step import CircuitStep
from numlever.experiments.encoding.plan import encoding_part
from numlever.experiments.encoding.settings import EncodingSettings
from numlever.experiments.encoding.step import PAIRS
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
from numlever.framework.plans import INTERVENTION_DIGITS, POST_DIGITS, searching_part
from numlever.framework.problems import ProblemSource
from numlever.framework.step import Step


def plan_study(settings: StudySettings, source: ProblemSource) -> list[Part]:
    wanted, notes = set(settings.experiments or STUDIED), []
    if "repair" in wanted and not source.is_arithmetic:
        wanted, notes = wanted - {"repair"}, [("repair", f"{ONLY_ARITHMETIC}, so this study has none.")]
    first, *others = (_full_study if settings.problems.size == "full" else _quick_study)(settings, source, wanted)
    if "circuit" in wanted and settings.problems.size == "full":
        others += plan_circuit(settings.narrowed(CircuitSettings), source)
    elif "circuit" in wanted:
        few = {"search_rows": settings.search_rows or 16, "test_rows": settings.test_rows or 32}
        brief = settings.narrowed(CircuitSettings, variable="carry" if source.is_arithmetic else None, **few)
        others.append(Part(first.problems, [CircuitStep(brief, curves=False)], settings.layers))
    if "encoding" in wanted:  # at two digits, where a fit can have every value
        drawn = {"digits": None, "n": None} if source.is_arithmetic and source.given is None else {}
        own, is_quick = settings.narrowed(EncodingSettings, **drawn), settings.problems.size == "quick"
        sizes = {"most_layers": 2, "most_values": 100} if is_quick else {}
        others.append(encoding_part(own, source, (5, 16) if is_quick else PAIRS["full"], **sizes))
    return [replace(first, notes=notes), *(_noting_its_problems(part, first) for part in others)]


def _quick_study(settings: StudySettings, source: ProblemSource, wanted: set[str]) -> list[Part]:
    """One set of problems, so that one pass serves everything but patching; and each step at its smallest.

    `--n` asks for more test cases, so it restores their usual numbers.
    """
    problems = source.choose(settings)
    steps: list[Step] = [EvalStep()]
    if "probe" in wanted:
        steps.append(ProbeStep(settings.narrowed(ProbeSettings)))
    if "steer" in wanted:
        steps += steering_steps(
            settings.narrowed(SteerSettings), problems, **({} if settings.problems.n else {"flip_rows": 60})
        )
    if "map" in wanted:
        mapping = MapStep.of(settings.narrowed(MapSettings))
        mapping = replace(mapping, search_cases=settings.search_rows or 10, curve_rows=12, is_brief=True)
        steps.append(
            mapping
            if settings.problems.n
            else replace(mapping, test_cases=50, control_cases=FEWEST_CONTROL_CASES, truth_rows=24)
        )
    if "repair" in wanted:
        repairing = repair_step(settings.narrowed(RepairSettings), source, usual=("vector",))
        steps.append(replace(repairing, short_steps=12, gate_share=1 / 3, tries_other_problems=False))
    parts = [searching_part(settings, problems, steps, usual_rows=24)]
    if "patch" in wanted:
        own = settings.narrowed(PatchSettings)
        parts.append(
            patch_part(own, source, is_capped=True, most_layers=3, always_scores_logits=not source.is_arithmetic)
        )
    return parts


def _full_study(settings: StudySettings, source: ProblemSource, wanted: set[str]) -> list[Part]:
    """The paper for addition and subtraction, then the post. The user's own problems serve for all of it."""
    steering = settings.narrowed(SteerSettings, direction=settings.direction or DIRECTIONS)
    variants, parts = {"": settings}, []
    if settings.problems.op == "add" and source.given is None and source.is_arithmetic:
        variants["sub."] = settings.changed(op="sub")
    first = source.choose(settings)
    steps = steering_steps(steering, first) if "steer" in wanted else []
    for prefix, own in variants.items():
        probing = [ProbeStep(own.narrowed(ProbeSettings))] if "probe" in wanted else []
        added = [Part(source.choose(own), [EvalStep(), *probing], own.layers)]
        if "patch" in wanted:
            added.append(patch_part(own.narrowed(PatchSettings), source, is_capped=True))
        if resizing := [step for step in steps if isinstance(step, MagnitudeStep)]:
            added.append(searching_part(own, source.choose(own, INTERVENTION_DIGITS), resizing))
        parts += [replace(part, prefix=prefix) for part in added]
    post: list[Step] = [step for step in steps if isinstance(step, FixStep)]
    if "map" in wanted:
        post.append(MapStep.of(settings.narrowed(MapSettings)))
    if post:
        parts.append(searching_part(settings, source.choose(settings, POST_DIGITS), post))
    return parts + (plan_repair(settings.narrowed(RepairSettings), source) if "repair" in wanted else [])


def _noting_its_problems(part: Part, first: Part) -> Part:
    """Says so when a later part does not use the problems in the report's heading."""
    if part.problems == first.problems or not part.problems[0].digits:
        return part
    step, lengths = part.steps[0], ", ".join(map(str, sorted({problem.digits for problem in part.problems})))
    return replace(part, notes=[(step.topic, f"{step.title} draws its own problems, of {lengths} digits.")])
