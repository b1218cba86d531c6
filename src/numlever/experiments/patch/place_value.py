"""What a patch of one digit of a would do if the model calculated exactly (Zhu et al., Table 1).

The donor is the same problem with all nines for a.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from numlever.engine.sites import Site
from numlever.experiments.patch.answered_pairs import AnsweredPairs
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.methods.counterfactual_pairs import CounterfactualPair
from numlever.methods.patching import Cell, patching_effect
from numlever.methods.stats import mean
from numlever.tasks import Problem


def compare_with_place_value(
    answered: AnsweredPairs, rows_by_cell: Mapping[Cell, Sequence[TableRow]], shown_site: Site
) -> ExperimentResult:
    """Returns the effect that place value predicts for each cell, and a table of one problem's patches at one site."""
    result = ExperimentResult()
    pair_of_row = {pair.row: pair for pair in answered.pairs.items}
    for (site, position), table_rows in rows_by_cell.items():
        expected_effects = []
        for table_row in table_rows:
            pair = pair_of_row[table_row["row"]]
            if equivalent := _equivalent_problem(pair, position):
                expected_effects.append(patching_effect(equivalent.a, pair.problem.a, pair.donor.a))
        if expected_effects:
            result.add("patch", estimate_rows({"place_value": mean(expected_effects)}, **site.place, position=position))
    result.add("patch_digits", _digit_table(answered, rows_by_cell, shown_site))
    return result


def _digit_table(
    answered: AnsweredPairs, rows_by_cell: Mapping[Cell, Sequence[TableRow]], shown_site: Site
) -> Iterator[TableRow]:
    """Yields the model's answer under each patch of one problem, beside the problem that the patch amounts to."""

    def flaws(pair: CounterfactualPair) -> tuple[bool, bool, bool]:
        clean_is_wrong = answered.clean_answers[pair.row] != pair.problem.answer
        donor_is_wrong = answered.donor_answers[pair.row] != pair.donor.answer
        return clean_is_wrong, donor_is_wrong, "9" in str(pair.problem.a)

    example = min(answered.pairs.items, key=flaws)
    patches = [
        ("none", example.problem, answered.clean_answers[example.row]),
        ("full", example.donor, answered.donor_answers[example.row]),
    ]
    for (site, position), table_rows in rows_by_cell.items():
        for table_row in table_rows:
            if site == shown_site and table_row["row"] == example.row:
                patches.append((position, _equivalent_problem(example, position), table_row["predicted"]))
    for name, equivalent, predicted in patches:
        if equivalent:
            yield {
                "layer": shown_site.layer,
                "patch": name,
                "predicted": predicted,
                "as_if": str(equivalent),
                "answer": equivalent.answer,
            }


def _equivalent_problem(pair: CounterfactualPair, position: str) -> Problem | None:
    """Returns the problem with the donor's digits in the patched token alone, or None if that is no digit of a."""
    if not re.fullmatch(r"a\.digit\[-?\d+\]", position):
        return None
    patched_token = pair.prompt.index(position)
    places = zip(str(abs(pair.problem.a)), str(abs(pair.donor.a)), pair.prompt.tokens("a"), strict=True)
    digits = [donor_digit if token == patched_token else digit for digit, donor_digit, token in places]
    sign = -1 if pair.problem.a < 0 else 1
    return replace(pair.problem, a=sign * int("".join(digits)))
