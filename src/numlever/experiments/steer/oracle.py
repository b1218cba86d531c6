"""How hard the oracle must push, and how the digits' unembedding rows lie."""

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
APART = np.abs(np.arange(10)[:, None] - np.arange(10))


def measure_flips(work: Work, plain: CleanRun, rows: Sequence[int]) -> ExperimentResult:
    """At every teacher-forced step of some test problems."""
    model, closing, found = work.model, closing_token(work, plain), ExperimentResult()
    answers = {row: (*plain.data.prompts[row].answer_ids, closing) for row in rows}
    steps = [(row, step, len(own) - 1 - step) for row, own in answers.items() for step in range(len(own))]
    outputs, right = torch.cat(final_outputs(work, plain, rows)), np.concatenate(list(answers.values()))
    chosen, from_end = model.choices(outputs), np.array([back for *_, back in steps])
    wrong, (formula, exact) = chosen != right, np.full((2, len(steps)), np.nan)
    if wrong.any():
        formula[wrong], exact[wrong] = flip_strengths(model, outputs[wrong], right[wrong].tolist())
    continuations = Continuations(model.tokenizer)
    for k, (row, step, back) in enumerate(steps):
        texts = {"right": continuations.text([right[k]]), "wrote": continuations.text([chosen[k]])}
        strengths = {"wrong": bool(wrong[k]), "formula": formula[k], "exact": exact[k]}
        found.add("flip_steps", [{"row": row, "step": step, "from_end": back} | texts | strengths])

    def figures(own: np.ndarray) -> dict[str, Estimate]:
        both = own & wrong & ~np.isnan(formula + exact)
        return {
            "wrong": rate(wrong[own]),
            "flippable": rate(~np.isnan(exact[own & wrong])),
            "formula": median(formula[both]),
            "exact": median(exact[both]),
        }

    for back in np.unique(from_end).tolist():
        found.add("flips", estimate_rows(figures(from_end == back), from_end=back))
    overall = figures(from_end > 0)
    found.put(OracleMetrics(overall["formula"], overall["exact"], overall["flippable"]))
    return found


def measure_geometry(model: Model, data: Dataset, seed: int) -> ExperimentResult:
    """The Gram matrix of the digits' rows, and whether neighbouring digits lie closer."""
    found = ExperimentResult()
    if data.digit_tokens is None:
        if isinstance(data.answers[0], int):
            reason = "this tokenizer does not write digit by digit"
            found.note("steer", f"The digits' logits and geometry are left out: {reason}.")
        return found
    rows = model.unembedding_rows(data.digit_tokens).double().numpy()
    gram, norms = rows @ rows.T, np.linalg.norm(rows, axis=1)
    cosines = gram / np.outer(norms, norms)
    pairs = np.ndindex(10, 10)
    found.add(
        "digit_gram", ({"digit": i, "other": j, "product": gram[i, j], "cosine": cosines[i, j]} for i, j in pairs)
    )
    # The ten rows are all there is, so these are exact and have no interval.
    near, far = (Estimate(cosines[own].mean(), None, None, int(own.sum()) // 2) for own in (APART == 1, APART > 1))
    p_value = Estimate(neighbour_p_value(cosines, seed), None, None, RELABELLINGS)
    near = against_permutations(near, p_value, "random order")
    found.put(OracleMetrics(neighbour_cosine=near, distant_cosine=far, neighbour_p=p_value))
    return found


def neighbour_p_value(cosines: np.ndarray, seed: int) -> float:
    """How often neighbours are at least as close when the ten rows are put in a random order."""
    orders = stream("relabelling", seed).permuted(np.tile(np.arange(10), (RELABELLINGS, 1)), axis=1)
    shuffled = cosines[orders[:, :-1], orders[:, 1:]].mean(axis=1)
    return float(1 + (shuffled >= cosines[APART == 1].mean() - 1e-12).sum()) / (1 + RELABELLINGS)
