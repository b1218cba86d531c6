"""Adding one vector at one token, thousands of times over. This packs them into the arms of a few passes."""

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

BLOCK_BYTES = 2e8  # of vectors at one time


@dataclass(frozen=True)
class Push:
    """The right answer is fed up to `step`, the vector is added `at` a position, and the model writes on."""

    row: int
    step: int
    site: int | Site
    vector: Callable[[], np.ndarray] | None  # made only when its turn comes; None for a plain run
    tokens: int = 1  # the most that it writes
    at: str = "answer.last"  # which is that step


class _Arm(NamedTuple):
    site: Site  # of layer -1 for no edit
    at: str
    turn: int  # among the pushes on one prompt that have this site and position


def run_pushes(work: Work, label: str, prompts: Sequence[Prompt], pushes: Sequence[Push]) -> list[tuple[int, ...]]:
    """The tokens after each push. Pushes on one problem share all that lies before and below them."""
    by_prompt: dict[tuple[int, int], dict[_Arm, int]] = defaultdict(dict)
    turns: Counter[tuple[int, int, Site, str]] = Counter()
    for index, push in enumerate(pushes):
        place = push.row, push.step, Site.of(push.site if push.vector else -1), push.at
        by_prompt[push.row, push.step][_Arm(*place[2:], turns[place])] = index
        turns[place] += 1
    ordered, written = sorted(by_prompt), dict[int, tuple[int, ...]]()
    arms = len({arm for own in by_prompt.values() for arm in own})
    size = max(int(BLOCK_BYTES / (4 * work.model.d_model * max(arms, 1))), 1)
    with work.track(label, len(pushes)) as advance:
        for block in (ordered[first : first + size] for first in range(0, len(ordered), size)):
            cut = [prompts[row].before_step(step) for row, step in block]
            written |= (found := _run_block(replace(work, quiet=True), cut, [by_prompt[k] for k in block], pushes))
            advance(len(found))
    return [written[index] for index in range(len(pushes))]


def _run_block(
    work: Work, prompts: list[Prompt], indices: list[dict[_Arm, int]], pushes: Sequence[Push]
) -> dict[int, tuple[int, ...]]:
    arms = {arm: number for number, arm in enumerate(sorted({arm for own in indices for arm in own}))}
    places = {index: (arms[arm], row) for row, own in enumerate(indices) for arm, index in own.items()}
    edited = [(arm, k) for arm, k in arms.items() if arm.site.layer >= 0]
    vectors = {k: np.zeros((len(prompts), *work.model.parts.shape(arm.site)), dtype=np.float32) for arm, k in edited}
    most = np.zeros((len(arms), len(prompts)), dtype=np.int64)
    for index, (k, row) in places.items():
        most[k, row] = pushes[index].tokens
        if vector := pushes[index].vector:
            vectors[k][row].flat = vector()
    edits = [
        (Add(arm.site, torch.from_numpy(vectors[k]), at=arm.at),) if k in vectors else () for arm, k in arms.items()
    ]
    answers = work.resume("", prompts, edits, most)
    return {index: answers[arm].tokens[row] for index, (arm, row) in places.items()}


def noise_like(vector: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A Gaussian vector of the same norm."""
    noise = rng.standard_normal(len(vector))
    return noise * (np.linalg.norm(vector) / np.linalg.norm(noise))
