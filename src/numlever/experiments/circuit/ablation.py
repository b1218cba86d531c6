"""Generates freely with a circuit mean-ablated, and with random components of the same layers as the control."""

from collections.abc import Iterator
from itertools import compress, islice, product
from typing import Any

import numpy as np

from numlever.engine import Arm
from numlever.experiments.circuit.metrics import CircuitMetrics
from numlever.framework.result import ExperimentResult, TableRow
from numlever.methods.circuits.components import ComponentRanking
from numlever.methods.circuits.controls import kept_against_random
from numlever.methods.circuits.faithfulness import Faithfulness
from numlever.methods.dataset import Dataset
from numlever.methods.verdict import FEWEST_CASES
from numlever.methods.work import Answers, Work

MOST_BATCHES = 8  # So many batches of test problems are answered in search of enough right answers.


def ablate_circuits(
    work: Work,
    data: Dataset,
    rows: int,
    rankings: dict[str, ComponentRanking],
    curves: dict[str, Faithfulness],
) -> ExperimentResult:
    """Measures the share of right answers that stay right without each variable's heads, and without its neurons.

    `rankings` and `curves` are keyed by variable, and `rows` is the number of test problems. With a metric
    no answer is the right one, so an answer that can be parsed counts as kept if it does not change.
    """
    result = ExperimentResult()
    arms = _ablation_arms(rankings, curves)
    if not arms:
        return result
    if length := next(iter(rankings.values())).means.prompt_length:  # A mean for each position suits no other layout.
        data = data.take([row for row in data.rows("test") if len(data.prompts[row]) == length])
    test = data.take(data.rows("test", rows) if data.task.metric else _right_rows(work, data, rows))
    if not len(test):
        result.note("circuit", "No knock-out is scored, as the model has none of the test answers wholly right.")
        return result

    all_arms = [arm for group in arms.values() for arm in group]
    clean, *ablated = work.generate("Ablating the circuit", test.prompts, [(), *all_arms])
    expected: list[Any] = clean.values if data.task.metric else test.answers
    is_counted = np.array([value is not None for value in clean.values]) & clean.right(expected)
    if not is_counted.any():
        result.note("circuit", f"No knock-out is scored, as none of {len(test)} clean answers can be used.")
        return result

    remaining = iter(ablated)
    for (variable, kind), group in arms.items():
        answers_by_arm = list(islice(remaining, len(group)))
        is_kept = np.array([answers.right(expected)[is_counted] for answers in answers_by_arm])
        kept, kept_random = kept_against_random(is_kept[0], is_kept[1:])
        result.put(CircuitMetrics(kept=kept, kept_random=kept_random), variable, f"{kind}s_")
        keys = {"variable": variable, "kind": kind}
        result.add("knockout_answers", (keys | row for row in _answer_rows(test, clean, answers_by_arm)))
    return result


def _ablation_arms(
    rankings: dict[str, ComponentRanking], curves: dict[str, Faithfulness]
) -> dict[tuple[str, str], list[Arm]]:
    """Returns, for each variable and kind, the arm that ablates the top components and then those of random draws."""
    arms: dict[tuple[str, str], list[Arm]] = {}
    for variable, kind in product(curves, ("head", "neuron")):
        faithfulness = curves[variable]
        if kind in faithfulness.kinds and (size := faithfulness.least_size(kind)):
            patches = faithfulness.patches(kind, "top", size) + faithfulness.patches(kind, "random", size)
            arms[variable, kind] = [rankings[variable].means.ablation(patch) for patch in patches]
    return arms


def _answer_rows(test: Dataset, clean: Answers, ablated: list[Answers]) -> Iterator[TableRow]:
    """Yields a table row for each ablated answer. Draw 0 is the top components, and the others are random."""
    for draw, answers in enumerate(ablated):
        for row, problem in enumerate(test.problems):
            yield {
                "components": "random" if draw else "top",
                "draw": draw,
                "problem": str(problem),
                "plain": clean.values[row],
                "predicted": answers.values[row],
                "text": answers.texts[row],
            }


def _right_rows(work: Work, data: Dataset, size: int) -> list[int]:
    """Returns the test rows that the model has right among `size`, or among more while those are too few to judge."""
    rows = data.rows("test", MOST_BATCHES * size)
    right_rows: list[int] = []
    for first in range(0, len(rows), size):
        batch_rows = rows[first : first + size]
        batch = data.take(batch_rows)
        (answers,) = work.generate("Answering test problems", batch.prompts, [()])
        right_rows += compress(batch_rows, answers.right(batch.answers))
        if len(right_rows) >= min(FEWEST_CASES, size):
            break
    return right_rows
