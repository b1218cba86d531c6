"""Collects activations as the passes go by."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from numlever.engine.edits import key_positions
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


class Watcher:
    """Reads for the lanes of one pass. What it picks stays on the device until `fetch`, so no layer is waited for.

    `positions` (live lanes, tokens) holds the position of each token in its lane's text, and is negative for padding.
    """

    def __init__(self, reader: Reader, lanes: Lanes, live: np.ndarray) -> None:
        self.reader = reader
        self.lanes = np.flatnonzero(lanes.arm[live] < reader.arms)
        self.rows = lanes.row[live[self.lanes]]
        self.arms = lanes.arm[live[self.lanes]]
        self.places = reader.places[self.rows]
        self._picked: list[tuple[int, np.ndarray, np.ndarray, Tensor]] = []
        self._matched: tuple[np.ndarray, tuple[np.ndarray, ...]] | None = None

    def wants(self, layer: int, positions: np.ndarray) -> bool:
        """Returns whether anything that this block computes at these tokens is read."""
        is_read = any(site.layer == layer and site != EMBED for site in self.reader.site_indices)
        return is_read and len(self._matches(positions)[0]) > 0

    def __call__(
        self, whole: Site, hidden: Tensor, stream: np.ndarray, positions: np.ndarray, keys: np.ndarray | None = None
    ) -> None:
        """Picks what is read from a site's activations (streams, tokens, ...), given each live lane's stream.

        `keys` (live lanes, keys) holds the position of each attention key, as for `Edit.apply`.
        """
        if whole not in self.reader.site_indices:
            return
        lane, place, column = self._matches(positions)
        if not len(lane):
            return
        where = sent(np.stack([stream[self.lanes[lane]], column]), hidden.device)
        for number in self.reader.site_indices[whole]:
            picked = hidden[self.reader.sites[number].among(*where.unbind())]
            if whole.part == "pattern":
                keys = key_positions(positions, hidden.shape[-1]) if keys is None else keys
                picked = self._by_token(picked, keys[self.lanes[lane]], self.places[lane, place])
            self._picked.append((number, lane, place, picked.flatten(1).float()))

    def fetch(self) -> None:
        """Hands the reader all that was picked."""
        while self._picked:
            number, lane, place, picked = self._picked.pop()
            values = self.reader.by_site[number].flatten(1, -2)[..., : picked.shape[1]]
            values[self.arms[lane], self.reader.slots[self.rows[lane], place]] = picked.cpu()

    def _matches(self, positions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns the lane, the index among its places, and the column of the pass, for each token that is read."""
        if self._matched is None or self._matched[0] is not positions:  # A pass shows every site the same array.
            watched = positions[self.lanes]
            column_at = np.full((len(watched), max(self.reader.tokens, watched.max(initial=0) + 1) + 1), -1)
            lane, column = np.nonzero(watched >= 0)
            column_at[lane, watched[lane, column]] = column
            columns = np.take_along_axis(column_at, self.places, axis=1)  # The place -1 finds the empty last column.
            lane, place = np.nonzero(columns >= 0)
            self._matched = positions, (lane, place, columns[lane, place])
        return self._matched[1]

    def _by_token(self, weights: Tensor, keys: np.ndarray, queries: np.ndarray) -> Tensor:
        """Returns attention weights (n, ..., keys) with one entry for each token of the text, and 0 for unseen ones."""
        key_of_token = np.full((len(keys), self.reader.tokens), weights.shape[-1])
        query, key = np.nonzero((keys >= 0) & (keys <= queries[:, None]))
        key_of_token[query, keys[query, key]] = key
        index = sent(key_of_token, weights.device).view(len(keys), *[1] * (weights.ndim - 2), -1)
        return pad(weights, (0, 1)).gather(-1, index.expand(*weights.shape[:-1], -1))
