"""Scores each token of teacher-forced continuations under many arms, without holding all their logits."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from numlever.engine.attaching import detached
from numlever.engine.batching import pack
from numlever.engine.edits import Arm
from numlever.engine.positions import Positions
from numlever.engine.runner import Runner
from numlever.engine.sites import Site
from numlever.engine.transfers import sent
from numlever.tasks import Prompt

TokenScore = Callable[[Tensor, Tensor], Tensor]  # It turns logits (n, vocabulary) and true tokens (n,) into n values.
MOST_BYTES = 5e8  # The rows are scored in groups whose final residual stream takes at most this much memory.


def log_probability(logits: Tensor, targets: Tensor) -> Tensor:
    """Returns the log-probability of each target."""
    return logits.gather(1, targets[:, None])[:, 0] - logits.logsumexp(dim=1)


def forced_scores(
    model: Runner,
    prompts: Sequence[Prompt],
    arms: Sequence[Arm],
    score: TokenScore = log_probability,
    wanted: np.ndarray | None = None,
) -> Tensor:
    """Returns a float32 score (arms, tokens) for every token of the prompts' `answer_ids`, laid end to end.

    The last block's output is read at each token that predicts one, so the arms share all that they can. `wanted` is a
    mask (arms, rows) of the lanes to run. The others get NaN.
    """
    wanted = np.ones((len(arms), len(prompts)), dtype=bool) if wanted is None else wanted
    counts = np.array([len(prompt.answer_ids) for prompt in prompts], dtype=np.int64)
    model.check_arms(prompts, arms, wanted, counts)
    predicting = Positions([range(len(prompt) - 1, len(prompt) - 1 + len(prompt.answer_ids)) for prompt in prompts])
    targets = np.array([token for prompt in prompts for token in prompt.answer_ids], dtype=np.int64)
    last_block = Site(model.n_layers - 1)
    scores = torch.full((len(arms), len(targets)), torch.nan)

    def score_some(true_tokens: np.ndarray, indices: np.ndarray, logits: Tensor) -> Tensor:
        return score(logits, sent(true_tokens[indices], logits.device)).float()

    most_tokens = max(int(MOST_BYTES // (4 * model.d_model * len(arms))), 1)
    for group in pack(np.arange(len(prompts)), counts, len(prompts), most_tokens):
        rows = group.tolist()
        group_arms = [tuple(edit.take(rows) for edit in arm) for arm in arms]
        group_prompts = [prompts[row] for row in rows]
        group_positions = predicting.take(rows)
        reader = model.reading(
            group_prompts, group_positions, [last_block], group_arms, wanted[:, rows], is_checked=True
        )
        arm_index, token_index = np.nonzero(wanted[:, rows].repeat(counts[rows], axis=1))
        if not len(arm_index):
            continue
        slots = np.array(predicting.slots_of(rows))[token_index]
        outputs = reader.shaped(last_block)[arm_index, token_index]
        with detached(model.network.blocks):  # Any attached edits have already acted.
            scores[arm_index, slots] = model.unembed(outputs, partial(score_some, targets[slots]))
    return scores
