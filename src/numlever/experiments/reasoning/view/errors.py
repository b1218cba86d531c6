"""Shows how solutions turn out, and which of their steps are right."""

from collections.abc import Iterator

from numlever.experiments.reasoning.metrics import (
    ERRORS_TOPIC,
    MIXED,
    OPERATORS,
    RIGHT_ANSWERS,
    ReasoningMetrics,
    StepMetrics,
)
from numlever.metrics import Estimate
from numlever.reporting.charts import Chart, counted, lines, ranges
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow, versus
from numlever.reporting.words import percent, rough, value_of

STEP_TITLES = OPERATORS | {MIXED: "mixed steps"}
TERMS = {
    "stated step": "A calculation with its result, such as 16 - 7 = 9. Working in words alone is not checked.",
    "miscalculation": "A wrong answer whose solution has a wrong step.",
    "wrong plan": "A wrong answer whose steps are all right, and lead to it.",
}


def answer(run: ReportedRun) -> Conclusion | None:
    """Returns the sentence on the accuracy and on the causes of wrong answers, with rows for each kind of step."""
    figures = ReasoningMetrics.read(run.summary)
    if not figures.with_steps:
        return None
    whose = "given" if run.record["settings"]["solutions"] == "given" else "model's"
    sentences = []
    rows = []
    if figures.accuracy:
        sentences.append(f"Of the {whose} {figures.accuracy.n:,} solutions, {rough(figures.accuracy.value)} are right.")
        rows.append(VerdictRow("right answers", figures.accuracy))
    if figures.unparsed and figures.unparsed.value:
        rows.append(VerdictRow("no answer to read", figures.unparsed))
    if figures.miscalculation and figures.wrong_plan and figures.unclear:
        counts = [_count(share) for share in (figures.miscalculation, figures.wrong_plan, figures.unclear)]
        sentences.append(
            "The wrong ones are {:,} with a miscalculation, {:,} with a wrong plan and {:,} unclear.".format(*counts)
        )
        controls = {RIGHT_ANSWERS: figures.miscalculation_control}
        rows.append(versus("wrong answers with a wrong step", figures.miscalculation, controls))
        rows.append(VerdictRow("wrong answers with a wrong plan", figures.wrong_plan))
        rows.append(VerdictRow("wrong answers of unclear cause", figures.unclear, minor=True))
    if correct := StepMetrics.read(run.summary).correct:
        sentences.append(f"Of {correct.n:,} stated steps that can be checked, {rough(correct.value)} are right.")
        rows.append(VerdictRow("right steps", correct))
    else:
        sentences.append("No stated step could be checked.")
    rows += [VerdictRow(f"right {title}", share, minor=True) for title, share in _right_steps(run).items()]
    return Conclusion(" ".join(sentences), rows)


def _count(share: Estimate) -> int:
    return round(value_of(share) * share.n)


def _right_steps(run: ReportedRun) -> dict[str, Estimate]:
    """Returns the share of right steps for each operator that has any, by its title."""
    shares = {title: StepMetrics.read(run.summary, operator).correct for operator, title in STEP_TITLES.items()}
    return {title: share for title, share in shares.items() if share}


def findings(run: ReportedRun) -> Iterator[str]:
    """Yields the report's sentences on the solutions and their steps."""
    figures = ReasoningMetrics.read(run.summary)
    if figures.accuracy:
        yield f"The right answer is reached by {percent(figures.accuracy)} of the solutions."
    if figures.unparsed and figures.unparsed.value:
        yield f"No answer could be read from {percent(figures.unparsed)} of the solutions."
    if figures.with_steps:
        yield f"At least one step is stated in {percent(figures.with_steps)} of the solutions."
    if figures.miscalculation and figures.wrong_plan and figures.unclear:
        yield (
            f"Of the wrong answers, {percent(figures.miscalculation)} have a miscalculation, "
            f"{percent(figures.wrong_plan)} have a wrong plan, and {percent(figures.unclear)} are unclear."
        )
    if figures.miscalculation_control:
        yield f"Of the right answers, {percent(figures.miscalculation_control)} have a wrong step."
    for title, share in _right_steps(run).items():
        yield f"Of the stated {title}, {percent(share)} are right."
    unjudged = StepMetrics.read(run.summary).unjudged
    if unjudged and unjudged.value:
        yield f"Of all stated steps, {percent(unjudged)} cannot be judged, and count as neither right nor wrong."


def figures(run: ReportedRun) -> Iterator[Chart]:
    """Yields the charts of the solutions' outcomes, and of the right steps by operator and operand size."""
    if (outcomes := run.tables.get("solution_outcomes")) is not None:
        how_to_read = f"{counted(outcomes)} solutions. “Unparsed” has no answer that can be read, or was cut off."
        panel = ranges(outcomes, "outcome", "metric", "share of solutions")
        yield Chart("How the solutions turn out", how_to_read, "solution_outcomes", [panel])
    if (steps := run.tables.get("step_accuracy")) is not None:
        right = steps[(steps["metric"] == "correct") & (steps["n"] > 0)]
        if len(right):
            right = right.assign(operator=right["operator"].map(STEP_TITLES))
            x_title = "digits in the longest operand"
            panel = lines(right, "stated steps", "digits", "operator", "share right", x_title=x_title, share=True)
            how_to_read = f"{counted(right)} steps in a point. Operands of five digits or more count as five."
            yield Chart("Right steps by operator and operand size", how_to_read, "step_accuracy", [panel])


TOPIC = Topic(ERRORS_TOPIC, "Steps", "Where do solutions go wrong?", answer, findings, figures, TERMS, order=84)
