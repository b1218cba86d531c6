"""The runs that go through the model together. A lane is one prompt under one arm of edits."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from numlever.engine.edits import Arm, Edit
from numlever.engine.positions import OPEN_END, Positions
from numlever.engine.sites import Site
from numlever.tasks import Prompt


@dataclass(frozen=True)
class _SiteEdits:
    """What the lanes do to one site. Lanes whose arms do the same there are in one group."""

    groups: list[list[Edit]]
    group: np.ndarray  # This is each lane's group, or -1 if it has no edit here.
    mask: np.ndarray  # This is the index of each lane's mask of edited tokens. The mask 0 is empty.
    begin: np.ndarray  # This is each lane's first edited position.
    owner: np.ndarray  # This is each lane's row plus 1, or 0 if its edits do the same to every row.

    def labels(self, lanes: np.ndarray) -> np.ndarray:
        """Returns a positive number for each edited lane, which is equal for lanes that are edited alike."""
        return 1 + self.group[lanes] + len(self.groups) * self.owner[lanes]


class Lanes:
    """The tokens and edits of `pairs` of (row, arm).

    Where a method takes `positions`, that is an array (lanes, tokens) with the position of each token of a pass in its
    lane's text. Padding has a negative position.
    """

    def __init__(self, pairs: np.ndarray, prompts: Sequence[Prompt], arms: Sequence[Arm], room: int) -> None:
        self.row, self.arm = pairs.T
        rows, self._row_of_lane = np.unique(self.row, return_inverse=True)
        self._rows = rows.tolist()
        used_prompts = [prompts[row] for row in self._rows]
        # This is the position at which each lane's answer begins.
        self.starts = np.array([len(prompt) for prompt in used_prompts])[self._row_of_lane]
        # The `room` after the prompt first holds the right answer, for reading. Generation overwrites it.
        width = int(self.starts.max()) + room
        padded = [(prompt.ids + prompt.answer_ids + (0,) * width)[:width] for prompt in used_prompts]
        self.tokens = np.array(padded, dtype=np.int64)[self._row_of_lane]
        self._edits_on_device: dict[tuple[Edit, torch.device], Edit] = {}
        self._steps: dict[Positions, np.ndarray] = {}  # Each table numbers the edited tokens of the used rows.
        self._edits, self._masks = self._group_edits(used_prompts, arms)
        self.inner = [site for site in self._edits if site.is_inner]
        self.sites_reaching: dict[int, list[Site]] = {}  # It maps a layer to the edited sites that first change it.
        for site in self._edits:
            self.sites_reaching.setdefault(site.reaches, []).append(site)

    def _group_edits(
        self, used_prompts: list[Prompt], arms: Sequence[Arm]
    ) -> tuple[dict[Site, _SiteEdits], np.ndarray]:
        """Returns what the lanes do to each whole site that any of them edits, and the masks (masks, rows, tokens)."""
        width = self.tokens.shape[1]
        # For each site, this maps the digests of some edits to those edits and to the arms that make them.
        groups_by_site: dict[Site, dict[tuple[str, ...], tuple[list[Edit], list[int]]]] = defaultdict(dict)
        for arm_index in np.unique(self.arm):
            edits_by_site = defaultdict(list)
            for edit in arms[arm_index]:
                edits_by_site[edit.site.whole].append(edit)
                if edit.positions not in self._steps:
                    self._steps[edit.positions] = edit.positions.take(self._rows).steps(used_prompts, width)
            for site, edits in edits_by_site.items():
                digests = tuple(edit.digest for edit in edits)
                _, arm_indices = groups_by_site[site].setdefault(digests, (edits, []))
                arm_indices.append(arm_index)

        mask_numbers: dict[frozenset[Positions], int] = {frozenset(): 0}
        result = {}
        for site, groups in groups_by_site.items():
            site_edits = _SiteEdits(
                [], np.full(len(self), -1), np.zeros_like(self.row), np.zeros_like(self.row), self.row + 1
            )
            for number, (edits, arm_indices) in enumerate(groups.values()):
                lanes = np.isin(self.arm, arm_indices)
                edited = frozenset(edit.positions for edit in edits)
                site_edits.groups.append(edits)
                site_edits.group[lanes] = number
                site_edits.mask[lanes] = mask_numbers.setdefault(edited, len(mask_numbers))
                if all(edit.at == "all" and edit.take(self._rows[:1]) is edit for edit in edits):
                    site_edits.owner[lanes] = 0
            result[site] = site_edits

        masks = np.zeros((len(mask_numbers), len(used_prompts), width + 1), dtype=bool)
        for edited, number in mask_numbers.items():
            for positions in edited:
                masks[number] |= self._steps[positions] >= 0
        first_edited = np.where(masks.any(axis=2), masks.argmax(axis=2), OPEN_END)
        for site_edits in result.values():
            site_edits.begin[:] = first_edited[site_edits.mask, self._row_of_lane]
        return result, masks

    def __len__(self) -> int:
        return len(self.row)

    def edit_labels(self, site: Site, lanes: np.ndarray, positions: np.ndarray) -> np.ndarray | None:
        """Returns a label for each of `lanes`, which is equal for lanes whose tokens are edited alike at this site.

        A lane that is not edited there gets 0. If none is edited, the result is None.
        """
        site_edits = self._edits.get(site)
        if site_edits is None:
            return None
        is_edited = self._masks[site_edits.mask[lanes, None], self._row_of_lane[lanes, None], positions.clip(min=-1)]
        active = is_edited.any(axis=1)
        if not active.any():
            return None
        return np.where(active, site_edits.labels(lanes), 0)

    def first_edits(self, site: Site, lanes: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `edit_labels` of the lanes' first `lengths` tokens, and each lane's first edited position."""
        site_edits = self._edits[site]
        begins = site_edits.begin[lanes]
        return np.where(begins < lengths, site_edits.labels(lanes), 0), begins

    def edit(self, site: Site, hidden: Tensor, lanes: np.ndarray, positions: np.ndarray) -> None:
        """Edits `hidden` (lanes, tokens, ...) in place. An edit's values for these rows go to the device once."""
        site_edits = self._edits[site]
        group = site_edits.group[lanes]
        for number in np.unique(group[group >= 0]):
            members = np.flatnonzero(group == number)
            rows = self._row_of_lane[lanes[members]]
            for edit in site_edits.groups[number]:
                if (key := (edit, hidden.device)) not in self._edits_on_device:
                    self._edits_on_device[key] = edit.take(self._rows).to(hidden.device, hidden.dtype)
                steps = self._steps[edit.positions]
                self._edits_on_device[key].apply(hidden, members, rows, steps, positions[members])

    def widths(self, lanes: np.ndarray, length: int, depth: int) -> np.ndarray:
        """Returns about how many different streams `lanes` form at each of the first `length` tokens.

        A stream that runs through only some of the `depth` layers counts as that share of one.
        """
        sequences = np.unique(self.tokens[lanes, :length], axis=0)
        widths = 1.0 + np.logical_or.accumulate(sequences[1:] != sequences[:-1], axis=1).sum(axis=0)
        first_edited = np.full(len(lanes), OPEN_END)
        for layer in range(depth):
            for site, site_edits in self._edits.items():
                if site.reaches == layer:
                    first_edited = np.minimum(first_edited, site_edits.begin[lanes])
            widths += (first_edited[:, None] <= np.arange(length)).sum(axis=0) / depth
        return widths
