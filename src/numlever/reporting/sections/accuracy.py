"""Accuracy, kinds of error, and errors by digit."""

from collections.abc import Iterator

from numlever.reporting.charts import Figure, Tables, counted, lines, ranges
from numlever.reporting.words import column_name

SAMPLES = 8


def figures(tables: Tables) -> Iterator[Figure]:
    if "outcomes" not in tables:
        return
    outcomes = tables["outcomes"]
    several = outcomes["digits"].nunique() > 1
    panels = []
    for op, own in outcomes.groupby("op"):
        if several:
            shown = own[own.groupby("metric")["value"].transform("max").gt(0) | own["metric"].eq("right")]
            panels.append(lines(shown, str(op), "digits", "metric", "share of problems", share=True))
        else:
            panels.append(ranges(own, f"{op}, {own['digits'].iloc[0]} digits", "metric", "share of problems"))
    yield Figure(
        "How the answers turn out",
        "Each answer is generated freely and then parsed. “Wrong digits” has the right length and sign; "
        f"“unparsed” gives no finished integer. {counted(outcomes)} problems{' at each length' * several}.",
        "outcomes",
        panels,
    )
    if "digit_errors" in tables:
        errors = tables["digit_errors"].sort_values("column", ascending=False, kind="stable")
        errors = errors.assign(
            column=errors["column"].map(column_name),
            metric=errors["metric"].map({"wrong": "wrong", "first_wrong": "first wrong digit"}),
        )
        yield Figure(
            "Which digits go wrong",
            "Only answers of the right length count, since only their digits line up. The model writes from the "
            f"top row down. {counted(errors)} answers have each digit.",
            "digit_errors",
            [
                ranges(own, f"{op}, {digits} digits", "column", "share of answers", series="metric")
                for (op, digits), own in errors.groupby(["op", "digits"])
            ],
        )
    answers = tables["answers"].head(SAMPLES)
    shown = answers.assign(prompt=answers["prompt"].map(repr), text=answers["text"].map(repr))
    yield Figure(
        "The first problems",
        "The prompt as it was fed, and the text as it was generated.",
        "answers",
        rows=shown[["prompt", "text", "answer", "predicted", "outcome"]],
    )
