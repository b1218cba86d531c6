"""Measures how strong the oracle must be, and the geometry of the digits' unembedding rows, as Zhang's post does.

The oracle is told the answer, and adds the right token's unembedding row to the residual stream after the last block.
"""

from collections.abc import Sequence

import numpy as np
import torch

from numlever.engine.token_text import Continuations
from numlever.experiments.steer.flipping import flip_strengths
from numlever.experiments.steer.metrics import OracleMetrics
from numlever.framework.result import ExperimentResult, estimate_rows
from numlever.methods.clean_run import CleanRun, closing_token, final_outputs
from numlever.methods.dataset import Dataset
from numlever.methods.rng import stream
from numlever.methods.stats import median, rate
from numlever.methods.verdict import against_permutations
from numlever.methods.work import Work
from numlever.metrics import Estimate
from numlever.model import Model

RELABELLINGS = 9999
DIGIT_DISTANCES = np.abs(np.arange(10)[:, None] - np.arange(10))


def measure_flips(work: Work, clean_run: CleanRun, rows: Sequence[int]) -> ExperimentResult:
    """Returns the least strength that flips each wrong teacher-forced step of these problems, and its medians."""
    result = ExperimentResult()
    model = work.model
    closing = closing_token(work, clean_run)
    answers = {row: (*clean_run.data.prompts[row].answer_ids, closing) for row in rows}
    steps = [(row, step, len(tokens) - 1 - step) for row, tokens in answers.items() for step in range(len(tokens))]
    steps_from_end = np.array([from_end for _, _, from_end in steps])
    outputs = torch.cat(final_outputs(work, clean_run, rows))
    right_tokens = np.concatenate(list(answers.values()))
    chosen_tokens = model.choices(outputs)
    is_wrong = chosen_tokens != right_tokens

    formula = np.full(len(steps), np.nan)
    exact = np.full(len(steps), np.nan)
    if is_wrong.any():
        formula[is_wrong], exact[is_wrong] = flip_strengths(model, outputs[is_wrong], right_tokens[is_wrong].tolist())

    continuations = Continuations(model.tokenizer)
    for index, (row, step, from_end) in enumerate(steps):
        table_row = {
            "row": row,
            "step": step,
            "from_end": from_end,
            "right": continuations.text([right_tokens[index]]),
            "wrote": continuations.text([chosen_tokens[index]]),
            "wrong": bool(is_wrong[index]),
            "formula": formula[index],
            "exact": exact[index],
        }
        result.add("flip_steps", [table_row])

    def figures(is_counted: np.ndarray) -> dict[str, Estimate]:
        has_both = is_counted & is_wrong & ~np.isnan(formula + exact)
        return {
            "wrong": rate(is_wrong[is_counted]),
            "flippable": rate(~np.isnan(exact[is_counted & is_wrong])),
            "formula": median(formula[has_both]),
            "exact": median(exact[has_both]),
        }

    for from_end in np.unique(steps_from_end).tolist():
        result.add("flips", estimate_rows(figures(steps_from_end == from_end), from_end=from_end))
    overall = figures(steps_from_end > 0)  # The closing token is left out.
    result.put(OracleMetrics(overall["formula"], overall["exact"], overall["flippable"]))
    return result


def measure_geometry(model: Model, data: Dataset, seed: int) -> ExperimentResult:
    """Returns the Gram matrix of the digits' unembedding rows, and tests whether neighbouring digits lie closer."""
    result = ExperimentResult()
    if data.digit_tokens is None:
        if isinstance(data.answers[0], int):
            reason = "this tokenizer does not write digit by digit"
            result.note("steer", f"The digits' logits and geometry are left out: {reason}.")
        return result
    unembedding = model.unembedding_rows(data.digit_tokens).double().numpy()
    gram = unembedding @ unembedding.T
    norms = np.linalg.norm(unembedding, axis=1)
    cosines = gram / np.outer(norms, norms)
    table_rows = [
        {"digit": digit, "other": other, "product": gram[digit, other], "cosine": cosines[digit, other]}
        for digit, other in np.ndindex(10, 10)
    ]
    result.add("digit_gram", table_rows)

    p_value = Estimate(neighbour_p_value(cosines, seed), None, None, RELABELLINGS)
    neighbours = against_permutations(_mean_cosine(cosines, DIGIT_DISTANCES == 1), p_value, "random order")
    distant = _mean_cosine(cosines, DIGIT_DISTANCES > 1)
    result.put(OracleMetrics(neighbour_cosine=neighbours, distant_cosine=distant, neighbour_p=p_value))
    return result


def _mean_cosine(cosines: np.ndarray, is_counted: np.ndarray) -> Estimate:
    """Returns the mean over some pairs of digits. It has no interval, as the ten digits are no sample."""
    return Estimate(cosines[is_counted].mean(), None, None, int(is_counted.sum()) // 2)


def neighbour_p_value(cosines: np.ndarray, seed: int) -> float:
    """Returns how often neighbours are at least as close when the ten digits are put in a random order."""
    orders = stream("relabelling", seed).permuted(np.tile(np.arange(10), (RELABELLINGS, 1)), axis=1)
    shuffled = cosines[orders[:, :-1], orders[:, 1:]].mean(axis=1)
    observed = cosines[DIGIT_DISTANCES == 1].mean()
    return float(1 + (shuffled >= observed - 1e-12).sum()) / (1 + RELABELLINGS)
