"""Which heads, MLPs and neurons carry each variable."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numlever.errors import Unavailable
from numlever.experiments.circuit.ablation import ablations
from numlever.experiments.circuit.carry import carry_controls, pair_rows
from numlever.experiments.circuit.carry_pairs import is_carry
from numlever.experiments.circuit.component_tables import logit_lens, views
from numlever.experiments.circuit.controls import DRAWS, restored_lead
from numlever.experiments.circuit.faithfulness import Faithfulness
from numlever.experiments.circuit.metrics import RANDOM, CircuitMetrics
from numlever.experiments.circuit.settings import CircuitSettings
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult, estimate_rows
from numlever.framework.step import Step, StepContext
from numlever.methods.circuits.components import (
    KINDS,
    LEADERS,
    PAIRS,
    ComponentRanking,
    patch_each,
    rank,
    require_enough,
    require_gap,
)
from numlever.methods.circuits.counterfactuals import position_of
from numlever.methods.circuits.pairs import CounterfactualPairs, draw_pairs, subjects_of
from numlever.methods.dataset import Dataset
from numlever.methods.stats import rate
from numlever.methods.verdict import against_controls
from numlever.methods.work import Work
from numlever.metrics import UNMEASURED, Estimate

PROBLEMS = {"quick": 100, "full": 500}  # that are watched, and answered with the circuit knocked out
LISTED_NEURONS = 1000


@dataclass(frozen=True)
class CircuitStep(Step):
    command = "circuit"
    topic = "circuit"
    title = "The circuit"

    settings: CircuitSettings
    curves: bool = True  # else each control is measured at one size

    def check(self, hf: Any, data: Dataset, layers: Sequence[int]) -> None:
        subjects_of(data.task, self.settings.variable)

    def run(self, context: StepContext) -> ExperimentResult:
        work = context.work
        data = context.data
        settings = self.settings
        result = ExperimentResult()
        rankings: dict[str, ComponentRanking] = {}
        circuits: dict[str, Faithfulness] = {}
        subjects = subjects_of(data.task, settings.variable)
        leaders = LEADERS | ({"head": 10**9} if settings.exact else {})
        for kind in (kind for kind in KINDS if not work.model.parts.having(kind)):
            result.note("circuit", f"This model has no {kind} sites, so none is ranked.")
        for variable, names in subjects.items():
            try:
                training_pairs = self._pairs(work, data, names, "train")
                result |= _dropped(variable, "train", training_pairs)
                ranking = rank(work, training_pairs, leaders, settings.layers, settings.gradients)
                pairs = self._pairs(work, data, names, "test")
                result |= _dropped(variable, "test", pairs)
                require_enough(pairs, "test")
                gap = require_gap(patch_each(work, pairs, []), "test")
            except Unavailable as reason:
                result.note("circuit", f"No circuit could be sought for {variable}: {reason}.")
                result.put(CircuitMetrics(gap=UNMEASURED), variable)
                for kind in ("head", "neuron"):
                    result.put(CircuitMetrics(for_90=UNMEASURED), variable, f"{kind}s_")
                continue
            if pairs.dropped or pairs.contrasts < len(pairs):
                distinct = f"Distinct contrasts among them: {pairs.contrasts:,}."
                result.note("circuit", f"In the test of the circuit for {variable}, {pairs.account}. {distinct}")
            contrasts = Estimate(pairs.contrasts, None, None, len(pairs))
            result.put(CircuitMetrics(gap=gap.at(at=pairs.at), contrasts=contrasts), variable)
            result.add("circuit_pairs", pair_rows(variable, pairs, "test"))
            lens_pairs = pairs
            rankings[variable] = ranking
            circuits[variable] = Faithfulness.of(work, pairs, ranking.kinds, settings.problems.seed, self.curves)
            result |= _components(variable, ranking)
            result |= _faithfulness(work, variable, pairs, circuits[variable])
            if is_carry(data.task, variable):
                result |= carry_controls(work, data, pairs, circuits[variable])
        if rankings:
            test = data.take(data.rows("test", settings.test_rows or PROBLEMS[settings.problems.size]))
            places = {variable: position_of(data.task, subjects[variable][0]) for variable in rankings}
            result |= ablations(work, data, len(test), rankings, circuits, places)
            result |= views(work, test, rankings, subjects)
            result.add("logit_lens", logit_lens(work, test, lens_pairs))
        return result

    def _pairs(self, work: Work, data: Dataset, names: Sequence[str], split: str) -> CounterfactualPairs:
        most = self.settings.search_rows if split == "train" else self.settings.test_rows
        return draw_pairs(
            work, data, names, split, most or PAIRS[self.settings.problems.size], self.settings.problems.seed
        )

    def costs(self, prices: Prices) -> Iterator[Cost]:
        data = prices.data
        settings, machine = self.settings, prices.machine
        count, pairs = (
            len(subjects_of(data.task, settings.variable)),
            settings.test_rows or PAIRS[settings.problems.size],
        )
        arms = sum(LEADERS.values()) + 60 + 2 * DRAWS + 65 * self.curves + 16 * machine.n_layers * settings.exact
        each = (16 + 2 * settings.gradients) * prices.prompt + arms * (0.6 * machine.token + machine.head)
        yield Cost("circuit: rank and patch", 2 * count * pairs, arms, count * pairs * each, count * 4e6)
        rows = min(len(data.rows("test")), settings.test_rows or PROBLEMS[settings.problems.size])
        yield prices.sweep(
            "circuit: watch and knock out", rows, 2 * (1 + DRAWS) * count + machine.n_layers // 8, passes=3
        )


def _dropped(variable: str, split: str, pairs: CounterfactualPairs) -> ExperimentResult:
    result = ExperimentResult()
    for cause, count in pairs.dropped.items():
        row = {"variable": variable, "split": split, "cause": cause.name.lower(), "count": count}
        result.add("circuit_dropped", [row | {"n": pairs.problems_tried}])
    return result


def _components(variable: str, ranking: ComponentRanking) -> ExperimentResult:
    found = ExperimentResult()
    for kind, own in ranking.kinds.items():
        for index in range(min(len(own), LISTED_NEURONS) if kind == "neuron" else len(own)):
            effect = own.effects[index] if index < len(own.effects) else UNMEASURED
            row = {"variable": variable, "site": str(own.site(index)), "kind": kind, "rank": index + 1}
            row |= {"layer": int(own.layers[index]), "unit": int(own.units[index])}
            row |= {"attribution": float(own.attribution[index]), "effect": effect.value}
            found.add("components", [row | {"low": effect.low, "high": effect.high, "n": effect.n}])
    return found


def _faithfulness(work: Work, variable: str, pairs: CounterfactualPairs, curves: Faithfulness) -> ExperimentResult:
    """Returns the curves, and each kind's figures at the least size that is enough."""
    result = ExperimentResult()
    for kind, curve, size in sorted(curves.points):
        keys = {"variable": variable, "kind": kind, "curve": curve, "size": size}
        result.add("faithfulness", estimate_rows({"restored": curves.restored(kind, curve, size)}, **keys))
    sizes = {kind: least for kind in curves.kinds if (least := curves.least(kind))}
    top_patches = [patch for kind, size in sizes.items() for patch in curves.patches(kind, "top", size)]
    shuffled = patch_each(work, pairs, top_patches, shuffled=True)
    for kind, ranked in curves.kinds.items():
        for_90 = curves.least_estimate(kind).at(of=len(ranked))
        figures = CircuitMetrics(for_90=for_90)
        if size := sizes.get(kind, 0):
            top = curves.points[kind, "top", size]
            random = curves.points.get((kind, "random", size))
            leads = {RANDOM: restored_lead(top, random)} if random else {}
            restored = against_controls(curves.restored(kind, "top", size), leads)
            figures = CircuitMetrics(
                for_90=replace(for_90, verdict=restored.verdict, control=restored.control),
                restored=restored,
                random=curves.restored(kind, "random", size),
                all_but=curves.restored(kind, "all but top", size),
                shuffled=shuffled.restored(list(sizes).index(kind)),
                flipped=None if pairs.metric else rate(top.flips[0]),
            )
        result.put(figures, variable, f"{kind}s_")
    return result
