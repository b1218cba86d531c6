"""Collects activations as the passes go by."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from numlever.engine.lanes import Lanes
from numlever.engine.parts import Parts
from numlever.engine.sites import EMBED, Site
from numlever.engine.transfers import sent
from numlever.tasks.prompts.prompt import MAY_LACK, Prompt


def places_of(prompts: Sequence[Prompt], at: Sequence[str]) -> np.ndarray:
    """Returns the token index (rows, positions) of each named position, or -1 where a short answer lacks a step."""
    places = [
        [-1 if prompt.find(name) is None and name.startswith(MAY_LACK) else prompt.index(name) for name in at]
        for prompt in prompts
    ]
    return np.array(places, dtype=np.int64).reshape(len(prompts), len(at))


class Reader:
    """Collects the activations of the first `arms` arms: a tensor (arms, positions, rows, width) for each site.

    If `stacked`, those are views of one tensor (arms, sites, positions, rows, width), in which each site is filled up
    with zeros to the widest. Otherwise no site takes more room than it needs.
    """

    def __init__(
        self,
        parts: Parts,
        prompts: Sequence[Prompt],
        places: np.ndarray,
        sites: Sequence[Any],
        arms: int = 1,
        stacked: bool = True,
    ) -> None:
        self.places = places
        self.sites = [Site.of(site) for site in sites]
        self.arms = arms
        self.tokens = max([int(places.max(initial=0)) + 1, *map(len, prompts)])
        self.shapes = [parts.shape(site, self.tokens) for site in self.sites]
        widths = list(map(prod, self.shapes))
        rows, positions = places.shape
        if stacked:
            self.stack = torch.zeros(arms, len(sites), positions, rows, max(widths, default=0))
            self.by_site = list(self.stack.unbind(1))
        else:
            self.by_site = [torch.zeros(arms, positions, rows, width) for width in widths]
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
        missing = torch.from_numpy(self.places.T < 0)
        for values in self.by_site:
            values[:, missing] = torch.nan

    def shaped(self, site: Site) -> Tensor:
        """Returns a site's activations (arms, positions, rows, ...), in the shape that the site has at one token."""
        number = self.sites.index(site)
        return self.by_site[number][..., : prod(self.shapes[number])].unflatten(-1, self.shapes[number])


class Watcher:
    """Reads for the lanes of one pass. What it picks stays on the device until `fetch`, so no layer is waited for."""

    def __init__(self, reader: Reader, lanes: Lanes, live: np.ndarray) -> None:
        self.reader = reader
        self.lanes = np.flatnonzero(lanes.arm[live] < reader.arms)
        self.rows = lanes.row[live[self.lanes]]
        self.arms = lanes.arm[live[self.lanes]]
        self.places = reader.places[self.rows]
        self._picked: list[tuple[int, np.ndarray, np.ndarray, Tensor]] = []

    def wants(self, layer: int, tokens: range) -> bool:
        """Returns whether anything that this block computes at these tokens is read."""
        is_read = any(site.layer == layer and site != EMBED for site in self.reader.site_indices)
        return is_read and bool(self._is_among(tokens).any())

    def __call__(self, whole: Site, hidden: Tensor, stream: np.ndarray, tokens: range) -> None:
        """Picks what is read from a site's activations (streams, tokens, ...), given each live lane's stream."""
        if whole not in self.reader.site_indices:
            return
        lane, position = np.nonzero(self._is_among(tokens))
        if not len(lane):
            return
        where = sent(np.stack([stream[self.lanes[lane]], self.places[lane, position] - tokens.start]), hidden.device)
        for number in self.reader.site_indices[whole]:
            picked = hidden[self.reader.sites[number].among(*where.unbind())]
            if whole.part == "pattern":  # A sliding window may have dropped the first keys.
                picked = pad(picked, (tokens.stop - picked.shape[-1], self.reader.tokens - tokens.stop))
            self._picked.append((number, lane, position, picked.flatten(1).float()))

    def fetch(self) -> None:
        """Hands the reader all that was picked."""
        while self._picked:
            number, lane, position, picked = self._picked.pop()
            values = self.reader.by_site[number][..., : picked.shape[1]]
            values[self.arms[lane], position, self.rows[lane]] = picked.cpu()

    def _is_among(self, tokens: range) -> np.ndarray:
        """Returns a mask (lanes, positions) of the positions to read that lie among these tokens."""
        return (self.places >= tokens.start) & (self.places < tokens.stop)
