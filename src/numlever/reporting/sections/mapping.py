"""The map: what can be read, what is a lever, and the columns and controls behind that."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from numlever.reporting.charts import Figure, counted, lines, ranges
from numlever.reporting.map_chart import map_panels, overview_panels, rows_of
from numlever.reporting.parts import Part
from numlever.reporting.sections.controls import among_controls
from numlever.reporting.topic import Answer, Topic, judged, standing, versus
from numlever.reporting.words import (
    NO_VERDICTS,
    ORACLE_EDIT,
    bare,
    column_name,
    doubt,
    mapped,
    number,
    percent,
    points,
    ranked,
    restating,
    share,
    variable_titles,
    verdict,
    where,
)
from numlever.results import LEVER
from numlever.results.levers import Mapped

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
_METRICS = {"magnitude": "within-length R²", "correct": "AUC"}
_EFFECTS = {"magnitude": "gives a larger minus smaller of", "correct": "fixes"}


def answer(part: Part) -> Answer | None:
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
    return Answer(standing(steered) if part.has_verdicts else f"{NO_VERDICTS}.", rows)


def findings(part: Part) -> Iterator[str]:
    titles, variables = variable_titles(part), mapped(part)
    if not part.has_verdicts and any(own.steerable for own in variables.values()):
        yield f"{NO_VERDICTS}."
    for name, own in variables.items():
        title = titles[name].capitalize() if name in titles else name
        text = f"{title} has no figure."
        if read := own.readable:
            how = f"{_METRICS[name]} {number(read, 2)}" if name in _METRICS else f"accuracy {share(read)}"
            text = f"{title} reads with {how} at {where(read)}"
            text += f"; the problem alone gives {number(own.problem_only, 2)}" if own.problem_only else ""
            text += "." if name in _METRICS else f", where chance is {bare(own.chance)}."
            text += doubt(
                read, {"chance": own.chance, "shuffled labels": own.shuffled, "the problem alone": own.problem_only}
            )
        unit = "digit" if part.is_by_column(name) else "answer"
        text += _steering(own, _EFFECTS.get(name, f"gives the {unit} that should follow for"))
        yield text + (_checks(own) + verdict(own.steerable) if own.steerable and own.steerable.verdict else "")
        yield from _interchange(titles.get(name, name), own, unit)


def _interchange(title: str, own: Mapped, unit: str) -> Iterator[str]:
    if learnt := own.interchange:
        oracle = f" ({ORACLE_EDIT})" if learnt.setting.get("oracle") else ""
        means = own.interchange_means
        yield (
            f"Interchanging {title} in a learnt subspace of rank {learnt.setting['rank']} at {where(learnt)}{oracle} "
            f"gives the {unit} that should follow for {share(learnt)} of {learnt.n:,} pairs; the control gives "
            f"{bare(own.interchange_control)}"
            + (f", and the span of the class means {bare(means)} at {where(means)}." if means else ".")
            + doubt(learnt, {"the control": own.interchange_control})
        )


def _steering(own: Mapped, effect: str) -> str:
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


def _checks(own: Mapped) -> str:
    """Whether the edit moves its own variable. With two values a donor could not fail, so it goes unsaid."""
    is_lever = own.steerable and own.steerable.verdict == LEVER
    text = f" Later digits stay for {percent(own.others_stay)}." if own.others_stay and is_lever else ""
    if lead := own.saturates_over_overshoots:
        return (
            f"{text} Pushed toward the value that it already has, the answer stays for {bare(own.saturates)} and "
            f"overshoots for {bare(own.overshoots)} ({points(lead)})."
        )
    if lead := own.donor_over_copied:
        return (
            f"{text} A donor's value works for {bare(own.donor)}, and the donor's own answer is copied for "
            f"{bare(own.donor_copied)} ({points(lead)})."
        )
    return text + (f" A donor's value works for {percent(own.donor)}." if own.donor else "")


def cover(part: Part) -> Figure | None:
    if "map" not in part.tables or part.tables["map"]["value"].isna().all():
        return None
    return Figure(
        "What can be read, and what steers the answer",
        "Blue is how well a probe reads the variable. Orange is how often an edit there changes the answer as it "
        "should. Large dots mark the chosen layers.",
        "map",
        overview_panels(_with_problem_alone(part), part.is_arithmetic),
    )


def figures(part: Part) -> Iterator[Figure]:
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


def _subspaces(part: Part, table: pd.DataFrame) -> Figure:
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
    return Figure(
        "Interchange",
        "Within a subspace, a problem's hidden state becomes that of a donor that differs in everything. Shown is how "
        "often the answer is then the problem's own with the donor's value of the variable. The control is learnt in "
        f"the same way, for a value that does not matter there. {counted(test)} test pairs; by layer, "
        f"{counted(tried)} validation pairs.",
        "interchange",
        [ranges(test, "At the chosen sites", "name", "share of pairs", series="arm"), *by_layer],
    )


def _map(part: Part, table: pd.DataFrame) -> Figure:
    by_column = list(filter(part.is_by_column, dict.fromkeys(table["variable"])))
    columns = ""
    if part.is_arithmetic or by_column:
        subject = "Digits and carries" if part.is_arithmetic else f"The values of {', '.join(by_column)}"
        columns = f"{subject} are taken at the step that predicts their column, and averaged over columns. "
    steered = table[table["metric"] == "steerable"]
    counts = f" Steering: {counted(steered[steered['chosen']])} test cases at the marked layers" if len(steered) else ""
    counts += f", {counted(rest)} at the others." if len(rest := steered[~steered["chosen"]]) else "." * bool(counts)
    judged, verdicts = f"{NO_VERDICTS}.", {}
    if part.has_verdicts:
        judged = "One random edit is drawn here, and a verdict takes more than to beat it."
        judged += " Magnitude counts only answers of unchanged length." * ("magnitude" in set(steered["variable"]))
        judged += " Correctness counts only answers of unchanged form." * ("correct" in set(steered["variable"]))
    for name, own in mapped(part).items():
        if own.steerable and own.steerable.verdict:
            verdicts[name] = own.steerable.verdict + ", the oracle" * ("oracle" in own.steerable.setting)
    return Figure(
        "Readable beside steerable",
        "Readable: what a linear probe reads at each layer. Steerable: how often an edit along that variable changes "
        f"the answer as it should. {columns}{judged} Large dots mark the layers that validation chose. A value under "
        f"−0.25 is drawn at −0.25.{counts}",
        "map",
        map_panels(_with_problem_alone(part), part.is_arithmetic, verdicts),
        columns=2,
    )


def _with_problem_alone(part: Part) -> pd.DataFrame:
    table = part.tables["map"]
    for name, own in mapped(part).items():
        if own.problem_only:
            level = table[table["variable"].eq(name) & table["metric"].eq("chance")]
            table = pd.concat([table, level.assign(metric="problem_only", **own.problem_only.as_row())])
    return table


def _samples(answers: pd.DataFrame) -> Iterator[Figure]:
    own = answers[answers["arm"].eq("steerable") & answers["plain"].ne(answers["predicted"]).fillna(True)]
    if not (own := own.groupby("variable", sort=False).head(SAMPLES)).empty:
        yield Figure(
            "What steered answers look like",
            "The first test answers that each direction changes.",
            "map_answers",
            rows=own.assign(text=own["text"].map(repr))[["variable", "problem", "answer", "plain", "text"]],
        )


def _columns(part: Part, table: pd.DataFrame, heading: str, arms: dict[str, str]) -> Iterator[Figure]:
    if (table := table[table["metric"].isin(list(arms))]).empty:
        return
    rows = rows_of(table["variable"], part.is_arithmetic)
    table = table.sort_values(["column", "kind"], ascending=False, kind="stable")
    unnamed = ("all", "direct") if part.is_arithmetic else ("all",)
    kinds = table["kind"].map(lambda kind: "" if kind in unnamed else f", {kind}")
    table = table.assign(place=table["column"].map(column_name) + kinds, arm=table["metric"].map(arms))
    yield Figure(
        heading,
        f"Each at the layer chosen for all columns. {_CHAINS * part.is_arithmetic}{counted(table)} digits.",
        "map_columns",
        [
            ranges(table[table["variable"] == name], title, "place", "share of digits", series="arm")
            for name, (title, *_) in rows.items()
        ],
    )


TOPIC = Topic("map", "Levers", "Which readable features are levers?", answer, findings, figures, _TERMS, cover)
