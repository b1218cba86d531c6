"""Readable beside steerable, for each of the task's variables and each layer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numlever.errors import unknown
from numlever.methods.dataset import Dataset
from numlever.methods.plain import Plain
from numlever.methods.probes.fitting import Fit
from numlever.methods.probes.scan import Ridge
from numlever.methods.probes.targets import Target
from numlever.methods.search import Grid
from numlever.methods.stats import mean_difference, mean_rate
from numlever.methods.sweep import Sweep
from numlever.methods.variables import controls
from numlever.methods.variables.cases import Case, draw_cases, right_cases, spread
from numlever.methods.variables.reading import (
    MOST_VALUES,
    Readings,
    best_layer,
    positions_of,
    read_variables,
    targets_of,
)
from numlever.methods.variables.writing import ARMS, STRENGTHS, Curve, Setting, Writer
from numlever.methods.verdict import gain_check, judged, on_enough_problems, specificity_check
from numlever.methods.work import Work
from numlever.results import LEVER, Estimate
from numlever.results.levers import Mapped
from numlever.settings import MapSettings
from numlever.studies import map_answers
from numlever.studies.contests import control_count
from numlever.studies.diagnosis import diagnose
from numlever.studies.fixing import COARSE_LAYERS, RELATIVE
from numlever.studies.found import Choice, Found, Step
from numlever.studies.interchanging import Interchange
from numlever.studies.map_answers import FIGURES
from numlever.studies.map_tables import column_rows, curve_rows, kind_of
from numlever.studies.prices import Cost, Prices
from numlever.studies.steering import most_starts
from numlever.tasks import COLUMNS, Slot
from numlever.tasks.arithmetic import Arithmetic

CURVE = 2  # times as many test cases, at the layers that were not chosen, as the search had
FOLLOWED_UP = 0.3  # about the share of edits after which a whole number is written out
ENOUGH_CASES = 100  # for each column; fewer get a note
NO_COLUMNS = "the answers are no integers, so they have no columns"
SIZES = {"quick": (20, 100, 100), "full": (100, 400, 1000)}  # the three numbers of cases below
SUBSPACES = {"quick": (2, 120, 400), "full": (4, 500, 2000)}  # sites, steps and training rows
BRIEF = (1, 20, 96)  # those of a quick study


@dataclass(frozen=True)
class Mapping:
    step = Step("map", "map", "The map")

    settings: MapSettings
    search_cases: int  # for each variable, at every layer and strength
    test_cases: int  # for each column
    control_cases: int
    curve_rows: int | None = None  # for the whole answer's variables; by default `CURVE` times the search's
    truth_rows: int | None = None  # that the true values are written into; by default all
    is_brief: bool = False  # interchange at its smallest, near each variable's lever

    @classmethod
    def of(cls, settings: MapSettings) -> "Mapping":
        searched, tested, controlled = SIZES[settings.size]
        return cls(settings, settings.search_rows or searched, tested, controlled)

    @property
    def ridge(self) -> Ridge:
        return Ridge(self.settings.penalty, self.settings.size)

    @property
    def grid(self) -> Grid:
        strengths = tuple((value, "relative") for value in RELATIVE[self.settings.size])
        return Grid(strengths, most_starts(self.settings, COARSE_LAYERS))

    @property
    def interchange(self) -> Interchange | None:
        settings = self.settings
        if settings.subspace_sites == 0:
            return None
        sites, steps, rows = BRIEF if self.is_brief else SUBSPACES[settings.size]
        sites, steps = settings.subspace_sites or sites, settings.subspace_steps or steps
        own = Interchange(sites, steps, rows, self.search_cases, self.test_cases, settings.subspace_rank)
        return replace(own, test_pairs=20, reach=4) if self.is_brief else own

    def variables(self, data: Dataset) -> list[str]:
        """The task's groups and the whole answer's variables that are asked for."""
        known = [*data.task.groups, *(name for name in map_answers.WHOLE if data.is_numeric or name != "magnitude")]
        for name in set(self.settings.variable or ()) - set(known):
            raise unknown("--variable", name, known)
        return [name for name in known if name in (self.settings.variable or known)]

    def groups(self, data: Dataset) -> list[str]:
        return [name for name in self.variables(data) if name in data.task.groups]

    def positions(self, data: Dataset) -> list[str]:
        return ["last", *(positions_of(data) if self.groups(data) else ())]

    def choose(self, work: Work, plain: Plain, validation: Sweep, test: Sweep) -> Choice:
        few = Sweep(work, plain.data, "test", min(self.curve_rows or CURVE * len(validation.rows), len(test.rows)))
        names = self.variables(plain.data)
        whole = map_answers.choose(work, plain, names, (validation, test, few), self.grid, self.settings)
        return Choice(whole.arms, lambda: whole.test() | self._variables(work, plain, test.rows))

    def _variables(self, work: Work, plain: Plain, test_rows: list[int]) -> Found:
        data, seed = plain.data, self.settings.seed
        targets, found = _usable(data, groups := self.groups(data))
        if not (targets and groups):
            return found
        readings = read_variables(work, plain, targets, self.ridge, seed)
        right = [right_cases(work, readings, rows) for rows in (data.rows("val", self.test_cases), test_rows)]
        (val_cases, test_cases), searched, tested, rare = (draw_cases(readings, own, seed) for own in right), {}, {}, {}
        for group, slots in ((group, slots) for group in groups if (slots := readings.slots(group))):
            found |= _readable(readings, group)
            own = spread([val_cases[s] for s in slots]), spread([test_cases[s][: self.test_cases] for s in slots])
            if not all(own):
                text = f"{_named(data, group)} could not be steered: {_why_no_cases(data, slots)}."
                found.unmeasured("map", text, Mapped, ARMS, group)
                continue
            searched[group], tested[group] = own
            spare = (case for slot in slots for case in test_cases[slot][self.test_cases :])
            rare[group] = [case for case in spare if kind_of(data, case.slot, case.row) == "chained"]
            found |= self._scarcity(data, group, slots, min(len(test_cases[slot]) for slot in slots))
        writer = Writer(work, readings, seed)
        curves = writer.search(searched, self.search_cases)
        found |= self._steerable(writer, curves, tested, rare)
        levers = {group: curves[group, "steerable"].best for group in tested}
        if levers and (interchange := self.interchange):
            layers = {group: own.layer for group, own in levers.items()}
            found |= interchange.run(work, readings, layers, right[0], right[1], seed)
        if isinstance(data.task, Arithmetic) and not self.settings.variable:
            found |= diagnose(writer, levers, test_rows, self.truth_rows)
        return found

    def _steerable(
        self,
        writer: Writer,
        curves: dict[tuple[str, str], Curve],
        tested: dict[str, list[Case]],
        rare: dict[str, list[Case]],
    ) -> Found:
        """`rare` cases count only in the table by column, which they give enough of their kind."""
        found, data, few = Found(), writer.data, CURVE * self.search_cases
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
            found |= self._verdict(writer, levers[group], curves[group, "random"].best, tested[group], figures)
        return found

    def _verdict(self, writer: Writer, lever: Setting, control: Setting, cases: list[Case], figures: Mapped) -> Found:
        """A lever must beat its random edits, and pass the check of its own variable that it is able to fail."""
        found, hits = Found(), writer.hits("", dict.fromkeys((lever, control), cases))
        gain = mean_difference(hits[lever], hits[control], [case.slot for case in cases], [case.row for case in cases])
        checks = [gain_check(gain)]
        if lead := figures.saturates_over_overshoots:
            checks.append(specificity_check(lead, "it pushes the answer along whatever the variable's value"))
        elif (lead := figures.donor_over_copied) and not controls.decides_the_answer(cases):
            checks.append(specificity_check(lead, "a donor's activation brings its own answer along"))
        steerable, random = (
            writer.rate(s, cases).at(layer=s.layer, strength=s.strength, scale="means") for s in (lever, control)
        )
        if lever.layer == writer.work.model.n_layers - 1:  # no block is left, so the edit can only add to the logits
            steerable = steerable.at(**steerable.setting, oracle=True)
        steerable = judged(steerable, on_enough_problems(checks, [case.row for case in cases]))
        matched = writer.rate(lever._replace(arm="random"), cases)
        figures = replace(figures, steerable=steerable, random=random, random_matched=matched)
        found.put(replace(figures, over_random=gain.at(lever=steerable.verdict == LEVER)), lever.variable)
        if cases[0].by_digit:
            consistent = writer.rate(lever, [case for case in cases if case.agrees_with_what_is_fed(writer.data)])
            found.put(Mapped(steerable_consistent=consistent), lever.variable)
        if checks[0].passed:
            found.saved |= {f"directions/{each.name}": each for each in writer.levers(lever)}
        return found

    def _scarcity(self, data: Dataset, group: str, slots: Sequence[Slot], fewest: int) -> Found:
        found, wanted, name = Found(), min(self.test_cases, ENOUGH_CASES), _named(data, group)
        if fewest < wanted:
            text = f"There are only {fewest} test problems, of those that the model has right, on which to steer"
            text = text if slots[0].column is None else f"A column has only {fewest} test digits on which to steer"
            advice = f"A tenth of --n is for testing, so give well over {10 * len(data.rows('test')):,}."
            found.note("map", f"{text} t{name[1:]}, where {wanted} are wanted. {advice}")
        return found

    def costs(self, prices: Prices, search_rows: int, test_rows: int) -> Iterator[Cost]:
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
        seconds = searched * (arms * push + 9 * prices.prompt) + 2 * tested * push + 5 * test_rows * prices.plain
        if slots:
            yield Cost("map: variables", searched, arms, seconds)
        if slots and self.interchange:
            yield self.interchange.cost(prices, len(groups), len(slots), push)
        if whole := set(self.variables(data)) & set(map_answers.WHOLE):
            controls = control_count(self.settings)
            arms = (2 + CURVE + controls) * self.grid.count(layers)
            yield prices.sweep("map: whole answers", search_rows, arms, passes=3)
            yield prices.sweep("map: test", test_rows, (1 + controls) * len(whole))


def _named(data: Dataset, group: str) -> str:
    return f"The {group.replace('_', ' ')}" if isinstance(data.task, Arithmetic) else f"The variable {group}"


def _why_no_cases(data: Dataset, slots: Sequence[Slot]) -> str:
    if slots[0].column is not None and data.digit_tokens:
        return "the model has no digit right to change"
    return "the model has no problem right whose answer another value of it would change"


def _usable(data: Dataset, groups: Sequence[str]) -> tuple[dict[Slot, Target], Found]:
    """The slots that can be probed, and a note for each of these groups that has none."""
    found, targets, task = Found(), targets_of(data), data.task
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
        found.unmeasured("map", f"{subject} could not be mapped: {reason}.", Mapped, FIGURES, group)
    return {slot: target for slot, target in targets.items() if not faults[slot]}, found


def _readable(readings: Readings, group: str) -> Found:
    """The probes at each layer, beside those on shuffled labels and a guess of the commonest value."""
    found, slots = Found(), readings.slots(group)
    targets = [readings.target(slot) for slot in slots]
    cases = [(slot, row) for slot in slots for row in np.flatnonzero(readings.target(slot).mask("test")).tolist()]

    def hits(fits: Sequence[Fit]) -> np.ndarray:
        return np.concatenate([_hits(fit.target, fit.outputs.argmax(axis=1)) for fit in fits])

    def average(own: np.ndarray) -> Estimate:
        return mean_rate(own, [slot for slot, _ in cases], [row for _, row in cases])

    chance = average(np.concatenate([_hits(t, t.truth[t.mask("train")].sum(axis=0).argmax()) for t in targets]))
    found.put(Mapped(chance=chance), group)
    for arm, by_layer in (("readable", readings.fits(group)), ("shuffled", readings.fits(group, control=True))):
        curve, best = {fits[0].layer: average(hits(fits)) for fits in by_layer}, best_layer(by_layer)
        layer = best[0].layer
        found.put(Mapped(**{arm: curve[layer].at(layer=layer)}), group)
        found.add("map", curve_rows(group, arm, curve, layer))
        if arm == "readable":
            found.add("map_columns", column_rows(readings.plain.data, group, arm, layer, cases, hits(best)))
    found.add("map", curve_rows(group, "chance", dict.fromkeys(readings.plain.layers, chance), None))
    return found


def _hits(target: Target, chosen: np.ndarray) -> np.ndarray:
    truth = target.truth[target.mask("test")]
    return truth[np.arange(len(truth)), chosen] > 0
