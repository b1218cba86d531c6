"""Measures interchange accuracy: in the span of the class means, in a learnt subspace, and for a control.

An interchange intervention gives a problem the activation of a donor, its counterfactual source, within a subspace.
The subspace is learnt by distributed alignment search (Geiger et al., arXiv 2303.02536).
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numlever.engine.sites import Site
from numlever.experiments.map.metrics import MapMetrics
from numlever.experiments.map.tables import column_rows
from numlever.experiments.map.variables.cases import right_cases
from numlever.experiments.map.variables.interchange import (
    PAIRS_PER_STEP,
    Cases,
    InterchangeDesign,
    InterchangePair,
    Subspaces,
    activation_cache_of,
    interchanged,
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

LEARNT = "interchange"
MEANS = "interchange_means"
CONTROL = "interchange_control"
INTERCHANGE_ARMS = (LEARNT, MEANS, CONTROL)

CandidateSubspaces = dict[str, list[Subspaces]]  # The keys are groups of variables.


@dataclass(frozen=True)
class Interchange:
    """Searches, learns and tests the subspaces of each group of variables.

    Attributes:
        sites: At how many sites a subspace is learnt.
        steps: How many steps of gradient descent each takes.
        train_rows: The most training problems that it is learnt on.
        search_pairs: How many validation pairs of each variable are tried at every site.
        test_pairs: How many pairs of each column are tested.
        rank: The rank of a learnt subspace, or None for the default.
        reach: How many layers are tried, from that of the variable's lever down, or None for all.
    """

    sites: int
    steps: int
    train_rows: int
    search_pairs: int
    test_pairs: int
    rank: int | None = None
    reach: int | None = None

    def run(
        self,
        work: Work,
        probes: VariableProbes,
        lever_layers: Mapping[str, int],
        val: Cases,
        test: Cases,
        skill: Mapping[str, Check],
        seed: int,
    ) -> ExperimentResult:
        """Returns the interchange figures of each group in `lever_layers`.

        `val` and `test` are the cases that the model has right, and `skill` says whether those are more than luck.
        """
        result = ExperimentResult()
        data = probes.data
        rows_that_fit = work.model.lanes(max(map(len, data.prompts)))  # Their keys and values stay in memory.
        train = right_cases(work, probes, data.rows("train", min(self.train_rows, rows_that_fit)))
        swappings = {}
        for group in lever_layers:
            slots = [slot for slot in probes.slots(group) if len({case.old for case in train[slot]}) > 1]
            swapping = InterchangeDesign(probes, slots, seed)
            if fault := self._why_no_pairs(swapping, val, test):
                text = f"Interchange of {group} could not be measured: {fault}."
                result.unmeasured("map", text, MapMetrics, INTERCHANGE_ARMS, group)
            else:
                swappings[group] = swapping
        if not swappings:
            return result

        sites = {group: self._sites(work, probes, group, lever_layers[group]) for group in swappings}
        cache = activation_cache_of(
            data, train, sorted({site for group_sites in sites.values() for site in group_sites})
        )
        val_pairs = {group: swapping.pairs(val, self.test_pairs) for group, swapping in swappings.items()}
        means = {}
        with work.track("Averaging the classes", len(swappings)) as advance:
            for group, swapping in swappings.items():
                means[group] = swapping.of_means(work, cache, train, sites[group])
                advance(1)
        means, val_rows = _best_first(work, data, means, val_pairs, self.search_pairs, MEANS)
        result.add("interchange", val_rows)

        means = {group: _in_turns(ranked)[: self.sites] for group, ranked in means.items()}
        learnt = self._learn(work, "Learning subspaces", cache, train, swappings, means)
        if self.sites > 1:
            n_pairs = CLOSER_LOOK * self.search_pairs
            means, _ = _best_first(work, data, means, val_pairs, n_pairs, MEANS)
            learnt, val_rows = _best_first(work, data, learnt, val_pairs, n_pairs, LEARNT)
            result.add("interchange", val_rows)

        control_swappings = {group: replace(swapping, is_control=True) for group, swapping in swappings.items()}
        control_starts = {
            group: swapping.of_means(work, cache, train, [learnt[group][0].site])
            for group, swapping in control_swappings.items()
        }
        label = "Learning the controls' subspaces"
        controls = self._learn(work, label, cache, train, control_swappings, control_starts)

        trials = {}
        for group, swapping in swappings.items():
            test_pairs = swapping.pairs(test, self.test_pairs)
            trials[group, LEARNT] = (learnt[group][0], test_pairs)
            trials[group, MEANS] = (means[group][0], test_pairs)
            trials[group, CONTROL] = (controls[group][0], control_swappings[group].pairs(test, self.test_pairs))
        return result | _tested(work, data, trials, skill)

    def _why_no_pairs(self, swapping: InterchangeDesign, val: Cases, test: Cases) -> str | None:
        """Returns the reason why a group cannot be interchanged, or None if it can."""
        if not swapping.slots:
            return "it does not vary among the training answers that the model has right"
        for split, right in (("validation", val), ("test", test)):
            if not swapping.pairs(right, self.test_pairs):
                count = sum(len(right[slot]) for slot in swapping.slots)
                return f"of {count:,} {split} cases that the model has right, none drew a donor that changes its answer"
        return None

    def _sites(self, work: Work, probes: VariableProbes, group: str, lever_layer: int) -> list[Site]:
        """Returns the sites to try, the most readable first. That settles ties, as when the means work nowhere."""
        readability = {fits[0].layer: sum(fit.merit for fit in fits) for fits in probes.fits(group)}
        layers = [layer for layer in readability if not self.reach or lever_layer - self.reach < layer <= lever_layer]
        sites = [*map(Site, layers), *(site for site in work.model.parts.having("head") if site.layer in layers)]
        return sorted(sites, key=lambda site: -readability[site.layer])

    def _learn(
        self,
        work: Work,
        label: str,
        cache: ActivationCache,
        train: Cases,
        swappings: dict[str, InterchangeDesign],
        starts: CandidateSubspaces,
    ) -> CandidateSubspaces:
        """Returns the subspaces that are learnt from each of these starting points."""
        learnt: CandidateSubspaces = {group: [] for group in starts}
        with work.track(label, sum(map(len, starts.values()))) as advance:
            for group, swapping in swappings.items():
                batches = swapping.batches(cache, train, self.steps)
                for start in starts[group]:
                    learnt[group].append(swapping.learnt(work, cache, batches, start, self.rank))
                    advance(1)
        return learnt

    def cost(self, prices: Prices, n_groups: int, n_slots: int, push_seconds: float) -> Cost:
        """Returns the dry run's estimate for so many groups and slots, given the time of one intervention."""
        machine = prices.machine
        n_rows = min(self.train_rows, prices.train)
        n_sites = 2 * min(self.reach or prices.layers, prices.layers)
        n_training_pairs = n_groups * (self.sites + 1) * self.steps * PAIRS_PER_STEP
        n_pushes = n_groups * self.search_pairs * (n_sites + 2 * CLOSER_LOOK * self.sites)
        n_pushes += len(INTERCHANGE_ARMS) * n_slots * self.test_pairs
        n_clean_runs = n_rows + 4 * n_groups * self.search_pairs + 4 * self.test_pairs
        learning_seconds = n_training_pairs * 2 * (machine.token / 3 + machine.head)
        seconds = n_clean_runs * prices.clean_answer + learning_seconds + n_pushes * push_seconds
        return Cost("map: interchange", n_rows, n_groups * n_sites, seconds)


def _best_first(
    work: Work,
    data: Dataset,
    candidates: CandidateSubspaces,
    val_pairs: dict[str, list[InterchangePair]],
    n_pairs: int,
    arm: str,
) -> tuple[CandidateSubspaces, list[TableRow]]:
    """Returns each group's subspaces sorted by their accuracy on so many validation pairs, and the rows for that."""
    pairs = {group: val_pairs[group][:n_pairs] for group in candidates}
    trials = [(subspaces, pairs[group]) for group in candidates for subspaces in candidates[group]]
    hits = iter(interchanged(work, data, "Searching for subspaces", trials))
    ranked = {}
    rows = []
    for group, tried in candidates.items():
        accuracy = {subspaces.site: _accuracy(next(hits), pairs[group]) for subspaces in tried}
        ranked[group] = sorted(tried, key=lambda subspaces: -(accuracy[subspaces.site].value or 0))
        for subspaces in tried:
            rows += estimate_rows({arm: accuracy[subspaces.site]}, variable=group, split="val", **subspaces.setting)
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
        figure = _accuracy(hits, pairs).at(**subspaces.setting | oracle)
        cases = [(pair.case.slot, pair.case.row) for pair in pairs]
        figures[group, arm] = figure
        hits_by_case[group, arm] = dict(zip(cases, hits, strict=True))
        result.put(MapMetrics(**{arm: figure}), group)
        result.add("interchange", estimate_rows({arm: figure}, variable=group, split="test", **subspaces.setting))
        result.add("map_columns", column_rows(data, group, arm, subspaces.site.layer, cases, hits))

    for group in dict.fromkeys(group for group, _ in trials):
        learnt_hits = hits_by_case[group, LEARNT]
        control_hits = hits_by_case[group, CONTROL]
        shared = [case for case in learnt_hits if case in control_hits]  # A case may lack a donor in one arm.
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
    """Reorders a ranking so that blocks' outputs and heads take turns, as learning gains more at some sites."""
    seen: Counter[str] = Counter()
    turns = {}
    for subspaces in ranked:
        turns[subspaces.site] = seen[subspaces.site.part]
        seen[subspaces.site.part] += 1
    return sorted(ranked, key=lambda subspaces: turns[subspaces.site])


def _accuracy(hits: np.ndarray, pairs: Sequence[InterchangePair]) -> Estimate:
    """Returns the share of the pairs that give the counterfactual answer, as a mean over their slots."""
    return mean_rate(hits, [pair.case.slot for pair in pairs], [pair.case.row for pair in pairs])
