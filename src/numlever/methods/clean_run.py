"""The clean run: the unedited model's answers and activations, from which every direction and probe is made."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from numlever.engine import Arm
from numlever.engine.identity import describe
from numlever.errors import Unavailable
from numlever.methods.dataset import Dataset
from numlever.methods.stats import rate
from numlever.methods.units import Unit
from numlever.methods.work import Activations, Answers, Work
from numlever.metrics import Estimate
from numlever.tasks import Prompt

EARLY_ROWS = 100  # So many test problems are answered first, for an early estimate of the accuracy.


@dataclass(frozen=True, eq=False)
class CleanRun:
    """What the model does on a dataset with no edit.

    Attributes:
        data: The problems.
        answers: The model's answer to each.
        activations: The activations at `layers`, and at the last block.
        layers: The layers that the experiments study.
    """

    data: Dataset
    answers: Answers
    activations: Activations
    layers: Sequence[int]

    @cached_property
    def correct(self) -> np.ndarray:
        """Whether the model answers each problem correctly."""
        return self.answers.right(self.data.answers)

    @cached_property
    def norms(self) -> dict[int, float]:
        """Each layer's mean norm over the training rows, at the last prompt token."""
        is_train = self.data.splits == "train"
        mean_norms = {}
        for layer in self.activations.layers:
            chunks = self.activations.chunks(layer, "last", is_train)
            row_norms = np.concatenate([np.linalg.norm(states, axis=1) for _, states in chunks])
            mean_norms[layer] = float(row_norms.mean())
        return mean_norms


def run_clean(
    work: Work,
    data: Dataset,
    at: Sequence[str],
    layers: Sequence[Any],
    *,
    with_test: bool = True,
    early: Callable[[Estimate], None] = lambda accuracy: None,
) -> CleanRun:
    """Generates the answers, and reads the activations at the positions `at` in the same pass.

    Without `with_test`, the test problems are left out. With it, some of them go first and `early` is called with the
    accuracy on those. The rest are sorted by length, so an accuracy on the first of them would be biased.
    """
    read_layers = list(dict.fromkeys([*layers, work.model.n_layers - 1])) if at else []
    whole = Unit(data.prompts, [()], np.ones((1, len(data)), dtype=bool), at, read_layers)
    early_rows = sorted(data.rows("test", EARLY_ROWS)) if with_test else []
    wanted_rows = np.flatnonzero((data.splits != "test") | with_test)
    later_rows = np.setdiff1d(wanted_rows, early_rows).tolist()

    early_shards = work.compute("Answering test problems", whole, early_rows)
    (early_answers,) = work.answers(whole, early_shards)
    if early_rows and later_rows:
        early(rate(early_answers.right(data.answers)[early_rows]))
    later_shards = work.compute("Answering the other problems", whole, later_rows)
    (later_answers,) = work.answers(whole, later_shards)

    answers = early_answers.where(np.isin(range(len(data)), early_rows), later_answers)
    return CleanRun(data, answers, work.activations(whole, early_shards + later_shards), layers)


def step_positions(prompts: Sequence[Prompt]) -> list[str]:
    """Returns the position of each step of the longest answer, counted from its end, and of the step that closes it."""
    longest = max(len(prompt.answer_ids) for prompt in prompts)
    return [*(f"answer.step[-{back}]" for back in range(longest, 0, -1)), "answer.last"]


def final_outputs(work: Work, clean_run: CleanRun, rows: Sequence[int], arm: Arm = ()) -> list[torch.Tensor]:
    """Returns, for each row, the last block's output at each teacher-forced step: (answer tokens + 1, d_model).

    The model runs only if there are edits in `arm`, or if the clean run did not keep those positions.
    """
    prompts = clean_run.data.prompts
    last_layer = work.model.n_layers - 1
    positions = step_positions(prompts)
    if not arm and set(positions) <= set(clean_run.activations.at):
        activations = clean_run.activations
        stored_order = sorted(rows)
        is_wanted = np.isin(range(len(prompts)), rows)
    else:
        activations = work.read("Reading answer steps", [prompts[row] for row in rows], positions, [last_layer], [arm])
        stored_order = list(rows)
        is_wanted = np.ones(len(rows), dtype=bool)
    outputs = np.stack([activations.gather(last_layer, position, is_wanted) for position in positions], axis=1)
    outputs_by_row = dict(zip(stored_order, outputs, strict=True))
    return [torch.from_numpy(outputs_by_row[row][-len(prompts[row].answer_ids) - 1 :]) for row in rows]


def closing_token(work: Work, clean_run: CleanRun) -> int:
    """Returns a token that ends an answer: the model's commonest on training problems, a line break or an end token."""
    stop = work.stop
    data = clean_run.data
    training_answers = (clean_run.answers.tokens[row] for row in data.rows("train"))
    last_tokens = Counter(tokens[-1] for tokens in training_answers if stop.done(tokens))
    commonest_first = [token for token, _ in last_tokens.most_common()]
    line_break = data.tokenizer("\n", add_special_tokens=False)["input_ids"][-1]
    for token in (*commonest_first, line_break, *stop.closing):
        written = [*data.prompts[0].answer_ids, token]
        if stop.done(written) and work.answer(written, data.prompts[0]) == data.answers[0]:
            return int(token)
    raise Unavailable("the tokenizer has no token that ends an answer")


def origin(work: Work, data: Dataset) -> dict[str, Any]:
    """Returns the descriptions of the model and the prompt that a saved probe, lever or repair belongs to."""
    return {"model": describe(work.model.hf), "prompt": dict(vars(data.wording))}
