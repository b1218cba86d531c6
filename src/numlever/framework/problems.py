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
PAPER_LENGTHS = tuple(range(2, 11))
PAPER_ROWS_EACH = 1000
PAPER_ROWS_ALONE = 10_000  # its sets of one length


@dataclass(frozen=True)
class ProblemSource:
    """A task, and the user's problems for it if they are not to be drawn."""

    task: Task
    given: Sequence[Any] | None = None
    op_is_given: bool = True  # false where `op` is only its default
    remarks: list[str] = field(default_factory=list)  # `choose` adds a sentence about the problems that it leaves out

    @classmethod
    def of(cls, task: Task, given: Sequence[Any] | None) -> "ProblemSource":
        """Problems may come as their inputs. Those of another `Task` object are made anew, as it may be out of date."""
        if given is None:
            return cls(task)
        kind = Problem if isinstance(task, Arithmetic) else Example
        if not given or not all(isinstance(each, kind | Mapping) for each in given):
            raise NumleverError(
                f"problems must be a list of {task.name} problems, as numlever.data returns, or a file's path."
            )
        own = [task.problem(**each) if isinstance(each, Mapping) else each for each in given]
        return cls(task, [task.problem(**p.inputs).in_split(p.split) if kind is Example else p for p in own])

    @property
    def is_arithmetic(self) -> bool:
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
        """Drawn problems take the number that a template has in place of an operand. Given ones must have it."""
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
        problems = [problem for problem in self.given or () if problem.digits in (settings.digits or [problem.digits])]
        if not problems:
            raise NumleverError("No problem has one of the lengths in --digits. Change it or leave it out.")
        if settings.split_by != "problem":
            problems = [problem.in_split(self.task.split_of(problem, settings.split_by)) for problem in problems]
        return problems

    def _drawn(self, settings: ProblemSettings, length: int | None, quick: Mapping[str, int]) -> list[Any]:
        is_full = settings.size == "full"
        if not self.is_arithmetic:
            wanted = quotas(settings.n or PAPER_ROWS_ALONE) if settings.n or is_full else quick
            return self.task.draw(wanted, settings.seed, settings.split_by)
        self.task.split_of(Problem(1, 1), settings.split_by)  # refuses an unknown name
        lengths = settings.digits or ((length,) if length else PAPER_LENGTHS if is_full else QUICK_LENGTHS)
        papers = PAPER_ROWS_EACH * len(lengths) if len(lengths) > 1 else PAPER_ROWS_ALONE
        wanted = quotas(settings.n or papers) if settings.n or is_full else quick
        return draw_problems(settings.op, lengths, wanted, settings.seed, settings.split_by)
