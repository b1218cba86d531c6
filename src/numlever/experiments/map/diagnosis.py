"""Why each wrong sum went wrong, and a test of that: write the true value in, and count what it fixes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from numlever.engine.token_text import Continuations
from numlever.experiments.map.metrics import CauseMetrics
from numlever.experiments.map.pushes import Push, noise_like, run_pushes
from numlever.experiments.map.variables.cases import seed_of
from numlever.experiments.map.variables.reading import VariableProbes, best_layer
from numlever.experiments.map.variables.writing import Setting, Writer
from numlever.framework.result import ExperimentResult, estimate_rows
from numlever.methods.clean_run import CleanRun
from numlever.methods.dataset import Dataset
from numlever.methods.probes.fitting import ProbeFit
from numlever.methods.rng import stream
from numlever.methods.stats import mean, rate
from numlever.tasks import Slot

# Every wrong answer has one of these, by what was written. The last two have a wrong digit.
CAUSES = ("not_a_number", "length_wrong", "carry_wrong", "sum_wrong")
# What the probes read at a wrong digit, with the name of the same reading at right digits.
READINGS = {
    "operand_digit": ("operand_misread", "operand_misread_if_right"),
    "carry": ("carry_misread", "carry_wrong_if_right"),
}
RIGHT = "right"
_BARE_NUMBER = re.compile(r"\d+(?!\d|\s*[-+*×=]|[.,]\d)")


@dataclass(frozen=True)
class Diagnosis:
    """Of a problem's first wrong digit; for a right answer, of a digit drawn at random."""

    row: int
    step: int
    column: int  # -1 after the last digit
    right: bool
    cause: str


class Probes:
    """Each slot's probe, at the layer where its variable reads best."""

    def __init__(self, readings: VariableProbes) -> None:
        self.readings, self.fits = readings, dict[Slot, ProbeFit]()
        for group in (group for group in readings.plain.data.task.groups if readings.slots(group)):
            self.fits |= zip(readings.slots(group), best_layer(readings.fits(group)), strict=True)

    def slots(self, group: str, row: int, column: int) -> list[Slot]:
        own = (slot for slot in self.readings.slots(group) if slot.column == column)
        return [slot for slot in own if self.readings.value(slot, row) in self.readings.options(slot)]

    def ranking(self, slot: Slot, row: int) -> list[Any]:
        """The values, from the one that the probe reads to the least likely."""
        outputs = self.fits[slot].outputs[int(self.fits[slot].target.mask("test")[:row].sum())]
        return [self.readings.options(slot)[index] for index in np.argsort(-outputs, kind="stable")]

    def misreads(self, group: str, row: int, column: int) -> bool:
        return any(self.ranking(s, row)[0] != self.readings.value(s, row) for s in self.slots(group, row, column))


def diagnose(
    writer: Writer, levers: dict[str, Setting], rows: Sequence[int], truth_rows: int | None
) -> ExperimentResult:
    found, probes, plain = ExperimentResult(), Probes(writer.readings), writer.readings.plain
    made = [each for row in rows if (each := diagnosis_of(plain, row, writer.seed))]
    found.add("diagnoses", (vars(each) | {"problem": str(plain.data.problems[each.row])} for each in made))
    causes = [cause for cause in CAUSES if cause != "carry_wrong" or writer.readings.slots("carry")]
    wrong = {cause: rate([each.cause == cause for each in made if not each.right]) for cause in causes}
    digits, right = [each for each in made if each.cause in CAUSES[2:]], {}
    wrong["unprobed"] = rate([not probes.slots("operand_digit", each.row, each.column) for each in digits])
    for group, (name, baseline) in READINGS.items():
        if writer.readings.slots(group):
            pairs = matched(probes, group, digits, made, writer.seed)
            wrong[name] = rate([probes.misreads(group, each.row, each.column) for each, _ in pairs])
            right[name] = rate([probes.misreads(group, row, each.column) for each, row in pairs])
            found.put(CauseMetrics(**{baseline: right[name]}))
    found.add("causes", estimate_rows(wrong, answers="wrong") + estimate_rows(right, answers="right"))
    found.put(CauseMetrics(**wrong))
    if "carry_wrong" in wrong:
        chances = [chance_of_carry(plain.data, diagnosis) for diagnosis in made if not diagnosis.right]
        found.put(CauseMetrics(carry_wrong_chance=mean(chances)))
    numbers = [each for each in made if each.cause != "not_a_number" and each.column >= 0]
    return found | _write_truth(writer, probes, levers, numbers[:truth_rows])


def diagnosis_of(plain: CleanRun, row: int, seed: int) -> Diagnosis | None:
    """The length is to blame only if every digit is right as far as both numbers go. The carry is to blame if the
    other carry would give the first wrong digit, or, into any column of that digit's token, the whole number."""
    data, prompt = plain.data, plain.data.prompts[row]
    problem, truth, text = data.problems[row], str(data.answers[row]), _as_number(data, row, plain.answers.texts[row])
    if min(problem.a, problem.b, problem.answer) < 0:
        return None
    if plain.correct[row]:
        if plain.answers.tokens[row][: len(prompt.answer_ids)] != prompt.answer_ids:
            return None  # right, but in other words: it has no step to look at
        column = len(truth) - 1 - int(stream("a right digit", seed, problem.a, problem.b).integers(len(truth)))
        return Diagnosis(row, prompt.columns[column], column, True, RIGHT)
    place = next((k for k, digit in enumerate(truth) if text[k : k + 1] != digit), len(truth))
    column, number = len(truth) - 1 - place, _BARE_NUMBER.match(text)
    step = prompt.columns[column] if column >= 0 else len(prompt.answer_ids)
    if plain.answers.values[row] is None or number is None:
        return Diagnosis(row, step, column, False, "not_a_number")
    if place >= min(len(number[0]), len(truth)):
        return Diagnosis(row, step, column, False, "length_wrong")
    flipped = {k: _flipped(data, row, k) for k, own in enumerate(prompt.columns) if own == step}
    if whole := [k for k, answer in flipped.items() if answer == int(number[0])]:
        return Diagnosis(row, step, whole[0], False, "carry_wrong")
    is_carry = (answer := flipped[column]) is not None and answer // 10**column % 10 == int(text[place])
    return Diagnosis(row, step, column, False, "carry_wrong" if is_carry else "sum_wrong")


def chance_of_carry(data: Dataset, diagnosis: Diagnosis) -> float:
    """Returns the chance that the carry would be blamed if any of the nine wrong digits stood at the first error."""
    has_wrong_digit = diagnosis.cause in ("carry_wrong", "sum_wrong")
    return 1 / 9 if has_wrong_digit and _flipped(data, diagnosis.row, diagnosis.column) is not None else 0.0


def _flipped(data: Dataset, row: int, column: int) -> int | None:
    """The answer with the other carry into a column, if there is such a thing."""
    slot, values = Slot("carry", column), data.values[row]
    carry = data.task.value(values, slot) if column else None
    answer = None if carry is None else data.task.answer_if(values, slot, 1 - carry)
    return None if answer is None else int(answer)


def _as_number(data: Dataset, row: int, text: str) -> str:
    """Returns the text without the space that a tokenizer may join to the right answer's first digit."""
    right_text = Continuations(data.tokenizer).text(data.prompts[row].answer_ids)
    return text.removeprefix(" ") if right_text.startswith(" ") else text


def matched(
    probes: Probes, group: str, digits: Sequence[Diagnosis], made: Sequence[Diagnosis], seed: int
) -> list[tuple[Diagnosis, int]]:
    """Each wrong digit with another problem that has that column, and all before it, right. Probes err more in some
    columns, and so does the model. A digit with no probe, or no such problem left, is dropped."""
    pairs, order = list[tuple[Diagnosis, int]](), stream("matched digits", seed).permutation(len(made))
    for column in {each.column for each in digits}:
        probed = [made[k] for k in order if probes.slots(group, made[k].row, column)]
        rivals = [each.row for each in probed if each.right or each.column < column]
        pairs += zip((each for each in probed if each in digits and each.column == column), rivals, strict=False)
    return pairs


def _write_truth(writer: Writer, probes: Probes, levers: dict[str, Setting], made: list[Diagnosis]) -> ExperimentResult:
    """Each lever moves from the probe's likeliest false value to the true one. It is told the truth."""
    work, data, readings, pushes, keys = writer.work, writer.data, writer.readings, [], []
    for each in made:
        for group, setting in levers.items():
            if not (slots := probes.slots(group, each.row, each.column)):
                continue
            vector, room = np.zeros(work.model.d_model, dtype=np.float32), max(work.max_tokens - each.step, 1)
            for slot in slots:
                true, means = readings.value(slot, each.row), readings.means(slot, setting.layer)
                vector += means[true] - means[next(own for own in probes.ranking(slot, each.row) if own != true)]
            noise = noise_like(vector, stream("truth control", *seed_of(data, each.row, slots[0], writer.seed), 2))
            for arm, own in (("truth", vector), ("random", noise)):
                pushes.append(
                    Push(each.row, each.step, setting.layer, partial(np.multiply, setting.strength, own), room)
                )
                keys.append((each, group, arm))
    found, groups = ExperimentResult(), defaultdict(list)
    written = run_pushes(work, "Writing the true values in", data.prompts, pushes)
    for (each, group, arm), tokens in zip(keys, written, strict=True):
        tokens, truth = data.prompts[each.row].answer_ids[: each.step] + tokens, str(data.answers[each.row])
        text, place = _as_number(data, each.row, work.stop.text(tokens)), len(truth) - 1 - each.column
        is_whole = work.answer(tokens, data.prompts[each.row]) == data.answers[each.row]
        groups[each.cause, group, arm].append((text[place : place + 1] == truth[place], is_whole))
    for (cause, group, arm), outcomes in groups.items():
        names = ("digit_kept", "kept") if cause == RIGHT else ("digit_fixed", "fixed")
        metrics = dict(zip(names, map(rate, zip(*outcomes, strict=True)), strict=True))
        found.add("truth_written", estimate_rows(metrics, cause=cause, written=group, arm=arm, told_answer=True))
    return found
