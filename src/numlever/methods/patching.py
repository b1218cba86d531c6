"""Takes one activation at a time from a donor's run, over a grid of layers and positions."""

import math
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
    """The user's positions, or every token for "all". By default the last token, and each input that donors change,
    with its neighbours: digit by digit where `changed` says that it is an integer."""
    longest = max(prompts, key=lambda prompt: sum(len(prompt.tokens(name)) for name in changed))
    if at and "all" not in at:
        for name in at:
            if longest.index(name) >= len(longest):
                raise NumleverError(f"{name} lies in the answer, and patches go in the prompt. Change --at.")
        return list(at)
    digits = {name: [f"{name}.digit[{index}]" for index in range(len(own))] for name, own in longest.spans}
    names = [each for name, is_integer in changed.items() if is_integer for each in digits.get(name, ())]
    more = ["last", *(f"{name}.{part}" for part in ("last", "first", "after", "before") for name in changed)]
    if at:
        more += [name for own in digits.values() for name in own] + longest.landmarks()
        more += [f"token[{index}]" for index in range(len(longest))]
    taken = {None, *map(longest.find, names)}
    names += {longest.find(name): name for name in reversed(more) if longest.find(name) not in taken}.values()
    return sorted(names, key=longest.index)


@dataclass(frozen=True)
class Patches:
    """An arm for each cell of the grid, after the plain one."""

    cells: list[Cell]
    arms: list[Arm]
    possible: np.ndarray  # (cells, rows): whether both prompts have the position
    matters: np.ndarray  # (cells, rows): false where a patch provably changes nothing

    @classmethod
    def of(
        cls, work: Work, prompts: Sequence[Prompt], donors: Sequence[Prompt], sites: Sequence[Any], at: Sequence[str]
    ) -> "Patches":
        cells, pairs = list(product(sites, at)), list(zip(prompts, donors, strict=True))
        values, top = _donor_activations(work, donors, sites, at), work.model.n_layers - 1
        arms: list[Arm] = [(), *((Replace(site, values[site, name], at=name),) for site, name in cells)]
        edits = [edit for arm in arms for edit in arm]
        possible = np.array([[_is_possible(*pair, each.site, each.at) for pair in pairs] for each in edits])
        matters = np.array([[_can_matter(*pair, each.at, each.site.layer == top) for pair in pairs] for each in edits])
        return cls(cells, arms, possible, matters & possible)

    @property
    def wanted(self) -> np.ndarray:
        return np.vstack([np.ones_like(self.matters[0]), self.matters])

    def answers(self, work: Work, prompts: Sequence[Prompt]) -> tuple[Answers, dict[Cell, Answers]]:
        """By free generation: the plain answers, and each cell's."""
        plain, *patched = work.generate("Patching", prompts, self.arms, self.wanted)
        return plain, {k: own.where(run, plain) for k, own, run in zip(self.cells, patched, self.matters, strict=True)}

    def scores(self, work: Work, prompts: Sequence[Prompt], score: Score) -> np.ndarray:
        """(1 + cells, rows) after each prompt's `answer_ids`; NaN where a patch is not possible."""
        found = scores_of(work, prompts, score, self.arms, self.wanted)
        found[1:] = np.where(self.matters, found[1:], np.where(self.possible, found[0], np.nan))
        return found


def scores_of(
    work: Work, prompts: Sequence[Prompt], score: Score, arms: Sequence[Arm], wanted: np.ndarray
) -> np.ndarray:
    """What is stored is the last block's output, so that no result depends on the function that scored it."""
    top, found = work.model.n_layers - 1, np.full(wanted.shape, np.nan)
    read = work.read("Patching for the logits", prompts, ["answer.last"], [top], arms, wanted)
    outputs = torch.from_numpy(np.stack([read.gather(top, "answer.last", arm=arm) for arm in range(len(arms))]))
    rows = np.nonzero(wanted)[1]
    found[wanted] = work.model.unembed(outputs[wanted], lambda own, logits: score(rows[own], logits)).numpy()
    return found


def gap_closed(patched: np.ndarray, plain: np.ndarray, donor: np.ndarray) -> Estimate:
    """The mean shift of a score, as a share of the mean gap between the plain run and the donor's."""
    is_scored = ~np.isnan(patched + plain + donor)
    shift = (patched - plain)[is_scored]
    gap = (donor - plain)[is_scored]
    return bootstrap(lambda weights: weights @ shift / (weights @ gap), len(shift))


def excludes_zero(gap: Estimate) -> bool:
    """Whether a gap is sure enough of its sign to divide by."""
    return gap.low is not None and gap.high is not None and not gap.low <= 0 <= gap.high


def effect(patched: Answer | None, plain: Answer | None, donor: Answer) -> float:
    """Zhu et al., Eq. 7, capped only where a float would overflow. A word is 1 if it is the donor's, and else 0."""
    if patched is None or plain is None or plain == donor:
        return math.nan
    if isinstance(patched, str) or isinstance(plain, str) or isinstance(donor, str):
        return float(patched == donor)
    return min(abs(patched - plain), abs(donor - plain) * 10**100) / abs(donor - plain)


def _is_possible(prompt: Prompt, donor: Prompt, site: Site, position: str) -> bool:
    """Attention weights go by token, so they need the position to be the same token in both."""
    own, theirs = prompt.find(position), donor.find(position)
    return None not in (own, theirs) and (site.part != "pattern" or own == theirs)


def _can_matter(prompt: Prompt, donor: Prompt, position: str, in_last_block: bool) -> bool:
    """A patch changes nothing where the donor's tokens so far are the prompt's own, or where no block reads it."""
    own, theirs = prompt.find(position), donor.find(position)
    if own is None or theirs is None or prompt.ids[: own + 1] == donor.ids[: theirs + 1]:
        return False
    return not in_last_block or own == len(prompt) - 1


def _donor_activations(
    work: Work, donors: Sequence[Prompt], sites: Sequence[Any], at: Sequence[str]
) -> dict[Cell, torch.Tensor]:
    """(rows, ...) for each cell, with zeros where a donor is too short to have it. Each length is read apart, as it
    decides a pattern's shape."""
    shape, longest = work.model.parts.shape, max(map(len, donors))
    values = {cell: torch.zeros(len(donors), *shape(Site.of(cell[0]), longest)) for cell in product(sites, at)}
    kinds = [(len(donor), tuple(name for name in at if donor.find(name) is not None)) for donor in donors]
    for length, names in (kind for kind in dict.fromkeys(kinds) if kind[1]):
        rows = [row for row, own in enumerate(kinds) if own == (length, names)]
        read = work.read("Reading donors", [donors[row] for row in rows], names, sites)
        for site, name in product(sites, names):
            found = torch.from_numpy(read.gather(site, name)).unflatten(1, shape(Site.of(site), length))
            values[site, name][rows, ..., : found.shape[-1]] = found
    return values
