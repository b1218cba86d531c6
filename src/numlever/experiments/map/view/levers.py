"""The map: what can be read, what is a lever, and the columns and controls behind that."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from numlever.experiments.map.metrics import MapMetrics
from numlever.experiments.map.view.chart import map_panels, overview_panels, rows_of
from numlever.experiments.map.view.words import NO_VERDICTS, ORACLE_EDIT, has_verdicts, is_by_column, mapped
from numlever.experiments.steer.view.controls import among_controls, verdict_sentence
from numlever.metrics import BELOW_CONTROL, LEVER, NOT_CLEAR, NOT_TESTED, TOO_FEW_CASES, Estimate
from numlever.reporting.charts import Chart, counted, lines, ranges
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, judged, standing, versus
from numlever.reporting.words import (
    bare,
    column_name,
    number,
    percent,
    points,
    ranked,
    restating,
    share,
    variable_titles,
    where,
)

SAMPLES = 4
_ARMS = {"readable": "readable", "steerable": "steerable", "random": "random edit"}
_SUBSPACES = {"interchange": "learnt", "interchange_means": "class means", "interchange_control": "control"}
_TERMS = {
    "interchange": "To give a hidden state another problem's value within a subspace, and leave the rest of it alone.",
    "site": "A place inside a block: 24.head is the outputs of block 24's attention heads.",
}
_CHAINS = (
    "A carry is chained where the column below sums to 9, so that it depends on the one below that; in subtraction "
    "it is a borrow, chained where those digits are equal. "
)
_IN_THE_PROMPT = (
    "An operand's digits stand in the prompt and can be read from an untrained model too, so reading them is no "
    "achievement of training."
)
_CONTROLS = {"shuffled": "shuffled labels", "problem alone": "the problem alone", "control": "the control"}
_METRICS = {"magnitude": "within-length R²", "correct": "AUC"}
_EFFECTS = {"magnitude": "gives a larger minus smaller of", "correct": "fixes"}


def answer(part: ReportedRun) -> Conclusion | None:
    titles, variables = variable_titles(part), mapped(part)
    short = {
        name: own[0].lower() if name in titles else name for name, own in rows_of(variables, part.is_arithmetic).items()
    }
    rows, steered = [], []
    for name, own in variables.items():
        if read := own.readable:
            unit = {"magnitude": " R²", "correct": " AUC"}.get(name, "")
            controls = {"chance": own.chance, "shuffled": own.shuffled, "problem alone": own.problem_only}
            row = versus(f"{short[name]} read{unit}", read, controls, ".2f" if unit else "%")
            rows.append(replace(row, minor=True))
        if edit := own.steerable:
            rows.append(judged(f"{short[name]} steered", edit, own.random_best or own.random))
            steered.append((titles.get(name, name), rows[-1]))
        if swap := own.interchange:
            what = f"{short[name]} interchanged" + " (oracle)" * ("oracle" in swap.setting)
            rows.append(replace(versus(what, swap, {"control": own.interchange_control}), minor=True))
    if not steered:
        return None
    return Conclusion(standing(steered) if has_verdicts(part) else f"{NO_VERDICTS}.", rows)


def findings(part: ReportedRun) -> Iterator[str]:
    titles = variable_titles(part)
    variables = mapped(part)
    if not has_verdicts(part) and any(variable.steerable for variable in variables.values()):
        yield f"{NO_VERDICTS}."
    for name, variable in variables.items():
        title = titles[name].capitalize() if name in titles else name
        text = _reading(title, _METRICS.get(name), variable)
        if name == "operand_digit" and part.is_arithmetic and variable.readable:
            text += f" {_IN_THE_PROMPT}"
        unit = "digit" if is_by_column(part, name) else "answer"
        text += _steering(variable, _EFFECTS.get(name, f"gives the {unit} that should follow for"))
        if verdict := verdict_sentence(variable.steerable):
            text += _checks(variable) + verdict
        yield text
        yield from _interchange(titles.get(name, name), variable, unit)


def _reading(title: str, metric: str | None, variable: MapMetrics) -> str:
    """Returns the sentences on a variable's probe, which is scored by accuracy unless `metric` names another score."""
    if not (readable := variable.readable):
        return f"{title} has no figure."
    if metric:
        text = f"{title} reads with {metric} {number(readable, 2)} at {where(readable)}"
    else:
        text = f"{title} reads with accuracy {share(readable)} at {where(readable)}"
        text += f", where chance is {bare(variable.chance)}"
    if baseline := variable.problem_only:
        text += f"; the problem alone gives {number(baseline, 2) if metric else share(baseline)}"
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


def _interchange(title: str, variable: MapMetrics, unit: str) -> Iterator[str]:
    if learnt := variable.interchange:
        oracle = f" ({ORACLE_EDIT})" if learnt.setting.get("oracle") else ""
        means = variable.interchange_means
        yield (
            f"Interchanging {title} in a learnt subspace of rank {learnt.setting['rank']} at {where(learnt)}{oracle} "
            f"gives the {unit} that should follow for {share(learnt)} of {learnt.n:,} pairs; the control gives "
            f"{bare(variable.interchange_control)}"
            + (f", and the span of the class means {bare(means)} at {where(means)}." if means else ".")
            + _comparison(learnt)
        )


def _steering(own: MapMetrics, effect: str) -> str:
    if not (own.steerable and own.random and own.over_random):
        return ""
    oracle = f" ({ORACLE_EDIT})" if own.steerable.setting.get("oracle") else ""
    text = f" Steering it at {where(own.steerable)}{oracle} {effect} {share(own.steerable)}"
    if own.length_changed:
        text += (
            f" in answers of unchanged length ({bare(own.any_form)} at any length; {bare(own.length_changed)} change "
            "length)"
        )
    elif own.any_form:
        restated = f", of which {bare(own.restated)} restate the problem" if own.restated else ""
        text += f" with the answer's form unchanged ({bare(own.any_form)} in any form{restated})"
    text += f" and keeps {bare(own.kept)}" if own.kept else ""
    if own.p:
        return f"{text}; {ranked(own.p, own.random_best)}."
    text += f", a random edit with the same search {bare(own.random)}"
    text += f" (one of that layer and norm {bare(own.random_matched)})" if own.random_matched else ""
    return f"{text}: a gain of {points(own.over_random)}." + restating(own.restated)


def _checks(variable: MapMetrics) -> str:
    """Says whether the edit moves its own variable. With two values a donor could not fail, so it goes unsaid."""
    is_lever = variable.steerable and variable.steerable.verdict == LEVER
    text = f" Later digits stay for {percent(variable.others_stay)}." if variable.others_stay and is_lever else ""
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
        return text
    if lead := variable.donor_over_copied:
        return (
            f"{text} A donor's value works for {bare(variable.donor)}, and the donor's own answer is copied for "
            f"{bare(variable.donor_copied)} ({points(lead)})."
        )
    return text + (f" A donor's value works for {percent(variable.donor)}." if variable.donor else "")


def cover(part: ReportedRun) -> Chart | None:
    if "map" not in part.tables or part.tables["map"]["value"].isna().all():
        return None
    return Chart(
        "What can be read, and what steers the answer",
        "Blue is how well a probe reads the variable, which counts only above the line for the problem alone. Orange "
        "is how often an edit there changes the answer as it should. Large dots mark the chosen layers.",
        "map",
        overview_panels(_with_problem_alone(part), part.is_arithmetic),
    )


def figures(part: ReportedRun) -> Iterator[Chart]:
    tables = part.tables
    if "map" in tables and tables["map"]["value"].notna().any():
        yield _map(part, tables["map"])
    if "interchange" in tables:
        yield _subspaces(part, tables["interchange"])
    yield from among_controls(part, "map")
    if "map_answers" in tables:
        yield from _samples(tables["map_answers"])
    if "map_columns" in tables:
        yield from _columns(part, tables["map_columns"], "By column", _ARMS)
        yield from _columns(part, tables["map_columns"], "Interchange by column", _SUBSPACES)


def _subspaces(part: ReportedRun, table: pd.DataFrame) -> Chart:
    titles = {name: own[0] for name, own in rows_of(table["variable"], part.is_arithmetic).items()}
    table = table.assign(
        name=table["variable"].map(titles),
        arm=table["metric"].map(_SUBSPACES),
        part=table["site"].str.contains(".", regex=False).map({True: "its heads", False: "the block's output"}),
    )
    test, tried = table.query("split == 'test'"), table.query("split == 'val' and metric == 'interchange_means'")
    by_layer = [
        lines(own.sort_values(["part", "layer"]), f"{name}: class means", "layer", "part", "share of pairs", share=True)
        for name, own in tried.groupby("name", sort=False)
    ]
    return Chart(
        "Interchange",
        "Within a subspace, a problem's hidden state becomes that of a donor that differs in everything. Shown is how "
        "often the answer is then the problem's own with the donor's value of the variable. The control is learnt in "
        f"the same way, for a value that does not matter there. {counted(test)} test pairs; by layer, "
        f"{counted(tried)} validation pairs.",
        "interchange",
        [ranges(test, "At the chosen sites", "name", "share of pairs", series="arm"), *by_layer],
    )


def _map(part: ReportedRun, table: pd.DataFrame) -> Chart:
    by_column = [variable for variable in dict.fromkeys(table["variable"]) if is_by_column(part, variable)]
    columns = ""
    if part.is_arithmetic or by_column:
        subject = "Digits and carries" if part.is_arithmetic else f"The values of {', '.join(by_column)}"
        columns = f"{subject} are taken at the step that predicts their column, and averaged over columns. "
    steered = table[table["metric"] == "steerable"]
    counts = f" Steering: {counted(steered[steered['chosen']])} test cases at the marked layers" if len(steered) else ""
    counts += f", {counted(rest)} at the others." if len(rest := steered[~steered["chosen"]]) else "." * bool(counts)
    if part.is_arithmetic and "operand_digit" in set(table["variable"]):
        columns += f"{_IN_THE_PROMPT} "
    judged, verdicts = f"{NO_VERDICTS}.", {}
    if has_verdicts(part):
        judged = "One random edit is drawn here, and a verdict takes more than to beat it."
        judged += " Magnitude counts only answers of unchanged length." * ("magnitude" in set(steered["variable"]))
        judged += " Correctness counts only answers of unchanged form." * ("correct" in set(steered["variable"]))
    for name, own in mapped(part).items():
        if own.steerable and own.steerable.verdict:
            verdicts[name] = own.steerable.verdict + ", the oracle" * ("oracle" in own.steerable.setting)
    return Chart(
        "Readable beside steerable",
        "Readable: what a linear probe reads at each layer. Steerable: how often an edit along that variable changes "
        f"the answer as it should. {columns}{judged} Large dots mark the layers that validation chose. A value under "
        f"−0.25 is drawn at −0.25.{counts}",
        "map",
        map_panels(_with_problem_alone(part), part.is_arithmetic, verdicts),
        columns=2,
    )


def _with_problem_alone(part: ReportedRun) -> pd.DataFrame:
    """Returns the map's table with one line for each baseline in the summary, which earlier runs kept only there."""
    table = part.tables["map"].query("metric != 'problem_only'")
    baselines = [
        table[table["variable"].eq(name) & table["metric"].eq("chance")].assign(
            metric="problem_only", **variable.problem_only.as_row()
        )
        for name, variable in mapped(part).items()
        if variable.problem_only
    ]
    return pd.concat([table, *baselines])


def _samples(answers: pd.DataFrame) -> Iterator[Chart]:
    own = answers[answers["arm"].eq("steerable") & answers["plain"].ne(answers["predicted"]).fillna(True)]
    if not (own := own.groupby("variable", sort=False).head(SAMPLES)).empty:
        yield Chart(
            "What steered answers look like",
            "The first test answers that each direction changes.",
            "map_answers",
            rows=own.assign(text=own["text"].map(repr))[["variable", "problem", "answer", "plain", "text"]],
        )


def _columns(part: ReportedRun, table: pd.DataFrame, heading: str, arms: dict[str, str]) -> Iterator[Chart]:
    if (table := table[table["metric"].isin(list(arms))]).empty:
        return
    rows = rows_of(table["variable"], part.is_arithmetic)
    table = table.sort_values(["column", "kind"], ascending=False, kind="stable")
    unnamed = ("all", "direct") if part.is_arithmetic else ("all",)
    kinds = table["kind"].map(lambda kind: "" if kind in unnamed else f", {kind}")
    table = table.assign(place=table["column"].map(column_name) + kinds, arm=table["metric"].map(arms))
    yield Chart(
        heading,
        f"Each at the layer chosen for all columns. {_CHAINS * part.is_arithmetic}{counted(table)} digits.",
        "map_columns",
        [
            ranges(table[table["variable"] == name], title, "place", "share of digits", series="arm")
            for name, (title, *_) in rows.items()
        ],
    )


TOPIC = Topic(
    "map", "Levers", "Which readable features are levers?", answer, findings, figures, _TERMS, cover, order=70
)
