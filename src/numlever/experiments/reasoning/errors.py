"""Finds where solutions go wrong: it checks each stated step, and classes each wrong answer."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from numlever.experiments.reasoning.metrics import (
    ERRORS_TOPIC,
    MISCALCULATION,
    MIXED,
    NOT_KNOWN,
    OPERATORS,
    RIGHT,
    RIGHT_ANSWERS,
    UNCLEAR,
    UNPARSED,
    WRONG_PLAN,
    ReasoningMetrics,
    StepMetrics,
)
from numlever.experiments.reasoning.solutions import Solution, SolutionStep
from numlever.framework.costs import Cost, Prices
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.framework.step import StepContext
from numlever.methods.stats.intervals import clustered_rate, unpaired_difference
from numlever.methods.verdict import FEWEST_CASES, FEWEST_PROBLEMS, against_controls
from numlever.metrics import TOO_FEW_CASES, Estimate
from numlever.tasks.text.steps import StatedStep

WRONG_OUTCOMES = (MISCALCULATION, WRONG_PLAN, UNCLEAR)
LONG_OPERAND = 5  # Steps whose longest operand has this many digits or more are counted together.


@dataclass(frozen=True)
class ErrorsStep(SolutionStep):
    """Checks the solutions. It needs the model only to write them."""

    topic = ERRORS_TOPIC
    title = "The check of the steps"

    def run(self, context: StepContext) -> ExperimentResult:
        solutions = self.solutions(context.work, context.data)
        result = error_results(solutions)
        if n_cut_off := sum(not solution.working.ended for solution in solutions):
            result.note(
                self.topic,
                f"The limit of {context.work.max_tokens:,} tokens, which --max-tokens sets, cut off {n_cut_off:,} of "
                f"{len(solutions):,} solutions. They count as unparsed.",
            )
        return result

    def costs(self, prices: Prices) -> Iterator[Cost]:
        if self.settings.solutions == "generated":
            writing = self.count(prices) * self.mean_tokens(prices) * (prices.machine.token + prices.machine.head)
            yield Cost("reasoning: solve", self.count(prices), 1, prices.rows * prices.prompt + writing)


def outcome_of(solution: Solution) -> str:
    """Returns how a solution turns out.

    A wrong answer comes from a miscalculation if any step is wrong, and from a wrong plan if every step is right and
    one of them gives that answer. Otherwise the cause is unclear, as the answer rests on working that is not stated.
    """
    working = solution.working
    if working.answer is None:
        return UNPARSED
    if solution.problem.answer is None:
        return NOT_KNOWN
    if working.answer == solution.problem.answer:
        return RIGHT
    if working.first_wrong_step is not None:
        return MISCALCULATION
    is_calculated = working.answer_step is not None and all(step.correct for step in working.steps)
    return WRONG_PLAN if is_calculated else UNCLEAR


def share_of(solutions: Sequence[Solution], holds: Callable[[Solution], bool]) -> Estimate:
    """Returns the share of the solutions of which something holds, with an interval over their problems."""
    return clustered_rate([holds(solution) for solution in solutions], [solution.row for solution in solutions])


def error_results(solutions: Sequence[Solution]) -> ExperimentResult:
    """Returns the figures on the solutions' outcomes and steps, and the tables from which the report shows them."""
    result = _outcome_results(solutions) | _step_results(solutions)
    result.add("solutions", map(_solution_row, solutions))
    for solution in solutions:
        if solution.working.steps:
            result.add("solution_steps", _step_rows(solution))
        if solution.working.uses:
            result.add("step_uses", _use_rows(solution))
    return result


def _outcome_results(solutions: Sequence[Solution]) -> ExperimentResult:
    """Returns the accuracy and the causes of wrong answers.

    A wrong step explains wrong answers only if right answers have one less often, so those are the control.
    """
    result = ExperimentResult()
    scored = [solution for solution in solutions if solution.problem.answer is not None]
    right = [solution for solution in scored if outcome_of(solution) == RIGHT]
    wrong = [solution for solution in scored if outcome_of(solution) in WRONG_OUTCOMES]

    def share_with(outcome: str, among: Sequence[Solution]) -> Estimate:
        return share_of(among, lambda solution: outcome_of(solution) == outcome)

    miscalculation = share_with(MISCALCULATION, wrong)
    control = share_of(right, lambda solution: solution.working.first_wrong_step is not None)
    n_problems = min(len({solution.row for solution in group if solution.working.steps}) for group in (right, wrong))
    lead = unpaired_difference(miscalculation, control)
    miscalculation = against_controls(miscalculation, {RIGHT_ANSWERS: lead}, n_problems)
    figures = ReasoningMetrics(
        accuracy=share_with(RIGHT, scored),
        unparsed=share_with(UNPARSED, solutions),
        with_steps=share_of(solutions, lambda solution: bool(solution.working.steps)),
        miscalculation=miscalculation,
        wrong_plan=share_with(WRONG_PLAN, wrong),
        unclear=share_with(UNCLEAR, wrong),
        miscalculation_control=control,
    )
    result.put(figures)
    if scored:
        shares = {outcome: share_with(outcome, scored) for outcome in (RIGHT, *WRONG_OUTCOMES, UNPARSED)}
        result.add("solution_outcomes", estimate_rows(shares))
    if len(scored) < len(solutions):
        unscored = f"{len(solutions) - len(scored):,} of {len(solutions):,} solutions"
        result.note(ERRORS_TOPIC, f"The right answer is not known for {unscored}, so only their steps are checked.")
    if miscalculation.verdict == TOO_FEW_CASES:
        result.note(
            ERRORS_TOPIC,
            f"There is no verdict on what makes answers wrong: {len(wrong):,} are wrong and {len(right):,} right. It "
            f"takes {FEWEST_CASES} wrong ones, and {FEWEST_PROBLEMS} problems of each kind with a stated step.",
        )
    return result


def _step_results(solutions: Sequence[Solution]) -> ExperimentResult:
    """Returns the share of right steps: in all, by operator, and by the length of the longest operand."""
    result = ExperimentResult()
    by_operator: dict[str, list[tuple[StatedStep, int]]] = {name: [] for name in ("", *OPERATORS, MIXED)}
    by_size: dict[tuple[str, int], list[tuple[StatedStep, int]]] = defaultdict(list)
    for solution in solutions:
        for step in solution.working.steps:
            operator = _operator_of(step)
            size = min(_digits_of(solution, step), LONG_OPERAND)
            for group in (by_operator[""], by_operator[operator], by_size[operator, size]):
                group.append((step, solution.row))
    for operator, steps in by_operator.items():
        result.put(_step_figures(steps), operator)
    for (operator, digits), steps in sorted(by_size.items()):
        result.add("step_accuracy", estimate_rows(_step_figures(steps), operator=operator, digits=digits))

    n_steps = len(by_operator[""])
    if n_steps < FEWEST_CASES:
        result.note(
            ERRORS_TOPIC,
            f"Too few steps were found for any verdict: {n_steps:,} in {len(solutions):,} solutions. A step is a "
            "calculation with its result, such as 16 - 7 = 9.",
        )
    return result


def _step_figures(steps: Sequence[tuple[StatedStep, int]]) -> StepMetrics:
    """Returns the figures for some steps, each of which comes with its problem's row."""
    judged = [(step, row) for step, row in steps if step.correct is not None]
    return StepMetrics(
        correct=clustered_rate([bool(step.correct) for step, _ in judged], [row for _, row in judged]),
        unjudged=clustered_rate([step.correct is None for step, _ in steps], [row for _, row in steps]),
    )


def _operator_of(step: StatedStep) -> str:
    return step.operator if step.operator in OPERATORS else MIXED


def _digits_of(solution: Solution, step: StatedStep) -> int:
    """Returns the number of digits with which a step's longest operand is written, decimals included."""
    text = solution.working.text
    return max([1, *(sum(map(str.isdigit, text[start:end])) for start, end in step.operand_spans)])


def as_cell(answer: float | None) -> float:
    """Returns an answer as a table holds it. Outcomes are decided before this, on the exact values."""
    return float("nan") if answer is None else float(answer)


def _solution_row(solution: Solution) -> TableRow:
    working = solution.working
    first_wrong_step = working.first_wrong_step
    return {
        "solution": solution.number,
        "row": solution.row,
        "split": solution.problem.split,
        "question": working.question,
        "text": working.text,
        "answer": as_cell(solution.problem.answer),
        "predicted": as_cell(working.answer),
        "outcome": outcome_of(solution),
        "cut_off": not working.ended,
        "steps": len(working.steps),
        "first_wrong_step": -1 if first_wrong_step is None else first_wrong_step,
    }


def _step_rows(solution: Solution) -> Iterator[TableRow]:
    for index, step in enumerate(solution.working.steps):
        yield {
            "solution": solution.number,
            "step": index,
            "text": solution.working.text[slice(*step.span)],
            "operator": _operator_of(step),
            "digits": _digits_of(solution, step),
            "outcome": {True: "right", False: "wrong", None: "unsure"}[step.correct],
            "start": step.span[0],
            "end": step.span[1],
            "result_start": step.result_span[0],
            "result_end": step.result_span[1],
        }


def _use_rows(solution: Solution) -> Iterator[TableRow]:
    for use in solution.working.uses:
        start, end = solution.working.steps[use.step].operand_spans[use.operand]
        yield {"solution": solution.number, "source": use.source, "step": use.step, "start": start, "end": end}
