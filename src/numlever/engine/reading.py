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
    """The token of each prompt and position. Answers differ in length, so a row may lack a step: -1."""
    places = [
        [-1 if prompt.find(name) is None and name.startswith(MAY_LACK) else prompt.index(name) for name in at]
        for prompt in prompts
    ]
    return np.array(places, dtype=np.int64).reshape(len(prompts), len(at))


class Reader:
    """Collects the activations of the first so many arms: a tensor (arms, positions, rows, width) for each site.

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
        self.within: dict[Site, list[int]] = {}  # which of the sites lie in each whole one
        for number, site in enumerate(self.sites):
            self.within.setdefault(site.whole, []).append(number)

    @contextmanager
    def watching(self, lanes: Lanes, live: np.ndarray) -> Iterator["Watcher | None"]:
        """Reads from the passes inside the block."""
        watch = Watcher(self, lanes, live) if self.sites and self.places.size and self.arms else None
        yield watch
        if watch:
            watch.fetch()

    def is_finite(self) -> bool:
        return all(values.sum().isfinite() for values in self.by_site)

    def mark_missing(self) -> None:
        """Puts NaN where a row lacks a position."""
        missing = torch.from_numpy(self.places.T < 0)
        for values in self.by_site:
            values[:, missing] = torch.nan

    def shaped(self, site: Site) -> Tensor:
        """(arms, positions, rows, ...) in the site's own shape."""
        number = self.sites.index(site)
        return self.by_site[number][..., : prod(self.shapes[number])].unflatten(-1, self.shapes[number])


class Watcher:
    """Reads for the lanes of one pass. What it picks stays on the device until `fetch`, so no layer is waited for."""

    def __init__(self, reader: Reader, lanes: Lanes, live: np.ndarray) -> None:
        self.reader, self.lanes = reader, np.flatnonzero(lanes.arm[live] < reader.arms)
        self.rows, self.arms = lanes.row[live[self.lanes]], lanes.arm[live[self.lanes]]
        self.places = reader.places[self.rows]
        self._picked: list[tuple[int, np.ndarray, np.ndarray, Tensor]] = []

    def wants(self, layer: int, tokens: range) -> bool:
        """Whether anything that this block computes is read."""
        is_read = any(site.layer == layer and site != EMBED for site in self.reader.within)
        return is_read and bool(self._within(tokens).any())

    def __call__(self, whole: Site, hidden: Tensor, stream: np.ndarray, tokens: range) -> None:
        """Is shown a site's activations (streams, tokens, ...), and the stream of each live lane."""
        if whole not in self.reader.within or not (within := self._within(tokens)).any():
            return
        lane, position = np.nonzero(within)
        where = sent(np.stack([stream[self.lanes[lane]], self.places[lane, position] - tokens.start]), hidden.device)
        for number in self.reader.within[whole]:
            found = hidden[self.reader.sites[number].among(*where.unbind())]
            if whole.part == "pattern":  # a sliding window may have dropped the first keys
                found = pad(found, (tokens.stop - found.shape[-1], self.reader.tokens - tokens.stop))
            self._picked.append((number, lane, position, found.flatten(1).float()))

    def fetch(self) -> None:
        """Hands the reader all that was picked."""
        while self._picked:
            number, lane, position, picked = self._picked.pop()
            values = self.reader.by_site[number][..., : picked.shape[1]]
            values[self.arms[lane], position, self.rows[lane]] = picked.cpu()

    def _within(self, tokens: range) -> np.ndarray:
        return (self.places >= tokens.start) & (self.places < tokens.stop)
