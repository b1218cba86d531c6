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
from numlever.engine.sampling import GREEDY, Sampling
from numlever.engine.sites import Site
from numlever.engine.stopping import Stopping
from numlever.methods.clean_answers import CleanAnswers
from numlever.methods.units import Job, Read, Resume, Unit
from numlever.model import Model
from numlever.progress import track
from numlever.runs import Arrays, UnitStore, digest
from numlever.tasks import Answer, AnswerRule, Prompt
from numlever.tasks.mechanisms import code_of

VERSION = 6  # Raise it whenever a change to the engine could change a stored unit.
NO_PROMPT = Prompt(())  # It serves for parsing a bare number, which reads the same after any prompt.
UNIT_ROWS = 256  # A unit has up to so many short rows, or a quarter of a batch if that is more.
UNIT_BYTES = 2e8  # A unit holds at most so many bytes of activations.

# A mapper computes jobs with their keys under a token limit and an ending, and gives each key's result, in any order.
Mapper = Callable[[Iterable[tuple[str, Job]], Stopping], Iterator[tuple[str, Arrays]]]
# A shard is a stored unit's key, with the numbers of the rows that the unit holds.
Shards = list[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class Answers:
    """What each row generated under one arm, as tokens, as text and as parsed. A row that did not run has no tokens."""

    tokens: list[tuple[int, ...]]
    texts: list[str]
    values: list[Answer | None]

    def where(self, keep: Sequence[bool] | np.ndarray, other: "Answers") -> "Answers":
        """Returns these answers on the rows where `keep` is true, and those of `other` on the rest."""
        sources = list(enumerate(self if is_kept else other for is_kept in keep))
        return Answers(
            [source.tokens[row] for row, source in sources],
            [source.texts[row] for row, source in sources],
            [source.values[row] for row, source in sources],
        )

    def right(self, truth: Sequence[Answer]) -> np.ndarray:
        """Returns whether each row's parsed answer is the true one."""
        return np.array([value == answer for value, answer in zip(self.values, truth, strict=True)], dtype=bool)


@dataclass(frozen=True)
class Activations:
    """Activations that stay on disk, and are read one shard at a time.

    Attributes:
        store: The store that holds the units.
        shards: Each unit's key and rows.
        at: The positions that were read.
        layers: The layers' numbers, or the sites, that were read.
        widths: Each site's true width, since a unit pads all its sites to the widest.
    """

    store: UnitStore
    shards: Shards
    at: Sequence[str]
    layers: Sequence[Any]
    widths: Mapping[Any, int] = field(default_factory=dict)

    def chunks(
        self, layer: Any, position: str, keep: np.ndarray | None, arm: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields each shard's row numbers and activations (rows, width), for all rows or those where `keep` is true."""
        index = arm, self.layers.index(layer), self.at.index(position)
        for key, rows in self.shards:
            selected = slice(None) if keep is None else keep[rows]
            if len(rows[selected]):
                yield rows[selected], self.store.part(key, "activations", *index)[selected, : self.widths.get(layer)]

    def gather(self, layer: Any, position: str, keep: np.ndarray | None = None, arm: int = 0) -> np.ndarray:
        """Returns the activations that `chunks` yields as one array, in the order of their rows."""
        rows, states = zip(*self.chunks(layer, position, keep, arm), strict=True)
        return np.concatenate(states)[np.argsort(np.concatenate(rows))]


@dataclass(frozen=True, eq=False)
class Work:
    """A model whose results are stored, so that asking twice for the same thing computes it once.

    Attributes:
        model: The model.
        rule: The rule that ends a reply and parses its answer.
        max_tokens: The most tokens that a reply may have.
        store: The store for computed units.
        fingerprint: A hash of the model's whole identity, with its tokenizer.
        quiet: Whether progress bars are hidden.
        elsewhere: A function that computes units on a cluster. Without it they run in this process.
        device: The kind of device that the cluster computes on.
        batches: The batch sizes that the units ran with, which are below the model's if memory ran out.
        clean_answers: Each prompt's first clean answer.
    """

    model: Model
    rule: AnswerRule
    max_tokens: int
    store: UnitStore
    fingerprint: str
    quiet: bool = False
    elsewhere: Mapper | None = None
    device: str | None = None
    batches: set[int] = field(default_factory=set)
    clean_answers: CleanAnswers = field(default_factory=CleanAnswers)

    @cached_property
    def stop(self) -> StopRule:
        return self.model.stop_rule(self.max_tokens, self.rule.ending)

    def answer(self, tokens: Sequence[int], prompt: Prompt = NO_PROMPT) -> Answer | None:
        """Returns the answer that these generated tokens give, or None if they give none."""
        return self.rule.parse(prompt.thought + self.stop.text(tokens), self.stop.done(tokens), prompt.inputs)

    def track(self, label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        """Returns a context that shows a progress bar, and gives a function that advances it."""
        return track(label, total, quiet=self.quiet)

    def generate(
        self,
        label: str,
        prompts: Sequence[Prompt],
        arms: Sequence[Arm],
        wanted: np.ndarray | None = None,
        sampling: Sampling = GREEDY,
    ) -> list[Answers]:
        """Returns the answers under each arm, for all rows or for those where `wanted` (arms, rows) is true.

        A unit holds all the arms for a few rows, so the arms share their work and 16-bit rounding treats them alike.
        For several samples of a prompt, repeat it. They do not depend on how the rows are cut into units.
        """
        sampling = sampling.numbered(prompts) if sampling.temperature else GREEDY
        whole = Unit(prompts, arms, _or_all(wanted, arms, prompts), sampling=sampling)
        return self.answers(whole, self.compute(label, whole))

    def resume(self, label: str, prompts: Sequence[Prompt], arms: Sequence[Arm], most: np.ndarray) -> list[Answers]:
        """Returns up to `most` (arms, rows) tokens generated after each prompt's answer, which is teacher-forced."""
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
        """Returns the activations at these positions and layers under each arm. Nothing is generated."""
        whole = Read(prompts, arms, _or_all(wanted, arms, prompts), at, layers)
        return self.activations(whole, self.compute(label, whole))

    def activations(self, whole: Unit, shards: Shards) -> Activations:
        """Returns the activations that `compute` stored for `whole` in these shards."""
        return Activations(self.store, shards, whole.at, whole.layers, self._widths(whole))

    def _widths(self, whole: Unit) -> dict[Any, int]:
        """Returns the flattened width of each site that is read. An attention pattern's is for the longest prompt."""
        longest = max(map(len, whole.prompts), default=0)
        return {site: prod(self.model.parts.shape(Site.of(site), longest)) for site in whole.layers}

    def answers(self, whole: Unit, shards: Shards) -> list[Answers]:
        """Returns the answers under each arm.

        In 16 bits an answer can change with its batch, so a clean arm that ran beside edits keeps what it wrote there.
        A greedy clean arm that ran alone gives the run's first answer to each prompt.
        """
        tokens: list[list[tuple[int, ...]]] = [[()] * len(whole.prompts) for _ in whole.arms]
        for key, rows in shards:
            for index, generated in enumerate(self.store.part(key, "tokens").tolist()):
                for row, padded in zip(rows.tolist(), generated, strict=True):
                    tokens[index][row] = tuple(token for token in padded if token >= 0)
        for index, arm in enumerate(whole.arms):
            if not arm and not isinstance(whole, Resume) and not whole.sampling.temperature:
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
        """Returns one job's result, and computes it first if it is not stored."""
        key = job.key(self.context)
        return self.store.get(key, lambda: dict(self._map([(key, job)]))[key])

    def compute(self, label: str, whole: Unit, rows: Sequence[int] | None = None) -> Shards:
        """Cuts `whole`, or some of its rows, into units, computes those that are not stored, and returns them all."""
        shards = []
        missing = {}
        for shard in self._rows_of_units(whole, rows):
            unit = whole.take(shard)
            key = unit.key(self.context)
            shards.append((key, shard))
            if not self._is_stored(key, unit):
                missing[key] = shard
        with self.track(label, sum(map(len, missing.values()))) as advance:
            for key, arrays in self._map((key, whole.take(shard)) for key, shard in missing.items()):
                self.store.put(key, arrays)
                advance(len(missing[key]))
                del arrays  # This frees their memory before the next unit is computed.
        self.batches.update(int(self.store.part(key, "batch")[0]) for key, _ in shards)
        return shards

    def _rows_of_units(self, whole: Unit, rows: Sequence[int] | None) -> Iterable[np.ndarray]:
        """Returns the rows in groups, each of which is small enough for one unit."""
        prompts = whole.prompts
        # Unlike arms, rows share no cache, so a unit takes fewer of them if they are long.
        prompt_length = max([FEWEST_TOKENS, *map(len, prompts)])
        rows_by_length = max(UNIT_ROWS, self.model.batch // 4) * FEWEST_TOKENS // prompt_length
        row_bytes = whole.row_bytes(max(self._widths(whole).values(), default=0))
        rows_by_bytes = int(UNIT_BYTES // (row_bytes + 1))
        most_rows = max(min(rows_by_length, rows_by_bytes), 1)
        # The rows are sorted, so that those of a unit have one length and the longest common prefixes.
        chosen = range(len(prompts)) if rows is None else rows
        ordered = np.array(sorted(chosen, key=lambda row: (len(prompts[row]), prompts[row].ids)), dtype=int)
        arms_per_row = np.maximum(np.count_nonzero(whole.wanted, axis=0), 1)
        return pack(ordered, arms_per_row, most_rows, self.model.lanes_together(prompt_length))

    @property
    def context(self) -> str:
        """A hash of all that a unit depends on beside its own contents. For a user's `stop`, see also `_is_stored`."""
        ending = self.rule.ending
        stop_rule = [ending.pattern, ending.flags] if isinstance(ending, re.Pattern) else code_of(ending)
        device = self.device or self.model.network.device.type
        return digest(VERSION, self.fingerprint, device, self.model.batch, self.max_tokens, stop_rule)

    def _is_stored(self, key: str, unit: Unit) -> bool:
        """Returns whether the store holds a result for the unit that can be reused.

        No key can cover all that a user's `stop` function depends on, so stored tokens are checked against it again.
        """
        if not self.store.has(key):
            return False
        key_is_enough = isinstance(unit, Read) or not callable(self.rule.ending)
        return key_is_enough or unit.stopped_by(self.stop, self.store.part(key, "tokens"))

    def _map(self, jobs: Iterable[tuple[str, Job]]) -> Iterator[tuple[str, Arrays]]:
        """Yields each job's key and result, computed on the cluster if there is one."""
        if self.elsewhere:
            return self.elsewhere(jobs, (self.max_tokens, self.rule.ending))
        return ((key, job.compute(self.model, self.stop)) for key, job in jobs)


def _or_all(wanted: np.ndarray | None, arms: Sequence[Arm], prompts: Sequence[Prompt]) -> np.ndarray:
    """Returns `wanted`, or a mask that asks for every row under every arm if that is None."""
    return np.ones((len(arms), len(prompts)), dtype=bool) if wanted is None else wanted
