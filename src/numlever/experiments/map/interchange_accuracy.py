"""The map's interchange accuracy: in the span of the class means, in a learnt subspace, and for its control."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from numlever.engine.sites import Site
from numlever.experiments.map.metrics import MapMetrics
from numlever.experiments.map.tables import column_rows
from numlever.experiments.map.variables.cases import right_cases
from numlever.experiments.map.variables.interchange import (
    BATCH,
    Cases,
    InterchangePair,
    Subspaces,
    Swapping,
    interchanged,
    tape_of,
)
from numlever.experiments.map.variables.reading import VariableProbes
from numlever.experiments.map.variables.subspaces import ActivationCache
from numlever.experiments.map.variables.writing import CLOSER_LOOK, levers_of
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.methods.dataset import Dataset
from numlever.methods.stats import mean_difference, mean_rate
from numlever.methods.verdict import Check, against_controls, on_enough_problems, provided
from numlever.methods.work import Work
from numlever.metrics import BEATS_CONTROL, Estimate

ARMS = LEARNT, MEANS, CONTROL = "interchange", "interchange_means", "interchange_control"

Tried = dict[str, list[Subspaces]]  # by variable


@dataclass(frozen=True)
class Interchange:
    sites: int  # at which a subspace is learnt
    steps: int
    train_rows: int
    search_pairs: int  # for each variable, at every site
    test_pairs: int  # for each column
    rank: int | None = None
    reach: int | None = None  # only so many layers are tried, from that of the variable's lever down

    def run(
        self,
        work: Work,
        readings: VariableProbes,
        layers: Mapping[str, int],
        val: Cases,
        test: Cases,
        skill: Mapping[str, Check],
        seed: int,
    ) -> ExperimentResult:
        """For each variable, `layers` has its lever's layer, and `skill` whether its right cases are more than luck."""
        found, data = ExperimentResult(), readings.plain.data
        most = min(self.train_rows, work.model.lanes(max(map(len, data.prompts))))  # their keys and values are kept
        train, own = right_cases(work, readings, data.rows("train", most)), dict[str, Swapping]()
        for group in layers:
            slots = [slot for slot in readings.slots(group) if len({case.old for case in train[slot]}) > 1]
            swapping = Swapping(readings, slots, seed)
            if fault := self._why_no_pairs(swapping, val, test):
                found.unmeasured(
                    "map", f"Interchange of {group} could not be measured: {fault}.", MapMetrics, ARMS, group
                )
            else:
                own[group] = swapping
        if not own:
            return found
        sites = {group: self._sites(work, readings, group, layers[group]) for group in own}
        tape = tape_of(data, train, sorted({site for each in sites.values() for site in each}))
        rank = partial(_ranked, work, data, {group: own[group].pairs(val, self.test_pairs) for group in own})
        with work.track("Averaging the classes", len(own)) as advance:
            means = {}
            for group, swapping in own.items():
                means[group] = swapping.of_means(work, tape, train, sites[group])
                advance(1)
        means, rows = rank(means, MEANS, self.search_pairs)
        means = {group: _in_turns(ranked)[: self.sites] for group, ranked in means.items()}
        learnt = self._learn(work, "Learning subspaces", tape, train, own, means)
        if self.sites > 1:
            means, _ = rank(means, MEANS, CLOSER_LOOK * self.search_pairs)
            learnt, more = rank(learnt, LEARNT, CLOSER_LOOK * self.search_pairs)
            rows += more
        found.add("interchange", rows)
        fake = {group: replace(swapping, is_control=True) for group, swapping in own.items()}
        starts = {group: fake[group].of_means(work, tape, train, [learnt[group][0].site]) for group in own}
        controls = self._learn(work, "Learning the controls' subspaces", tape, train, fake, starts)
        trials = {
            (group, arm): (ranked[group][0], swappings[group].pairs(test, self.test_pairs))
            for group in own
            for arm, ranked, swappings in ((LEARNT, learnt, own), (MEANS, means, own), (CONTROL, controls, fake))
        }
        return found | _tested(work, data, trials, skill)

    def _why_no_pairs(self, swapping: Swapping, val: Cases, test: Cases) -> str | None:
        if not swapping.slots:
            return "it does not vary among the training answers that the model has right"
        for split, right in (("validation", val), ("test", test)):
            if not swapping.pairs(right, self.test_pairs):
                count = sum(len(right[slot]) for slot in swapping.slots)
                return f"of {count:,} {split} cases that the model has right, none drew a donor that changes its answer"
        return None

    def _sites(self, work: Work, readings: VariableProbes, group: str, lever: int) -> list[Site]:
        """The most readable first. That settles ties, as when the class means do nothing anywhere."""
        merits = {fits[0].layer: sum(fit.merit for fit in fits) for fits in readings.fits(group)}
        layers = [k for k in merits if not self.reach or lever - self.reach < k <= lever]
        sites = [*map(Site, layers), *(site for site in work.model.parts.having("head") if site.layer in layers)]
        return sorted(sites, key=lambda site: -merits[site.layer])

    def _learn(
        self, work: Work, label: str, tape: ActivationCache, train: Cases, own: dict[str, Swapping], starts: Tried
    ) -> Tried:
        learnt: Tried = {group: [] for group in starts}
        with work.track(label, sum(map(len, starts.values()))) as advance:
            for group, swapping in own.items():
                batches = swapping.batches(tape, train, self.steps)
                for start in starts[group]:
                    learnt[group].append(swapping.learnt(work, tape, batches, start, self.rank))
                    advance(1)
        return learnt

    def cost(self, prices: Prices, groups: int, slots: int, push: float) -> Cost:
        machine, rows = prices.machine, min(self.train_rows, prices.train)
        sites, pairs = 2 * min(self.reach or prices.layers, prices.layers), self.steps * BATCH
        learning = groups * (self.sites + 1) * pairs * 2 * (machine.token / 3 + machine.head)
        pushes = (
            groups * self.search_pairs * (sites + 2 * CLOSER_LOOK * self.sites) + len(ARMS) * slots * self.test_pairs
        )
        passes = rows + 4 * groups * self.search_pairs + 4 * self.test_pairs
        return Cost("map: interchange", rows, groups * sites, passes * prices.clean_answer + learning + pushes * push)


def _ranked(
    work: Work, data: Dataset, pairs: dict[str, list[InterchangePair]], tried: Tried, arm: str, most: int
) -> tuple[Tried, list[TableRow]]:
    """Each variable's subspaces, the best on so many validation pairs first; and their figures."""
    trials = [(each, pairs[group][:most]) for group, own in tried.items() for each in own]
    hits, ranked, rows = iter(interchanged(work, data, "Searching for subspaces", trials)), {}, []
    for group, own in tried.items():
        rates = {each.site: _rate(next(hits), pairs[group][:most]) for each in own}
        ranked[group] = sorted(own, key=lambda each: -(rates[each.site].value or 0))
        for each in own:
            rows += estimate_rows({arm: rates[each.site]}, variable=group, split="val", **each.setting)
    return ranked, rows


def _tested(
    work: Work,
    data: Dataset,
    trials: dict[tuple[str, str], tuple[Subspaces, list[InterchangePair]]],
    skill: Mapping[str, Check],
) -> ExperimentResult:
    """Scores every subspace on its test pairs. A learnt subspace is saved if it beats its control."""
    result = ExperimentResult()
    figures = {}
    hits_by_case = {}
    all_hits = interchanged(work, data, "Interchanging test pairs", list(trials.values()))
    for ((group, arm), (subspaces, pairs)), hits in zip(trials.items(), all_hits, strict=True):
        oracle = {"oracle": True} if subspaces.site == Site(work.model.n_layers - 1) else {}
        figure = _rate(hits, pairs).at(**subspaces.setting | oracle)
        cases = [(case.slot, case.row) for case, _ in pairs]
        figures[group, arm] = figure
        hits_by_case[group, arm] = dict(zip(cases, hits, strict=True))
        result.put(MapMetrics(**{arm: figure}), group)
        result.add("interchange", estimate_rows({arm: figure}, variable=group, split="test", **subspaces.setting))
        result.add("map_columns", column_rows(data, group, arm, subspaces.site.layer, cases, hits))

    for group in dict.fromkeys(group for group, _ in trials):
        learnt_hits = hits_by_case[group, LEARNT]
        control_hits = hits_by_case[group, CONTROL]
        shared = [case for case in learnt_hits if case in control_hits]  # a case may lack a donor in one arm
        rows = [row for _, row in shared]
        lead = mean_difference(
            [learnt_hits[case] for case in shared],
            [control_hits[case] for case in shared],
            [slot for slot, _ in shared],
            rows,
        )
        figure = against_controls(figures[group, LEARNT], {"control": lead})
        figure = provided(figure, on_enough_problems([skill[group]], rows))
        result.put(MapMetrics(interchange=figure, interchange_over_control=lead), group)
        if figure.verdict == BEATS_CONTROL:
            subspaces, _ = trials[group, LEARNT]
            levers = levers_of(work, data, subspaces.site, subspaces.means, subspaces.bases)
            result.saved |= {f"directions/{lever.name}.subspace": lever for lever in levers}
    return result


def _in_turns(ranked: list[Subspaces]) -> list[Subspaces]:
    """Blocks' outputs and heads take turns, as learning gains more at some sites than at others."""
    turns = {each.site: sum(other.site.part == each.site.part for other in ranked[:k]) for k, each in enumerate(ranked)}
    return sorted(ranked, key=lambda each: turns[each.site])


def _rate(hits: np.ndarray, pairs: Sequence[InterchangePair]) -> Estimate:
    return mean_rate(hits, [case.slot for case, _ in pairs], [case.row for case, _ in pairs])
