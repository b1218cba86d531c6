"""Which states the answer depends on (Zhu et al., section 4.1 and App. H)."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from numlever.errors import NumleverError
from numlever.experiments.lab import Lab, estimate_rows
from numlever.experiments.work import Answers, Work
from numlever.model import Cell, Replace
from numlever.problems import OPERATIONS, Problem, digit_count
from numlever.prompts import Prompt
from numlever.stats import mean, median, rate

FEWEST_AT_ONCE = 16
ROWS_AT_ONCE = 256  # whose donor states are held in memory


@dataclass(frozen=True)
class _Pair:
    """A problem and its donor, whose answers differ."""

    row: int
    donor: Prompt
    clean_answer: int
    donor_answer: int


def donor_of(problem: Problem) -> Problem:
    """The same problem with all nines for a."""
    return replace(problem, a=(10 ** digit_count(problem.a) - 1) * (-1 if problem.a < 0 else 1))


def patch(lab: Lab) -> None:
    positions = grid_positions(lab.settings.at, lab.prompts)
    pairs = _usable_pairs(lab, lab.settings.test_rows)
    if not pairs:
        text = "Patching could not be measured: no problem has a parsed answer that differs from its donor's."
        lab.unmeasured("patch", text, ["patch.effect"])
        return
    if not all(lab.prompts[pair.row].splits_digits for pair in pairs):
        lab.note("patch", "The tokenizer joins digits, so a digit's patch replaces the whole token that holds it.")

    patched = []
    for first in range(0, len(pairs), ROWS_AT_ONCE):
        part = pairs[first : first + ROWS_AT_ONCE]
        prompts, donors = [lab.prompts[pair.row] for pair in part], [pair.donor for pair in part]
        clean, grid = patch_grid(lab.work, prompts, donors, lab.layers, positions)
        for (layer, position), answers in grid.items():
            for number, pair in enumerate(part):
                if prompts[number].find(position) is None or donors[number].find(position) is None:
                    continue
                # The clean answer from the same batch, since 16-bit results depend on the batch.
                before, after = clean.values[number], answers.values[number]
                known = after is not None and before is not None and before != pair.donor_answer
                effect = _ratio(after - before, pair.donor_answer - before) if known else np.nan  # type: ignore[operator]
                problem = lab.problems[pair.row]
                patched.append(
                    {"row": pair.row, "a": problem.a, "op": problem.op, "b": problem.b, "layer": layer}
                    | {"position": position, "text": answers.texts[number], "predicted": after}
                    | {"clean": before, "donor": pair.donor_answer, "effect": effect}
                )
    lab.record("patch_answers", patched)
    _summarise(lab, patched, pairs)


def patch_grid(
    work: Work, prompts: list[Prompt], donors: list[Prompt], layers: list[int], positions: list[str]
) -> tuple[Answers, dict[tuple[int, str], Answers]]:
    """The clean answers, and the answers with one state taken from the donor, for every layer and position.

    A patch is not run where it provably changes nothing: where the donor's tokens up to that position are
    the prompt's own, and after the last block anywhere but at the last token.
    """
    places = [[(p.find(name), d.find(name)) for p, d in zip(prompts, donors, strict=True)] for name in positions]
    grid = [(layer, column) for layer in layers for column in range(len(positions))]
    wanted = np.ones((1 + len(grid), len(prompts)), dtype=bool)
    for cell, (layer, column) in enumerate(grid, start=1):
        for row, (own, theirs) in enumerate(places[column]):
            wanted[cell, row] = (
                own is not None
                and theirs is not None
                and prompts[row].ids[: own + 1] != donors[row].ids[: theirs + 1]
                and (layer < work.model.n_layers - 1 or own == len(prompts[row]) - 1)
            )
    values = torch.zeros(len(layers), len(positions), len(prompts), work.model.d_model)
    having = np.array([[theirs is not None for _, theirs in column] for column in places]).T
    for pattern in np.unique(having, axis=0):  # rows differ in their positions only if their lengths do
        rows, columns = np.flatnonzero((having == pattern).all(axis=1)), np.flatnonzero(pattern)
        if len(columns):
            states = work.read("Reading donors", [donors[r] for r in rows], [positions[c] for c in columns], layers)
            for (depth, layer), column in ((each, column) for each in enumerate(layers) for column in columns):
                found = states.gather(layer, positions[column], np.ones(len(rows), dtype=bool))
                values[depth, column, rows] = torch.from_numpy(found)
    cells: list[Cell] = [(Replace(layer, positions[c], values[layers.index(layer), c]),) for layer, c in grid]
    clean, *patched = work.generate("Patching", prompts, [(), *cells], wanted)
    return clean, {
        (layer, positions[column]): answers.where(run, clean)
        for (layer, column), answers, run in zip(grid, patched, wanted[1:], strict=True)
    }


def grid_positions(at: tuple[str, ...] | None, prompts: list[Prompt]) -> list[str]:
    longest = max(prompts, key=lambda prompt: len(prompt.a))
    if at and at != ("all",):
        for name in at:
            if longest.index(name) >= len(longest):
                raise NumleverError(f"{name} lies in the answer, and patches go in the prompt. Change --at.")
        return list(at)
    digits = [f"a.digit[{index}]" for index in range(len(longest.a))]
    names = ["a.before", *digits, "a.after", "last"]
    if at:
        names += [f"b.digit[{index}]" for index in range(len(longest.b))] + longest.landmarks()
        names += [f"token[{index}]" for index in range(len(longest))]
        names = list({longest.find(name): name for name in reversed(names)}.values())
    return sorted((name for name in names if longest.find(name) is not None), key=longest.index)


def _usable_pairs(lab: Lab, most: int | None) -> list[_Pair]:
    """Goes through the problems in order until `most` can be scored, and counts the others."""
    pairs: list[_Pair] = []
    skipped = {"same answer": 0, "unparsed": 0}
    seen, most = 0, most or len(lab.problems)
    while len(pairs) < most and seen < len(lab.problems):
        rows = range(seen, min(seen + max(most - len(pairs), FEWEST_AT_ONCE), len(lab.problems)))
        donors = lab.wording.prompts([donor_of(lab.problems[row]) for row in rows], lab.model.tokenizer)
        prompts = [*(lab.prompts[row] for row in rows), *donors]
        values = lab.work.generate("Answering problems and donors", prompts, [()])[0].values
        for row, donor, own, theirs in zip(rows, donors, values, values[len(rows) :], strict=False):
            if len(pairs) == most:
                break
            seen += 1
            if own is None or theirs is None:
                skipped["unparsed"] += 1
            elif own == theirs:
                skipped["same answer"] += 1
            else:
                pairs.append(_Pair(row, donor, own, theirs))
    lab.headline("patch.skipped", rate(np.arange(seen) >= len(pairs)))
    if seen > len(pairs):
        lab.note(
            "patch",
            f"Patching skips {seen - len(pairs)} of {seen} problems: {skipped['same answer']} with the same "
            f"answer as their donor, and {skipped['unparsed']} where either answer is unparsed.",
        )
    return pairs


def _ratio(moved: int, gap: int) -> float:
    """Eq. 7, capped only where a float would overflow."""
    return min(abs(moved), abs(gap) * 10**100) / abs(gap)


def _summarise(lab: Lab, patched: list[dict], pairs: list[_Pair]) -> None:
    cells: dict[tuple[int, str], list[dict]] = {}
    for each in patched:
        cells.setdefault((each["layer"], each["position"]), []).append(each)
    rows = []
    for (layer, position), found in cells.items():
        effects = [each["effect"] for each in found if not np.isnan(each["effect"])]
        metrics = {
            "mean_effect": mean(effects),
            "median_effect": median(effects),
            "changed": rate([each["predicted"] != each["clean"] for each in found]),
            "unparsed": rate([each["predicted"] is None for each in found]),
        }
        expected = [_place_value(lab.problems[each["row"]], position) for each in found]
        if None not in expected:
            metrics["place_value"] = mean(expected)  # type: ignore[arg-type]
        rows += estimate_rows(metrics, layer=layer, position=position)
    lab.record("patch", rows)
    measured = [row for row in rows if row["metric"] == "mean_effect" and row["value"] is not None]
    if measured:
        top = max(measured, key=lambda row: row["value"])
        effects = [each["effect"] for each in cells[top["layer"], top["position"]] if not np.isnan(each["effect"])]
        lab.headline("patch.effect", mean(effects), layer=top["layer"], at=top["position"])
    _record_digit_table(lab, patched, pairs)


def _with_a_nine(problem: Problem, position: str) -> Problem | None:
    """The problem with just the digit at `position` made 9, if that is a digit of a."""
    if not position.startswith("a.digit[") or not position.endswith("]"):
        return None
    digits = list(str(abs(problem.a)))
    digits[int(position[len("a.digit[") : -1])] = "9"
    return replace(problem, a=int("".join(digits)) * (-1 if problem.a < 0 else 1))


def _place_value(problem: Problem, position: str) -> float | None:
    """The effect if a patch changed that one digit and the model calculated exactly."""
    changed, donor = _with_a_nine(problem, position), donor_of(problem)
    return None if changed is None or donor.a == problem.a else _ratio(changed.a - problem.a, donor.a - problem.a)


def _record_digit_table(lab: Lab, patched: list[dict], pairs: list[_Pair]) -> None:
    """Table 1, for the first problem that shows it well, a quarter of the way up as in the paper."""

    def flaws(pair: _Pair) -> tuple[bool, ...]:
        problem = lab.problems[pair.row]
        return (
            pair.clean_answer != problem.answer,
            pair.donor_answer != donor_of(problem).answer,
            "9" in str(problem.a),
        )

    pair = min(pairs, key=flaws)
    problem = lab.problems[pair.row]
    layer = min(lab.layers, key=lambda layer: abs(layer - lab.model.n_layers // 4))
    lines = [("none", problem, pair.clean_answer), ("full", donor_of(problem), pair.donor_answer)]
    for each in patched:
        if (each["row"], each["layer"]) == (pair.row, layer) and (alike := _with_a_nine(problem, each["position"])):
            lines.append((each["position"], alike, each["predicted"]))
    lab.record(
        "patch_digits",
        [
            {"layer": layer, "patch": name, "predicted": value}
            | {"as_if": f"{alike.a} {OPERATIONS[alike.op].symbol} {alike.b}", "answer": alike.answer}
            for name, alike, value in lines
        ],
    )
