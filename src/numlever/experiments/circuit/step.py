"""Finds the heads, MLPs and neurons that carry each variable.

For each variable, attribution patching on training pairs ranks the components. Activation patching on test pairs then
finds how many of them restore 90% of the gap between the clean and the donor's run, and mean ablation tests whether
the model needs them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numlever.errors import Unavailable
from numlever.experiments.circuit.ablation import ablate_circuits
from numlever.experiments.circuit.carry import carry_controls, pair_rows
from numlever.experiments.circuit.carry_pairs import is_carry
from numlever.experiments.circuit.component_tables import logit_lens_rows, watch_leaders
from numlever.experiments.circuit.metrics import RANDOM, CircuitMetrics
from numlever.experiments.circuit.settings import CircuitSettings
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.framework.step import Step, StepContext
from numlever.methods.circuits.component_patching import COMPONENT_KINDS, patch_each
from numlever.methods.circuits.components import (
    CIRCUIT_PAIRS,
    LEADERS,
    ComponentRanking,
    rank,
    require_enough,
    require_gap,
)
from numlever.methods.circuits.controls import RANDOM_DRAWS, restored_lead
from numlever.methods.circuits.counterfactuals import Dropped
from numlever.methods.circuits.faithfulness import Faithfulness
from numlever.methods.circuits.finding import top_components
from numlever.methods.circuits.pairs import describe_draw, draw_pairs, subjects_of
from numlever.methods.counterfactual_pairs import CounterfactualPairs
from numlever.methods.dataset import Dataset
from numlever.methods.stats import rate
from numlever.methods.verdict import against_controls
from numlever.methods.work import Work
from numlever.metrics import UNMEASURED, Estimate

TEST_PROBLEMS = {"quick": 100, "full": 500}  # So many are watched, and answered with the circuit ablated.
LISTED_NEURONS = 1000
EVERY_HEAD = 10**9


@dataclass(frozen=True)
class CircuitStep(Step):
    """Seeks a circuit for each of the chosen variables."""

    command = "circuit"
    topic = "circuit"
    title = "The circuit"

    settings: CircuitSettings
    curves: bool = True  # If False, each control is measured at one size only.

    def check(self, hf: Any, data: Dataset, layers: Sequence[int]) -> None:
        subjects_of(data.task, self.settings.variable)

    def run(self, context: StepContext) -> ExperimentResult:
        work = context.work
        data = context.data
        settings = self.settings
        result = ExperimentResult()
        for kind in COMPONENT_KINDS:
            if not work.model.parts.having(kind):
                result.note("circuit", f"This model has no {kind} sites, so none is ranked.")

        subjects = subjects_of(data.task, settings.variable)
        leaders = LEADERS | {"head": EVERY_HEAD} if settings.exact else LEADERS
        rankings: dict[str, ComponentRanking] = {}
        curves: dict[str, Faithfulness] = {}
        for variable, names in subjects.items():
            try:
                training_pairs = self._draw_pairs(work, data, names, "train")
                result |= _dropped_table(variable, "train", training_pairs)
                ranking = rank(work, training_pairs, leaders, settings.layers, settings.gradients)
                test_pairs = self._draw_pairs(work, data, names, "test")
                result |= _dropped_table(variable, "test", test_pairs)
                require_enough(test_pairs, "test")
                gap = require_gap(patch_each(work, test_pairs, []), "test")
            except Unavailable as reason:
                result |= _no_circuit(variable, reason)
                continue
            result |= _describe_pairs(variable, test_pairs, gap)
            lens_pairs = test_pairs  # The logit lens takes the pairs of the last variable that has a circuit.
            rankings[variable] = ranking
            curves[variable] = Faithfulness.measure(
                work, test_pairs, ranking.kinds, settings.problems.seed, self.curves
            )
            circuit = top_components(work.model, variable, ranking, curves[variable].least_sizes)
            result.saved[f"circuits/{variable}"] = circuit
            result.add("components", _component_rows(variable, ranking))
            result |= _faithfulness_results(work, variable, test_pairs, curves[variable])
            if is_carry(data.task, variable):
                result |= carry_controls(work, data, test_pairs, curves[variable])
        if not rankings:
            return result

        test = data.take(data.rows("test", settings.test_rows or TEST_PROBLEMS[settings.problems.size]))
        result |= ablate_circuits(work, data, len(test), rankings, curves)
        result |= watch_leaders(work, test, rankings, subjects)
        result.add("logit_lens", logit_lens_rows(work, test, lens_pairs))
        return result

    def _draw_pairs(self, work: Work, data: Dataset, names: Sequence[str], split: str) -> CounterfactualPairs:
        settings = self.settings
        asked_for = settings.search_rows if split == "train" else settings.test_rows
        return draw_pairs(
            work, data, names, split, asked_for or CIRCUIT_PAIRS[settings.problems.size], settings.problems.seed
        )

    def costs(self, prices: Prices) -> Iterator[Cost]:
        data = prices.data
        machine = prices.machine
        settings = self.settings
        variables = len(subjects_of(data.task, settings.variable))
        pairs = settings.test_rows or CIRCUIT_PAIRS[settings.problems.size]

        # The search for the least size depends on its results, so these numbers of arms are typical ones.
        arms = sum(LEADERS.values()) + 60 + 2 * RANDOM_DRAWS
        if self.curves:
            arms += 65
        if settings.exact:
            arms += 16 * machine.n_layers
        pair_seconds = (16 + 2 * settings.gradients) * prices.prompt + arms * (0.6 * machine.token + machine.head)
        seconds = variables * pairs * pair_seconds
        yield Cost("circuit: rank and patch", 2 * variables * pairs, arms, seconds, variables * 4e6)

        rows = min(len(data.rows("test")), settings.test_rows or TEST_PROBLEMS[settings.problems.size])
        ablation_arms = 2 * (1 + RANDOM_DRAWS) * variables
        yield prices.sweep("circuit: watch and knock out", rows, ablation_arms + machine.n_layers // 8, passes=3)


def _no_circuit(variable: str, reason: Unavailable) -> ExperimentResult:
    """Returns the note and the null figures of a variable for which no circuit can be sought."""
    result = ExperimentResult()
    result.note("circuit", f"No circuit could be sought for {variable}: {reason}.")
    result.put(CircuitMetrics(gap=UNMEASURED), variable)
    for kind in ("head", "neuron"):
        result.put(CircuitMetrics(for_90=UNMEASURED), variable, f"{kind}s_")
    return result


def _dropped_table(variable: str, split: str, pairs: CounterfactualPairs) -> ExperimentResult:
    """Returns the rows of the table `circuit_dropped`, which counts the problems that gave no pair."""
    result = ExperimentResult()
    for cause, count in pairs.dropped.items():
        row = {"variable": variable, "split": split, "cause": Dropped(cause).name.lower(), "count": count}
        result.add("circuit_dropped", [row | {"n": pairs.problems_tried}])
    return result


def _describe_pairs(variable: str, pairs: CounterfactualPairs, gap: Estimate) -> ExperimentResult:
    """Returns the test pairs' table and figures, with a note if some were dropped or repeat a contrast."""
    result = ExperimentResult()
    if pairs.dropped or pairs.contrasts < len(pairs):
        distinct = f"Distinct contrasts among them: {pairs.contrasts:,}."
        result.note("circuit", f"In the test of the circuit for {variable}, {describe_draw(pairs)}. {distinct}")
    contrasts = Estimate(pairs.contrasts, None, None, len(pairs))
    result.put(CircuitMetrics(gap=gap.at(at=pairs.at), contrasts=contrasts), variable)
    result.add("circuit_pairs", pair_rows(variable, pairs, "test"))
    return result


def _component_rows(variable: str, ranking: ComponentRanking) -> Iterator[TableRow]:
    """Yields the rows of the table `components`: every head and MLP, and the first neurons."""
    for kind, ranked in ranking.kinds.items():
        listed = min(len(ranked), LISTED_NEURONS) if kind == "neuron" else len(ranked)
        for index in range(listed):
            effect = ranked.effects[index] if index < len(ranked.effects) else UNMEASURED
            yield {
                "variable": variable,
                "site": str(ranked.site(index)),
                "kind": kind,
                "rank": index + 1,
                "layer": int(ranked.layers[index]),
                "unit": int(ranked.units[index]),
                "attribution": float(ranked.attribution[index]),
                "effect": effect.value,
                "low": effect.low,
                "high": effect.high,
                "n": effect.n,
            }


def _faithfulness_results(
    work: Work, variable: str, pairs: CounterfactualPairs, curves: Faithfulness
) -> ExperimentResult:
    """Returns the table of the curves, and each kind's figures at the least size that is enough."""
    result = ExperimentResult()
    for kind, curve, size in sorted(curves.points):
        keys = {"variable": variable, "kind": kind, "curve": curve, "size": size}
        result.add("faithfulness", estimate_rows({"restored": curves.restored(kind, curve, size)}, **keys))

    sizes = curves.least_sizes
    top_patches = [patch for kind, size in sizes.items() for patch in curves.patches(kind, "top", size)]
    shuffled = patch_each(work, pairs, top_patches, shuffled=True)
    for kind, ranked in curves.kinds.items():
        for_90 = curves.least_size_estimate(kind).at(of=len(ranked))
        if kind not in sizes:
            result.put(CircuitMetrics(for_90=for_90), variable, f"{kind}s_")
            continue
        size = sizes[kind]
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
