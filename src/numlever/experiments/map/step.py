"""Readable beside steerable, for each of the task's variables and each layer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from numlever.errors import unknown
from numlever.experiments.map import whole_answer
from numlever.experiments.map.checks import variable_checks
from numlever.experiments.map.diagnosis import diagnose
from numlever.experiments.map.interchange_accuracy import Interchange
from numlever.experiments.map.metrics import MapMetrics
from numlever.experiments.map.readability import read_group
from numlever.experiments.map.settings import MapSettings
from numlever.experiments.map.tables import column_rows, curve_rows, kind_of
from numlever.experiments.map.variables import controls
from numlever.experiments.map.variables.cases import Case, draw_cases, lead_over_commonest, right_cases, spread
from numlever.experiments.map.variables.interchange import Cases
from numlever.experiments.map.variables.reading import (
    MOST_VALUES,
    VariableProbes,
    positions_of,
    read_variables,
    targets_of,
)
from numlever.experiments.map.variables.writing import ARMS, STRENGTHS, Curve, Setting, Writer
from numlever.experiments.map.whole_answer import FIGURES
from numlever.experiments.steer.controlled_search import control_count, model_skill
from numlever.experiments.steer.steer_fix import COARSE_LAYERS, RELATIVE
from numlever.experiments.steer.step import most_starts
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import Choice, ExperimentResult
from numlever.framework.step import Step, StepContext
from numlever.methods.clean_run import CleanRun
from numlever.methods.dataset import Dataset
from numlever.methods.probes.scan import Ridge
from numlever.methods.probes.targets import Target
from numlever.methods.search import Grid
from numlever.methods.stats import mean_difference
from numlever.methods.sweep import Sweep
from numlever.methods.verdict import Check, gain_check, judged, on_enough_problems, on_every_layer, skill_check
from numlever.methods.work import Work
from numlever.metrics import LEVER
from numlever.tasks import COLUMNS, Slot
from numlever.tasks.builtin.arithmetic import Arithmetic

CURVE = 2  # times as many test cases, at the layers that were not chosen, as the search had
FOLLOWED_UP = 0.3  # about the share of edits after which a whole number is written out
ENOUGH_CASES = 100  # for each column; fewer get a note
NO_COLUMNS = "the answers are no integers, so they have no columns"
SIZES = {"quick": (20, 100, 100), "full": (100, 400, 1000)}  # the three numbers of cases below
FEWEST_CONTROL_CASES = 50  # for the donor and saturation checks to find nine levers in ten; see bench/calibration.py
SUBSPACES = {"quick": (2, 120, 400), "full": (4, 500, 2000)}  # sites, steps and training rows
BRIEF = (1, 20, 96)  # those of a quick study


@dataclass(frozen=True)
class MapStep(Step):
    command = "map"
    topic = "map"
    title = "The map"
    needs_clean_run = True

    settings: MapSettings
    search_cases: int  # for each variable, at every layer and strength
    test_cases: int  # for each column
    control_cases: int
    curve_rows: int | None = None  # for the whole answer's variables; by default `CURVE` times the search's
    truth_rows: int | None = None  # that the true values are written into; by default all
    is_brief: bool = False  # interchange at its smallest, near each variable's lever

    @classmethod
    def of(cls, settings: MapSettings) -> "MapStep":
        searched, tested, controlled = SIZES[settings.problems.size]
        return cls(settings, settings.search_rows or searched, tested, controlled)

    @property
    def ridge(self) -> Ridge:
        return Ridge(self.settings.penalty, self.settings.problems.size)

    @property
    def grid(self) -> Grid:
        strengths = tuple((value, "relative") for value in RELATIVE[self.settings.problems.size])
        return Grid(strengths, most_starts(self.settings, COARSE_LAYERS))

    @property
    def interchange(self) -> Interchange | None:
        settings = self.settings
        if settings.subspace_sites == 0:
            return None
        sites, steps, rows = BRIEF if self.is_brief else SUBSPACES[settings.problems.size]
        sites, steps = settings.subspace_sites or sites, settings.subspace_steps or steps
        own = Interchange(sites, steps, rows, self.search_cases, self.test_cases, settings.subspace_rank)
        return replace(own, test_pairs=20, reach=4) if self.is_brief else own

    def variables(self, data: Dataset) -> list[str]:
        """The task's groups and the whole answer's variables that are asked for."""
        known = [*data.task.groups, *(name for name in whole_answer.WHOLE if data.is_numeric or name != "magnitude")]
        for name in set(self.settings.variable or ()) - set(known):
            raise unknown("--variable", name, known)
        return [name for name in known if name in (self.settings.variable or known)]

    def groups(self, data: Dataset) -> list[str]:
        return [name for name in self.variables(data) if name in data.task.groups]

    def clean_positions(self, data: Dataset) -> list[str]:
        return ["last", *(positions_of(data) if self.groups(data) else ())]

    def run(self, context: StepContext) -> ExperimentResult:
        return self.choose(context.work, context.clean_run, context.validation, context.test).as_result()

    def choose(self, work: Work, plain: CleanRun, validation: Sweep, test: Sweep) -> Choice:
        few = Sweep(work, plain.data, "test", min(self.curve_rows or CURVE * len(validation.rows), len(test.rows)))
        names = self.variables(plain.data)
        whole = whole_answer.choose(work, plain, names, (validation, test, few), self.grid, self.settings)
        return Choice(whole.arms, lambda: whole.test() | self._variables(work, plain, test.rows))

    def _variables(self, work: Work, plain: CleanRun, test_rows: list[int]) -> ExperimentResult:
        """Reads, steers and interchanges the task's own variables."""
        data = plain.data
        seed = self.settings.problems.seed
        groups = self.groups(data)
        targets, result = _usable(data, groups)
        if not (targets and groups):
            return result
        readings = read_variables(work, plain, targets, self.ridge, seed)
        val_rows = data.rows("val", self.test_cases)
        val_right = right_cases(work, readings, val_rows)
        test_right = right_cases(work, readings, test_rows)
        val_cases = draw_cases(readings, val_right, seed)
        test_cases = draw_cases(readings, test_right, seed)

        searched = {}
        tested = {}
        rare = {}
        skill = {}
        for group in groups:
            if not (slots := readings.slots(group)):
                continue
            all_right = {slot: val_right[slot] + test_right[slot] for slot in slots}
            skill[group] = skill_check([lead_over_commonest(readings, slots, all_right, val_rows + test_rows)])
            result |= read_group(readings, group, skill[group] if skill[group].passed else model_skill(plain))
            to_search = spread([val_cases[slot] for slot in slots])
            to_test = spread([test_cases[slot][: self.test_cases] for slot in slots])
            if not (to_search and to_test):
                split, right = ("test", test_right) if to_search else ("validation", val_right)
                text = f"{_named(data, group)} could not be steered: {_why_no_cases(data, slots, split, right)}."
                result.unmeasured("map", text, MapMetrics, ARMS, group)
                continue
            searched[group] = to_search
            tested[group] = to_test
            spare = (case for slot in slots for case in test_cases[slot][self.test_cases :])
            rare[group] = [case for case in spare if kind_of(data, case.slot, case.row) == "chained"]
            result |= self._scarcity(readings, group, test_rows, test_right, test_cases)

        writer = Writer(work, readings, seed)
        curves = writer.search(searched, self.search_cases)
        result |= self._steerable(writer, curves, tested, rare, skill)
        levers = {group: curves[group, "steerable"].best for group in tested}
        if levers and (interchange := self.interchange):
            layers = {group: lever.layer for group, lever in levers.items()}
            result |= interchange.run(work, readings, layers, val_right, test_right, skill, seed)
        if isinstance(data.task, Arithmetic) and not self.settings.variable:
            result |= diagnose(writer, levers, test_rows, self.truth_rows)
        return result

    def _steerable(
        self,
        writer: Writer,
        curves: dict[tuple[str, str], Curve],
        tested: dict[str, list[Case]],
        rare: dict[str, list[Case]],
        skill: dict[str, Check],
    ) -> ExperimentResult:
        """`rare` cases count only in the table by column, which they give enough of their kind."""
        found, data, few = ExperimentResult(), writer.data, CURVE * self.search_cases
        matched = {group: curves[group, "steerable"].best._replace(arm="random") for group in tested}
        wanted = {setting: tested[setting.variable][:few] for curve in curves.values() for setting in curve.by_layer}
        chosen = [*(curve.best for curve in curves.values()), *matched.values()]
        wanted |= {setting: tested[setting.variable] + rare[setting.variable] for setting in chosen}
        hits = writer.hits("Steering test cases", wanted)
        for (group, arm), (best, by_layer) in curves.items():
            curve = {s.layer: writer.rate(s, tested[group][: None if s == best else few]) for s in by_layer}
            found.add("map", curve_rows(group, arm, curve, best.layer, {s.layer: s.strength for s in by_layer}))
            pairs = [(case.slot, case.row) for case in wanted[best]]
            found.add("map_columns", column_rows(data, group, arm, best.layer, pairs, hits[best]))
        levers = {group: curves[group, "steerable"].best for group in tested}
        asked = {k: controls.controls_of(writer, levers[k], own[: self.control_cases]) for k, own in tested.items()}
        for group, figures in controls.run_controls(writer, asked).items():
            control = curves[group, "random"].best
            found |= self._verdict(writer, levers[group], control, tested[group], figures, skill[group])
        return found

    def _verdict(
        self, writer: Writer, lever: Setting, control: Setting, cases: list[Case], figures: MapMetrics, skill: Check
    ) -> ExperimentResult:
        """Judges a variable's lever, given the figures of its controls, and saves it if it gains over random edits."""
        result = ExperimentResult()
        n_layers = writer.work.model.n_layers
        rows = [case.row for case in cases]
        hits = writer.hits("", dict.fromkeys((lever, control), cases))
        gain = mean_difference(hits[lever], hits[control], [case.slot for case in cases], rows)
        checks = variable_checks(gain, figures, is_the_answer=controls.decides_the_answer(cases))
        checks = on_every_layer([*checks, skill], len(writer.readings.plain.layers), n_layers)

        steerable, random = (
            writer.rate(setting, cases).at(layer=setting.layer, strength=setting.strength, scale="means")
            for setting in (lever, control)
        )
        if lever.layer == n_layers - 1:  # no block is left, so the edit can only add to the logits
            steerable = steerable.at(**steerable.setting, oracle=True)
        steerable = judged(steerable, on_enough_problems(checks, rows))
        figures = replace(
            figures,
            steerable=steerable,
            random=random,
            random_matched=writer.rate(lever._replace(arm="random"), cases),
            over_random=gain.at(lever=steerable.verdict == LEVER),
        )
        if cases[0].by_digit:
            consistent = [case for case in cases if case.agrees_with_what_is_fed(writer.data)]
            figures = replace(figures, steerable_consistent=writer.rate(lever, consistent))
        result.put(figures, lever.variable)
        if gain_check(gain).passed:
            result.saved |= {f"directions/{saved.name}": saved for saved in writer.levers(lever)}
        return result

    def _scarcity(
        self, readings: VariableProbes, group: str, rows: list[int], right: Cases, usable: Cases
    ) -> ExperimentResult:
        """Notes a shortage of test cases, with the count that is left after each condition on a case."""
        result = ExperimentResult()
        wanted = min(self.test_cases, ENOUGH_CASES)
        slot = min(readings.slots(group), key=lambda slot: len(usable[slot]))
        count = len(usable[slot])
        if count < wanted:
            name = _named(readings.plain.data, group).removeprefix("The ")
            shortage = f"There are only {count} test problems"
            if slot.column is not None:
                shortage = f"A column has only {count} test digits"
            having = sum(readings.value(slot, row) in readings.options(slot) for row in rows)
            result.note(
                "map",
                f"{shortage} on which to steer the {name}, where {wanted} are wanted. Of {len(rows):,} test problems, "
                f"{having:,} have it, the model has {len(right[slot]):,} of those right, and another value would "
                f"change the answer in {count}.",
            )
        return result

    def costs(self, prices: Prices) -> Iterator[Cost]:
        search_rows = prices.search_rows
        test_rows = prices.test_rows
        machine, n, layers, data = prices.machine, prices.rows, prices.layers, prices.sample
        names = {name for group in self.groups(data) for name in data.task.groups[group]}
        slots = [s for s, own in targets_of(data).items() if s.name in names and len(set(own.values) - {None}) > 1]
        positions = len({data.position(slot) for slot in slots})
        groups = {data.task.variables[slot.name].group or slot.name for slot in slots}
        seconds = n * prices.answer * machine.token / 2 + layers * (positions + 1) * 2 * prices.probe(32)
        yield Cost("map: read", n, layers * positions, seconds)
        push = 1.3 * machine.token / 2 + machine.head if any(slot.column for slot in slots) else prices.arm
        push += 0 if data.digit_tokens else FOLLOWED_UP * prices.arm
        arms, searched = len(ARMS) * layers * (len(STRENGTHS) + CURVE), len(groups) * self.search_cases
        tested = len(slots) * min(test_rows, self.test_cases)
        seconds = searched * (arms * push + 9 * prices.prompt) + 2 * tested * push + 5 * test_rows * prices.clean_answer
        if slots:
            yield Cost("map: variables", searched, arms, seconds)
        if slots and self.interchange:
            yield self.interchange.cost(prices, len(groups), len(slots), push)
        if whole := set(self.variables(data)) & set(whole_answer.WHOLE):
            controls = control_count(self.settings)
            arms = (2 + CURVE + controls) * self.grid.count(layers)
            yield prices.sweep("map: whole answers", search_rows, arms, passes=3)
            yield prices.sweep("map: test", test_rows, (1 + controls) * len(whole))


def _named(data: Dataset, group: str) -> str:
    return f"The {group.replace('_', ' ')}" if isinstance(data.task, Arithmetic) else f"The variable {group}"


def _why_no_cases(data: Dataset, slots: Sequence[Slot], split: str, right: Cases) -> str:
    """Says why a split, in which the model has the cases `right`, leaves none to steer."""
    unit = "digit" if slots[0].column is not None and data.digit_tokens else "problem"
    if count := sum(len(right[slot]) for slot in slots):
        return f"another value of it would change none of the {count:,} {split} {unit}s that the model has right"
    return f"the model has no {unit} right among those that have it in the {split} split"


def _usable(data: Dataset, groups: Sequence[str]) -> tuple[dict[Slot, Target], ExperimentResult]:
    """The slots that can be probed, and a note for each of these groups that has none."""
    found, targets, task = ExperimentResult(), targets_of(data), data.task
    faults = {slot: target.fault() for slot, target in targets.items()}
    for slot in (slot for slot, own in targets.items() if len(set(own.values)) > MOST_VALUES):
        faults[slot] = f"it has more than {MOST_VALUES} values, too many for a mean of each; probe can read it"
    for group in groups:
        names = task.groups[group]
        own, subject = [fault for slot, fault in faults.items() if slot.name in names], _named(data, group)
        if None in own:
            continue
        if task.variables[names[0]].at != COLUMNS:
            reason = own[0]
        elif reason := data.split_fault or (None if own else NO_COLUMNS):
            subject = "Digits and carries" if isinstance(task, Arithmetic) else subject
        else:
            reason = "it varies in no column of these problems"
        found.unmeasured("map", f"{subject} could not be mapped: {reason}.", MapMetrics, FIGURES, group)
    return {slot: target for slot, target in targets.items() if not faults[slot]}, found
