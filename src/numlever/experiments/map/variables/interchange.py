"""Interchange: within a subspace, a problem's activation becomes that of a donor that differs in everything."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from numlever.engine.sites import Site
from numlever.experiments.map.variables.cases import Case, come_true, seed_of, spread
from numlever.experiments.map.variables.reading import VariableProbes
from numlever.experiments.map.variables.subspaces import ActivationCache, Learning, Means, Spot, Swap, span_of, widened
from numlever.methods.dataset import Dataset
from numlever.methods.rng import stream
from numlever.methods.work import Work
from numlever.tasks import Answer, Slot

DONORS_TRIED = 30
BATCH = 32
RANK = 16  # unless the class means span more

Cases = Mapping[Slot, Sequence[Case]]  # those of one split that the model has right


class InterchangePair(NamedTuple):
    case: Case  # with the donor's value as its new one
    donor: Case


class Subspaces(NamedTuple):
    """A variable's, at one site."""

    site: Site
    bases: dict[Slot, np.ndarray]  # orthonormal (width, rank)
    means: dict[Slot, dict[Any, np.ndarray]]  # the mean training activation for each value

    @property
    def setting(self) -> dict[str, Any]:
        rank = max(basis.shape[1] for basis in self.bases.values())
        return {"layer": self.site.layer, "site": str(self.site), "rank": rank}


@dataclass(frozen=True, eq=False)
class Swapping:
    """Pairs and subspaces for a group of variables.

    As a control, a donor gives a value that the answer does not depend on there: that of its farthest other column,
    or if there is none, another problem's.
    """

    readings: VariableProbes
    slots: Sequence[Slot]
    seed: int
    is_control: bool = False

    @property
    def data(self) -> Dataset:
        return self.readings.plain.data

    @cached_property
    def values(self) -> dict[Slot, Sequence[Any]]:
        """What each row gives as a donor."""
        found = {}
        for slot in self.slots:
            kin = (other for other in self.slots if other.name == slot.name and self.is_control)
            source = max(kin, key=lambda other: abs((other.column or 0) - (slot.column or 0)), default=slot)
            target = self.readings.target(source)
            found[slot] = (target.control(self.seed) if self.is_control and source == slot else target).values
        return found

    @cached_property
    def sharing(self) -> list[list[Slot]]:
        """The slots of each subspace. Columns share one, unless a token holds several of them."""
        keys = {slot: slot.name if self.data.digit_tokens else slot for slot in self.slots}
        return [[slot for slot in keys if keys[slot] == key] for key in dict.fromkeys(keys.values())]

    def pair(self, case: Case, right: Cases, rng: np.random.Generator) -> InterchangePair | None:
        """With a donor whose value changes the answer. A control's must differ from the donor's true value too, or
        the true subspace would score half as much on a control of two values."""
        pool, options = right[case.slot], self.readings.options(case.slot)
        for donor in _drawn(pool, DONORS_TRIED, rng):
            new = self.values[case.slot][donor.row]
            if donor.row == case.row or new not in options or (self.is_control and new == donor.old):
                continue
            if (swapped := case.with_value(self.data, new)).is_telling(self.data):
                return InterchangePair(swapped, donor)
        return None

    def pairs(self, right: Cases, most: int) -> list[InterchangePair]:
        """Up to `most` for each slot, in an order whose beginning covers all slots."""
        cases = spread([list(right[slot][:most]) for slot in self.slots])
        rngs = (stream("interchange donors", *seed_of(self.data, case.row, case.slot, self.seed)) for case in cases)
        return [pair for case, rng in zip(cases, rngs, strict=True) if (pair := self.pair(case, right, rng))]

    def of_means(self, work: Work, tape: ActivationCache, train: Cases, sites: Sequence[Site]) -> list[Subspaces]:
        classes: dict[tuple[Slot, Any], list[Spot]] = defaultdict(list)
        for case in (case for slot in self.slots for case in train[slot]):
            if (value := self.values[case.slot][case.row]) is not None:
                classes[case.slot, value].append(spot_of(self.data, case))
        stored, found = work.get(Means(tape, sites, list(classes.values()))), []
        for site in sites:
            means: dict[Slot, dict[Any, np.ndarray]] = {slot: {} for slot in self.slots}
            for (slot, value), mean in zip(classes, stored[str(site)], strict=True):
                means[slot][value] = mean
            spans = (
                span_of([np.array(list(means[slot].values())) for slot in own if means[slot]]) for own in self.sharing
            )
            found.append(Subspaces(site, self._by_slot(list(spans)), means))
        return found

    def learnt(
        self, work: Work, tape: ActivationCache, batches: list[list[Swap]], start: Subspaces, rank: int | None
    ) -> Subspaces:
        rank = rank or max(RANK, *(len(self.readings.options(slot)) - 1 for slot in self.slots))
        spans, rng = [start.bases[own[0]] for own in self.sharing], stream("first subspace", self.seed)
        first = np.stack([widened(span, min(rank, len(span)), rng) for span in spans])
        return start._replace(bases=self._by_slot(list(work.get(Learning(tape, start.site, first, batches))["bases"])))

    def batches(self, tape: ActivationCache, train: Cases, count: int) -> list[list[Swap]]:
        """Each is drawn from the cases that one replay can take together."""
        chunk, alike = {row: k for k, rows in enumerate(tape.chunks) for row in rows}, defaultdict(list)
        for case in (case for slot in self.slots for case in train[slot]):
            alike[chunk[case.row], spot_of(self.data, case).token].append(case)
        turns, rng = [own for own in alike.values() for _ in own], stream("interchange batches", self.seed)
        drawn = (_drawn(own, BATCH, rng) for own in _drawn(turns, count, rng))
        return [batch for cases in drawn if (batch := list(self._swaps(cases, train, rng)))]

    def _swaps(self, cases: list[Case], train: Cases, rng: np.random.Generator) -> Iterator[Swap]:
        for case, donor in filter(None, (self.pair(case, train, rng) for case in cases)):
            if wanted := _wanted(self.data, case):
                subspace = next(k for k, own in enumerate(self.sharing) if case.slot in own)
                yield Swap(subspace, spot_of(self.data, case), spot_of(self.data, donor), wanted)

    def _by_slot(self, bases: list[np.ndarray]) -> dict[Slot, np.ndarray]:
        return {slot: basis for own, basis in zip(self.sharing, bases, strict=True) for slot in own}


def _drawn(options: Sequence[Any], count: int, rng: np.random.Generator) -> list[Any]:
    return [options[k] for k in rng.integers(len(options), size=count)]


def spot_of(data: Dataset, case: Case) -> Spot:
    return Spot(case.row, data.prompts[case.row].index(data.position(case.slot)))


def tape_of(data: Dataset, train: Cases, sites: Sequence[Site]) -> ActivationCache:
    starts: dict[int, int] = {}
    for row, token in sorted(spot_of(data, case) for own in train.values() for case in own):
        starts.setdefault(row, min(token, len(data.prompts[row]) - 1))
    return ActivationCache({row: data.prompts[row] for row in starts}, tuple(sites), starts)


def interchanged(
    work: Work, data: Dataset, label: str, trials: Sequence[tuple[Subspaces, Sequence[InterchangePair]]]
) -> list[np.ndarray]:
    """For each trial, whether each pair gives the answer that the task gives for the donor's value."""
    cases = [case for _, pairs in trials for pair in pairs for case in pair]
    rows = {row: place for place, row in enumerate(sorted({case.row for case in cases}))}
    at, sites = sorted({data.position(case.slot) for case in cases}), sorted({str(own.site) for own, _ in trials})
    held = work.read(label, [data.prompts[row] for row in rows], at, sites)
    gather = cache(held.gather)

    def shift(own: Subspaces, pair: InterchangePair) -> np.ndarray:
        found, basis = gather(str(own.site), data.position(pair.case.slot)), own.bases[pair.case.slot]
        return basis @ (basis.T @ (found[rows[pair.donor.row]] - found[rows[pair.case.row]]))

    tried = [(own, pair) for own, pairs in trials for pair in pairs]
    pushes = [pair.case.push(work, data, own.site, partial(shift, own, pair)) for own, pair in tried]
    hits = np.array(come_true(work, data, label, [pair.case for _, pair in tried], pushes), dtype=bool)
    return np.split(hits, np.cumsum([len(pairs) for _, pairs in trials])[:-1])


def _wanted(data: Dataset, case: Case) -> tuple[int, ...]:
    """The tokens from its step up to the first that is not the right answer's. Empty if there is no such token."""
    if case.by_digit and data.digit_tokens:
        return (data.digit_tokens[int(case.judged(case.answer))],)
    old, new = data.prompts[case.row].answer_ids, _tokens_of(data, case.row, case.answer)
    end = next((k + 1 for k, (one, other) in enumerate(zip(old, new, strict=False)) if one != other), 0)
    return new[case.step : end]


def _tokens_of(data: Dataset, row: int, answer: Answer) -> tuple[int, ...]:
    """Of another answer in the right one's place. The text before it decides how it is cut."""
    prompt, encode = data.prompts[row], partial(data.tokenizer.encode, add_special_tokens=False)
    text = data.tokenizer.decode(prompt.ids[-3:] + prompt.answer_ids, clean_up_tokenization_spaces=False)
    before = len(encode(text)) - len(prompt.answer_ids)
    return tuple(encode(text.rpartition(str(data.answers[row]))[0] + str(answer))[before:])
