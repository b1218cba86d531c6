"""Runs thousands of interventions that each add one vector at one token, packed into the arms of a few passes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from numlever.engine import Add
from numlever.engine.sites import Site
from numlever.methods.work import Work
from numlever.tasks import Prompt

BLOCK_BYTES = 2e8  # The vectors that are in memory at one time take about so much.
NO_EDIT = -1  # This stands for the layer in the arm of a clean run.


@dataclass(frozen=True)
class Push:
    """One intervention on one problem: the right answer is fed up to a step, a vector is added, and the model goes on.

    Attributes:
        row: The problem's row in the dataset.
        step: How many tokens of the right answer are teacher-forced.
        site: Where the vector is added: after a block, or at a hook point inside one.
        vector: A function that makes the vector when its turn comes, or None for a clean run.
        tokens: The most tokens that the model generates.
        at: The position at which the vector is added. The default is the last token that is fed.
    """

    row: int
    step: int
    site: int | Site
    vector: Callable[[], np.ndarray] | None
    tokens: int = 1
    at: str = "answer.last"


class _PushArm(NamedTuple):
    """An arm that holds at most one push for each prompt."""

    site: Site
    at: str
    turn: int  # It numbers the pushes on one prompt that have this site and position.


def run_pushes(work: Work, label: str, prompts: Sequence[Prompt], pushes: Sequence[Push]) -> list[tuple[int, ...]]:
    """Returns the tokens after each push. Pushes on one problem share the computation before and below them."""
    indices = _indices_by_prefix(pushes)
    prefixes = sorted(indices)
    n_arms = len({arm for by_arm in indices.values() for arm in by_arm})
    block_size = max(int(BLOCK_BYTES / (4 * work.model.d_model * max(n_arms, 1))), 1)
    written: dict[int, tuple[int, ...]] = {}
    with work.track(label, len(pushes)) as advance:
        for first in range(0, len(prefixes), block_size):
            block = prefixes[first : first + block_size]
            fed = [prompts[row].before_step(step) for row, step in block]
            block_tokens = _run_block(replace(work, quiet=True), fed, [indices[prefix] for prefix in block], pushes)
            written |= block_tokens
            advance(len(block_tokens))
    return [written[index] for index in range(len(pushes))]


def _indices_by_prefix(pushes: Sequence[Push]) -> dict[tuple[int, int], dict[_PushArm, int]]:
    """Returns each push's index under its row and step, and then under the arm that it is given."""
    indices: dict[tuple[int, int], dict[_PushArm, int]] = defaultdict(dict)
    turns: Counter[tuple[int, int, Site, str]] = Counter()
    for index, push in enumerate(pushes):
        site = Site.of(push.site if push.vector else NO_EDIT)
        place = (push.row, push.step, site, push.at)
        indices[push.row, push.step][_PushArm(site, push.at, turns[place])] = index
        turns[place] += 1
    return indices


def _run_block(
    work: Work, prompts: list[Prompt], indices: list[dict[_PushArm, int]], pushes: Sequence[Push]
) -> dict[int, tuple[int, ...]]:
    """Runs the pushes that `indices` has for each prompt in one pass, and returns their tokens by index."""
    arms = sorted({arm for by_arm in indices for arm in by_arm})
    arm_numbers = {arm: number for number, arm in enumerate(arms)}
    places = {index: (arm, row) for row, by_arm in enumerate(indices) for arm, index in by_arm.items()}
    vectors = {
        arm: np.zeros((len(prompts), *work.model.parts.shape(arm.site)), dtype=np.float32)
        for arm in arms
        if arm.site.layer != NO_EDIT
    }
    most_tokens = np.zeros((len(arms), len(prompts)), dtype=np.int64)
    for index, (arm, row) in places.items():
        push = pushes[index]
        most_tokens[arm_numbers[arm], row] = push.tokens
        if push.vector:
            vectors[arm][row].flat = push.vector()
    edits = [(Add(arm.site, torch.from_numpy(vectors[arm]), at=arm.at),) if arm in vectors else () for arm in arms]
    answers = work.resume("", prompts, edits, most_tokens)
    return {index: answers[arm_numbers[arm]].tokens[row] for index, (arm, row) in places.items()}


def noise_like(vector: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns a Gaussian vector of the same norm."""
    noise = rng.standard_normal(len(vector))
    return noise * (np.linalg.norm(vector) / np.linalg.norm(noise))
