"""Finds differences between compared runs in their tables of answers, which can show what no hash of a function can."""

from collections.abc import Iterator, Mapping

import pandas as pd

from numlever.reporting.reported_run import ReportedRun
from numlever.runs import RunResults


def differences_in_answers(runs: Mapping[str, RunResults]) -> Iterator[str]:
    """Yields a sentence wherever a run differs from the first one in its problems, true answers or parsed replies."""
    tables = {name: _answers_as_text(results) for name, results in runs.items() if "answers" in results.tables}
    if not tables:
        return
    (first_name, first), *other_tables = tables.items()
    for other_name, other in other_tables:
        both_names = f"{first_name} and {other_name}"
        common = first.merge(other, on="problem", suffixes=("", "_other"))
        has_same_seed = runs[first_name].record["settings"].get("seed") == runs[other_name].record["settings"].get(
            "seed"
        )
        if has_same_seed and len(common) < max(len(first), len(other)):
            yield f"{both_names} have {len(common):,} problems in common, of {len(first):,} and {len(other):,}."
        if count := (common["answer"] != common["answer_other"]).sum():
            yield (
                f"{both_names} have different true answers for {count:,} "
                f"of the {len(common):,} problems that they share."
            )
        same_replies = common[(common["text"] == common["text_other"]) & (common["cut_off"] == common["cut_off_other"])]
        if count := (same_replies["predicted"] != same_replies["predicted_other"]).sum():
            yield f"The parsers of {both_names} read {count:,} of {len(same_replies):,} identical replies differently."


def _answers_as_text(results: RunResults) -> pd.DataFrame:
    """Returns one row for each problem, with its cells as text, so that columns of any type can be compared."""
    table = results.tables["answers"].astype(object)
    table = table.where(table.notna(), None).map(str)
    inputs = [name for name in dict.fromkeys([*ReportedRun.of(results).inputs, "op"]) if name in table]
    answers = table[["answer", "text", "predicted"]].assign(
        problem=[repr(values) for values in table[inputs].itertuples(index=False, name=None)],
        cut_off=table["cut_off"] == "True",  # A reply counts as whole unless it is known to be cut off.
    )
    return answers.drop_duplicates("problem")
