"""Collects activations as the passes go by."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from numlever.engine.lanes import Lanes
from numlever.engine.parts import Parts
from numlever.engine.sites import EMBED, Site
from numlever.engine.transfers import sent
from numlever.tasks import Prompt


class Reader:
    """Collects the activations of the first `arms` arms: a tensor (arms, positions, rows, width) for each site.

    `places` (rows, positions) holds the token indices to read, and -1 where a row has none.

    If `stacked`, the tensors are views of one (arms, sites, positions, rows, width), in which each site is filled up
    with zeros to the widest. Otherwise no site takes more room than it needs. If `ragged`, each tensor is
    (arms, selected tokens, width), row after row, and has no room for the places that a row lacks.
    """

    def __init__(
        self,
        parts: Parts,
        prompts: Sequence[Prompt],
        places: np.ndarray,
        sites: Sequence[Any],
        arms: int = 1,
        stacked: bool = True,
        ragged: bool = False,
    ) -> None:
        self.places = places
        self.sites = [Site.of(site) for site in sites]
        self.arms = arms
        self.ragged = ragged
        self.tokens = max([int(places.max(initial=0)) + 1, *map(len, prompts)])
        self.shapes = [parts.shape(site, self.tokens) for site in self.sites]
        widths = list(map(prod, self.shapes))
        rows, positions = places.shape
        # `slots` says where each place lies in a site's tensor, once its axes of positions and rows are flattened.
        if ragged:
            self.slots = (places >= 0).cumsum().reshape(rows, positions) - 1
            layout: tuple[int, ...] = (int((places >= 0).sum()),)
        else:
            self.slots = np.arange(places.size).reshape(positions, rows).T
            layout = (positions, rows)
        if stacked:
            self.stack = torch.zeros(arms, len(sites), *layout, max(widths, default=0))
            self.by_site = list(self.stack.unbind(1))
        else:
            self.by_site = [torch.zeros(arms, *layout, width) for width in widths]
        self.site_indices: dict[Site, list[int]] = {}  # It maps each whole site to indices into `sites`.
        for number, site in enumerate(self.sites):
            self.site_indices.setdefault(site.whole, []).append(number)

    @contextmanager
    def watching(self, lanes: Lanes, live: np.ndarray) -> Iterator["Watcher | None"]:
        """Reads from the passes inside the block."""
        watch = Watcher(self, lanes, live) if self.sites and self.places.size and self.arms else None
        yield watch
        if watch:
            watch.fetch()

    def is_finite(self) -> bool:
        """Returns whether no activation is NaN or infinite."""
        return all(values.sum().isfinite() for values in self.by_site)

    def mark_missing(self) -> None:
        """Puts NaN where a row lacks a position."""
        if self.ragged:
            return
        missing = torch.from_numpy(self.places.T < 0)
        for values in self.by_site:
            values[:, missing] = torch.nan

    def shaped(self, site: Site) -> Tensor:
        """Returns a site's activations, with the shape that the site has at one token in place of the width."""
        number = self.sites.index(site)
        return self.by_site[number][..., : prod(self.shapes[number])].unflatten(-1, self.shapes[number])


class ReadTokens(NamedTuple):
    """The tokens of a pass that are read, with one entry for each in every array."""

    members: np.ndarray  # These are indices into the pass's live lanes.
    positions: np.ndarray
    arms: np.ndarray
    slots: np.ndarray  # These are entries of `Reader.slots`.


class Watcher:
    """Reads for the lanes of one pass. What it picks stays on the device until `fetch`, so no layer is waited for."""

    def __init__(self, reader: Reader, lanes: Lanes, live: np.ndarray) -> None:
        self.reader = reader
        self.lanes = np.flatnonzero(lanes.arm[live] < reader.arms)
        self.rows = lanes.row[live[self.lanes]]
        self.arms = lanes.arm[live[self.lanes]]
        self.places = reader.places[self.rows]
        self._picked: list[tuple[int, ReadTokens, Tensor]] = []

    def between(self, firsts: np.ndarray, ends: np.ndarray) -> ReadTokens | None:
        """Returns the tokens that are read from each live lane's position `firsts` up to its `ends`, or None."""
        lane, place = np.nonzero((self.places >= firsts[self.lanes, None]) & (self.places < ends[self.lanes, None]))
        if not len(lane):
            return None
        slots = self.reader.slots[self.rows[lane], place]
        return ReadTokens(self.lanes[lane], self.places[lane, place], self.arms[lane], slots)

    def reads_in(self, layer: int) -> bool:
        """Returns whether anything that this block computes is read."""
        return any(site.layer == layer and site != EMBED for site in self.reader.site_indices)

    def pick(self, whole: Site, hidden: Tensor, read: ReadTokens, rows: np.ndarray, columns: np.ndarray) -> None:
        """Picks from a site's activations (streams, tokens, ...), given the row and column of each token to read."""
        if whole not in self.reader.site_indices:
            return
        where = sent(np.stack([rows, columns]), hidden.device)
        for number in self.reader.site_indices[whole]:
            picked = hidden[self.reader.sites[number].among(*where.unbind())]
            if whole.part == "pattern":  # A sliding window may have dropped the first keys.
                end = int(read.positions[0] - columns[0]) + hidden.shape[1]
                picked = pad(picked, (end - picked.shape[-1], self.reader.tokens - end))
            self._picked.append((number, read, picked.flatten(1).float()))

    def fetch(self) -> None:
        """Hands the reader all that was picked."""
        while self._picked:
            number, read, picked = self._picked.pop()
            values = self.reader.by_site[number].flatten(1, -2)[..., : picked.shape[1]]
            values[read.arms, read.slots] = picked.cpu()
