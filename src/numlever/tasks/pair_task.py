"""The rows of a file of pairs as the problems of a task, so that a run treats them like any others."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from numlever.errors import NumleverError
from numlever.tasks.example import Example
from numlever.tasks.files.pairs import PairRow, read_pair_rows, with_numbers
from numlever.tasks.mechanisms import Mechanism, Values, parameters_of
from numlever.tasks.problem import SPLITS
from numlever.tasks.task import Task

SPLIT_ENDS = {"train": 0.4, "val": 0.6, "test": 1.0}  # Each split ends at this share of the rows.
LARGEST_WHOLE_GROUP = 0.1  # Rows that share prompts stay in one split, unless they are more than this share of all.
STAND_IN = "0"  # A run words every problem with an answer, and a metric or a token id gives no text for one.
_GIVEN_BY_RUN = ("logits", "tokenizer")


@dataclass(frozen=True)
class PairProblem(Example):
    """One prompt of a row, with one of its answers. The row's own problem is the clean prompt with the right one."""

    row: PairRow = field(kw_only=True)
    text_of_answer: str = field(kw_only=True)
    is_repeat: bool = field(default=False, kw_only=True)  # whether an earlier row is the same
    is_leak: bool = field(default=False, kw_only=True)  # whether an earlier split has one of its prompts

    def __str__(self) -> str:
        return str(self.inputs["prompt_text"])

    @cached_property
    def values(self) -> Values:
        row = self.row
        return self.inputs | {"answer": self.text_of_answer, "pair": (row.corrupted, row.answers, row.cells)}


@dataclass(frozen=True, eq=False)
class PairTask(Task):
    """A task whose problems are the rows of a file. Its metric, if it has one, names their columns."""

    rows: Sequence[PairRow] = field(default=(), repr=False, kw_only=True)

    @classmethod
    def read(cls, path: str | Path, encoding: str | None, scoring: Task | None) -> tuple["PairTask", list[str]]:
        """Returns the task for a file, and sentences about its reading. `scoring` is the task whose metric is used."""
        if scoring is None:
            rows, remarks = read_pair_rows(path, encoding)
        elif scoring.metric is None:
            raise NumleverError(
                f"With --pairs, --task gives only its metric, and {scoring.name} has none. Leave it out."
            )
        else:
            rows, remarks = _rows_for_metric(path, encoding, scoring)
        metric = scoring.metric if scoring else None
        task = cls("pairs", "{prompt_text}", {"prompt_text": [""]}, answer=lambda: STAND_IN, metric=metric, rows=rows)
        return task, remarks

    def mechanism(self, role: str) -> Mechanism | None:
        if role == "metric" and self.metric:
            return Mechanism.of(role, self.metric, [*self.rows[0].cells, *_GIVEN_BY_RUN])
        return super().mechanism(role)

    @cached_property
    def answers_with_digits(self) -> bool:
        return all(_text_of_answer(row, 0).lstrip("-")[:1].isdigit() for row in self.rows)

    def asking(self, row: PairRow, text: str, answer: int = 0, split: str = "test", **marks: bool) -> PairProblem:
        """Returns the problem of one of a row's prompts, with its right answer (0) or its wrong one (1)."""
        given = (("prompt_text", text),)
        return PairProblem(self, given, split, row=row, text_of_answer=_text_of_answer(row, answer), **marks)

    def draw(self, wanted: Mapping[str, int], seed: int = 0, split_by: str = "problem") -> list[Any]:
        """Returns every row, however many are `wanted`, in an order and in splits that the seed decides.

        A row is marked as a leak if an earlier split has its clean prompt, or has its corrupted prompt as a clean one.
        """
        rows = sorted(self.rows, key=lambda row: _hash(seed, row.clean, row.corrupted))
        splits = [row.split for row in rows] if rows[0].split else _splits(rows, seed)
        first_as_clean: dict[str, int] = defaultdict(lambda: len(SPLITS))
        first_as_any = first_as_clean.copy()
        for row, order in zip(rows, map(SPLITS.index, splits), strict=True):
            first_as_clean[row.clean] = min(first_as_clean[row.clean], order)
            for text in (row.clean, row.corrupted):
                first_as_any[text] = min(first_as_any[text], order)
        problems = []
        seen = set()
        for row, split in zip(rows, splits, strict=True):
            is_leak = min(first_as_any[row.clean], first_as_clean[row.corrupted]) < SPLITS.index(split)
            contents = (row.clean, row.corrupted, row.answers, repr(row.cells), split)
            problems.append(self.asking(row, row.clean, 0, split, is_repeat=contents in seen, is_leak=is_leak))
            seen.add(contents)
        return problems


def _rows_for_metric(path: str | Path, encoding: str | None, task: Task) -> tuple[list[PairRow], list[str]]:
    """Returns the rows with the columns that a task's metric names. Those of numbers become numbers."""
    parameters = [
        parameter for parameter in parameters_of("metric", task.metric) if parameter.name not in _GIVEN_BY_RUN
    ]
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    optional = [parameter.name for parameter in parameters if parameter.name not in required]
    rows, remarks = read_pair_rows(path, encoding, required, optional)

    def is_text(name: str) -> bool:
        is_text_input = name in task.inputs and isinstance(task.inputs[name][0], str)
        is_spaced_answer = "answer" in name and str(rows[0].cells[name]).startswith(" ")
        return is_text_input or is_spaced_answer or name in ("clean", "corrupted")

    return with_numbers(rows, [name for name in rows[0].cells if not is_text(name)]), remarks


def _text_of_answer(row: PairRow, which: int) -> str:
    answer = row.answers[which] if row.answers else None
    return answer if isinstance(answer, str) else STAND_IN


def _hash(*parts: Any) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


def _splits(rows: Sequence[PairRow], seed: int) -> list[str]:
    """Returns each row's split, such that rows which share a prompt have the same one as far as that can be.

    The groups are laid end to end, and cut into splits between two groups. A group that is too large for that, as when
    all rows have one corrupted prompt, is cut inside.
    """
    splits = [""] * len(rows)
    placed = 0
    for group in _linked_groups(rows, seed):
        stays_whole = len(group) <= LARGEST_WHOLE_GROUP * len(rows)
        for offset, index in enumerate(group):
            place = placed + (len(group) if stays_whole else 2 * offset + 1) / 2
            splits[index] = next(split for split, end in SPLIT_ENDS.items() if place <= end * len(rows))
        placed += len(group)
    return splits


def _linked_groups(rows: Sequence[PairRow], seed: int) -> Iterator[list[int]]:
    """Yields the groups of rows that shared prompts link, each in an order that keeps linked rows near one another."""
    rows_with: dict[str, list[int]] = defaultdict(list)
    for index in sorted(range(len(rows)), key=lambda index: _hash(seed, rows[index].clean)):
        rows_with[rows[index].clean].append(index)
        rows_with[rows[index].corrupted].append(index)
    is_placed = [False] * len(rows)
    for text in sorted(rows_with, key=lambda text: _hash(seed, "group", text)):
        group = []
        texts = [text]
        for linked_text in texts:  # The list grows as the search goes on.
            for index in rows_with.pop(linked_text, ()):
                if not is_placed[index]:
                    is_placed[index] = True
                    group.append(index)
                    texts += [rows[index].clean, rows[index].corrupted]
        if group:
            yield group
