"""Arithmetic problems: what they are, where they come from, and how an answer to one is read."""

from numlever.problems.answers import parse_answer
from numlever.problems.columns import QUANTITIES, Slot
from numlever.problems.files import problem_in, read_problems
from numlever.problems.operations import OPERATIONS, other_operation
from numlever.problems.problem import SPLITS, Problem, digit_count, split_of
from numlever.problems.sampling import draw_problems, evenly_spread, interleave, quotas, subsample

__all__ = [
    "OPERATIONS",
    "QUANTITIES",
    "SPLITS",
    "Problem",
    "Slot",
    "digit_count",
    "draw_problems",
    "evenly_spread",
    "interleave",
    "other_operation",
    "parse_answer",
    "problem_in",
    "quotas",
    "read_problems",
    "split_of",
    "subsample",
]
