"""What patching a's digits from all nines would do if the model calculated exactly (Zhu et al., Table 1)."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from numlever.engine.sites import Site
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.methods.dataset import Dataset
from numlever.methods.patching import Cell, effect
from numlever.methods.stats import mean
from numlever.tasks import Problem


def compare(data: Dataset, pairs: Sequence[Any], cells: Mapping[Cell, list[TableRow]], shown: Site) -> ExperimentResult:
    """Each cell's expected effect; and the digit table, for the first problem that shows it well."""
    found, donors = ExperimentResult(), {pair.row: pair.donor for pair in pairs}
    for (site, position), rows in cells.items():
        patched = {k: as_if(data, k, donors[k], position) for k in (row["row"] for row in rows)}
        if expected := [effect(x.a, data.problems[k].a, donors[k].a) for k, x in patched.items() if x]:
            found.add("patch", estimate_rows({"place_value": mean(expected)}, **site.place, position=position))

    def flaws(pair: Any) -> tuple[bool, ...]:
        problem = data.problems[pair.row]
        return pair.plain_answer != problem.answer, pair.donor_answer != pair.donor.answer, "9" in str(problem.a)

    pair = min(pairs, key=flaws)
    problem = data.problems[pair.row]
    lines = [("none", problem, pair.plain_answer), ("full", pair.donor, pair.donor_answer)]
    for (site, position), rows in cells.items():
        own = (row for row in rows if site == shown and row["row"] == pair.row)
        lines += [(position, as_if(data, pair.row, pair.donor, position), row["predicted"]) for row in own]
    for name, alike, value in (line for line in lines if line[1]):
        row = {"layer": shown.layer, "patch": name, "predicted": value, "as_if": str(alike), "answer": alike.answer}
        found.add("patch_digits", [row])
    return found


def as_if(data: Dataset, row: int, donor: Problem, position: str) -> Problem | None:
    """The problem with the donor's digits in the patched token alone, if the patch is at a digit of a."""
    problem, prompt = data.problems[row], data.prompts[row]
    if not re.fullmatch(r"a\.digit\[-?\d+\]", position):
        return None
    places = zip(str(abs(problem.a)), str(abs(donor.a)), prompt.tokens("a"), strict=True)
    digits = (theirs if token == prompt.index(position) else own for own, theirs, token in places)
    return replace(problem, a=int("".join(digits)) * (-1 if problem.a < 0 else 1))
