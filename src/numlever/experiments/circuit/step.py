"""Finds the heads, MLPs and neurons that carry each variable.

For each variable, attribution patching on training pairs ranks the components. Activation patching on test pairs then
finds how many of them restore 90% of the gap between the clean and the donor's run, and mean ablation tests whether
the model needs them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numlever.engine.edges.graph import check_edge_count, consecutive
from numlever.engine.edges.patching import edge_graph
from numlever.engine.network import find_blocks
from numlever.engine.relevance import AttributionMethod
from numlever.engine.sites import Site
from numlever.errors import Unavailable
from numlever.experiments.circuit.ablation import ablate_circuits
from numlever.experiments.circuit.carry import carry_controls, pair_rows
from numlever.experiments.circuit.carry_pairs import is_carry
from numlever.experiments.circuit.component_tables import logit_lens_rows, watch_leaders
from numlever.experiments.circuit.edge_metrics import EdgeMetrics
from numlever.experiments.circuit.edges import edge_cost, edge_results
from numlever.experiments.circuit.metrics import RANDOM, CircuitMetrics
from numlever.experiments.circuit.positions import main_positions, position_rows
from numlever.experiments.circuit.senders import edges_into, receiver_sites, sender_cost, sender_results
from numlever.experiments.circuit.settings import CircuitSettings
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.framework.step import Step, StepContext
from numlever.methods.circuits.component_patching import patch_each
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
from numlever.methods.circuits.layout import require_fixed_layout
from numlever.methods.circuits.pairs import describe_draw, draw_pairs, subjects_of
from numlever.methods.counterfactual_pairs import CounterfactualPairs
from numlever.methods.dataset import Dataset
from numlever.methods.stats import rate
from numlever.methods.verdict import against_controls
from numlever.methods.work import Work
from numlever.metrics import UNMEASURED, Estimate
from numlever.model import Model
from numlever.tasks.problem import SPLITS

TEST_PROBLEMS = {"quick": 100, "full": 500}  # So many are watched, and answered with the circuit ablated.
LISTED_NEURONS = 1000
EVERY_HEAD = 10**9


@dataclass(frozen=True)
class SoughtCircuit:
    """What the search has measured for one variable."""

    ranking: ComponentRanking
    curves: Faithfulness
    test_pairs: CounterfactualPairs


@dataclass(frozen=True)
class CircuitStep(Step):
    """Seeks a circuit for each of the chosen variables."""

    command = "circuit"
    topic = "circuit"
    title = "The circuit"

    settings: CircuitSettings
    curves: bool = True  # If False, each control is measured at one size only.
    kinds: Sequence[str] = tuple(LEADERS)  # The kinds of component that are ranked.

    def required_positions(self, data: Dataset) -> list[str]:
        return [self.settings.at] if self.settings.at and self.settings.at != "all" else []

    def check(self, hf: Any, data: Dataset, layers: Sequence[int]) -> None:
        subjects_of(data.task, self.settings.variable)
        data.task.mechanism("metric")  # This refuses a name that the task lacks.
        self._check_positions(data)
        if self.settings.edges or self.settings.into:
            blocks = find_blocks(hf)
            check_edge_count(blocks, consecutive(layers, len(blocks)))
        if self.settings.into:
            receiver_sites(self.settings.into, layers)

    def check_weights(self, model: Model) -> None:
        if self.settings.edges or self.settings.into:
            graph = edge_graph(model, self.settings.layers)
            for site in receiver_sites(self.settings.into, graph.layers) if self.settings.into else ():
                edges_into(model, graph, site)

    @property
    def _method(self) -> AttributionMethod:
        """The method that ranks heads, MLPs and neurons."""
        return AttributionMethod.of(self.settings.attribution, self.settings.gradients)

    def _check_positions(self, data: Dataset) -> None:
        # A metric may leave out the problems of another layout, so then only the pairs that are drawn can tell.
        if self.settings.at == "all" and not data.task.metric:
            # The solved examples are training problems, whose own prompts show others and give no pair.
            checked = data.take(data.rows("test")) if data.wording.shots else data
            require_fixed_layout(checked.prompts)

    @property
    def _leaders(self) -> dict[str, int]:
        """The kinds of component to rank, each with the number that are patched one by one."""
        leaders = LEADERS | {"head": EVERY_HEAD} if self.settings.exact else LEADERS
        # Every neuron at every token of the donors would take gigabytes.
        return {kind: leaders[kind] for kind in self.kinds if (kind, self.settings.at) != ("neuron", "all")}

    def run(self, context: StepContext) -> ExperimentResult:
        work = context.work
        data = context.data
        settings = self.settings
        result = ExperimentResult()
        if settings.into:
            for variable, names in subjects_of(data.task, settings.variable).items():
                pairs = {split: self._draw_pairs(work, data, names, split) for split in SPLITS}
                result |= sender_results(work, variable, pairs, settings)
            return result
        for kind in self._leaders:
            if not work.model.parts.having(kind):
                result.note("circuit", f"This model has no {kind} sites, so none is ranked.")

        circuits: dict[str, SoughtCircuit] = {}
        for variable, names in subjects_of(data.task, settings.variable).items():
            try:
                training_pairs = self._draw_pairs(work, data, names, "train")
                result |= _dropped_table(variable, "train", training_pairs)
                ranking = rank(work, training_pairs, self._leaders, settings.layers, self._method)
                test_pairs = self._draw_pairs(work, data, names, "test")
                result |= _dropped_table(variable, "test", test_pairs)
                require_enough(test_pairs, "test")
                gap = require_gap(patch_each(work, test_pairs, []), "test")
            except Unavailable as reason:
                result |= _no_circuit(variable, reason)
                if settings.edges:
                    result.put(EdgeMetrics(edges_for_90=UNMEASURED), variable)
                continue
            result |= _describe_pairs(variable, test_pairs, gap)
            result |= _ranking_tables(work, variable, training_pairs, ranking)
            curves = Faithfulness.measure(work, test_pairs, ranking.kinds, settings.problems.seed, self.curves)
            result |= _faithfulness_results(work, variable, test_pairs, curves)
            if is_carry(data.task, variable):
                result |= carry_controls(work, data, test_pairs, curves)
            circuit = top_components(work.model, variable, ranking, curves.least_sizes)
            if settings.edges:
                pairs = {"train": training_pairs, "val": self._draw_pairs(work, data, names, "val"), "test": test_pairs}
                edge_result, edges = edge_results(work, variable, pairs, settings)
                result |= edge_result
                circuit = replace(circuit, edges=edges)
            result.saved[f"circuits/{variable}"] = circuit
            circuits[variable] = SoughtCircuit(ranking, curves, test_pairs)
        return result | self._study(work, data, circuits) if circuits else result

    def _study(self, work: Work, data: Dataset, circuits: dict[str, SoughtCircuit]) -> ExperimentResult:
        """Ablates the circuits on the test problems, watches their leaders there, and reads the logit lens."""
        settings = self.settings
        test = data.take(data.rows("test", settings.test_rows or TEST_PROBLEMS[settings.problems.size]))
        rankings = {variable: sought.ranking for variable, sought in circuits.items()}
        curves = {variable: sought.curves for variable, sought in circuits.items()}
        result = ablate_circuits(work, data, len(test), rankings, curves)
        if settings.at != "all":  # A head's attention from one token says nothing of its work at the others.
            positions = {variable: sought.test_pairs.at for variable, sought in circuits.items()}
            result |= watch_leaders(work, test, rankings, subjects_of(data.task, settings.variable), positions)
        *_, last_circuit = circuits.values()
        result.add("logit_lens", logit_lens_rows(work, test, last_circuit.test_pairs))
        return result

    def _draw_pairs(self, work: Work, data: Dataset, names: Sequence[str], split: str) -> CounterfactualPairs:
        settings = self.settings
        asked_for = settings.search_rows if split == "train" else settings.test_rows
        most = asked_for or CIRCUIT_PAIRS[settings.problems.size]
        return draw_pairs(work, data, names, split, most, settings.problems.seed, settings.at)

    def costs(self, prices: Prices) -> Iterator[Cost]:
        data = prices.data
        machine = prices.machine
        settings = self.settings
        variables = len(subjects_of(data.task, settings.variable))
        pairs = settings.test_rows or CIRCUIT_PAIRS[settings.problems.size]
        if settings.into:
            yield sender_cost(prices, settings, variables, pairs)
            return

        # The search for the least size depends on its results, so these numbers of arms are typical ones.
        arms = sum(LEADERS.values()) + 60 + 2 * RANDOM_DRAWS
        if self.curves:
            arms += 65
        arms = arms * len(self._leaders) // len(LEADERS)
        if settings.exact:
            arms += 16 * machine.n_layers
        edited_tokens = machine.token
        if settings.at == "all":
            edited_tokens = prices.prompt
        pair_seconds = (16 + 2 * self._method.gradients) * prices.prompt + arms * (0.6 * edited_tokens + machine.head)
        seconds = variables * pairs * pair_seconds
        yield Cost("circuit: rank and patch", 2 * variables * pairs, arms, seconds, variables * 4e6)
        if settings.edges:
            yield edge_cost(prices, settings, variables, pairs)
        yield from self._study_costs(prices)

    def _study_costs(self, prices: Prices) -> Iterator[Cost]:
        settings = self.settings
        variables = len(subjects_of(prices.data.task, settings.variable))
        rows = min(len(prices.data.rows("test")), settings.test_rows or TEST_PROBLEMS[settings.problems.size])
        ablation_arms = 2 * (1 + RANDOM_DRAWS) * variables
        yield prices.sweep("circuit: watch and knock out", rows, ablation_arms + prices.machine.n_layers // 8, passes=3)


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


def _ranking_tables(
    work: Work, variable: str, pairs: CounterfactualPairs, ranking: ComponentRanking
) -> ExperimentResult:
    """Returns the table `components`, and if the pairs are patched at all tokens, `component_positions`."""
    result = ExperimentResult()
    positions = {}
    if pairs.at == "all":
        positions = main_positions(pairs, ranking)
        result.add("component_positions", ({"variable": variable} | row for row in position_rows(work, pairs, ranking)))
    result.add("components", _component_rows(variable, ranking, positions))
    return result


def _component_rows(variable: str, ranking: ComponentRanking, positions: dict[Site, str]) -> Iterator[TableRow]:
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
                "position": positions.get(ranked.site(index)),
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
