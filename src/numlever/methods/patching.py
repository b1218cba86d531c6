"""Activation patching: one activation at a time comes from a donor's run, over a grid of layers and positions.

A donor is a counterfactual prompt. The method follows Zhu et al., section 4.1.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch

from numlever.engine import Arm, Replace
from numlever.engine.runner import Score
from numlever.engine.sites import Site
from numlever.errors import NumleverError
from numlever.methods.stats.intervals import bootstrap
from numlever.methods.work import Answers, Work
from numlever.metrics import Estimate
from numlever.tasks import Answer, Prompt

Cell = tuple[Any, str]  # a layer or a site, and a position


def grid_positions(at: Sequence[str] | None, prompts: Sequence[Prompt], changed: dict[str, bool]) -> list[str]:
    """Returns the names of the positions to patch.

    `at` is the user's choice, in which "all" stands for every token. Without it, the positions are the last token and
    each input that donors change, with the tokens beside it. `changed` says of each such input whether it is a
    number, which is patched digit by digit.
    """
    longest = max(prompts, key=lambda prompt: sum(len(prompt.tokens(name)) for name in changed))
    if at and "all" not in at:
        for name in at:
            if longest.index(name) >= len(longest):
                raise NumleverError(f"{name} lies in the answer, and patches go in the prompt. Change --at.")
        return list(at)

    digits = {name: [f"{name}.digit[{index}]" for index in range(len(tokens))] for name, tokens in longest.spans}
    positions = [digit for name, is_number in changed.items() if is_number for digit in digits.get(name, ())]
    candidates = ["last", *(f"{name}.{part}" for part in ("last", "first", "after", "before") for name in changed)]
    if at:
        candidates += [digit for input_digits in digits.values() for digit in input_digits]
        candidates += longest.landmarks()
        candidates += [f"token[{index}]" for index in range(len(longest))]
    # A token that has several names is patched once, under the first of them.
    named_tokens = {longest.find(position) for position in positions}
    for candidate in candidates:
        token = longest.find(candidate)
        if token is not None and token not in named_tokens:
            named_tokens.add(token)
            positions.append(candidate)
    return sorted(positions, key=longest.index)


@dataclass(frozen=True)
class Patches:
    """The interventions of a patching grid: the clean arm, and then one arm for each cell."""

    cells: list[Cell]
    arms: list[Arm]
    is_possible: np.ndarray  # (cells, rows): whether the prompt and its donor both have the position
    can_matter: np.ndarray  # (cells, rows): false where a patch provably changes nothing, so that it is not run

    @classmethod
    def of(
        cls, work: Work, prompts: Sequence[Prompt], donors: Sequence[Prompt], sites: Sequence[Any], at: Sequence[str]
    ) -> "Patches":
        """Reads the donors' activations at each site and position, and returns the arms that patch them in."""
        cells = list(product(sites, at))
        donor_activations = _donor_activations(work, donors, sites, at)
        edits = [Replace(site, donor_activations[site, position], at=position) for site, position in cells]
        last_layer = work.model.n_layers - 1
        pairs = list(zip(prompts, donors, strict=True))
        is_possible = np.array([[_is_possible(*pair, edit.site, edit.at) for pair in pairs] for edit in edits])
        can_matter = np.array(
            [[_can_matter(*pair, edit.site, edit.at, last_layer) for pair in pairs] for edit in edits]
        )
        arms: list[Arm] = [(), *((edit,) for edit in edits)]
        return cls(cells, arms, is_possible, can_matter & is_possible)

    @property
    def wanted(self) -> np.ndarray:
        """The mask (arms, rows) of the runs that have to be made."""
        return np.vstack([np.ones_like(self.can_matter[0]), self.can_matter])

    def answers(self, work: Work, prompts: Sequence[Prompt]) -> tuple[Answers, dict[Cell, Answers]]:
        """Generates freely, and returns the clean answers and the answers under each cell's patch."""
        clean, *patched = work.generate("Patching", prompts, self.arms, self.wanted)
        runs = zip(self.cells, patched, self.can_matter, strict=True)
        return clean, {cell: answers.where(was_run, clean) for cell, answers, was_run in runs}

    def scores(self, work: Work, prompts: Sequence[Prompt], score: Score) -> np.ndarray:
        """Returns the scores (arms, rows) after each prompt's `answer_ids`, with NaN where a patch is not possible."""
        scores = scores_of(work, prompts, score, self.arms, self.wanted)
        without_running = np.where(self.is_possible, scores[0], np.nan)
        scores[1:] = np.where(self.can_matter, scores[1:], without_running)
        return scores


def scores_of(
    work: Work, prompts: Sequence[Prompt], score: Score, arms: Sequence[Arm], wanted: np.ndarray
) -> np.ndarray:
    """Returns the scores (arms, rows) of the logits after each prompt's `answer_ids`, with NaN where not `wanted`.

    The run stores the last block's output and not the score, so no stored result depends on the scoring function.
    """
    last_layer = work.model.n_layers - 1
    stored = work.read("Patching for the logits", prompts, ["answer.last"], [last_layer], arms, wanted)
    outputs = np.stack([stored.gather(last_layer, "answer.last", arm=arm) for arm in range(len(arms))])
    row_of_run = np.nonzero(wanted)[1]

    def score_runs(runs: np.ndarray, logits: torch.Tensor) -> torch.Tensor:
        return score(row_of_run[runs], logits)

    scores = np.full(wanted.shape, np.nan)
    scores[wanted] = work.model.unembed(torch.from_numpy(outputs)[wanted], score_runs).numpy()
    return scores


def unpatched_scores(work: Work, prompts: Sequence[Prompt], score: Score) -> np.ndarray:
    """Returns each prompt's score with no intervention."""
    return scores_of(work, prompts, score, [()], np.ones((1, len(prompts)), dtype=bool))[0]


def gap_closed(patched: np.ndarray, clean: np.ndarray, donor: np.ndarray) -> Estimate:
    """Returns a patch's mean shift of the score, as a share of the mean gap between the clean and the donor's run."""
    is_scored = ~np.isnan(patched + clean + donor)
    shift = (patched - clean)[is_scored]
    gap = (donor - clean)[is_scored]
    return bootstrap(lambda weights: weights @ shift / (weights @ gap), len(shift))


def excludes_zero(gap: Estimate) -> bool:
    """Returns whether a gap's interval excludes zero, so that it is safe to divide by the gap."""
    return gap.low is not None and gap.high is not None and not gap.low <= 0 <= gap.high


def patching_effect(patched: Answer | None, clean: Answer | None, donor: Answer) -> float:
    """Returns how far a patch moved the answer, as a share of the distance to the donor's (Zhu et al., Eq. 7).

    The effect is capped only where a float would overflow. For words it is 1 if the answer is the donor's, and else 0.
    """
    if patched is None or clean is None or clean == donor:
        return math.nan
    if isinstance(patched, str) or isinstance(clean, str) or isinstance(donor, str):
        return float(patched == donor)
    distance = abs(donor - clean)
    return min(abs(patched - clean), distance * 10**100) / distance


def _is_possible(prompt: Prompt, donor: Prompt, site: Site, position: str) -> bool:
    """Returns whether both prompts have the position. An attention pattern needs it at the same token in both."""
    token = prompt.find(position)
    donor_token = donor.find(position)
    if token is None or donor_token is None:
        return False
    return site.part != "pattern" or token == donor_token


def _can_matter(prompt: Prompt, donor: Prompt, site: Site, position: str, last_layer: int) -> bool:
    """Returns False if the two prompts are the same up to the position, or if nothing reads the patched activation."""
    token = prompt.find(position)
    donor_token = donor.find(position)
    if token is None or donor_token is None or prompt.ids[: token + 1] == donor.ids[: donor_token + 1]:
        return False
    reaches_later_tokens = site.layer < last_layer or site.part in ("key", "value")
    return reaches_later_tokens or token == len(prompt) - 1


def _donor_activations(
    work: Work, donors: Sequence[Prompt], sites: Sequence[Any], at: Sequence[str]
) -> dict[Cell, torch.Tensor]:
    """Returns the donors' activations (rows, ...) in each cell, with zeros where a donor lacks the position.

    Donors of each length are read apart, since the length decides the shape of an attention pattern.
    """
    shape_of = work.model.parts.shape
    longest = max(map(len, donors))
    activations = {
        (site, position): torch.zeros(len(donors), *shape_of(Site.of(site), longest))
        for site, position in product(sites, at)
    }
    rows_by_layout = defaultdict(list)
    for row, donor in enumerate(donors):
        if positions := tuple(position for position in at if donor.find(position) is not None):
            rows_by_layout[len(donor), positions].append(row)
    for (length, positions), rows in rows_by_layout.items():
        stored = work.read("Reading donors", [donors[row] for row in rows], positions, sites)
        for site, position in product(sites, positions):
            values = torch.from_numpy(stored.gather(site, position)).unflatten(1, shape_of(Site.of(site), length))
            activations[site, position][rows, ..., : values.shape[-1]] = values
    return activations
