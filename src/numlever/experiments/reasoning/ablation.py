"""Tests whether the steps of worked solutions need a circuit, by mean ablation beside layer-matched random ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numlever.errors import NumleverError, Unavailable
from numlever.experiments.reasoning.adding_heads import adding_heads, cost_of_finding
from numlever.experiments.reasoning.metrics import ABLATION_TOPIC, OPERATORS, OTHER_TOKENS, RANDOM, AblationMetrics
from numlever.experiments.reasoning.predicting import mean_ablation, predicted_tokens
from numlever.experiments.reasoning.solutions import Solution, SolutionStep
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.framework.step import StepContext
from numlever.methods.circuits.circuit import Circuit
from numlever.methods.dataset import Dataset
from numlever.methods.stats.intervals import clipped, clustered_rate, mean_difference, widened_to_draws
from numlever.methods.verdict import FEWEST_CASES, against_controls, provided, side_effect_check
from numlever.methods.work import Work
from numlever.metrics import TOO_FEW_CASES, UNMEASURED, Estimate
from numlever.model import Model
from numlever.runs import digest
from numlever.tasks.text.steps import StatedStep

ABLATED_DEPTH = 0.3  # A dry run takes an ablated run to need this share of the layers, and to share the others.
ARMS = ("clean", "ablated", "control")


@dataclass(frozen=True)
class AblationStep(SolutionStep):
    """Ablates `circuit`, or if that is None the heads that add bare sums."""

    topic = ABLATION_TOPIC
    title = "The ablation in solutions"

    circuit: Circuit | None = None

    def check(self, hf: Any, data: Dataset, layers: Sequence[int]) -> None:
        if self.circuit and not getattr(self.circuit, self.settings.components):
            raise NumleverError(f"{self.circuit!r} has no {self.settings.components}. Choose other --components.")

    def check_weights(self, model: Model) -> None:
        if self.circuit:
            self.circuit.require_model(model.hf)

    def recorded_settings(self) -> dict[str, Any]:
        return {"circuit": self.circuit and self.circuit.name}

    def recorded_hashes(self) -> dict[str, str]:
        return {"hash of the circuit": digest(getattr(self.circuit, self.settings.components))} if self.circuit else {}

    def run(self, context: StepContext) -> ExperimentResult:
        seed = self.settings.problems.seed
        work = context.work
        solutions = self.solutions(work, context.data)
        result = ExperimentResult()
        try:
            _require_solutions(solutions)
            circuit = self.circuit
            if circuit is None:
                circuit, result = adding_heads(context, seed)
            has_examples = bool(context.data.wording.shots)
            result |= _ablation_results(work, solutions, circuit, seed, self.settings.components, has_examples)
        except Unavailable as reason:
            result.note(self.topic, f"Nothing was ablated, and there is no verdict: {reason}.")
            for subject in (*OPERATORS, OTHER_TOKENS):
                result.put(AblationMetrics(UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED), subject)
        return result

    def costs(self, prices: Prices) -> Iterator[Cost]:
        machine = prices.machine
        if self.circuit is None:
            yield cost_of_finding(machine)
        tokens = self.mean_tokens(prices)
        seconds = (1 + 2 * ABLATED_DEPTH) * (prices.prompt + tokens * machine.token) + len(ARMS) * tokens * machine.head
        yield Cost("reasoning: ablate", self.count(prices), len(ARMS), self.count(prices) * seconds)


def _ablation_results(
    work: Work,
    solutions: Sequence[Solution],
    circuit: Circuit,
    seed: int,
    kind: str,
    has_examples: bool,
) -> ExperimentResult:
    """Returns the shares of stated results and of other tokens that the teacher-forced model predicts under ablation.

    Args:
        work: Runs and stores the units of work.
        solutions: The solutions. The held-out ones give the means, and the others are tested.
        circuit: The circuit. Its saved means are not used.
        seed: The seed of the random circuits. The solutions take those in turn, so five cost as much as one.
        kind: The kind of component that is ablated.
        has_examples: Whether few-shot examples begin each prompt.
    """
    training = [solution for solution in solutions if solution.is_held_out]
    test = [solution for solution in solutions if not solution.is_held_out and solution.working.text]
    ablation = mean_ablation(work, circuit, kind, training, has_examples)
    controls = ablation.controls(seed=seed)
    draws = np.arange(len(test)) % max(len(controls), 1)
    wanted = np.vstack([np.ones((2, len(test)), dtype=bool), draws == np.arange(len(controls))[:, None]])
    tokens = predicted_tokens(work, test, [(), ablation, *controls], wanted, has_examples)
    predictions = [
        _Prediction(solution, int(draws[row]), tokens[row][wanted[:, row]]) for row, solution in enumerate(test)
    ]

    result = ExperimentResult()
    result.add("ablated_components", ({"site": name, "kind": kind} for name in getattr(circuit, kind)))
    if step_rows := [row for prediction in predictions for row in _step_rows(work, prediction)]:
        result.add("ablated_steps", step_rows)
    words = _Hits.joining([(prediction, prediction.other_hits()) for prediction in predictions])
    figures = {}
    verdicts = set()
    for operator in OPERATORS:
        steps = _Hits.joining([(prediction, prediction.step_hits(operator)) for prediction in predictions])
        ablated = _judged(steps, words) if controls else steps.share("ablated")
        verdicts.add(ablated.verdict)
        figures[operator] = replace(steps.figures(), ablated=ablated)
    figures[OTHER_TOKENS] = words.figures()
    for subject, metrics in figures.items():
        result.put(metrics, subject)
        result.add("step_ablation", estimate_rows(metrics, operator=subject))

    if not controls:
        result.note(ABLATION_TOPIC, f"There is no control and no verdict, as these layers have no other {kind}.")
    elif verdicts <= {None, TOO_FEW_CASES}:
        text = f"There is no verdict on the ablation: no operator has {FEWEST_CASES} steps of two integers to test."
        result.note(ABLATION_TOPIC, text)
    return result


def _require_solutions(solutions: Sequence[Solution]) -> None:
    """Raises `Unavailable` if there is nothing to take means over or to test, before a circuit is sought in vain."""
    if not any(solution.is_held_out for solution in solutions):
        raise Unavailable("there are too few problems to hold some out for the means")
    if not any(_integer_steps(solution) for solution in solutions if not solution.is_held_out):
        raise Unavailable("no test solution states a step of two integers")


def _integer_steps(solution: Solution) -> dict[int, StatedStep]:
    """Returns the steps that add, subtract, multiply or divide two integers, by their index."""
    return {
        index: step
        for index, step in enumerate(solution.working.steps)
        if step.operator in OPERATORS
        and step.correct is not None
        and [operand.denominator for operand in step.operands] == [1, 1]
    }


@dataclass(frozen=True)
class _Prediction:
    """The likeliest tokens (arms, tokens) along one solution: clean, ablated, and under its random draw if any."""

    solution: Solution
    draw: int
    tokens: np.ndarray

    @property
    def is_stated(self) -> np.ndarray:
        """Whether each of those tokens is the one that the solution has there."""
        trace = self.solution.trace
        return self.tokens == trace.ids[trace.prompt_length :]

    def places_of(self, step: StatedStep) -> list[int]:
        """Returns where the tokens of a step's result lie among the solution's."""
        return [token - self.solution.trace.prompt_length for token in self.solution.tokens_of(step.result_span)]

    def step_hits(self, operator: str) -> np.ndarray:
        """Returns whether every token of each stated result with this operator is the likeliest (arms, steps)."""
        steps = [step for step in _integer_steps(self.solution).values() if step.operator == operator]
        hits = [self.is_stated[:, self.places_of(step)].all(axis=1) for step in steps]
        return np.array(hits, dtype=bool).reshape(len(steps), len(self.tokens)).T

    def other_hits(self) -> np.ndarray:
        """Returns whether each token without a digit is the likeliest (arms, tokens)."""
        trace = self.solution.trace
        texts = trace.token_texts[trace.prompt_length :]
        return self.is_stated[:, [not any(map(str.isdigit, text)) for text in texts]]


@dataclass(frozen=True)
class _Hits:
    """Whether each case is predicted, by the arm's name, with each case's problem and the random draw that it got."""

    by_arm: dict[str, np.ndarray]
    rows: list[int]
    draws: np.ndarray

    @classmethod
    def joining(cls, parts: Sequence[tuple[_Prediction, np.ndarray]]) -> "_Hits":
        counts = [hits.shape[1] for _, hits in parts]
        rows = np.repeat([prediction.solution.row for prediction, _ in parts], counts)
        draws = np.repeat([prediction.draw for prediction, _ in parts], counts)
        by_arm = dict(zip(ARMS, np.hstack([hits for _, hits in parts]), strict=False))
        return cls(by_arm, rows.tolist(), draws)

    def figures(self) -> AblationMetrics:
        return AblationMetrics(self.share("clean"), self.share("ablated"), self.share("control"), self.lead("clean"))

    def share(self, arm: str) -> Estimate:
        """Returns the share of cases that are predicted under one of `ARMS`."""
        if arm not in self.by_arm:
            return UNMEASURED
        pooled = clustered_rate(self.by_arm[arm], self.rows)
        return clipped(self._across_draws(pooled, self.by_arm[arm]), 0, 1) if arm == "control" else pooled

    def lead(self, arm: str) -> Estimate:
        """Returns how many more of the cases are predicted under an arm than with the circuit ablated."""
        hits = self.by_arm[arm]
        ablated_hits = self.by_arm["ablated"]
        pooled = mean_difference(hits, ablated_hits, [0] * len(self.rows), self.rows)
        return self._across_draws(pooled, hits.astype(int) - ablated_hits) if arm == "control" else pooled

    def _across_draws(self, pooled: Estimate, values: np.ndarray) -> Estimate:
        return widened_to_draws(pooled, [float(values[self.draws == draw].mean()) for draw in np.unique(self.draws)])


def _judged(steps: _Hits, words: _Hits) -> Estimate:
    """Returns the ablated share of an operator's results with its verdict, which needs the words to be spared."""
    ablated = against_controls(steps.share("ablated"), {RANDOM: steps.lead("control")}, len(set(steps.rows)))
    return provided(ablated, [side_effect_check(words.lead("control"), "the other tokens")])


def _step_rows(work: Work, prediction: _Prediction) -> Iterator[TableRow]:
    """Yields the rows of the table `ablated_steps`, with the likeliest tokens in the place of each stated result."""
    solution = prediction.solution
    for index, step in _integer_steps(solution).items():
        places = prediction.places_of(step)
        for arm, tokens, is_stated in zip(ARMS, prediction.tokens, prediction.is_stated, strict=False):
            yield {
                "solution": solution.number,
                "step": index,
                "operator": step.operator,
                "stated": solution.working.text[slice(*step.span)],
                "arm": arm,
                "text": work.stop.text(tokens[places].tolist()),
                "correct": bool(is_stated[places].all()),
            }
