"""Shows whether answers follow a result that is changed in the text or in its activations."""

from collections.abc import Iterator

from numlever.experiments.reasoning.metrics import UNUSED_NUMBER, USES_TOPIC, ReasoningMetrics
from numlever.metrics import BEATS_CONTROL, BELOW_CONTROL, NOT_CLEAR
from numlever.reporting.charts import Chart, counted, lines
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow, versus
from numlever.reporting.words import bare, layers, percent, rough

TERMS = {
    "follow": "To become the answer that the solution's own later steps give with the changed result.",
    "unused number": "An operand of the same step, which no later step uses. Any change of the answer counts for it.",
}
_OPENINGS = {BEATS_CONTROL: "The model uses what it wrote. "}
_OPENINGS |= dict.fromkeys([BELOW_CONTROL, NOT_CLEAR], "The model is not shown to use what it wrote. ")


def answer(run: ReportedRun) -> Conclusion | None:
    """Returns the sentence on the changed text, and one on the activations if a layer was chosen."""
    figures = ReasoningMetrics.read(run.summary)
    in_text = figures.follows_text
    control = figures.follows_control
    if not (in_text and figures.stays_text and control):
        return None
    sentence = (
        f"{_OPENINGS.get(in_text.verdict or '', '')}With a result changed in the text, {rough(in_text.value)} of "
        f"{in_text.n:,} answers follow it; with an unused number changed, {rough(control.value)} change."
    )
    rows = [
        versus("follow a changed result", in_text, {UNUSED_NUMBER: control}),
        VerdictRow("stay as they were", figures.stays_text, minor=True),
    ]
    if patched := figures.follows_activation:
        rows.append(versus("follow its activations", patched, {UNUSED_NUMBER: figures.follows_activation_control}))
        if patched.verdict == BEATS_CONTROL:
            sentence += (
                f" With only its activations replaced, {rough(patched.value)} still follow at {layers(patched)}."
            )
    return Conclusion(sentence, rows)


def findings(run: ReportedRun) -> Iterator[str]:
    """Yields the report's sentences on the changed results."""
    figures = ReasoningMetrics.read(run.summary)
    if figures.follows_text and figures.stays_text and figures.follows_control:
        yield (
            f"With a used result changed in the text, {percent(figures.follows_text)} of the answers follow it, and "
            f"{percent(figures.stays_text)} stay. With an unused number changed, {percent(figures.follows_control)} "
            "change."
        )
    if patched := figures.follows_activation:
        yield (
            f"On {patched.setting['chosen_on']:,} held-out cases, {layers(patched)} is the last one tried at which "
            f"half as many answers follow the result's activations. There {percent(patched)} of the test "
            f"answers follow, and {bare(figures.stays_activation)} stay. With an unused number's activations, "
            f"{bare(figures.follows_activation_control)} change."
        )


def figures(run: ReportedRun) -> Iterator[Chart]:
    """Yields the chart of the answers that follow and that stay, by layer."""
    if (table := run.tables.get("following")) is not None:
        yield Chart(
            "Up to which layer the result is read",
            "The text is unchanged, and the result's tokens get the residual stream that they have in the changed "
            f"text, after one layer. The point at −1 is the changed text itself. {counted(table)} test cases.",
            "following",
            [lines(table, "answers", "layer", "metric", "share of answers", share=True)],
        )


TOPIC = Topic(USES_TOPIC, "Results", "Does the model use what it wrote?", answer, findings, figures, TERMS, order=85)
