"""Cuts the model's work into units, computes those that are not stored, and reads them back."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import starmap
from math import prod
from typing import Any

import numpy as np

from numlever.engine import Arm, StopRule
from numlever.engine.batching import FEWEST_TOKENS, pack
from numlever.engine.sites import Site
from numlever.methods.clean_answers import CleanAnswers
from numlever.methods.units import Job, Read, Resume, Unit
from numlever.model import Model
from numlever.progress import track
from numlever.runs import Arrays, UnitStore, digest
from numlever.tasks import Answer, AnswerRule, Prompt
from numlever.tasks.mechanisms import code_of

VERSION = 4  # raise it whenever a change to the engine could change a stored unit
NO_PROMPT = Prompt(())  # for a bare number, which reads the same after any
UNIT_ROWS = 256
UNIT_BYTES = 2e8  # of activations

# Computes jobs, which come with their keys, and gives back each key with its result, in any order.
Mapper = Callable[[Iterable[tuple[str, Job]]], Iterator[tuple[str, Arrays]]]
Shards = list[tuple[str, np.ndarray]]  # each unit's key and rows


@dataclass(frozen=True)
class Answers:
    """What each row generated under one arm. Rows that were left out have no tokens."""

    tokens: list[tuple[int, ...]]
    texts: list[str]
    values: list[Answer | None]

    def where(self, own: Sequence[bool] | np.ndarray, other: "Answers") -> "Answers":
        """These answers on the rows where `own` is true, and the other's elsewhere."""
        sources = list(enumerate(self if mine else other for mine in own))
        return Answers(
            [source.tokens[row] for row, source in sources],
            [source.texts[row] for row, source in sources],
            [source.values[row] for row, source in sources],
        )

    def right(self, truth: Sequence[Answer]) -> np.ndarray:
        return np.array([value == answer for value, answer in zip(self.values, truth, strict=True)], dtype=bool)


@dataclass(frozen=True)
class Activations:
    """On disk, and read one shard at a time."""

    store: UnitStore
    shards: Shards
    at: Sequence[str]
    layers: Sequence[Any]  # their numbers, or sites
    widths: Mapping[Any, int] = field(default_factory=dict)  # a unit fills each site up to its widest

    def chunks(
        self, layer: Any, position: str, keep: np.ndarray | None, arm: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pairs of row numbers and their activations (rows, width), for the rows where `keep` is true, or all."""
        index = arm, self.layers.index(layer), self.at.index(position)
        for key, rows in self.shards:
            own = slice(None) if keep is None else keep[rows]
            if len(rows[own]):
                yield rows[own], self.store.part(key, "activations", *index)[own, : self.widths.get(layer)]

    def gather(self, layer: Any, position: str, keep: np.ndarray | None = None, arm: int = 0) -> np.ndarray:
        """All of those at once, in the order of their rows."""
        rows, found = zip(*self.chunks(layer, position, keep, arm), strict=True)
        return np.concatenate(found)[np.argsort(np.concatenate(rows))]


@dataclass(frozen=True, eq=False)
class Work:
    """A model whose results are stored. Asking twice for the same thing computes it once."""

    model: Model
    rule: AnswerRule
    max_tokens: int
    store: UnitStore
    fingerprint: str  # a hash of the model's whole identity, with its tokenizer
    quiet: bool = False
    elsewhere: Mapper | None = None  # a cluster; without one, units run in this process
    device: str | None = None  # the kind that the cluster computes on
    batches: set[int] = field(default_factory=set)  # those that the units ran with; less if memory ran out
    clean_answers: CleanAnswers = field(default_factory=CleanAnswers)

    @cached_property
    def stop(self) -> StopRule:
        return self.model.stop_rule(self.max_tokens, self.rule.ending)

    def answer(self, tokens: Sequence[int], prompt: Prompt = NO_PROMPT) -> Answer | None:
        return self.rule.parse(prompt.thought + self.stop.text(tokens), self.stop.done(tokens), prompt.inputs)

    def track(self, label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        return track(label, total, quiet=self.quiet)

    def generate(
        self, label: str, prompts: Sequence[Prompt], arms: Sequence[Arm], wanted: np.ndarray | None = None
    ) -> list[Answers]:
        """The answers under each arm, for the `wanted` (arms, rows). A unit holds all the arms for a few rows, so
        they share their work, and 16-bit rounding treats them alike."""
        whole = Unit(prompts, arms, _or_all(wanted, arms, prompts))
        return self.answers(whole, self.compute(label, whole))

    def resume(self, label: str, prompts: Sequence[Prompt], arms: Sequence[Arm], most: np.ndarray) -> list[Answers]:
        """Up to `most` (arms, rows) tokens after each prompt's answer, which is teacher-forced."""
        whole = Resume(prompts, arms, most)
        return self.answers(whole, self.compute(label, whole))

    def read(
        self,
        label: str,
        prompts: Sequence[Prompt],
        at: Sequence[str],
        layers: Sequence[Any],
        arms: Sequence[Arm] = ((),),
        wanted: np.ndarray | None = None,
    ) -> Activations:
        whole = Read(prompts, arms, _or_all(wanted, arms, prompts), at, layers)
        return self.activations(whole, self.compute(label, whole))

    def activations(self, whole: Unit, shards: Shards) -> Activations:
        return Activations(self.store, shards, whole.at, whole.layers, self._widths(whole))

    def _widths(self, whole: Unit) -> dict[Any, int]:
        """Of its flattened sites. A pattern's is for the longest prompt."""
        tokens = max(map(len, whole.prompts), default=0)
        return {each: prod(self.model.parts.shape(Site.of(each), tokens)) for each in whole.layers}

    def answers(self, whole: Unit, shards: Shards) -> list[Answers]:
        """Returns the answers under each arm.

        In 16 bits an answer can change with its batch, so a clean arm that ran beside edits keeps what it wrote there.
        A clean arm that ran alone gives the run's first answer to each prompt.
        """
        tokens: list[list[tuple[int, ...]]] = [[()] * len(whole.prompts) for _ in whole.arms]
        for key, rows in shards:
            for index, generated in enumerate(self.store.part(key, "tokens").tolist()):
                for row, padded in zip(rows.tolist(), generated, strict=True):
                    tokens[index][row] = tuple(token for token in padded if token >= 0)
        for index, arm in enumerate(whole.arms):
            if not arm and not isinstance(whole, Resume):
                first_answers = self.clean_answers.settle(whole.prompts, tokens[index])
                if not any(whole.arms):
                    tokens[index] = first_answers

        @cache
        def parse(row: int, written: tuple[int, ...]) -> Answer | None:
            return self.answer(written, whole.prompts[row]) if written else None

        return [
            Answers(by_row, list(map(self.stop.text, by_row)), list(starmap(parse, enumerate(by_row))))
            for by_row in tokens
        ]

    def get(self, job: Job) -> Arrays:
        """One job's result, computed first if it is not stored."""
        key = job.key(self.context)
        return self.store.get(key, lambda: dict(self._map([(key, job)]))[key])

    def compute(self, label: str, whole: Unit, rows: Sequence[int] | None = None) -> Shards:
        """Stores the units of `whole`, or of some of its rows."""
        model, prompts = self.model, whole.prompts
        # Unlike arms, rows share no cache, so a unit takes fewer long ones.
        tokens = max([FEWEST_TOKENS, *map(len, prompts)])
        most_rows = max(UNIT_ROWS, model.batch // 4) * FEWEST_TOKENS // tokens
        row_bytes = whole.row_bytes(max(self._widths(whole).values(), default=0))
        most_rows = max(min(most_rows, int(UNIT_BYTES // (row_bytes + 1))), 1)
        # Sorted, so that the rows of a unit have one length and the longest common beginnings.
        chosen = range(len(prompts)) if rows is None else rows
        ordered = np.array(sorted(chosen, key=lambda row: (len(prompts[row]), prompts[row].ids)), dtype=int)
        lanes = np.maximum(np.count_nonzero(whole.wanted, axis=0), 1)
        shards, missing = [], {}
        for shard in pack(ordered, lanes, most_rows, model.lanes_together(tokens)):
            unit = whole.take(shard)
            shards.append((key := unit.key(self.context), shard))
            if not self._is_stored(key, unit):
                missing[key] = shard
        with self.track(label, sum(map(len, missing.values()))) as advance:
            for key, arrays in self._map((key, whole.take(shard)) for key, shard in missing.items()):
                self.store.put(key, arrays)
                advance(len(missing[key]))
                del arrays  # before the next unit is computed
        self.batches.update(int(self.store.part(key, "batch")[0]) for key, _ in shards)
        return shards

    @property
    def context(self) -> str:
        """Hashes all that a unit depends on, beside its own contents. For a user's `stop`, see `_is_stored`."""
        ending = self.rule.ending
        stop_rule = [ending.pattern, ending.flags] if isinstance(ending, re.Pattern) else code_of(ending)
        device = self.device or self.model.network.device.type
        return digest(VERSION, self.fingerprint, device, self.model.batch, self.max_tokens, stop_rule)

    def _is_stored(self, key: str, unit: Unit) -> bool:
        """No key can hold all that a user's function depends on, so what it stopped is checked against it again."""
        if not self.store.has(key):
            return False
        is_keyed = isinstance(unit, Read) or not callable(self.rule.ending)
        return is_keyed or unit.stopped_by(self.stop, self.store.part(key, "tokens"))

    def _map(self, jobs: Iterable[tuple[str, Job]]) -> Iterator[tuple[str, Arrays]]:
        if self.elsewhere:
            return self.elsewhere(jobs)
        return ((key, job.compute(self.model, self.stop)) for key, job in jobs)


def _or_all(wanted: np.ndarray | None, arms: Sequence[Arm], prompts: Sequence[Prompt]) -> np.ndarray:
    return np.ones((len(arms), len(prompts)), dtype=bool) if wanted is None else wanted
