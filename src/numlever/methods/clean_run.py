"""The unedited model's answers and activations, from which every direction and probe is made."""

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

EARLY_ROWS = 100


@dataclass(frozen=True, eq=False)
class CleanRun:
    data: Dataset
    answers: Answers
    activations: Activations  # at `layers`, and at the last block
    layers: Sequence[int]

    @cached_property
    def correct(self) -> np.ndarray:
        return self.answers.right(self.data.answers)

    @cached_property
    def norms(self) -> dict[int, float]:
        """Each layer's mean norm over the training rows, at the last prompt token."""
        train, held = self.data.splits == "train", self.activations
        norms = {k: [np.linalg.norm(x, axis=1) for _, x in held.chunks(k, "last", train)] for k in held.layers}
        return {layer: float(np.concatenate(own).mean()) for layer, own in norms.items()}


def run_clean(
    work: Work,
    data: Dataset,
    at: Sequence[str],
    layers: Sequence[Any],
    *,
    with_test: bool = True,
    early: Callable[[Estimate], None] = lambda accuracy: None,
) -> CleanRun:
    """Answers and activations in one pass. Some test problems go first, for an `early` figure that the sorting of
    rows cannot bias."""
    read = list(dict.fromkeys([*layers, work.model.n_layers - 1])) if at else []
    whole = Unit(data.prompts, [()], np.ones((1, len(data)), dtype=bool), at, read)
    first = sorted(data.rows("test", EARLY_ROWS)) if with_test else []
    rest = np.setdiff1d(np.flatnonzero((data.splits != "test") | with_test), first).tolist()
    shards = work.compute("Answering test problems", whole, first)
    (answers,) = work.answers(whole, shards)
    if first and rest:
        early(rate(answers.right(data.answers)[first]))
    others = work.compute("Answering the other problems", whole, rest)
    answers = answers.where(np.isin(range(len(data)), first), work.answers(whole, others)[0])
    return CleanRun(data, answers, work.activations(whole, shards + others), layers)


def step_positions(prompts: Sequence[Prompt]) -> list[str]:
    """Every step of the longest answer, lined up from the end, and the step that closes it."""
    longest = max(len(prompt.answer_ids) for prompt in prompts)
    return [*(f"answer.step[-{back}]" for back in range(longest, 0, -1)), "answer.last"]


def final_outputs(work: Work, plain: CleanRun, rows: Sequence[int], arm: Arm = ()) -> list[torch.Tensor]:
    """For each row, the last block's output at each teacher-forced step (answer tokens + 1, d_model)."""
    prompts, top = plain.data.prompts, work.model.n_layers - 1
    at, held, order, keep = step_positions(prompts), plain.activations, sorted(rows), np.isin(range(len(prompts)), rows)
    if arm or not set(at) <= set(held.at):
        held, order = work.read("Reading answer steps", [prompts[row] for row in rows], at, [top], [arm]), list(rows)
        keep = np.ones(len(rows), dtype=bool)
    found = dict(zip(order, np.stack([held.gather(top, position, keep) for position in at], axis=1), strict=True))
    return [torch.from_numpy(found[row][-len(prompts[row].answer_ids) - 1 :]) for row in rows]


def closing_token(work: Work, plain: CleanRun) -> int:
    """The token with which the model most often ends a training answer, else a line break."""
    stop, data = work.stop, plain.data
    ended = Counter(own[-1] for row in data.rows("train") if stop.done(own := plain.answers.tokens[row]))
    line_break = data.tokenizer("\n", add_special_tokens=False)["input_ids"][-1]
    for token in (*(token for token, _ in ended.most_common()), line_break, *stop.closing):
        written = [*data.prompts[0].answer_ids, token]
        if stop.done(written) and work.answer(written, data.prompts[0]) == data.answers[0]:
            return int(token)
    raise Unavailable("the tokenizer has no token that ends an answer")


def origin(work: Work, data: Dataset) -> dict[str, Any]:
    """The model and the prompt that a saved probe, lever or repair belongs to."""
    return {"model": describe(work.model.hf), "prompt": dict(vars(data.wording))}
