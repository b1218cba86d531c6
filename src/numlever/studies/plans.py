"""Which steps each command takes, on which problems and at which sizes. Running and estimating both follow this."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from numlever.errors import NumleverError
from numlever.methods.dataset import Dataset
from numlever.methods.directions.own import Own
from numlever.methods.probes.targets import function_values
from numlever.methods.repairs.continuing import check_start
from numlever.methods.repairs.repair import Repair
from numlever.settings import (
    DIRECTIONS,
    EXPERIMENTS,
    CircuitSettings,
    EncodingSettings,
    EvalSettings,
    MapSettings,
    PatchSettings,
    ProbeSettings,
    RepairSettings,
    Searching,
    SteerSettings,
    StudySettings,
)
from numlever.studies import encoding, patching
from numlever.studies.circuits import Circuits
from numlever.studies.fixing import Fix
from numlever.studies.mapping import FEWEST_CONTROL_CASES, Mapping
from numlever.studies.part import Part, Searcher
from numlever.studies.probing import OwnTarget, Probing
from numlever.studies.problems import Source
from numlever.studies.repairing import Repairing
from numlever.studies.resizing import Resize
from numlever.studies.steering import FIXING, RESIZING, USUAL
from numlever.studies.tour import plan_tour
from numlever.tasks import Wording

INTERVENTION_DIGITS = 4  # the paper's, where its model is mostly right
POST_DIGITS = 5
REPAIR_PROBLEMS = {"train": 100, "val": 50, "test": 1000}  # fitting draws fresh ones like those in train
SEARCH_ROWS = {"quick": 40, "full": None}
ONLY_ARITHMETIC = "Repairs are fitted and gated for arithmetic alone"

Function = tuple[str, Callable[[Any], Any], str]  # a user's probe target, with its name and kind


def plan_eval(settings: EvalSettings, source: Source) -> list[Part]:
    return [Part(source.choose(settings), evaluates=True)]


def plan_probe(settings: ProbeSettings, source: Source, function: Function | None = None) -> list[Part]:
    problems = source.choose(settings)
    own = OwnTarget(function[0], function_values(problems, *function[1:]), function[2]) if function else None
    probing = Probing(settings, own)
    return [
        Part(problems, settings.layers, probing.needs_answers(Dataset(source.task, problems, Wording(), None)), probing)
    ]


def plan_patch(settings: PatchSettings, source: Source) -> list[Part]:
    return [_patching(settings, source, is_capped=not settings.n and source.given is None)]


def plan_steer(settings: SteerSettings, source: Source) -> list[Part]:
    problems = source.choose(settings)
    return [replace(_searching(settings, problems, _steering(settings, problems)), evaluates=True)]


def plan_map(settings: MapSettings, source: Source) -> list[Part]:
    return [replace(_searching(settings, source.choose(settings, POST_DIGITS), [Mapping.of(settings)]), evaluates=True)]


def plan_circuit(settings: CircuitSettings, source: Source) -> list[Part]:
    return [Part(source.choose(settings, POST_DIGITS), settings.layers, standalone=[Circuits(settings)])]


def plan_encoding(settings: EncodingSettings, source: Source) -> list[Part]:
    return [_encoding(settings, source, encoding.PAIRS[settings.size])]


def plan_repair(settings: RepairSettings, source: Source) -> list[Part]:
    """It tests on as many problems at either size."""
    if not source.is_arithmetic:
        raise NumleverError(f"{ONLY_ARITHMETIC}. Leave --task out, or use steer or map.")
    problems = source.choose(replace(settings, size="quick"), POST_DIGITS, REPAIR_PROBLEMS)
    return [_searching(settings, problems, [_repairing(settings, source)])]


def plan_study(settings: StudySettings, source: Source) -> list[Part]:
    wanted, notes = set(settings.experiments or EXPERIMENTS), []
    if "repair" in wanted and not source.is_arithmetic:
        wanted, notes = wanted - {"repair"}, [("repair", f"{ONLY_ARITHMETIC}, so this study has none.")]
    first, *others = (_full_study if settings.size == "full" else _quick_study)(settings, source, wanted)
    if "circuit" in wanted and settings.size == "full":
        others += plan_circuit(settings.narrowed(CircuitSettings), source)
    elif "circuit" in wanted:
        few = {"search_rows": settings.search_rows or 16, "test_rows": settings.test_rows or 32}
        brief = settings.narrowed(CircuitSettings, variable="carry" if source.is_arithmetic else None, **few)
        others.append(Part(first.problems, settings.layers, standalone=[Circuits(brief, curves=False)]))
    if "encoding" in wanted:  # at two digits, where a fit can have every value
        drawn = {"digits": None, "n": None} if source.is_arithmetic and source.given is None else {}
        own, is_quick = settings.narrowed(EncodingSettings, **drawn), settings.size == "quick"
        sizes = {"most_layers": 2, "most_values": 100} if is_quick else {}
        others.append(_encoding(own, source, (5, 16) if is_quick else encoding.PAIRS["full"], **sizes))
    return [replace(first, notes=notes), *(_noting_its_problems(part, first) for part in others)]


def _quick_study(settings: StudySettings, source: Source, wanted: set[str]) -> list[Part]:
    """One set of problems, so that one pass serves everything but patching; and each step at its smallest.

    `--n` asks for more test cases, so it restores their usual numbers.
    """
    problems, steps = source.choose(settings), list[Searcher]()
    if "steer" in wanted:
        steps += _steering(settings.narrowed(SteerSettings), problems, **({} if settings.n else {"flip_rows": 60}))
    if "map" in wanted:
        mapping = Mapping.of(settings.narrowed(MapSettings))
        mapping = replace(mapping, search_cases=settings.search_rows or 10, curve_rows=12, is_brief=True)
        steps.append(
            mapping
            if settings.n
            else replace(mapping, test_cases=50, control_cases=FEWEST_CONTROL_CASES, truth_rows=24)
        )
    if "repair" in wanted:
        repairing = _repairing(settings.narrowed(RepairSettings), source, usual=("vector",))
        steps.append(replace(repairing, short_steps=12, gate_share=1 / 3, tries_other_problems=False))
    probing = Probing(settings.narrowed(ProbeSettings)) if "probe" in wanted else None
    parts = [replace(_searching(settings, problems, steps, usual_rows=24), evaluates=True, probing=probing)]
    if "patch" in wanted:
        own = settings.narrowed(PatchSettings)
        parts.append(
            _patching(own, source, is_capped=True, most_layers=3, always_scores_logits=not source.is_arithmetic)
        )
    return parts


def _full_study(settings: StudySettings, source: Source, wanted: set[str]) -> list[Part]:
    """The paper for addition and subtraction, then the post. The user's own problems serve for all of it."""
    steering = settings.narrowed(SteerSettings, direction=settings.direction or DIRECTIONS)
    variants, parts = {"": settings}, []
    if settings.op == "add" and source.given is None and source.is_arithmetic:
        variants["sub."] = replace(settings, op="sub")
    first = source.choose(settings)
    steps = _steering(steering, first) if "steer" in wanted else []
    for prefix, own in variants.items():
        probing = Probing(own.narrowed(ProbeSettings)) if "probe" in wanted else None
        added = [Part(source.choose(own), own.layers, True, probing)]
        if "patch" in wanted:
            added.append(_patching(own.narrowed(PatchSettings), source, is_capped=True))
        if resizing := [step for step in steps if isinstance(step, Resize)]:
            added.append(_searching(own, source.choose(own, INTERVENTION_DIGITS), resizing))
        parts += [replace(part, prefix=prefix) for part in added]
    post: list[Searcher] = [step for step in steps if isinstance(step, Fix)]
    if "map" in wanted:
        post.append(Mapping.of(settings.narrowed(MapSettings)))
    if post:
        parts.append(_searching(settings, source.choose(settings, POST_DIGITS), post))
    return parts + (plan_repair(settings.narrowed(RepairSettings), source) if "repair" in wanted else [])


def _searching(
    settings: Searching, problems: Sequence[Any], steps: Sequence[Searcher], usual_rows: int | None = None
) -> Part:
    """`--test-rows` caps the search too, unless that has a cap of its own."""
    caps = filter(None, (settings.test_rows, usual_rows or SEARCH_ROWS[settings.size]))
    search_rows = settings.search_rows or min(caps, default=None)
    return Part(problems, settings.layers, searchers=steps, search_rows=search_rows, test_rows=settings.test_rows)


def _patching(settings: PatchSettings, source: Source, *, is_capped: bool, **sizes: Any) -> Part:
    settings = replace(settings, test_rows=settings.test_rows or (patching.ROWS[settings.size] if is_capped else None))
    problems = source.choose(settings, INTERVENTION_DIGITS)
    return Part(problems, settings.layers, standalone=[patching.Patching(settings, **sizes)])


def _encoding(settings: EncodingSettings, source: Source, pairs: tuple[int, int], **sizes: int) -> Part:
    test = settings.test_rows or pairs[1]
    step = encoding.Encoding(settings, (settings.search_rows or min(pairs[0], test), test), **sizes)
    if not source.is_arithmetic:
        return Part(source.choose(settings), settings.layers, standalone=[step])
    problems = source.choose(replace(settings, size="quick"), encoding.DIGITS, encoding.PROBLEMS)
    return Part(problems, settings.layers, standalone=[step])


def _steering(settings: SteerSettings, problems: Sequence[Any], **sizes: int) -> list[Searcher]:
    """`random` is the control of both aims, so on its own it asks for both. So does a direction of the user's."""
    given = settings.direction or USUAL
    names = [each for each in given if isinstance(each, str) and each in DIRECTIONS]
    brought = [Own.of(each) for each in given if not (isinstance(each, str) and each in DIRECTIONS)]
    own = {f"own{k + 1 if k else ''}": each for k, each in enumerate(brought)}
    fixing, resizing = (tuple(name for name in names if name in aim) for aim in (FIXING, RESIZING))
    wants_both = bool(own) or not (fixing or resizing)
    steps: list[Searcher] = [Fix(settings, fixing, own, **sizes)] if fixing or wants_both else []
    if resizing or (wants_both and not isinstance(problems[0].answer, str)):
        steps.append(Resize(settings, resizing, own))
    return steps


def _repairing(settings: RepairSettings, source: Source, usual: tuple[str, ...] | None = None) -> Repairing:
    start = Repair.load(Path(settings.start_from).expanduser()) if settings.start_from else None
    if start:
        check_start(settings, start)
    method = (start.method,) if start else settings.method or usual
    return Repairing(replace(settings, method=method), source.given is None, start)


def _noting_its_problems(part: Part, first: Part) -> Part:
    """Says so when a later part does not use the problems in the report's heading."""
    if part.problems == first.problems or not part.problems[0].digits:
        return part
    step, lengths = part.steps[0], ", ".join(map(str, sorted({problem.digits for problem in part.problems})))
    return replace(part, notes=[(step.topic, f"{step.title} draws its own problems, of {lengths} digits.")])


PLANS: dict[str, Callable[..., list[Part]]] = {
    "eval": plan_eval,
    "probe": plan_probe,
    "patch": plan_patch,
    "steer": plan_steer,
    "map": plan_map,
    "circuit": plan_circuit,
    "encoding": plan_encoding,
    "repair": plan_repair,
    "study": plan_study,
    "tour": plan_tour,
}
