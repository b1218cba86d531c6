"""The map's charts: by layer, by column, for interchange, and among random directions."""

from collections.abc import Iterator

import pandas as pd

from numlever.experiments.map.view.chart import labels_of, map_panels, overview_panels
from numlever.experiments.map.view.words import IN_THE_PROMPT, is_by_column, mapped
from numlever.experiments.steer.view.controls import among_controls
from numlever.reporting.charts import Chart, counted, lines, ranges
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.words import column_name

SAMPLES = 4
_STEERING_SERIES = {"readable": "readable", "steerable": "steerable", "random": "random edit"}
_INTERCHANGE_SERIES = {"interchange": "learnt", "interchange_means": "class means", "interchange_control": "control"}
_CHAINS = (
    "A carry is chained where the column below sums to 9, so that it depends on the one below that; in subtraction "
    "it is a borrow, chained where those digits are equal. "
)
_STRICT_CRITERIA = {
    "magnitude": "Magnitude counts only answers of unchanged length.",
    "correct": "Correctness counts only answers of unchanged form.",
}


def cover(run: ReportedRun) -> Chart | None:
    """Returns the small map for the report's first screen."""
    if "map" not in run.tables or run.tables["map"]["value"].isna().all():
        return None
    return Chart(
        "What can be read, and what steers the answer",
        "Blue is how well a probe reads the variable, which counts only above the line for the problem alone. Orange "
        "is how often an edit there changes the answer as it should. Large dots mark the chosen layers.",
        "map",
        overview_panels(_with_problem_alone(run), run.is_arithmetic),
    )


def figures(run: ReportedRun) -> Iterator[Chart]:
    tables = run.tables
    if "map" in tables and tables["map"]["value"].notna().any():
        yield _map_chart(run, tables["map"])
    if "interchange" in tables:
        yield _interchange_chart(run, tables["interchange"])
    yield from among_controls(run, "map")
    if "map_answers" in tables:
        yield from _sample_answers(tables["map_answers"])
    if "map_columns" in tables:
        yield from _column_chart(run, tables["map_columns"], "By column", _STEERING_SERIES)
        yield from _column_chart(run, tables["map_columns"], "Interchange by column", _INTERCHANGE_SERIES)


def _map_chart(run: ReportedRun, table: pd.DataFrame) -> Chart:
    variables = mapped(run)
    verdicts = {}
    for name, variable in variables.items():
        if (steerable := variable.steerable) and steerable.verdict:
            is_oracle = "oracle" in steerable.setting
            verdicts[name] = f"{steerable.verdict}, the oracle" if is_oracle else steerable.verdict
    sentences = [
        "Readable: what a linear probe reads at each layer.",
        "Steerable: how often an edit along that variable changes the answer as it should.",
        *_about_columns(run, table),
        "One random edit is drawn here, and a verdict takes more than to beat it.",
        *(text for name, text in _STRICT_CRITERIA.items() if name in variables and variables[name].any_form),
        "Large dots mark the layers that validation chose.",
        "A value under −0.25 is drawn at −0.25.",
        *_about_counts(table[table["metric"] == "steerable"]),
    ]
    panels = map_panels(_with_problem_alone(run), run.is_arithmetic, verdicts)
    return Chart("Readable beside steerable", " ".join(sentences), "map", panels, columns=2)


def _about_columns(run: ReportedRun, table: pd.DataFrame) -> Iterator[str]:
    """Yields the caption's sentences on the variables that have a value for each digit."""
    by_column = [variable for variable in dict.fromkeys(table["variable"]) if is_by_column(run, variable)]
    if by_column:
        subject = "Digits and carries" if run.is_arithmetic else f"The values of {', '.join(by_column)}"
        yield f"{subject} are taken at the step that predicts their column, and averaged over columns."
    if run.is_arithmetic and "operand_digit" in by_column:
        yield IN_THE_PROMPT


def _about_counts(steered: pd.DataFrame) -> Iterator[str]:
    """Yields the caption's sentence on how many cases are steered, if any are."""
    if steered.empty:
        return
    not_chosen = steered[~steered["chosen"]]
    elsewhere = "" if not_chosen.empty else f", {counted(not_chosen)} at the others"
    yield f"Steering: {counted(steered[steered['chosen']])} test cases at the marked layers{elsewhere}."


def _with_problem_alone(run: ReportedRun) -> pd.DataFrame:
    """Returns the map's table, with a flat line for each variable's `problem_only` in the summary."""
    table = run.tables["map"].query("metric != 'problem_only'")
    baselines = []
    for name, variable in mapped(run).items():
        if variable.problem_only:
            flat_line = table[table["variable"].eq(name) & table["metric"].eq("chance")]
            baselines.append(flat_line.assign(metric="problem_only", **variable.problem_only.as_row()))
    return pd.concat([table, *baselines])


def _interchange_chart(run: ReportedRun, table: pd.DataFrame) -> Chart:
    titles = {name: labels.title for name, labels in labels_of(table["variable"], run.is_arithmetic).items()}
    table = table.assign(
        name=table["variable"].map(titles),
        arm=table["metric"].map(_INTERCHANGE_SERIES),
        part=table["site"].str.contains(".", regex=False).map({True: "its heads", False: "the block's output"}),
    )
    test = table.query("split == 'test'")
    searched = table.query("split == 'val' and metric == 'interchange_means'")
    by_layer = [
        lines(
            rows.sort_values(["part", "layer"]), f"{name}: class means", "layer", "part", "share of pairs", share=True
        )
        for name, rows in searched.groupby("name", sort=False)
    ]
    return Chart(
        "Interchange",
        "Within a subspace, a problem's activation becomes that of a donor, a counterfactual problem that differs in "
        "everything. Shown is how often the answer is then the problem's own with the donor's value of the variable. "
        f"The control is learnt in the same way, for a value that does not matter there. {counted(test)} test pairs; "
        f"by layer, {counted(searched)} validation pairs.",
        "interchange",
        [ranges(test, "At the chosen sites", "name", "share of pairs", series="arm"), *by_layer],
    )


def _sample_answers(answers: pd.DataFrame) -> Iterator[Chart]:
    changed = answers[answers["arm"].eq("steerable") & answers["plain"].ne(answers["predicted"]).fillna(True)]
    samples = changed.groupby("variable", sort=False).head(SAMPLES)
    if not samples.empty:
        yield Chart(
            "What steered answers look like",
            "The first test answers that each direction changes. The column plain has the clean run's answer.",
            "map_answers",
            rows=samples.assign(text=samples["text"].map(repr))[["variable", "problem", "answer", "plain", "text"]],
        )


def _column_chart(run: ReportedRun, table: pd.DataFrame, heading: str, series: dict[str, str]) -> Iterator[Chart]:
    """Yields a chart by column of the metrics in `series`, if the table has any of them."""
    table = table[table["metric"].isin(list(series))]
    if table.empty:
        return
    labels_by_variable = labels_of(table["variable"], run.is_arithmetic)
    table = table.sort_values(["column", "kind"], ascending=False, kind="stable")
    usual_kinds = ("all", "direct") if run.is_arithmetic else ("all",)
    kinds = table["kind"].map(lambda kind: "" if kind in usual_kinds else f", {kind}")
    table = table.assign(place=table["column"].map(column_name) + kinds, arm=table["metric"].map(series))
    about_chains = _CHAINS if run.is_arithmetic else ""
    yield Chart(
        heading,
        f"Each at the layer chosen for all columns. {about_chains}{counted(table)} digits.",
        "map_columns",
        [
            ranges(table[table["variable"] == name], labels.title, "place", "share of digits", series="arm")
            for name, labels in labels_by_variable.items()
        ],
    )
