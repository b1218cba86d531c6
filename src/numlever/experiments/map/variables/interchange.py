"""Interchange interventions: within a subspace, a problem's activation becomes that of an unrelated donor.

If the subspace holds one variable and nothing else, the model then gives the answer that follows from the donor's value
of that variable. Learning such a subspace is distributed alignment search (Geiger et al., arXiv 2303.02536).
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from numlever.engine.sites import Site
from numlever.experiments.map.variables.cases import Case, come_true, seed_of, spread
from numlever.experiments.map.variables.reading import VariableProbes
from numlever.experiments.map.variables.subspaces import (
    ActivationCache,
    ClassMeans,
    Learning,
    RowToken,
    Swap,
    span_of,
    widened,
)
from numlever.methods.counterfactual_pairs import CounterfactualPair
from numlever.methods.dataset import Dataset
from numlever.methods.rng import stream
from numlever.methods.work import Work
from numlever.tasks import Answer, Slot

DONORS_TRIED = 30
PAIRS_PER_STEP = 32  # how many pairs one step of gradient descent takes
DEFAULT_RANK = 16  # A learnt subspace is larger if the class means span more dimensions.

Cases = Mapping[Slot, Sequence[Case]]  # the cases of one split that the model has right
T = TypeVar("T")


@dataclass(frozen=True)
class InterchangePair(CounterfactualPair):
    """A counterfactual pair whose donor lends only one variable, so that neither's own answer is the expected one."""

    donor_row: int
    case: Case  # has the donor's value as its new one, and the answer that follows from it


class Subspaces(NamedTuple):
    """The subspaces that hold one variable at one site. A slot is the variable, or one column of it."""

    site: Site
    bases: dict[Slot, np.ndarray]  # each slot's orthonormal basis (width, rank)
    means: dict[Slot, dict[Any, np.ndarray]]  # each slot's mean training activation for each of its values

    @property
    def setting(self) -> dict[str, Any]:
        """The layer, site and rank, as they are stored beside a figure."""
        rank = max(basis.shape[1] for basis in self.bases.values())
        return {"layer": self.site.layer, "site": str(self.site), "rank": rank}


@dataclass(frozen=True, eq=False)
class InterchangeDesign:
    """Draws the pairs and finds the subspaces for the interchange of one group of variables.

    In the control, a donor gives a value on which the answer does not depend there: that of the variable's farthest
    other column, or if it has none, that of another problem.
    """

    readings: VariableProbes
    slots: Sequence[Slot]
    seed: int
    is_control: bool = False

    @property
    def data(self) -> Dataset:
        return self.readings.data

    @cached_property
    def donor_values(self) -> dict[Slot, Sequence[Any]]:
        """For each slot, the value that each row gives as a donor."""
        if not self.is_control:
            return {slot: self.readings.target(slot).values for slot in self.slots}
        return {slot: self._control_values(slot) for slot in self.slots}

    def _control_values(self, slot: Slot) -> Sequence[Any]:
        columns = [other for other in self.slots if other.name == slot.name]
        farthest = max(columns, key=lambda other: abs((other.column or 0) - (slot.column or 0)))
        target = self.readings.target(farthest)
        return target.control(self.seed).values if farthest == slot else target.values

    @cached_property
    def slots_by_subspace(self) -> list[list[Slot]]:
        """The slots that share each subspace. A variable's columns share one, unless a token holds several digits."""
        groups = defaultdict(list)
        for slot in self.slots:
            groups[slot.name if self.data.digit_tokens else slot].append(slot)
        return list(groups.values())

    def pair(self, case: Case, right: Cases, rng: np.random.Generator) -> InterchangePair | None:
        """Returns the case with a random donor whose value changes the answer, or None if no such donor is drawn.

        In the control, that value must also differ from the donor's true one. Otherwise the true subspace would score
        half as much on the control of a variable with two values.
        """
        data = self.data
        options = self.readings.options(case.slot)
        for donor in _draw_with_replacement(right[case.slot], DONORS_TRIED, rng):
            new_value = self.donor_values[case.slot][donor.row]
            if donor.row == case.row or new_value not in options or (self.is_control and new_value == donor.old):
                continue
            interchanged_case = case.with_value(data, new_value)
            if interchanged_case.is_telling(data):
                return InterchangePair(
                    row=case.row,
                    slot=case.slot,
                    problem=data.problems[case.row],
                    donor=data.problems[donor.row],
                    prompt=data.prompts[case.row],
                    donor_prompt=data.prompts[donor.row],
                    values=data.values[case.row],
                    donor_row=donor.row,
                    case=interchanged_case,
                )
        return None

    def pairs(self, right: Cases, most: int) -> list[InterchangePair]:
        """Returns up to `most` pairs for each slot, in an order whose first few pairs cover all the slots."""
        pairs = []
        for case in spread([list(right[slot][:most]) for slot in self.slots]):
            rng = stream("interchange donors", *seed_of(self.data, case.row, case.slot, self.seed))
            if pair := self.pair(case, right, rng):
                pairs.append(pair)
        return pairs

    def of_means(
        self, work: Work, activations: ActivationCache, train: Cases, sites: Sequence[Site]
    ) -> list[Subspaces]:
        """Returns, for each site, the subspaces that the mean training activations of the variable's values span."""
        spots_by_class: dict[tuple[Slot, Any], list[RowToken]] = defaultdict(list)
        for case in self._all_cases(train):
            value = self.donor_values[case.slot][case.row]
            if value is not None:
                spots_by_class[case.slot, value].append(_spot_of(self.data, case.row, case.slot))
        class_means = work.get(ClassMeans(activations, sites, list(spots_by_class.values())))

        subspaces = []
        for site in sites:
            means: dict[Slot, dict[Any, np.ndarray]] = {slot: {} for slot in self.slots}
            for (slot, value), mean in zip(spots_by_class, class_means[str(site)], strict=True):
                means[slot][value] = mean
            bases = [
                span_of([np.array(list(means[slot].values())) for slot in slots if means[slot]])
                for slots in self.slots_by_subspace
            ]
            subspaces.append(Subspaces(site, self._by_slot(bases), means))
        return subspaces

    def learnt(
        self, work: Work, activations: ActivationCache, batches: list[list[Swap]], start: Subspaces, rank: int | None
    ) -> Subspaces:
        """Returns the subspaces that gradient descent on the `batches` reaches from `start`, widened to `rank`."""
        rank = rank or max(DEFAULT_RANK, *(len(self.readings.options(slot)) - 1 for slot in self.slots))
        rng = stream("first subspace", self.seed)
        start_bases = [start.bases[slots[0]] for slots in self.slots_by_subspace]
        first_bases = np.stack([widened(basis, min(rank, len(basis)), rng) for basis in start_bases])
        learnt_bases = work.get(Learning(activations, start.site, first_bases, batches))["bases"]
        return start._replace(bases=self._by_slot(list(learnt_bases)))

    def batches(self, activations: ActivationCache, train: Cases, count: int) -> list[list[Swap]]:
        """Returns up to `count` training batches. The cases of each share a chunk of the cache, and a token."""
        chunk_of_row = {row: chunk for chunk, rows in enumerate(activations.chunks) for row in rows}
        groups = defaultdict(list)
        for case in self._all_cases(train):
            groups[chunk_of_row[case.row], _spot_of(self.data, case.row, case.slot).token].append(case)
        # A group stands here once for each of its cases, so that every case is equally likely to be drawn.
        weighted_groups = [group for group in groups.values() for _ in group]
        rng = stream("interchange batches", self.seed)
        batches = []
        for group in _draw_with_replacement(weighted_groups, count, rng):
            cases = _draw_with_replacement(group, PAIRS_PER_STEP, rng)
            if batch := list(self._swaps(cases, train, rng)):
                batches.append(batch)
        return batches

    def _swaps(self, cases: list[Case], train: Cases, rng: np.random.Generator) -> Iterator[Swap]:
        """Yields a training example for each case that draws a donor and has tokens to learn."""
        for case in cases:
            pair = self.pair(case, train, rng)
            if pair and (target_tokens := _target_tokens(self.data, pair.case)):
                subspace = next(index for index, slots in enumerate(self.slots_by_subspace) if pair.slot in slots)
                spot = _spot_of(self.data, pair.row, pair.slot)
                donor_spot = _spot_of(self.data, pair.donor_row, pair.slot)
                yield Swap(subspace, spot, donor_spot, target_tokens)

    def _all_cases(self, cases: Cases) -> list[Case]:
        return [case for slot in self.slots for case in cases[slot]]

    def _by_slot(self, bases: list[np.ndarray]) -> dict[Slot, np.ndarray]:
        """Returns each slot's basis, from one basis for each subspace."""
        return {slot: basis for slots, basis in zip(self.slots_by_subspace, bases, strict=True) for slot in slots}


def activation_cache_of(data: Dataset, train: Cases, sites: Sequence[Site]) -> ActivationCache:
    """Returns the cache of the training rows, each of which is replayed from its first interchanged token."""
    spots = [_spot_of(data, case.row, case.slot) for cases in train.values() for case in cases]
    first_tokens: dict[int, int] = {}
    for row, token in sorted(spots):
        first_tokens.setdefault(row, min(token, len(data.prompts[row]) - 1))
    return ActivationCache({row: data.prompts[row] for row in first_tokens}, tuple(sites), first_tokens)


def interchanged(
    work: Work, data: Dataset, label: str, trials: Sequence[tuple[Subspaces, Sequence[InterchangePair]]]
) -> list[np.ndarray]:
    """Returns, for each trial, whether each of its pairs gives the answer that follows from the donor's value."""
    interventions = [(subspaces, pair) for subspaces, pairs in trials for pair in pairs]
    rows = sorted({row for _, pair in interventions for row in (pair.row, pair.donor_row)})
    index_of_row = {row: index for index, row in enumerate(rows)}
    positions = sorted({data.position(pair.slot) for _, pair in interventions})
    sites = sorted({str(subspaces.site) for subspaces, _ in trials})
    stored = work.read(label, [data.prompts[row] for row in rows], positions, sites)
    activations_at = cache(stored.gather)

    def shift(subspaces: Subspaces, pair: InterchangePair) -> np.ndarray:
        """Returns the difference between the donor's activation and the problem's, projected on the subspace."""
        activations = activations_at(str(subspaces.site), data.position(pair.slot))
        difference = activations[index_of_row[pair.donor_row]] - activations[index_of_row[pair.row]]
        basis = subspaces.bases[pair.slot]
        return basis @ (basis.T @ difference)

    cases = [pair.case for _, pair in interventions]
    pushes = [
        pair.case.push(work, data, subspaces.site, partial(shift, subspaces, pair)) for subspaces, pair in interventions
    ]
    hits = np.array(come_true(work, data, label, cases, pushes), dtype=bool)
    return np.split(hits, np.cumsum([len(pairs) for _, pairs in trials])[:-1])


def _draw_with_replacement(options: Sequence[T], count: int, rng: np.random.Generator) -> list[T]:
    return [options[index] for index in rng.integers(len(options), size=count)]


def _spot_of(data: Dataset, row: int, slot: Slot) -> RowToken:
    """Returns the row and the token at which a slot is interchanged."""
    return RowToken(row, data.prompts[row].index(data.position(slot)))


def _target_tokens(data: Dataset, case: Case) -> tuple[int, ...]:
    """Returns the tokens that training makes likely, which are none if the new answer has the old one's tokens.

    They are those of the new answer, from the case's step up to and including the first that differs.
    """
    if case.by_digit and data.digit_tokens:
        return (data.digit_tokens[int(case.judged(case.answer))],)
    old_tokens = data.prompts[case.row].answer_ids
    new_tokens = _answer_tokens(data, case.row, case.answer)
    for step, (old_token, new_token) in enumerate(zip(old_tokens, new_tokens, strict=False)):
        if old_token != new_token:
            return new_tokens[case.step : step + 1]
    return ()


def _answer_tokens(data: Dataset, row: int, answer: Answer) -> tuple[int, ...]:
    """Returns the tokens of another answer in the right one's place, where the text before it decides how it is cut."""
    prompt = data.prompts[row]
    encode = partial(data.tokenizer.encode, add_special_tokens=False)
    ending = data.tokenizer.decode(prompt.ids[-3:] + prompt.answer_ids, clean_up_tokenization_spaces=False)
    tokens_before = len(encode(ending)) - len(prompt.answer_ids)
    text_before, _, _ = ending.rpartition(str(data.answers[row]))
    return tuple(encode(text_before + str(answer))[tokens_before:])
