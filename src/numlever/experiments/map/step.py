"""Sets how well a probe reads each variable beside how well an intervention steers it, at each layer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from numlever.errors import unknown
from numlever.experiments.map import whole_answer
from numlever.experiments.map.diagnosis import diagnose
from numlever.experiments.map.interchange_accuracy import Interchange
from numlever.experiments.map.readability import read_group
from numlever.experiments.map.settings import MapSettings
from numlever.experiments.map.shortages import few_cases_note, no_cases_note, usable_targets
from numlever.experiments.map.tables import kind_of
from numlever.experiments.map.variable_steering import CURVE_MULTIPLE, SteeringCases, VariableSteering
from numlever.experiments.map.variables.cases import draw_cases, lead_over_commonest, right_cases, spread
from numlever.experiments.map.variables.reading import positions_of, read_variables, targets_of
from numlever.experiments.map.variables.writing import ARMS, STRENGTHS, Writer
from numlever.experiments.map.whole_answer import ANSWER_VARIABLES
from numlever.experiments.steer.controlled_search import control_count, model_skill
from numlever.experiments.steer.steer_fix import COARSE_LAYERS, RELATIVE
from numlever.experiments.steer.step import most_starts
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import Choice, ExperimentResult
from numlever.framework.step import Step, StepContext
from numlever.methods.clean_run import CleanRun
from numlever.methods.dataset import Dataset
from numlever.methods.probes.scan import Ridge
from numlever.methods.search import Grid
from numlever.methods.sweep import Sweep
from numlever.methods.verdict import skill_check
from numlever.methods.work import Work
from numlever.tasks.builtin.arithmetic import Arithmetic


class CaseCounts(NamedTuple):
    search: int
    test: int
    control: int


class SubspaceSizes(NamedTuple):
    sites: int
    steps: int
    train_rows: int


SIZES = {"quick": CaseCounts(20, 100, 100), "full": CaseCounts(100, 400, 1000)}
SUBSPACE_SIZES = {"quick": SubspaceSizes(2, 120, 400), "full": SubspaceSizes(4, 500, 2000)}
BRIEF_SUBSPACE_SIZES = SubspaceSizes(1, 20, 96)
# With so many cases, the donor and saturation checks find nine levers in ten, as bench/calibration.py shows.
FEWEST_CONTROL_CASES = 50
FOLLOWED_UP = 0.3  # After about this share of edits, a whole number is generated.


@dataclass(frozen=True)
class MapStep(Step):
    """Reads, steers and interchanges the variables. A case is one variable of one problem, with a value to write.

    Attributes:
        search_cases: How many cases of each variable are tried at every layer and strength.
        test_cases: How many cases of each column are tested.
        control_cases: How many of the test cases the donor and saturation checks take.
        curve_rows: On how many test rows the whole answer is steered at the layers that are not chosen.
        truth_rows: Into how many problems the true values are written. The default is all of them.
        is_brief: Whether interchange is at its smallest, and tries only the layers near each variable's lever.
    """

    command = "map"
    topic = "map"
    title = "The map"
    needs_clean_run = True

    settings: MapSettings
    search_cases: int
    test_cases: int
    control_cases: int
    curve_rows: int | None = None
    truth_rows: int | None = None
    is_brief: bool = False

    @classmethod
    def of(cls, settings: MapSettings) -> "MapStep":
        """Returns the step with the numbers of cases that `--size` and `--search-rows` ask for."""
        counts = SIZES[settings.problems.size]
        return cls(settings, settings.search_rows or counts.search, counts.test, counts.control)

    @property
    def ridge(self) -> Ridge:
        return Ridge(self.settings.penalty, self.settings.problems.size)

    @property
    def grid(self) -> Grid:
        """The layers and strengths at which the whole answer's variables are steered."""
        strengths = tuple((value, "relative") for value in RELATIVE[self.settings.problems.size])
        return Grid(strengths, most_starts(self.settings, COARSE_LAYERS))

    @property
    def interchange(self) -> Interchange | None:
        """The sizes of the interchange interventions, or None if they are turned off."""
        settings = self.settings
        if settings.subspace_sites == 0:
            return None
        usual = BRIEF_SUBSPACE_SIZES if self.is_brief else SUBSPACE_SIZES[settings.problems.size]
        interchange = Interchange(
            sites=settings.subspace_sites or usual.sites,
            steps=settings.subspace_steps or usual.steps,
            train_rows=usual.train_rows,
            search_pairs=self.search_cases,
            test_pairs=self.test_cases,
            rank=settings.subspace_rank,
        )
        return replace(interchange, test_pairs=20, reach=4) if self.is_brief else interchange

    def variables(self, data: Dataset) -> list[str]:
        """Returns the names that are asked for, among the task's groups of variables and the whole answer's."""
        known = [*data.task.groups, *(name for name in ANSWER_VARIABLES if data.is_numeric or name != "magnitude")]
        wanted = self.settings.variable or known
        for name in wanted:
            if name not in known:
                raise unknown("--variable", name, known)
        return [name for name in known if name in wanted]

    def groups(self, data: Dataset) -> list[str]:
        """Returns the task's groups of variables that are asked for."""
        return [name for name in self.variables(data) if name in data.task.groups]

    def clean_positions(self, data: Dataset) -> list[str]:
        return ["last", *positions_of(data)] if self.groups(data) else ["last"]

    def run(self, context: StepContext) -> ExperimentResult:
        clean_run = context.clean_run
        n_curve_rows = self.curve_rows or CURVE_MULTIPLE * len(context.validation.rows)
        curve_test = Sweep(context.work, clean_run.data, "test", min(n_curve_rows, len(context.test.rows)))
        choice = whole_answer.choose(context, self.variables(clean_run.data), self.grid, curve_test, self.settings)

        def test() -> ExperimentResult:
            return choice.test() | self._variables(context.work, clean_run, context.test.rows)

        return Choice(choice.arms, test).as_result()

    def _variables(self, work: Work, clean_run: CleanRun, test_rows: list[int]) -> ExperimentResult:
        """Reads, steers and interchanges the task's own variables, and diagnoses the wrong answers."""
        data = clean_run.data
        seed = self.settings.problems.seed
        groups = self.groups(data)
        targets, result = usable_targets(data, groups)
        if not (targets and groups):
            return result
        probes = read_variables(work, clean_run, targets, self.ridge, seed)
        val_rows = data.rows("val", self.test_cases)
        val_right = right_cases(work, probes, val_rows)
        test_right = right_cases(work, probes, test_rows)
        val_cases = draw_cases(probes, val_right, seed)
        test_cases = draw_cases(probes, test_right, seed)

        cases = {}
        skill = {}
        for group in groups:
            if not (slots := probes.slots(group)):
                continue
            all_right = {slot: val_right[slot] + test_right[slot] for slot in slots}
            skill[group] = skill_check([lead_over_commonest(probes, slots, all_right, val_rows + test_rows)])
            result |= read_group(probes, group, skill[group] if skill[group].passed else model_skill(clean_run))

            to_search = spread([val_cases[slot] for slot in slots])
            to_test = spread([test_cases[slot][: self.test_cases] for slot in slots])
            if not to_search:
                result |= no_cases_note(probes, group, "validation", val_right)
            elif not to_test:
                result |= no_cases_note(probes, group, "test", test_right)
            else:
                spare = (case for slot in slots for case in test_cases[slot][self.test_cases :])
                rare = [case for case in spare if kind_of(data, case.slot, case.row) == "chained"]
                cases[group] = SteeringCases(to_search, to_test, rare)
                result |= few_cases_note(probes, group, self.test_cases, test_rows, test_right, test_cases)

        writer = Writer(work, probes, seed)
        levers, steering = VariableSteering(writer, self.search_cases, self.control_cases).run(cases, skill)
        result |= steering
        if levers and (interchange := self.interchange):
            lever_layers = {group: lever.layer for group, lever in levers.items()}
            result |= interchange.run(work, probes, lever_layers, val_right, test_right, skill, seed)
        if isinstance(data.task, Arithmetic) and not self.settings.variable:
            result |= diagnose(writer, levers, test_rows, self.truth_rows)
        return result

    def costs(self, prices: Prices) -> Iterator[Cost]:
        yield from self._variable_costs(prices)
        if answer_variables := set(self.variables(prices.sample)) & set(ANSWER_VARIABLES):
            n_controls = control_count(self.settings)
            search_arms = (2 + CURVE_MULTIPLE + n_controls) * self.grid.count(prices.layers)
            yield prices.sweep("map: whole answers", prices.search_rows, search_arms, passes=3)
            yield prices.sweep("map: test", prices.test_rows, (1 + n_controls) * len(answer_variables))

    def _variable_costs(self, prices: Prices) -> Iterator[Cost]:
        """Yields the costs of reading, steering and interchanging the task's own variables."""
        machine = prices.machine
        data = prices.sample
        names = {name for group in self.groups(data) for name in data.task.groups[group]}
        slots = [
            slot
            for slot, target in targets_of(data).items()
            if slot.name in names and len(set(target.values) - {None}) > 1
        ]
        n_positions = len({data.position(slot) for slot in slots})
        forcing_seconds = prices.rows * prices.answer * machine.token / 2
        probing_seconds = prices.layers * (n_positions + 1) * 2 * prices.probe(32)
        yield Cost("map: read", prices.rows, prices.layers * n_positions, forcing_seconds + probing_seconds)
        if not slots:
            return

        push_seconds = 1.3 * machine.token / 2 + machine.head if any(slot.column for slot in slots) else prices.arm
        if not data.digit_tokens:
            push_seconds += FOLLOWED_UP * prices.arm
        n_groups = len({data.task.variables[slot.name].group or slot.name for slot in slots})
        n_arms = len(ARMS) * prices.layers * (len(STRENGTHS) + CURVE_MULTIPLE)
        n_searched = n_groups * self.search_cases
        n_tested = len(slots) * min(prices.test_rows, self.test_cases)
        seconds = n_searched * (n_arms * push_seconds + 9 * prices.prompt)
        seconds += 2 * n_tested * push_seconds
        seconds += 5 * prices.test_rows * prices.clean_answer
        yield Cost("map: variables", n_searched, n_arms, seconds)
        if self.interchange:
            yield self.interchange.cost(prices, n_groups, len(slots), push_seconds)
