"""Free generation with a circuit mean-ablated, beside random components of the same layers."""

from collections.abc import Iterator
from itertools import compress, islice, product
from typing import Any

import numpy as np

from numlever.experiments.circuit.controls import lost_lead, mean_kept
from numlever.experiments.circuit.faithfulness import Faithfulness
from numlever.experiments.circuit.metrics import RANDOM, CircuitMetrics
from numlever.framework.result import ExperimentResult, TableRow
from numlever.methods.circuits.components import ComponentRanking
from numlever.methods.dataset import Dataset
from numlever.methods.stats import rate
from numlever.methods.verdict import FEWEST_CASES, against_controls
from numlever.methods.work import Answers, Work
from numlever.metrics import UNMEASURED

MOST_BATCHES = 8  # of test problems, that are answered in search of enough right ones


def ablations(
    work: Work,
    data: Dataset,
    rows: int,
    rankings: dict[str, ComponentRanking],
    circuits: dict[str, Faithfulness],
    places: dict[str, str],
) -> ExperimentResult:
    """Measures the share of right answers that stay right without each variable's heads, and without its neurons.

    With a metric no answer is the right one, so an answer that can be parsed is kept if it does not change.
    """
    result = ExperimentResult()
    arms = {}  # for each variable and kind, the arm of the top components and then those of the random draws
    for variable, kind in product(circuits, ("head", "neuron")):
        curves = circuits[variable]
        if kind in curves.kinds and (size := curves.least(kind)):
            at = "answer" if places[variable] == "last" else places[variable]
            patches = curves.patches(kind, "top", size) + curves.patches(kind, "random", size)
            arms[variable, kind] = [rankings[variable].knock_out(patch, at) for patch in patches]
    if not arms:
        return result
    test = data.take(data.rows("test", rows) if data.task.metric else _right_rows(work, data, rows))
    if not len(test):
        result.note("circuit", "No knock-out is scored, as the model has none of the test answers wholly right.")
        return result
    all_arms = [arm for group in arms.values() for arm in group]
    clean, *ablated = work.generate("Knocking the circuit out", test.prompts, [(), *all_arms])
    expected: list[Any] = clean.values if data.task.metric else test.answers
    counts = np.array([value is not None for value in clean.values]) & clean.right(expected)
    if not counts.any():
        result.note("circuit", f"No knock-out is scored, as none of {len(test)} clean answers can be used.")
        return result
    remaining = iter(ablated)
    for (variable, kind), group in arms.items():
        answers = list(islice(remaining, len(group)))
        kept = np.array([arm_answers.right(expected)[counts] for arm_answers in answers])
        result.put(_figures(kept[0], kept[1:]), variable, f"{kind}s_")
        keys = {"variable": variable, "kind": kind}
        result.add("knockout_answers", (keys | row for row in _answer_rows(test, clean, answers)))
    return result


def _figures(kept_top: np.ndarray, kept_random: np.ndarray) -> CircuitMetrics:
    if not len(kept_random):
        return CircuitMetrics(kept=rate(kept_top), kept_random=UNMEASURED)
    kept = against_controls(rate(kept_top), {RANDOM: lost_lead(kept_top, kept_random)})
    return CircuitMetrics(kept=kept, kept_random=mean_kept(kept_random))


def _answer_rows(test: Dataset, clean: Answers, ablated: list[Answers]) -> Iterator[TableRow]:
    """The first of `ablated` is without the top components, and has draw 0."""
    for draw, answers in enumerate(ablated):
        keys = {"components": "random" if draw else "top", "draw": draw}
        for problem, old, new, text in zip(test.problems, clean.values, answers.values, answers.texts, strict=True):
            yield keys | {"problem": str(problem), "plain": old, "predicted": new, "text": text}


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
