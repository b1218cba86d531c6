"""Finds the circuit of a user's own file of pairs, and reports the score of every row."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlever.engine.context_length import context_length
from numlever.errors import NumleverError
from numlever.experiments.circuit.component_tables import logit_lens_rows
from numlever.experiments.circuit.metrics import CircuitMetrics
from numlever.experiments.circuit.step import CircuitStep, SoughtCircuit
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult, TableRow
from numlever.framework.step import StepContext
from numlever.methods.circuits.counterfactuals import Dropped
from numlever.methods.circuits.file_pairs import fault_of, file_pair
from numlever.methods.circuits.layout import require_fixed_layout
from numlever.methods.circuits.pairs import scored_pairs, scores_of_both
from numlever.methods.counterfactual_pairs import CounterfactualPair
from numlever.methods.dataset import Dataset
from numlever.methods.stats import mean
from numlever.methods.work import Work

MOST_ROWS_NAMED = 5  # A note names so many rows for each cause. The table `pair_scores` has them all.
# Each completes "3 rows ...".
_FAULTS = {
    Dropped.OTHER_TOKENS: "have prompts of unequal token length",
    Dropped.SAME_PROMPT: "have the same tokens in both prompts",
    Dropped.SAME_ANSWER: "have answers that are the same, or of which one begins with all the other's tokens",
    Dropped.REPEATED: "repeat another row",
    Dropped.IN_EARLIER_SPLIT: "have a prompt that an earlier split has",
}


@dataclass(frozen=True)
class FileCircuitStep(CircuitStep):
    """Seeks the one circuit, called "answer", of the pairs in a file. It generates nothing."""

    generates = False

    def teacher_forces(self, data: Dataset) -> bool:
        return False  # Only the next token is scored, so it does not matter where a free reply has its answer.

    def required_positions(self, data: Dataset) -> list[str]:
        return []

    def check(self, hf: Any, data: Dataset, layers: Sequence[int]) -> None:
        super().check(hf, data, layers)
        config = hf.config.get_text_config(decoder=True)
        context = context_length(config)
        for pair in _all_pairs(data):
            where = f"{self.settings.pairs}, {pair.problem.row.where}"
            for prompt in (pair.prompt, pair.donor_prompt):
                if not 0 <= prompt.answer_ids[0] < config.vocab_size:
                    raise NumleverError(
                        f"{where}: this model has no token {prompt.answer_ids[0]}, as its ids end at "
                        f"{config.vocab_size - 1:,}. Give the answers as texts, or the model that the ids are for."
                    )
                if context and context < len(prompt):
                    raise NumleverError(
                        f"{where}: a prompt has {len(prompt):,} tokens, and the model holds {context:,}. Shorten it."
                    )

    def _check_positions(self, data: Dataset) -> None:
        if at := self.settings.at:
            prompts = [pair.unforced(pair.prompt) for pair in _all_pairs(data) if not fault_of(data, pair)]
            if at == "all":
                require_fixed_layout(prompts)
            else:
                for prompt in prompts:
                    prompt.index(at)

    def run(self, context: StepContext) -> ExperimentResult:
        return _score_rows(context.work, context.data) | super().run(context)

    def _study(self, work: Work, data: Dataset, circuits: dict[str, SoughtCircuit]) -> ExperimentResult:
        """Returns the logit lens alone: a file has no inputs to attend to, and no free answers to score."""
        result = ExperimentResult()
        result.add("logit_lens", logit_lens_rows(work, data, circuits["answer"].test_pairs))
        return result

    def _study_costs(self, prices: Prices) -> Iterator[Cost]:
        prompts = 2 * len(prices.data)
        yield Cost("circuit: score every row", prompts, 1, prompts * (prices.prompt + prices.machine.head), 0)


def _all_pairs(data: Dataset) -> list[CounterfactualPair]:
    """Returns every row's pair, in the order of the file."""
    pairs = (file_pair(data, row) for row in range(len(data)))
    return sorted(pairs, key=lambda pair: pair.problem.row.number)


def _score_rows(work: Work, data: Dataset) -> ExperimentResult:
    """Returns the clean and corrupted scores of all rows, and names those that cannot be patched."""
    pairs = _all_pairs(data)
    faults = [fault_of(data, pair) for pair in pairs]
    scores = scores_of_both(work, scored_pairs(data, pairs))
    is_scored = np.isfinite(scores).all(axis=0)
    clean, corrupted = scores[:, is_scored]
    result = ExperimentResult()
    result.put(CircuitMetrics(clean_score=mean(clean), corrupted_score=mean(corrupted)), "answer")
    result.add("pair_scores", map(_score_row, pairs, faults, scores.T))

    for fault, predicate in _FAULTS.items():
        if left_out := [pair for pair, cause in zip(pairs, faults, strict=True) if cause == fault]:
            count = f"{len(left_out):,} of {len(pairs):,} rows"
            result.note("circuit", f"{count} {predicate}, so they are not patched: {_named(left_out, fault)}.")
    if unscored := [pair for pair, has_score in zip(pairs, is_scored, strict=True) if not has_score]:
        result.note("circuit", f"{len(unscored):,} of {len(pairs):,} rows have no score: {_named(unscored)}.")

    usable = [pair for pair, fault in zip(pairs, faults, strict=True) if not fault]
    sizes = Counter(pair.problem.split for pair in usable)
    result.note(
        "circuit",
        f"The file gives {sizes['train']:,} training, {sizes['val']:,} validation and {sizes['test']:,} test pairs. "
        "--search-rows and --test-rows say how many are used.",
    )
    in_training = {pair.donor_prompt.ids for pair in usable if pair.problem.split == "train"}
    if shared := sum(pair.donor_prompt.ids in in_training for pair in usable if pair.problem.split == "test"):
        result.note(
            "circuit", f"{shared:,} test pairs have the corrupted prompt of a training pair. No clean prompt is shared."
        )
    return result


def _named(pairs: Sequence[CounterfactualPair], fault: Dropped | None = None) -> str:
    """Returns the places of the first few rows, with their two lengths if those are the fault."""
    names = []
    for pair in pairs[:MOST_ROWS_NAMED]:
        lengths = " and ".join(map(str, _lengths(pair)))
        names.append(pair.problem.row.where + (f" ({lengths} tokens)" if fault == Dropped.OTHER_TOKENS else ""))
    more = len(pairs) - len(names)
    return ", ".join(names) + (f" and {more:,} more in the table pair_scores" if more else "")


def _lengths(pair: CounterfactualPair) -> tuple[int, int]:
    return len(pair.unforced(pair.prompt)), len(pair.unforced(pair.donor_prompt))


def _score_row(pair: CounterfactualPair, fault: Dropped | None, scores: np.ndarray) -> TableRow:
    clean_tokens, corrupted_tokens = _lengths(pair)
    return {
        "row": pair.row,
        "where": pair.problem.row.where,
        "split": pair.problem.split,
        "clean": pair.problem.row.clean,
        "corrupted": pair.problem.row.corrupted,
        "clean_tokens": clean_tokens,
        "corrupted_tokens": corrupted_tokens,
        "clean_score": float(scores[0]),
        "corrupted_score": float(scores[1]),
        "cause": fault and fault.name.lower(),
    }
