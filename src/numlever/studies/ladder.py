"""Every rung of the ladder by free generation: on the test problems, and on others unlike them."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch

from numlever.catalogue import REPAIRS
from numlever.engine import Arm, writing_tokens
from numlever.errors import NumleverError, Unavailable
from numlever.methods.dataset import Dataset
from numlever.methods.outcomes import Outcome, fixing, outcome_of
from numlever.methods.plain import Plain, final_outputs
from numlever.methods.repairs.drawing import carry_chains
from numlever.methods.repairs.material import Material
from numlever.methods.repairs.repair import Control, Repair
from numlever.methods.stats import paired_difference, rate
from numlever.methods.stats.intervals import across_draws
from numlever.methods.sweep import Sweep
from numlever.methods.work import Work
from numlever.results import Estimate
from numlever.results.repairs import Gated, Repaired
from numlever.settings import RepairSettings
from numlever.studies.found import Found, Row, estimate_rows
from numlever.tasks import Problem, draw_problems, other_operation
from numlever.tasks.templates import other_template

Plans = dict[str, tuple[Arm, np.ndarray]]  # each rung's edits, and the rows that get them
Controls = dict[tuple[str, str], Control]  # by a method's name and their own
TOLD = ("steps", "wordings", "heads", "fit_digits")  # of a repair's settings, beside its figures
SHOTS = 4
DRAWS = 5  # of the worked examples, which the problems take in turn
OTHER_ROWS = {"quick": 100, "full": 500}


@dataclass(frozen=True)
class Ladder:
    material: Material
    repairs: list[Repair]
    oracle_strength: float | None

    @classmethod
    def of(cls, material: Material, repairs: list[Repair]) -> "Ladder":
        with suppress(Unavailable):
            return cls(material, repairs, material.oracle_strength)
        return cls(material, repairs, None)

    def plans(self, data: Dataset, controls: Controls | None = None) -> Plans:
        work, everything = self.material.work, np.ones(len(data), dtype=bool)

        def read(position: str, layer: int) -> np.ndarray:
            return work.read("Reading activations", data.prompts, [position], [layer]).gather(layer, position)

        plans: Plans = {"plain": ((), everything)}
        plans |= {repair.method: repair.plan(work.model, data, read) for repair in self.repairs}
        for (method, name), control in (controls or {}).items():
            plans[f"{method}_{name}"] = control(data), plans[method][1]
        if self.oracle_strength is not None:
            tokens = [(*prompt.answer_ids, self.material.closing) for prompt in data.prompts]
            plans["oracle"] = (writing_tokens(work.model, tokens, self.oracle_strength),), everything
        return plans

    def condition(self, name: str, sweep: Sweep) -> Found:
        plans = self.plans(sweep.data)
        return self._rows({name: np.ones(len(sweep.rows), dtype=bool)}, _outcomes(sweep, plans), plans)

    def test(self, test: Sweep, plans: Plans) -> Found:
        outcomes, lengths = _outcomes(test, plans), test.data.lengths
        groups = {"test": lengths > 0}
        groups |= {f"test, {n} digits": lengths == n for n in np.unique(lengths) if len(set(lengths)) > 1}
        found, repairs = self._rows(groups, outcomes, plans), {repair.method: repair for repair in self.repairs}
        formal = _right_given_format(test.work, self.material.plain, test.rows) | outcomes["plain"].after
        found.put(Repaired(rate(formal)), "format_given")
        found.put(Repaired(rate(outcomes["plain"].after)), "plain")
        for method, own in outcomes.items():
            for row in test.answer_rows(own, method=method):
                found.add("repair_answers", [row | {"outcome": outcome_of(row["predicted"], row["answer"])}])
            if method == "plain":
                continue
            changes = fixing(own.before, own.after).at(**_about(method, repairs.get(method)))
            figures = Repaired(
                accuracy=changes.accuracy,
                fixed=changes.fixed,
                kept=changes.kept,
                gain=paired_difference(own.after, own.before),
                over_fewshot=_over_draws(own.after, outcomes["fewshot"].after) if method in repairs else None,
                over_restated=paired_difference(own.after, outcomes["restated"].after) if method in repairs else None,
                fixed_by_format=rate(formal[own.after & ~own.before]),
                restated=own.restated(),
            )
            if method == "fewshot":
                accuracy = across_draws(rate(own.after), own.after, DRAWS)
                figures = replace(figures, accuracy=accuracy, gain=_over_draws(own.after, own.before))
                for draw in range(DRAWS):
                    found.add("fewshot_draws", estimate_rows({"accuracy": rate(own.after[draw::DRAWS])}, draw=draw))
            found.put(figures, method)
        found.shown |= {method: plans[method] for method in repairs}
        for method in [method for method, repair in repairs.items() if repair.gate][:1]:
            found.put(Gated(missed=rate(~plans[method][1])))
        return found

    def _rows(self, groups: dict[str, np.ndarray], outcomes: dict[str, Outcome], plans: Plans) -> Found:
        found, gated = Found(), [repair.method for repair in self.repairs if repair.gate]
        for name, rows in groups.items():
            for method, own in outcomes.items():
                keys = {"condition": name, "method": method}
                found.add("repairs", estimate_rows(fixing(own.before[rows], own.after[rows]), **keys))
                if method in gated:
                    found.add("repairs", estimate_rows({"fired": rate(plans[method][1][rows])}, **keys))
        return found


def _over_draws(first: np.ndarray, second: np.ndarray) -> Estimate:
    return across_draws(paired_difference(first, second), first.astype(float) - second, DRAWS, least=-1)


def _about(method: str, repair: Repair | None) -> Row:
    if repair is None:
        return {"told_answer": True} if method == "oracle" else {}
    about = {"layers": list(repair.layers), "size": repair.size}
    about |= {name: own for name, own in repair.settings.items() if name in TOLD}
    return about | ({"calculates_outside": True} if REPAIRS[method].calculates_outside else {})


def _outcomes(sweep: Sweep, plans: Plans) -> dict[str, Outcome]:
    """Where a gate stays off, the answer is the plain one."""
    found, data = sweep.outcomes("Scoring repairs", (arm for arm, _ in plans.values())), sweep.data
    edited = {name: own.edited.where(plans[name][1], found[0].plain) for name, own in zip(plans, found, strict=True)}
    restating = data.wording.prompts(data.problems, data.tokenizer, lambda problem: f"{problem} = ")
    edited["restated"] = sweep.work.generate("Scoring the restated prompt", restating, [()])[0]
    shots, seed = data.wording.shots + SHOTS, data.wording.seed
    draws = [replace(data.wording, shots=shots, seed=DRAWS * seed + draw) for draw in range(DRAWS)]
    shown = [draws[row % DRAWS].prompts([problem], data.tokenizer)[0] for row, problem in enumerate(data.problems)]
    edited["fewshot"] = sweep.work.generate("Scoring the few-shot prompt", shown, [()])[0]
    return {name: Outcome(data, found[0].plain, answers) for name, answers in edited.items()}


def _right_given_format(work: Work, plain: Plain, rows: list[int]) -> np.ndarray:
    """Whether the plain model would be right if it could write only digits, and were stopped at the true length.

    That is all that a repair could gain from format and length alone.
    """
    tokenizer, right = plain.data.tokenizer, []
    pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    digits = {token for token, piece in enumerate(pieces) if re.fullmatch("[0-9]+", piece)}
    opening = sorted(token for token, piece in enumerate(pieces) if re.fullmatch(" [0-9]+", piece))
    outputs = final_outputs(work, plain, rows)
    for first in range(0, len(rows), 64):
        block = [each[:-1] for each in outputs[first : first + 64]]
        logits = work.model.unembed(torch.cat(block)).split([len(each) for each in block])
        for row, own in zip(rows[first : first + 64], logits, strict=True):
            truth = plain.data.prompts[row].answer_ids
            allowed = torch.tensor(sorted({*digits, *truth}))
            wrote = allowed[own[:, allowed].argmax(dim=1)].tolist()
            if truth[0] in opening:  # the tokenizer joins the space to the number
                wrote[0] = opening[own[0, opening].argmax()]
            right.append(tuple(wrote) == truth)
    return np.array(right)


def other_conditions(test: Dataset, settings: RepairSettings, more: set[int]) -> dict[str, Dataset]:
    """Other lengths, another template, another operation and long carry chains, all from the test split."""
    op, lengths = test.problems[0].op, sorted(set(test.lengths.tolist()))
    count, template = min(OTHER_ROWS[settings.size], len(test)), other_template(settings.template or test.task.template)

    def drawn(op: str, lengths: list[int]) -> list[Problem]:
        with suppress(NumleverError):  # there are too few of one digit
            return draw_problems(op, lengths, {"test": count}, settings.seed, settings.split_by)
        return []

    near = {n for n in (lengths[0] - 1, lengths[-1] + 1) if n > 1 and settings.lengths is None}
    conditions = {f"{n} digits": test.of(drawn(op, [n])) for n in sorted(near | more - set(lengths))}
    unworded = [replace(problem, question=None) for problem in test.problems[:count]]
    conditions[f"template {template}"] = test.of(unworded, template=template)
    conditions[f"operation {other_operation(op)}"] = test.of_another_operation(drawn(other_operation(op), lengths))
    if op == "add" and lengths[-1] > 2:
        conditions["carry chains"] = test.of(carry_chains(lengths[-1], count, settings.seed))
    return {name: data for name, data in conditions.items() if data.rows("test")}
