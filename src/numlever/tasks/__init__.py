"""Tasks and their problems: where they come from, how they are put to a model, and how an answer is read."""

from numlever.tasks.answers.integer import parse_answer
from numlever.tasks.answers.rule import Answer, AnswerRule
from numlever.tasks.builtin.arithmetic import TASK as ARITHMETIC
from numlever.tasks.example import Example
from numlever.tasks.files import problem_in, read_problems
from numlever.tasks.lookup import find_task, task_of
from numlever.tasks.operations import OPERATIONS, other_operation
from numlever.tasks.problem import SPLITS, Problem, digit_count, split_of
from numlever.tasks.prompts.prompt import Prompt
from numlever.tasks.prompts.templates import TEMPLATES
from numlever.tasks.prompts.wording import Wording
from numlever.tasks.sampling import draw_problems, evenly_spread, interleave, quotas, subsample
from numlever.tasks.task import Task
from numlever.tasks.text.steps import find_steps
from numlever.tasks.variables import COLUMNS, Slot, Variable

__all__ = [
    "ARITHMETIC",
    "COLUMNS",
    "OPERATIONS",
    "SPLITS",
    "TEMPLATES",
    "Answer",
    "AnswerRule",
    "Example",
    "Problem",
    "Prompt",
    "Slot",
    "Task",
    "Variable",
    "Wording",
    "digit_count",
    "draw_problems",
    "evenly_spread",
    "find_steps",
    "find_task",
    "interleave",
    "other_operation",
    "parse_answer",
    "problem_in",
    "quotas",
    "read_problems",
    "split_of",
    "subsample",
    "task_of",
]
