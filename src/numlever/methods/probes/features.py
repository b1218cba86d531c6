"""Builds what a control probe sees in place of activations: features of the problem, with no model."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from numlever.methods.dataset import Dataset
from numlever.methods.probes.steps import Steps
from numlever.methods.probes.targets import MOST_CLASSES, Target, are_numbers
from numlever.tasks import COLUMNS, Slot

MOST_PLACES = 32  # At most this many characters of a value are used, from either end.
PAIR_COUNTS = (0, 1, 3, 10)  # Validation chooses among these numbers of added pairs of categories.
MOST_PAIR_VALUES = 400

# Gives the features of the rows with these numbers, so that wide features are never in memory for all rows at once.
Features = Callable[[np.ndarray], np.ndarray]


def _numbered(values: Sequence[Hashable]) -> np.ndarray:
    """Numbers the values from the commonest down. Those past `MOST_CLASSES` share one number."""
    numbers = {value: number for number, (value, _) in enumerate(Counter(values).most_common(MOST_CLASSES))}
    return np.array([numbers.get(value, MOST_CLASSES) for value in values])


def _indicators(categories: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Returns the one-hot codes of all the categories side by side, for these rows."""
    return np.hstack([category[rows, None] == np.arange(category.max() + 1) for category in categories]).astype(float)


@dataclass(frozen=True, eq=False)
class Shown:
    """What the model is shown in each row, as categorical and numeric features.

    Attributes:
        categories: Integer arrays of shape (rows,), each for one feature such as an input's length or last digit.
        sizes: Each numeric input and its logarithm, standardised, of shape (rows, 2 * numeric inputs).
    """

    categories: list[np.ndarray]
    sizes: np.ndarray

    @classmethod
    def in_prompts(cls, data: Dataset) -> "Shown":
        """Takes the task's inputs and all that its template shows, and no other variable."""
        categories = []
        sizes = [np.empty((len(data), 0))]
        for name in dict.fromkeys([*data.task.inputs, *data.task.shown]):
            values = [problem_values[name] for problem_values in data.values]
            categories += _categories_of(values)
            if are_numbers(values) and None not in values:
                largest = max(map(abs, values)) or 1
                size = np.array([[value / largest, math.log(1 + abs(value))] for value in values])
                sizes.append((size - size.mean(axis=0)) / np.maximum(size.std(axis=0), 1e-9))
        return cls(categories, np.hstack(sizes))

    @classmethod
    def at_steps(cls, data: Dataset, steps: Steps, fed: Sequence[Sequence[int]]) -> "Shown":
        """Takes the prompt's features for each step of each answer, with the step and the token that was fed last."""
        prompts = cls.in_prompts(data)
        count = len(steps.at)
        categories = [np.repeat(category, count) for category in prompts.categories]
        categories.append(np.tile(np.arange(count), len(data)))
        categories.append(_numbered(steps.spread([(None, *tokens) for tokens in fed])))
        return cls(categories, np.repeat(prompts.sizes, count, axis=0))

    def at_column(self, data: Dataset, column: int) -> "Shown":
        """Adds how many answer tokens are fed before a column's step, and the last of them."""
        fed = [
            prompt.answer_ids[: prompt.columns[column]] if column < len(prompt.columns) else ()
            for prompt in data.prompts
        ]
        counts = _numbered([len(tokens) for tokens in fed])
        last_tokens = _numbered([tokens[-1:] for tokens in fed])
        return Shown([*self.categories, counts, last_tokens], self.sizes)

    def candidates(self, target: Target) -> list[Features]:
        """Returns the features as they are, and with more and more pairs of categories, for validation to choose from.

        An untrained network mixes its inputs, so a probe of it can read the parity of a sum, which no linear map of
        single digits can. The pairs give the control that much too.
        """
        pairs = self._best_pairs(target)
        counts = dict.fromkeys(min(count, len(pairs)) for count in PAIR_COUNTS)
        return [partial(self._features, [*self.categories, *pairs[:count]]) for count in counts]

    def _features(self, categories: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
        return np.hstack([_indicators(categories, rows), self.sizes[rows]])

    def _best_pairs(self, target: Target) -> list[np.ndarray]:
        """Returns the pairs that explain most of the target on the training rows, beyond what each member does."""
        train = target.mask("train")
        truth = target.truth[train] - target.truth[train].mean(axis=0)
        variance = (truth**2).sum() / len(truth)

        def explained(category: np.ndarray) -> float:
            """Returns the sum of squares of the means by value, less what noise would give for so many values."""
            _, groups, counts = np.unique(category[train], return_inverse=True, return_counts=True)
            sums = csr_array((np.ones(len(groups)), (groups, np.arange(len(groups))))) @ truth
            return float((sums**2 / counts[:, None]).sum() - (len(counts) - 1) * variance)

        def joined(first: int, second: int) -> np.ndarray:
            both = self.categories[first] * (MOST_CLASSES + 1) + self.categories[second]
            return np.unique(both, return_inverse=True)[1]

        alone = {place: explained(category) for place, category in enumerate(self.categories) if category.any()}
        gains = {}
        for first, second in combinations(alone, 2):
            if (pair := joined(first, second)).max() < MOST_PAIR_VALUES:
                gains[first, second] = explained(pair) - alone[first] - alone[second]
        return [joined(*places) for places in sorted(gains, key=gains.__getitem__, reverse=True)[: max(PAIR_COUNTS)]]


def _categories_of(values: Sequence[Any]) -> list[np.ndarray]:
    """Returns the categorical features of one input.

    Values that recur are a category themselves. Numbers, and texts that do not recur, give their length and their
    characters, counted from the right, and also from the left if the lengths differ.
    """
    texts = list(map(str, values))
    categories = [_numbered(texts)] if len(set(texts)) <= len(texts) / 2 else []
    if categories and not are_numbers(values):
        return categories
    lengths = list(map(len, texts))
    places = range(min(max(lengths), MOST_PLACES))
    categories.append(_numbered(lengths))
    categories += [_numbered([text[::-1][place : place + 1] for text in texts]) for place in places]
    if len(set(lengths)) > 1:
        categories += [_numbered([text[place : place + 1] for text in texts]) for place in places]
    return categories


def column_features(data: Dataset, steps: Steps) -> Features | None:
    """Returns, for each step, the operands' digits in its column and in the one below, or None if there are no columns.

    No linear map of single digits gives a sum modulo 10, so a column's digits are also given together and as their
    total. A family that depends on another variable, as the carry and the answer's digit do, is never given.
    """
    task = data.task
    families = [
        name
        for name, variable in task.variables.items()
        if variable.at == COLUMNS and set(task.mechanisms[name].parents) <= set(task.inputs)
    ]
    if not families or not data.digit_tokens:
        return None

    def digits_in(row: int, column: int) -> tuple[Any, ...]:
        return tuple(task.value(data.values[row], Slot(name, column)) if column >= 0 else None for name in families)

    categories = [np.tile(np.arange(len(steps.at)), len(data))]
    for below in (0, 1):
        by_step = [
            [digits_in(row, column - below) for column in reversed(range(len(prompt.answer_ids)))]
            for row, prompt in enumerate(data.prompts)
        ]
        columns = steps.spread(by_step, ())
        totals = [sum(digit for digit in digits if isinstance(digit, int)) if digits else None for digits in columns]
        categories += [_numbered([digits[place : place + 1] for digits in columns]) for place in range(len(families))]
        categories += [_numbered(columns), _numbered(totals)]
    return partial(_indicators, categories)
