"""Which problems a command works on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numlever.errors import NumleverError
from numlever.settings import ProblemSettings, PromptSettings, RunSettings
from numlever.tasks import Example, Problem, Task, draw_problems, quotas, subsample
from numlever.tasks.builtin.arithmetic import Arithmetic
from numlever.tasks.prompts import template_checks

# A quick run spends its rows where the intervals need them: 80/10/10 would take 2,000 for 200 test rows.
QUICK = {"train": 400, "val": 100, "test": 200}
QUICK_LENGTHS = (5,)
FULL_LENGTHS = tuple(range(2, 11))  # These are the lengths of Zhu et al.
FULL_ROWS_PER_LENGTH = 1000  # Zhu et al. have so many problems of each length in a set of several lengths,
FULL_ROWS_OF_ONE_LENGTH = 10_000  # and so many in a set of one length.


@dataclass(frozen=True)
class ProblemSource:
    """A task, and the user's problems for it if they are not to be drawn."""

    task: Task
    given: Sequence[Any] | None = None
    op_is_given: bool = True  # False if the setting `op` has only its default.
    remarks: list[str] = field(default_factory=list)  # `choose` adds a sentence about the problems that it leaves out.
    uses_every_row: bool = False  # True if each seed's problems are made from all the rows of the same files.

    @classmethod
    def of(cls, task: Task, given: Sequence[Any] | None) -> "ProblemSource":
        """Returns the source for a task and the user's problems, each of which may be a mapping of its inputs."""
        if given is None:
            return cls(task)
        problem_class = Problem if isinstance(task, Arithmetic) else Example
        if not given or not all(isinstance(problem, problem_class | Mapping) for problem in given):
            raise NumleverError(
                f"problems must be a list of {task.name} problems, as numlever.data returns, or a file's path."
            )
        problems = [task.problem(**problem) if isinstance(problem, Mapping) else problem for problem in given]
        if problem_class is Example:
            # An example holds the values that its `Task` object computed, and the user may have redefined the task.
            problems = [task.problem(**problem.inputs).in_split(problem.split) for problem in problems]
        return cls(task, problems)

    @property
    def is_arithmetic(self) -> bool:
        """Whether the problems are calculations with two operands, whose variables have a value in each column."""
        return isinstance(self.task, Arithmetic)

    def choose(
        self,
        settings: RunSettings,
        length: int | None = None,
        quick: Mapping[str, int] = QUICK,
        *,
        keeps_repeats: bool = False,
    ) -> list[Any]:
        """Returns an experiment's problems: some of the user's, or drawn ones.

        Args:
            settings: The experiment's settings.
            length: Its default number of digits in an operand.
            quick: Its default number of problems in each split.
            keeps_repeats: Whether several problems may have the same prompt.
        """
        return self.select(settings.problems, settings.prompt, length, quick, keeps_repeats=keeps_repeats)

    def select(
        self,
        settings: ProblemSettings,
        prompt: PromptSettings | None,
        length: int | None = None,
        quick: Mapping[str, int] = QUICK,
        *,
        keeps_repeats: bool = False,
    ) -> list[Any]:
        """Returns problems as `choose` does. Without `prompt`, they are not checked against any template."""
        problems = self._drawn(settings, length, quick) if self.given is None else self._given(settings)
        if prompt is not None:
            self.check_template(prompt, settings.op)
            template = prompt.template or self.task.template
            problems = self._with_constants(problems, template, settings.split_by)
            if not keeps_repeats:
                problems = self._one_for_each_prompt(problems, template)
        if self.given is not None and settings.n:
            return subsample(problems, settings.n, settings.seed)
        return problems

    def check_template(self, prompt: PromptSettings, op: str) -> None:
        """Refuses a template that cannot be filled, or that may ask for another operation than is scored."""
        template = prompt.template or self.task.template
        self.task.resolve(template)
        if self.is_arithmetic:
            templated = [problem for problem in self.given or () if not problem.question]
            ops = {op} if self.given is None else {problem.op for problem in templated}
            template_checks.require_named(template, prompt.prefill or "", ops, self.op_is_given)

    def _with_constants(self, problems: list[Any], template: str, split_by: str) -> list[Any]:
        """Puts a template's fixed operand into drawn problems, and refuses given problems that have another."""
        constants = template_checks.constants(template) if self.is_arithmetic else {}
        if not constants:
            return problems
        if self.given is None:
            problems = [replace(problem, **constants) for problem in problems]
            return [problem.in_split(self.task.split_of(problem, split_by)) for problem in problems]
        for problem in problems:
            if not problem.question and not constants.items() <= problem.inputs.items():
                raise NumleverError(
                    f"The template {template!r} has a number in place of an operand, but {problem} would be scored. "
                    "Write {a} and {b} in it."
                )
        return problems

    def _one_for_each_prompt(self, problems: list[Any], template: str) -> list[Any]:
        """Keeps the first problem with each prompt, so that none is tested after training, or counted twice."""
        first_by_prompt: dict[str, Any] = {}
        for problem in problems:
            first_by_prompt.setdefault(self.task.fill(template, problem)[0], problem)
        repeats = len(problems) - len(first_by_prompt)
        remark = f"{repeats:,} of {len(problems):,} problems have the prompt of another, and each prompt counts once."
        if repeats and remark not in self.remarks:
            self.remarks.append(remark)
        return list(first_by_prompt.values())

    def _given(self, settings: ProblemSettings) -> list[Any]:
        """Returns the user's problems of the lengths that were asked for, in the splits that were asked for."""
        problems = [problem for problem in self.given or () if not settings.digits or problem.digits in settings.digits]
        if not problems:
            raise NumleverError("No problem has one of the lengths in --digits. Change it or leave it out.")
        if settings.split_by != "problem":
            problems = [problem.in_split(self.task.split_of(problem, settings.split_by)) for problem in problems]
        return problems

    def _drawn(self, settings: ProblemSettings, length: int | None, quick: Mapping[str, int]) -> list[Any]:
        """Returns new random problems. For `length` and `quick`, see `choose`."""
        if not self.task.draws_by_length:
            split_sizes = _split_sizes(settings, quick, FULL_ROWS_OF_ONE_LENGTH)
            return self.task.draw(split_sizes, settings.seed, settings.split_by)
        self.task.split_of(Problem(1, 1), settings.split_by)  # This refuses an unknown --split-by.
        lengths = _operand_lengths(settings, length)
        full_rows = FULL_ROWS_PER_LENGTH * len(lengths) if len(lengths) > 1 else FULL_ROWS_OF_ONE_LENGTH
        split_sizes = _split_sizes(settings, quick, full_rows)
        return draw_problems(settings.op, lengths, split_sizes, settings.seed, settings.split_by)


def _operand_lengths(settings: ProblemSettings, default_length: int | None) -> tuple[int, ...]:
    """Returns the user's lengths, or else the experiment's default, or else the default for the run's size."""
    if settings.digits:
        return settings.digits
    if default_length:
        return (default_length,)
    return FULL_LENGTHS if settings.size == "full" else QUICK_LENGTHS


def _split_sizes(settings: ProblemSettings, quick: Mapping[str, int], full_rows: int) -> Mapping[str, int]:
    """Returns the number of problems to draw for each split."""
    if settings.n:
        return quotas(settings.n)
    return quotas(full_rows) if settings.size == "full" else quick
