"""Says in words which variables of the map can be read, and which are levers."""

from collections.abc import Iterator
from dataclasses import replace

from numlever.experiments.map.metrics import MapMetrics
from numlever.experiments.map.view.chart import labels_of
from numlever.experiments.map.view.lever_charts import cover, figures
from numlever.experiments.map.view.words import IN_THE_PROMPT, is_by_column, map_titles, mapped
from numlever.experiments.steer.view.controls import verdict_sentence
from numlever.metrics import BELOW_CONTROL, LEVER, NOT_CLEAR, NOT_TESTED, TOO_FEW_CASES, Estimate
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow, judged, standing, versus
from numlever.reporting.words import bare, number, percent, points, ranked, restating, share, where

_TERMS = {
    "interchange": "To give an activation another problem's value within a subspace, and leave the rest of it alone.",
    "site": "A hook point inside a block: 24.head is the outputs of block 24's attention heads.",
}
_CONTROLS = {"shuffled": "shuffled labels", "problem alone": "the problem alone", "control": "the control"}
# The whole answer's variables are read and steered by other measures than accuracy.
_READING_SCORES = {"magnitude": "within-length R²", "correct": "AUC"}
_SHORT_READING_SCORES = {"magnitude": "R²", "correct": "AUC"}
_STEERING_EFFECTS = {"magnitude": "gives a larger minus smaller of", "correct": "fixes"}


def answer(run: ReportedRun) -> Conclusion | None:
    """Returns the sentence on which variables are levers, with rows for reading, steering and interchanging each."""
    titles = map_titles(run)
    variables = mapped(run)
    labels = labels_of(variables, run.is_arithmetic)
    rows = []
    steered = []
    for name, variable in variables.items():
        label = labels[name].title.lower() if name in titles else name
        if variable.readable:
            rows.append(_reading_row(label, variable.readable, variable, _SHORT_READING_SCORES.get(name)))
        if variable.steerable:
            row = judged(f"{label} steered", variable.steerable, variable.random_best or variable.random)
            rows.append(row)
            steered.append((titles.get(name, name), row))
        if variable.interchange:
            oracle = " (oracle)" if "oracle" in variable.interchange.setting else ""
            row = versus(
                f"{label} interchanged{oracle}", variable.interchange, {"control": variable.interchange_control}
            )
            rows.append(replace(row, minor=True))
    return Conclusion(standing(steered), rows) if steered else None


def _reading_row(label: str, readable: Estimate, variable: MapMetrics, score: str | None) -> VerdictRow:
    controls = {"chance": variable.chance, "shuffled": variable.shuffled, "problem alone": variable.problem_only}
    if score:
        row = versus(f"{label} read {score}", readable, controls, ".2f")
    else:
        row = versus(f"{label} read", readable, controls)
    return replace(row, minor=True)


def findings(run: ReportedRun) -> Iterator[str]:
    """Yields a paragraph on reading and steering each variable, and one on its interchange."""
    titles = map_titles(run)
    for name, variable in mapped(run).items():
        title = titles[name].capitalize() if name in titles else name
        text = _reading(title, _READING_SCORES.get(name), variable)
        if name == "operand_digit" and run.is_arithmetic and variable.readable:
            text += f" {IN_THE_PROMPT}"
        unit = "digit" if is_by_column(run, name) else "answer"
        text += _steering(variable, _STEERING_EFFECTS.get(name, f"gives the {unit} that should follow for"))
        if verdict := verdict_sentence(variable.steerable):
            text += _specificity(variable) + verdict
        yield text
        yield from _interchange(titles.get(name, name), variable, unit)


def _reading(title: str, score: str | None, variable: MapMetrics) -> str:
    """Returns the sentences on a variable's probe, which is scored by accuracy unless `score` names another measure."""
    if not (readable := variable.readable):
        return f"{title} has no figure."
    if score:
        text = f"{title} reads with {score} {number(readable, 2)} at {where(readable)}"
    else:
        text = f"{title} reads with accuracy {share(readable)} at {where(readable)}"
        text += f", where chance is {bare(variable.chance)}"
    if baseline := variable.problem_only:
        text += f"; the problem alone gives {number(baseline, 2) if score else share(baseline)}"
    return f"{text}.{_comparison(readable)}"


def _comparison(figure: Estimate) -> str:
    """Returns a sentence on the stored verdict of a comparison with controls, unless it beats them or has none."""
    control = _CONTROLS.get(figure.control or "", figure.control)
    sentences = {
        NOT_CLEAR: f" That is not clearly better than {control}.",
        BELOW_CONTROL: f" That is worse than {control}.",
        TOO_FEW_CASES: f" That is from too few cases to tell ({figure.n}).",
        NOT_TESTED: f" That gives no verdict, as {figure.reason}.",
    }
    return sentences.get(figure.verdict or "", "")


def _place(figure: Estimate) -> str:
    """Returns the layer of an intervention, with a warning if it is the last."""
    oracle = " (an edit after the last block is the oracle)" if figure.setting.get("oracle") else ""
    return where(figure) + oracle


def _interchange(title: str, variable: MapMetrics, unit: str) -> Iterator[str]:
    if not (learnt := variable.interchange):
        return
    text = (
        f"Interchanging {title} in a learnt subspace of rank {learnt.setting['rank']} at {_place(learnt)} "
        f"gives the {unit} that should follow for {share(learnt)} of {learnt.n:,} pairs; the control gives "
        f"{bare(variable.interchange_control)}"
    )
    if means := variable.interchange_means:
        text += f", and the span of the class means {bare(means)} at {where(means)}"
    yield f"{text}.{_comparison(learnt)}"


def _steering(variable: MapMetrics, effect: str) -> str:
    """Returns the sentence on how well a variable is steered, beside its random controls."""
    if not (variable.steerable and variable.random and variable.over_random):
        return ""
    text = f" Steering it at {_place(variable.steerable)} {effect} {share(variable.steerable)}"
    if variable.length_changed:
        text += (
            f" in answers of unchanged length ({bare(variable.any_form)} at any length; "
            f"{bare(variable.length_changed)} change length)"
        )
    elif variable.any_form:
        restated = f", of which {bare(variable.restated)} restate the problem" if variable.restated else ""
        text += f" with the answer's form unchanged ({bare(variable.any_form)} in any form{restated})"
    if variable.kept:
        text += f" and keeps {bare(variable.kept)}"
    if variable.p:
        return f"{text}; {ranked(variable.p, variable.random_best)}."
    text += f", a random edit with the same search {bare(variable.random)}"
    if variable.random_matched:
        text += f" (one of that layer and norm {bare(variable.random_matched)})"
    return f"{text}: a gain of {points(variable.over_random)}." + restating(variable.restated)


def _specificity(variable: MapMetrics) -> str:
    """Says whether the edit moves its own variable. A binary variable cannot fail the donor control, so it has none."""
    text = ""
    if variable.others_stay and variable.steerable and variable.steerable.verdict == LEVER:
        text += f" Later digits stay for {percent(variable.others_stay)}."
    if lead := variable.saturates_over_overshoots:
        text += (
            f" Pushed toward the value that it already has, the answer stays for {bare(variable.saturates)} and "
            f"overshoots for {bare(variable.overshoots)} ({points(lead)})."
        )
        if lead := variable.steered_over_overshoots:
            text += (
                f" The same cases are steered for {bare(variable.steered)} ({points(lead)}), where an edit that adds "
                "one would steer as often as it overshoots."
            )
    elif lead := variable.donor_over_copied:
        text += (
            f" A donor's value works for {bare(variable.donor)}, and the donor's own answer is copied for "
            f"{bare(variable.donor_copied)} ({points(lead)})."
        )
    elif variable.donor:
        text += f" A donor's value works for {percent(variable.donor)}."
    return text


TOPIC = Topic(
    "map", "Levers", "Which readable features are levers?", answer, findings, figures, _TERMS, cover, order=70
)
