"""Reads the user's word problems, from a file such as GSM8K's, SVAMP's or a chat log, or from a list."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from numlever.errors import NumleverError
from numlever.experiments.reasoning.problems.answers import LONGEST_ANSWER, as_number, final_answer
from numlever.experiments.reasoning.problems.task import TASK
from numlever.experiments.reasoning.problems.word_problem import Number, WordProblem
from numlever.experiments.reasoning.settings import ReasoningSettings
from numlever.framework.problems import ProblemSource
from numlever.tasks.files import read_rows, remarks_on_skipped
from numlever.tasks.files.fields import PROBLEM_COLUMNS, FileRow, turns
from numlever.tasks.files.integers import Unusable
from numlever.tasks.files.rows import question_and_fields
from numlever.tasks.limits import SURROGATE
from numlever.tasks.prompts.thinking import without_thinking
from numlever.tasks.text.numbers import find_numbers

SOLUTION_CHARACTERS = 200_000
_CALCULATOR_MARK = re.compile(r"<<[^<>\n]*>>")  # GSM8K repeats each calculation like this, for a calculator.
_IS_WORKING = re.compile(r"=|####|\\boxed|[^\W\d]+\s+[^\W\d]+\s+\S+\s+\S")  # A bare answer may have a unit.


def word_problem_source(settings: ReasoningSettings, given: list[Any] | None) -> tuple[ProblemSource, list[str]]:
    """Returns the source of a run's problems, and a sentence for each assumption and each kind of skipped row."""
    path = settings.problems.data
    if path is None and given is None:
        return ProblemSource(TASK), []
    if settings.problems.steps or settings.problems.digits:
        raise NumleverError("--steps and --digits describe the built-in problems. With your own, leave them out.")
    if path is None:
        rows = [_listed_row(number, item) for number, item in enumerate(given or (), start=1)]
        remarks: list[str] = []
    else:
        rows, remarks = read_rows(path, settings.problems.encoding)
    name = Path(path).name if path else "the list of problems"

    needs_solutions = settings.solutions == "given"
    problems, skipped = _distinct_problems(rows, needs_solutions, name)
    remarks += remarks_on_skipped(skipped, len(rows), name)
    if not problems:
        columns = "a column named question, and one named solution" if needs_solutions else "a column named question"
        fix = f"Give {columns}{', or leave out --solutions given' if needs_solutions else ''}."
        raise NumleverError(" ".join([f"There is no word problem to use in {name}.", *remarks, fix]))
    if not needs_solutions:
        problems, remark = _with_answers_of_solutions(problems, name)
        remarks += remark
    return ProblemSource(TASK, problems), remarks


def _listed_row(number: int, item: Any) -> FileRow:
    """Returns the row for one item of a Python list: a question, a conversation, or a mapping of columns."""
    if isinstance(item, Mapping):
        return PROBLEM_COLUMNS.row_of(f"row {number}", list(item), list(item.values()))
    if isinstance(item, str) or turns(item):
        return FileRow(f"row {number}", {"question": item}, item)
    raise NumleverError(
        f"Problem {number} is {item!r:.60}. Give its text, or a mapping with its question, answer and solution."
    )


def _distinct_problems(
    rows: Sequence[FileRow], needs_solutions: bool, name: str
) -> tuple[list[WordProblem], dict[str, list[FileRow]]]:
    """Returns one problem for each question, with the solutions of all its rows, and the skipped rows by cause."""
    first_by_question: dict[str, WordProblem] = {}
    solutions: dict[str, dict[str, None]] = defaultdict(dict)
    skipped: dict[str, list[FileRow]] = defaultdict(list)
    for row in rows:
        try:
            problem = _problem_of(row)
            if needs_solutions and not problem.solutions:
                raise Unusable("have no worked solution")
            first = first_by_question.setdefault(problem.question, problem)
            if first.answer != problem.answer:
                raise Unusable("repeat an earlier question with another answer")
            if first is not problem and set(problem.solutions) <= solutions[problem.question].keys():
                raise Unusable("repeat an earlier row")
            solutions[problem.question].update(dict.fromkeys(problem.solutions))
        except Unusable as reason:
            skipped[str(reason)].append(row)
        except NumleverError as error:
            raise NumleverError(f"{name}, {row.where}: {error}") from None
    problems = [replace(first, solutions=tuple(solutions[question])) for question, first in first_by_question.items()]
    return problems, skipped


def _problem_of(row: FileRow) -> WordProblem:
    """Returns a row's problem, or raises `Unusable`.

    The right answer is a column that holds one number, or what follows #### in a column of answers. A reply is not
    taken for right just because it stands in the file.
    """
    question, fields = question_and_fields(row.fields)
    if not question or ("line" in fields and "?" not in question and not find_numbers(question)):
        raise Unusable("have no question")
    # A conversation's reply is its solution, even where another column has the answer.
    reply = question_and_fields({"question": row.fields.get("question", "")})[1].get("answer")
    replies = [str(cell) for cell in (fields.get("working"), reply) if cell is not None]
    cells = replies if fields.get("answer") is None else [*replies, str(fields["answer"])]
    if max(map(len, cells), default=0) > SOLUTION_CHARACTERS:
        raise NumleverError(f"The solution has more than {SOLUTION_CHARACTERS:,} characters, the limit. Shorten it.")
    if any(map(SURROGATE.search, cells)):
        raise Unusable("have a lone surrogate, which is no character")

    workings = [cell for cell in cells if _IS_WORKING.search(cell)]
    stated_answers = [cell for cell in cells if cell not in workings or ("####" in cell and cell not in replies)]
    answer = _only_number(stated_answers[-1]) if stated_answers else None
    solutions = [_CALCULATOR_MARK.sub("", working).replace("\r\n", "\n").strip() for working in workings[:1]]
    return WordProblem(question.replace("\r\n", "\n"), answer, tuple(solutions))


def _only_number(cell: str) -> Number:
    """Returns the one number in a cell, or in the line that follows its last ####."""
    _, mark, stated = cell.rpartition("####")
    numbers = find_numbers(stated.strip().partition("\n")[0] if mark else cell)
    if len(numbers) != 1 or len(numbers[0].text) > LONGEST_ANSWER:
        raise Unusable("have an answer that is not one number")
    return as_number(numbers[0].value)


def _with_answers_of_solutions(problems: list[WordProblem], name: str) -> tuple[list[WordProblem], list[str]]:
    """Gives each problem without an answer the one on which its solutions agree, and says how many got one so."""
    completed = []
    for problem in problems:
        if problem.answer is None:
            answers = {final_answer(without_thinking(solution), problem.question) for solution in problem.solutions}
            problem = replace(problem, answer=answers.pop() if len(answers) == 1 else None)
        completed.append(problem)
    count = sum(before != after for before, after in zip(problems, completed, strict=True))
    remark = f"{count:,} problems of {name} have no answer of their own, so that of their solution counts as right."
    return completed, [remark] if count else []
