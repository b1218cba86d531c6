"""Measures what shape numbers have, and which the model uses (Kantamneni and Tegmark, arXiv 2502.00873)."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from numlever.errors import Unavailable
from numlever.experiments.encoding.analysis import (
    FIRST_RELABELLED_FITS,
    FITS_AT_EVERY_LAYER,
    REPORTED_FITS,
    OperandAnalysis,
)
from numlever.experiments.encoding.codes import CODES, EMBEDDING
from numlever.experiments.encoding.metrics import EncodingMetrics
from numlever.experiments.encoding.operand import Operand
from numlever.experiments.encoding.restoring import draw_operand_pairs, first_answered_rightly
from numlever.experiments.encoding.settings import EncodingSettings
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult
from numlever.framework.step import Step, StepContext
from numlever.methods.counterfactual_pairs import CounterfactualPairs
from numlever.methods.dataset import Dataset
from numlever.methods.work import Work
from numlever.metrics import UNMEASURED
from numlever.tasks import evenly_spread

ENCODING_PAIRS = {"quick": (20, 100), "full": (50, 300)}  # how many pairs choose the layer, and how many test the codes
FEWEST_OPERAND_PAIRS = 5
PROBLEMS_PER_PAIR = 6  # At most so many problems are tried for each pair that is wanted.


@dataclass(frozen=True)
class EncodingStep(Step):
    """Fits each code to the prompt's first number, and patches the fits in place of the real activation."""

    command = "encoding"
    topic = "encoding"
    title = "The encoding"

    settings: EncodingSettings
    pairs: tuple[int, int]  # how many pairs choose the layer, and how many test the codes
    most_layers: int | None = None  # So many layers are spread evenly, unless the user chose the layers.
    most_values: int = 1000

    def layers(self, n_layers: int) -> list[int]:
        return sorted(
            self.settings.layers or [EMBEDDING, *evenly_spread(range(n_layers), self.most_layers or n_layers)]
        )

    def check(self, hf: Any, data: Dataset, layers: Sequence[int]) -> None:
        """Refuses nothing. If no code can be fitted to these problems, `run` says so in a note."""

    def samples(self, problems: Sequence[Any]) -> dict[str, set[Hashable]]:
        """The codes are fitted and scored on the values of the first input, in every split."""
        return {"encoding.": {next(iter(problem.inputs.values())) for problem in problems}}

    def run(self, context: StepContext) -> ExperimentResult:
        work = context.work
        data = context.data
        result = ExperimentResult()
        try:
            operand = Operand.of(data, self.most_values, self.settings.problems.seed)
        except Unavailable as reason:
            return _unmeasured(f"No code was fitted: {reason}.", ["r2", "restored"])
        for text in _caveats(operand, data):
            result.note("encoding", text)
        layers = self.layers(work.model.n_layers)
        analysis = OperandAnalysis(work, operand, layers)
        headline_layer = next(layer for layer in layers if layer != EMBEDDING)
        search_count, test_count = self.pairs
        try:
            validation_pairs = self._draw_pairs(work, operand, "val", search_count)
            test_pairs = self._draw_pairs(work, operand, "test", test_count)
            best_layer, by_layer = analysis.best_layer(validation_pairs)
            restored = analysis.restored(best_layer, test_pairs)
            written = analysis.written(best_layer, test_pairs)
        except Unavailable as reason:
            result |= _unmeasured(f"What the codes restore was not measured: {reason}.", ["restored"])
        else:
            result |= by_layer | restored | written
            headline_layer = best_layer
        for layer in layers:
            result |= analysis.explained(layer, is_headline=layer == headline_layer)
            result |= analysis.periods(layer, is_headline=layer == headline_layer)
        return result | analysis.helix(headline_layer) | analysis.codes(headline_layer)

    def _draw_pairs(self, work: Work, operand: Operand, split: str, most: int) -> CounterfactualPairs:
        """Returns up to `most` pairs that the model has right, or raises `Unavailable` if there are too few."""
        values = operand.numbers.values
        seed = self.settings.problems.seed
        drawn = draw_operand_pairs(operand.usable, split, operand.name, values, PROBLEMS_PER_PAIR * most, seed)
        pairs = first_answered_rightly(work, drawn, most)
        needed = min(most, FEWEST_OPERAND_PAIRS)
        if len(pairs) < needed:
            causes = "".join(f"; in {count} {cause}" for cause, count in Counter(pairs.dropped).most_common())
            raise Unavailable(
                f"it takes {needed} pairs, and {pairs.problems_tried} problems of the {split} split gave "
                f"{len(pairs)}{causes}"
            )
        return pairs

    def costs(self, prices: Prices) -> Iterator[Cost]:
        """Yields the costs with only the first relabellings, since the results decide how many more are tried."""
        data = prices.data
        try:
            operand = Operand.of(data, self.most_values, self.settings.problems.seed)
        except Unavailable:
            return
        machine = prices.machine
        values = len(operand.examples)
        tokens = len(operand.at)
        layers = len(self.layers(machine.n_layers))
        search_pairs, test_pairs = self.pairs
        fitting_seconds = 40 * layers * values**2 * (machine.width + 3 * values) / machine.cpu_rate
        disk = (values + search_pairs + test_pairs) * tokens * layers * 4 * machine.width
        yield Cost("fit codes", values, layers * len(CODES), values * tokens * machine.token + fitting_seconds, disk)

        # An arm runs only the layers above its patch, and `depth` is their typical share of all the layers.
        arm_seconds = prices.prompt + prices.answer * (machine.token + machine.head)
        restoring_arms = 1 + 2 * len(CODES) + len(set(operand.numbers.sizes.values())) + len(FIRST_RELABELLED_FITS)
        for name, rows, arms, depth in (
            ("choose the codes' layer", search_pairs, layers * len(FITS_AT_EVERY_LAYER), 0.5),
            ("test codes", test_pairs, restoring_arms + len(REPORTED_FITS), 0.9),
        ):
            disk = rows * arms * prices.answer * 4 * machine.width
            yield Cost(name, rows, arms, rows * (5 * prices.clean_answer + arms * depth * arm_seconds), disk)


def _unmeasured(note: str, metrics: Sequence[str]) -> ExperimentResult:
    """Returns a result with that note, in which those metrics are null for every code."""
    result = ExperimentResult()
    result.note("encoding", note)
    for code in REPORTED_FITS:
        result.put(EncodingMetrics(**dict.fromkeys(metrics, UNMEASURED)), code)
    return result


def _caveats(operand: Operand, data: Dataset) -> Iterator[str]:
    """Yields a note for each property of the problems that limits what the codes can show."""
    name = operand.name
    if len(operand.usable) < len(data):
        yield f"The encoding uses only the positive values of {name} with {operand.numbers.span.length} digits."
    if len({prompt.ids[: prompt.tokens(name)[0]] for prompt in operand.examples.prompts}) > 1:
        yield f"The text before {name} varies, and no code can explain what that does to its activations."
    if unseen := operand.numbers.with_unseen_digit:
        yield f"{unseen} values of {name} have a digit that their fit never saw, which counts against the digits."
