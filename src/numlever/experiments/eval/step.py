"""Measures how well the model answers, and which digits go wrong."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from numlever.engine import StopRule
from numlever.experiments.eval.carry_law_fit import fit_law
from numlever.experiments.eval.metrics import EvalMetrics
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.framework.step import Step, StepContext, inputs_of
from numlever.methods.clean_run import CleanRun
from numlever.methods.dataset import Dataset
from numlever.methods.outcomes import INTEGER_OUTCOMES, OTHER_OUTCOMES, outcome_of
from numlever.methods.stats import rate
from numlever.methods.work import Work
from numlever.tasks.builtin.sums import Sums


class EvalStep(Step):
    """Scores the answers of the clean run."""

    command = "eval"
    topic = "eval"
    title = "Evaluation"
    needs_clean_run = True
    is_evaluation = True

    def teacher_forces(self, data: Dataset) -> bool:
        return False

    def samples(self, problems: Sequence[Any]) -> dict[str, set[Hashable]]:
        return {"eval.": set(map(inputs_of, problems))}

    def run(self, context: StepContext) -> ExperimentResult:
        return evaluate(context.clean_run, context.work.stop)

    def costs(self, prices: Prices) -> Iterable[Cost]:
        """Returns nothing, as the part counts the clean run itself."""
        return ()


def evaluate(clean_run: CleanRun, stop: StopRule) -> ExperimentResult:
    """Scores the clean run's answers. Nothing is fitted, so the rows of every split count."""
    data = clean_run.data
    result = ExperimentResult()
    answer_rows = list(_answer_rows(clean_run, stop))
    result.add("answers", answer_rows)
    result.put(
        EvalMetrics(
            accuracy=rate(clean_run.correct),
            unparsed=rate([value is None for value in clean_run.answers.values]),
            cut_off=rate([row["cut_off"] for row in answer_rows]),
        )
    )

    groups = defaultdict(list)
    for problem, row in zip(data.problems, answer_rows, strict=True):
        op = str(problem.inputs.get("op", data.task.name))
        groups[op, problem.digits].append(row)
    are_integers = all(isinstance(answer, int) for answer in data.answers)
    usual_outcomes = INTEGER_OUTCOMES if are_integers else OTHER_OUTCOMES
    for (op, digits), rows in sorted(groups.items()):
        outcomes = [row["outcome"] for row in rows]
        names = dict.fromkeys([*usual_outcomes, *outcomes])
        shares = {name: rate([outcome == name for outcome in outcomes]) for name in names}
        result.add("outcomes", estimate_rows(shares, op=op, digits=digits))
        result.add("digit_errors", _digit_errors(rows, op, digits) if are_integers else ())
    if are_integers and not result.tables["digit_errors"]:
        result.note("eval", "Errors by digit could not be measured: no answer has the right length.")

    if kind_of := data.task.mechanism("kind"):
        kinds = [str(kind_of(problem_values)) for problem_values in data.values]
        for name in sorted(set(kinds)):
            metrics = EvalMetrics(accuracy=rate(clean_run.correct[[kind == name for kind in kinds]]))
            result.put(metrics, name)
            result.add("kinds", estimate_rows(metrics, kind=name))
    if isinstance(data.task, Sums):
        result |= fit_law(data, clean_run.answers.values)
    return result


def disagreement_between_passes(work: Work) -> ExperimentResult | None:
    """Returns the share of clean answers that differed between two passes, or None if no prompt was run twice."""
    disagreement = work.clean_answers.disagreement
    if not disagreement.n:
        return None
    return ExperimentResult(EvalMetrics(disagreement=disagreement).entries())


def _answer_rows(clean_run: CleanRun, stop: StopRule) -> Iterator[TableRow]:
    """Yields each problem's row of the table `answers`."""
    data = clean_run.data
    answers = clean_run.answers
    for row, (problem, prompt, value) in enumerate(zip(data.problems, data.prompts, answers.values, strict=True)):
        yield {
            "row": row,
            "split": problem.split,
            **problem.inputs,
            "digits": problem.digits,
            "prompt": data.tokenizer.decode(list(prompt.ids), clean_up_tokenization_spaces=False),
            "text": answers.texts[row],
            "answer": problem.answer,
            "predicted": value,
            "correct": bool(clean_run.correct[row]),
            "outcome": outcome_of(value, problem.answer),
            "problem": str(problem),
            "cut_off": not stop.done(answers.tokens[row]),
        }


def _digit_errors(answer_rows: list[TableRow], op: str, digits: int) -> Iterator[TableRow]:
    """Yields how often each column is wrong, and is the first wrong one, in answers of the right length and sign."""
    aligned = [
        [str(row[name]).lstrip("-")[::-1] for name in ("predicted", "answer")]
        for row in answer_rows
        if row["outcome"] in ("right", "wrong digits")
    ]
    for column in range(max((len(answer) for _, answer in aligned), default=0)):
        with_column = [(value, answer) for value, answer in aligned if column < len(answer)]
        wrong = [value[column] != answer[column] for value, answer in with_column]
        above_right = [value[column + 1 :] == answer[column + 1 :] for value, answer in with_column]
        first_wrong = [here and above for here, above in zip(wrong, above_right, strict=True)]
        yield from estimate_rows(
            {"wrong": rate(wrong), "first_wrong": rate(first_wrong)}, op=op, digits=digits, column=column
        )
