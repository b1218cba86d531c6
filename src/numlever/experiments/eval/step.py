"""How well the model answers, and which digits go wrong."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from numlever.engine import StopRule
from numlever.experiments.eval.carry_law_fit import fit_law
from numlever.experiments.eval.metrics import EvalMetrics
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.framework.step import Step, StepContext
from numlever.methods.clean_run import CleanRun
from numlever.methods.dataset import Dataset
from numlever.methods.outcomes import INTEGER_OUTCOMES, OTHER_OUTCOMES, outcome_of
from numlever.methods.stats import rate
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

    def run(self, context: StepContext) -> ExperimentResult:
        return evaluate(context.clean_run, context.work.stop)

    def costs(self, prices: Prices) -> Iterable[Cost]:
        """Returns nothing, as the part counts the clean run itself."""
        return ()


def evaluate(plain: CleanRun, stop: StopRule) -> ExperimentResult:
    """Nothing is fitted, so every row counts."""
    data, answers, found, groups = plain.data, plain.answers, ExperimentResult(), defaultdict(list)
    cut = [not stop.done(tokens) for tokens in answers.tokens]
    for row, (problem, prompt, value) in enumerate(zip(data.problems, data.prompts, answers.values, strict=True)):
        text = data.tokenizer.decode(list(prompt.ids), clean_up_tokenization_spaces=False)
        about = {"row": row, "split": problem.split, **problem.inputs, "digits": problem.digits, "prompt": text}
        result = {"text": answers.texts[row], "answer": problem.answer, "predicted": value}
        result |= {"correct": bool(plain.correct[row]), "outcome": outcome_of(value, problem.answer)}
        groups[str(problem.inputs.get("op", data.task.name)), problem.digits].append(result)
        found.add("answers", [about | result | {"problem": str(problem), "cut_off": cut[row]}])
    found.put(EvalMetrics(rate(plain.correct), rate([value is None for value in answers.values]), rate(cut)))
    are_integers = all(isinstance(answer, int) for answer in data.answers)
    for (op, digits), own in sorted(groups.items()):
        seen = dict.fromkeys([*(INTEGER_OUTCOMES if are_integers else OTHER_OUTCOMES), *(x["outcome"] for x in own)])
        shares = {name: rate([each["outcome"] == name for each in own]) for name in seen}
        found.add("outcomes", estimate_rows(shares, op=op, digits=digits))
        found.add("digit_errors", _digit_errors(own, op, digits) if are_integers else ())
    if are_integers and not found.tables["digit_errors"]:
        found.note("eval", "Errors by digit could not be measured: no answer has the right length.")
    if kind := data.task.mechanism("kind"):
        kinds = [str(kind(own)) for own in data.values]
        for name in sorted(set(kinds)):
            of_kind = EvalMetrics(rate(plain.correct[[each == name for each in kinds]]))
            found.put(of_kind, name)
            found.add("kinds", estimate_rows(of_kind, kind=name))
    if isinstance(data.task, Sums):
        found |= fit_law(data, answers.values)
    return found


def _digit_errors(results: list[TableRow], op: str, digits: int) -> Iterator[TableRow]:
    """Digits are compared only where they line up: the same length and sign."""
    aligned = [
        [str(each[name]).lstrip("-")[::-1] for name in ("predicted", "answer")]
        for each in results
        if each["outcome"] in ("right", "wrong digits")
    ]
    for column in range(max((len(answer) for _, answer in aligned), default=0)):
        having = [(value, answer) for value, answer in aligned if column < len(answer)]
        wrong = [value[column] != answer[column] for value, answer in having]
        above_right = [value[column + 1 :] == answer[column + 1 :] for value, answer in having]
        first = [here and above for here, above in zip(wrong, above_right, strict=True)]
        yield from estimate_rows(
            {"wrong": rate(wrong), "first_wrong": rate(first)}, op=op, digits=digits, column=column
        )
