"""Defines the targets, which are the values that probes are fitted to read."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from numlever.errors import NumleverError, unknown
from numlever.methods.dataset import Dataset
from numlever.methods.probes.codes import Binary, Circular, Classes, Digits, Magnitude, Number, TargetCode
from numlever.methods.rng import stream
from numlever.metrics import Estimate
from numlever.runs import digest
from numlever.tasks import COLUMNS, SPLITS, Task, digit_count
from numlever.tasks.mechanisms import plain

OF_THE_ANSWER = ("output", "correct")  # These targets need the model's own answers.
FEW_VALUES = 20  # A variable with no more values than this is read as classes.
MOST_CLASSES = 1000
FEWEST_UNSEEN = 30  # With fewer rows of values that training lacks, all the rows of a split are scored.


@dataclass(frozen=True, eq=False)
class Target:
    """A value for each row, which a probe is fitted to read.

    Attributes:
        name: The target's name in tables and in the summary.
        code: How the values are encoded for regression.
        values: One value for each row, or None where the row has none.
        lengths: The digit count that goes with each value.
        splits: The name of each row's split.
        shown_as: The input whose values these are, if the prompt shows them.
        left_out: How many rows have no value, for each reason.
    """

    name: str
    code: TargetCode
    values: Sequence[Any]
    lengths: np.ndarray
    splits: np.ndarray
    shown_as: str | None = None
    left_out: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def present(self) -> np.ndarray:
        """Whether each row has a value."""
        return np.array([value is not None for value in self.values])

    @cached_property
    def truth(self) -> np.ndarray:
        """The encoded values, of shape (rows, columns). A row without a value holds zeros."""
        encoded = self.code.encode([value for value in self.values if value is not None])
        truth = np.zeros((len(self.values), encoded.shape[1]))
        truth[self.present] = encoded
        return truth

    @cached_property
    def seen(self) -> np.ndarray:
        """Whether each row's value also occurs in the training split."""
        trained = {value for value, split in zip(self.values, self.splits, strict=True) if split == "train"}
        return np.array([value in trained for value in self.values])

    @cached_property
    def digest(self) -> str:
        """A hash of everything about the target that a fit depends on."""
        return digest(repr(self.code), self.truth, *map(self.mask, SPLITS))

    @cached_property
    def is_numeric_input(self) -> bool:
        return self.shown_as is not None and are_numbers(self.values)

    @cached_property
    def scored_on(self) -> dict[str, str]:
        """For a numeric input, whether training has any of the scored test values, as an entry of a `setting`."""
        if not self.is_numeric_input:
            return {}
        return {"values": "seen" if self.seen[self.mask("test")].any() else "unseen"}

    def mask(self, split: str) -> np.ndarray:
        """Returns which rows of a split are used. A numeric input is validated and tested on unseen values."""
        rows = self.present & (self.splits == split)
        return unseen_if_enough(rows, self.seen) if self.is_numeric_input and split != "train" else rows

    def clusters(self, truth: np.ndarray) -> list[int] | None:
        """Numbers the rows by their value, if this is a numeric input whose values repeat among them.

        The activation at a number depends mostly on that number, so its rows are right or wrong together, and an
        interval has to resample the values.
        """
        if not self.is_numeric_input:
            return None
        distinct, numbers = np.unique(truth, axis=0, return_inverse=True)
        return numbers.ravel().tolist() if len(distinct) < len(truth) else None

    def metrics(self, outputs: np.ndarray, truth: np.ndarray, lengths: np.ndarray) -> dict[str, Estimate]:
        """Scores a probe's outputs on some rows, whose encoded values are `truth`."""
        return self.code.metrics(outputs, truth, lengths, self.clusters(truth))

    def fault(self) -> str | None:
        """Returns why no probe can be fitted, chosen and tested, or None if one can."""
        for split in SPLITS:
            values = {self.values[row] for row in np.flatnonzero(self.mask(split)).tolist()}
            if not values:
                return f"the {split} split has no row with a usable value"
            if len(values) == 1 and (split == "train" or isinstance(self.code, Binary)):
                return f"it is {values.pop()} on every row of the {split} split"
        return None

    def control(self, seed: int) -> "Target":
        """Returns the control target, in which each row has the value of another row of the same length and split.

        That is a number which the prompt does not show (Zhu et al., App. G), or a shuffled label.
        """
        rng = stream("shuffled labels", seed)
        source = np.arange(len(self.values))
        for split in SPLITS:
            for length in np.unique(self.lengths):
                rows = rng.permutation(np.flatnonzero(self.mask(split) & (self.lengths == length)))
                source[rows] = np.roll(rows, 1)
        return replace(self, values=[self.values[row] for row in source.tolist()])


def unseen_if_enough(rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Narrows a mask to the values that training lacks, unless too few rows would remain.

    The activation at a number depends mostly on that number, so a probe can read a value that it was fitted on by rote.
    """
    unseen = rows & ~seen
    return unseen if unseen.sum() >= FEWEST_UNSEEN else rows


def are_numbers(values: Sequence[Any]) -> bool:
    """Returns whether every value but None is a number. Booleans do not count as numbers."""
    return all(isinstance(value, int | float) and not isinstance(value, bool) for value in values if value is not None)


def target_names(task: Task, is_numeric: bool) -> list[str]:
    """Returns what `--target` may name: shown values, variables with one value a problem, and the model's answer."""
    single_valued = [name for name, variable in task.variables.items() if variable.at != COLUMNS]
    of_the_answer = ["output", "correct"] if is_numeric else ["correct"]
    return list(dict.fromkeys([*task.shown, *single_valued, *of_the_answer]))


def home_position(task: Task, name: str) -> str:
    """Returns the token position at which a target is read by default."""
    if name in task.variables:
        return task.variables[name].at
    return f"{name}.last" if name in task.shown else "last"


def is_count(task: Task, name: str) -> bool:
    """Returns whether `name` is an input of whole numbers from 0 up, which has a magnitude and digits."""
    options = task.inputs.get(name, [None])
    ends = (options[0], options[-1]) if isinstance(options, range) else options
    return all(type(value) is int and value >= 0 for value in ends)


def named_target(data: Dataset, name: str, answers: Sequence[Any] = ()) -> Target:
    """Returns the target for an input, a variable, or the model's `answers` and their correctness."""
    if name == "correct":
        is_right = [answer == truth for answer, truth in zip(answers, data.answers, strict=True)]
        return target_of(data, name, is_right, "binary")
    if name == "output":
        return target_of(data, name, answers, "magnitude", missing="with no parsed answer")
    values = [problem_values[name] for problem_values in data.values]
    if is_count(data.task, name):
        lengths = np.array(list(map(digit_count, values)))
        return replace(problem_target(data, name, values, "magnitude"), lengths=lengths)
    distinct = set(values) - {None}
    is_number = len(distinct) > FEW_VALUES and all(isinstance(value, int | float) for value in distinct)
    return problem_target(data, name, values, "number" if is_number else "class")


def exact_targets(data: Dataset, name: str) -> list[Target]:
    """Returns the targets that read an integer input digit by digit: as ten classes, and as an angle."""
    given = [getattr(problem, name) for problem in data.problems]
    lengths = np.array(list(map(digit_count, given)))
    values = [value if value >= 0 else None for value in given]
    left_out = Counter("whose value is negative" for value in given if value < 0)
    return [
        Target(name, code(int(lengths.max())), values, lengths, data.splits, _shown_as(data, values), left_out)
        for code in (Digits, Circular)
    ]


def problem_target(data: Dataset, name: str, values: Sequence[Any], kind: str) -> Target:
    """Returns the target for a function of the problem. One that only repeats a shown input counts as that input."""
    return replace(target_of(data, name, values, kind), shown_as=_shown_as(data, values))


def _shown_as(data: Dataset, values: Sequence[Any]) -> str | None:
    """Returns the name of the input in the prompt that these values repeat, if there is one."""
    for name in data.task.shown:
        pairs = zip(values, data.values, strict=True)
        if name not in data.hidden and all(value is None or value == shown[name] for value, shown in pairs):
            return name
    return None


def target_of(data: Dataset, name: str, values: Sequence[Any], kind: str, missing: str = "with no value") -> Target:
    """Returns a target of that kind. `missing` describes the rows whose value is None."""
    codes: dict[str, TargetCode] = {"binary": Binary(), "number": Number(), "magnitude": Magnitude()}
    left_out = Counter(missing for value in values if value is None)
    if kind == "magnitude":
        left_out.update("whose value is not positive" for value in values if value is not None and value <= 0)
        values = [value if value and value > 0 else None for value in values]
    if kind == "class":
        code = classes_of(data, values)
        codes[kind] = code
        if len(code.classes) > MOST_CLASSES:
            raise NumleverError(f"The target {name} has {len(code.classes):,} classes. Use kind='number', or fewer.")
    return Target(name, codes[kind], values, data.lengths, data.splits, left_out=left_out)


def classes_of(data: Dataset, values: Sequence[Any]) -> Classes:
    """Returns the code for the classes that occur in training, with numbers sorted before words."""
    classes = {values[row] for row in data.rows("train")} - {None}
    return Classes(sorted(classes, key=lambda value: (0, value) if isinstance(value, int | float) else (1, str(value))))


def function_values(problems: Sequence[Any], function: Callable[[Any], Any], kind: str) -> list[Any]:
    """Returns a user's function's value for every problem, checked against `kind`. None leaves a problem out."""
    requirements = {"number": "a finite number", "magnitude": "a number above 0", "class": "a number or a string"}
    if kind not in requirements:
        raise unknown("kind", kind, requirements)
    values = [plain(function(problem)) for problem in problems]
    for problem, value in zip(problems, values, strict=True):
        is_finite = isinstance(value, int | float) and abs(value) < 1e300  # This is false for NaN too.
        is_valid_as = {
            "number": is_finite,
            "magnitude": is_finite and value > 0,
            "class": is_finite or isinstance(value, str),
        }
        if value is not None and not is_valid_as[kind]:
            raise NumleverError(
                f"The target gives {value!r} for {problem}. With kind={kind!r} it must return {requirements[kind]}, "
                "or None to leave the problem out."
            )
    return values
