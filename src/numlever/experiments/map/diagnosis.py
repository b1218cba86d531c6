"""Finds why each wrong sum went wrong, and tests that by writing the true values in and counting what they fix."""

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
from numlever.experiments.map.variables.writing import MeanShift, Writer
from numlever.framework.result import ExperimentResult, estimate_rows
from numlever.methods.clean_run import CleanRun
from numlever.methods.dataset import Dataset
from numlever.methods.probes.fitting import ProbeFit
from numlever.methods.rng import stream
from numlever.methods.stats import mean, rate
from numlever.tasks import Slot

# Every wrong answer has one of these causes, by what was written.
DIGIT_CAUSES = ("carry_wrong", "sum_wrong")
CAUSES = ("not_a_number", "length_wrong", *DIGIT_CAUSES)
RIGHT = "right"  # This stands for the cause in the diagnosis of a right answer.
# For each variable, these metrics say how often its probes misread it at wrong digits, and at right digits.
MISREADING_METRICS = {
    "operand_digit": ("operand_misread", "operand_misread_if_right"),
    "carry": ("carry_misread", "carry_wrong_if_right"),
}
_BARE_NUMBER = re.compile(r"\d+(?!\d|\s*[-+*×=]|[.,]\d)")


@dataclass(frozen=True)
class Diagnosis:
    """Where an answer's first wrong digit is, and its cause. For a right answer, a digit is drawn at random."""

    row: int
    step: int
    column: int  # This is -1 if the answer goes wrong after its last digit.
    right: bool
    cause: str


class BestProbes:
    """Each slot's probe at the layer where its variable reads best."""

    def __init__(self, readings: VariableProbes) -> None:
        self.readings = readings
        self.fits: dict[Slot, ProbeFit] = {}
        for group in readings.data.task.groups:
            if slots := readings.slots(group):
                self.fits.update(zip(slots, best_layer(readings.fits(group)), strict=True))

    def slots(self, group: str, row: int, column: int) -> list[Slot]:
        """Returns the slots of a group that can be read in one column of one problem."""
        in_column = (slot for slot in self.readings.slots(group) if slot.column == column)
        return [slot for slot in in_column if self.readings.has_known_value(slot, row)]

    def ranking(self, slot: Slot, row: int) -> list[Any]:
        """Returns a slot's values for a test problem, from the one that the probe reads to the least likely."""
        fit = self.fits[slot]
        place_among_test_rows = int(fit.target.mask("test")[:row].sum())
        order = np.argsort(-fit.outputs[place_among_test_rows], kind="stable")
        return [self.readings.options(slot)[index] for index in order]

    def misreads(self, group: str, row: int, column: int) -> bool:
        """Returns whether any of a group's probes reads a false value in that column."""
        slots = self.slots(group, row, column)
        return any(self.ranking(slot, row)[0] != self.readings.value(slot, row) for slot in slots)


def diagnose(
    writer: Writer, levers: dict[str, MeanShift], rows: Sequence[int], truth_rows: int | None
) -> ExperimentResult:
    """Diagnoses the answers in these test rows, and writes the true values into at most `truth_rows` of them."""
    result = ExperimentResult()
    data = writer.data
    readings = writer.readings
    probes = BestProbes(readings)
    diagnoses = [diagnosis for row in rows if (diagnosis := diagnosis_of(readings.clean_run, row, writer.seed))]
    errors = [diagnosis for diagnosis in diagnoses if not diagnosis.right]
    wrong_digits = [error for error in errors if error.cause in DIGIT_CAUSES]
    for_table = (vars(diagnosis) | {"problem": str(data.problems[diagnosis.row])} for diagnosis in diagnoses)
    result.add("diagnoses", for_table)

    causes = [cause for cause in CAUSES if cause != "carry_wrong" or readings.slots("carry")]
    if_wrong = {cause: rate([error.cause == cause for error in errors]) for cause in causes}
    if_wrong["unprobed"] = rate([not probes.slots("operand_digit", error.row, error.column) for error in wrong_digits])
    if_right = {}
    for group, (metric, baseline_metric) in MISREADING_METRICS.items():
        if readings.slots(group):
            pairs = matched(probes, group, wrong_digits, diagnoses, writer.seed)
            if_wrong[metric] = rate([probes.misreads(group, error.row, error.column) for error, _ in pairs])
            if_right[metric] = rate([probes.misreads(group, right_row, error.column) for error, right_row in pairs])
            result.put(CauseMetrics(**{baseline_metric: if_right[metric]}))
    result.add("causes", estimate_rows(if_wrong, answers="wrong") + estimate_rows(if_right, answers="right"))
    result.put(CauseMetrics(**if_wrong))
    if "carry_wrong" in causes:
        result.put(CauseMetrics(carry_wrong_chance=mean([chance_of_carry(data, error) for error in errors])))

    at_a_digit = [diagnosis for diagnosis in diagnoses if diagnosis.cause != "not_a_number" and diagnosis.column >= 0]
    return result | _write_truth(writer, probes, levers, at_a_digit[:truth_rows])


def diagnosis_of(clean_run: CleanRun, row: int, seed: int) -> Diagnosis | None:
    """Returns the diagnosis of one answer. It is None for a negative number, and for a right answer in other words."""
    problem = clean_run.data.problems[row]
    prompt = clean_run.data.prompts[row]
    if min(problem.a, problem.b, problem.answer) < 0:
        return None
    if not clean_run.correct[row]:
        return _diagnosis_of_error(clean_run, row)
    if clean_run.answers.tokens[row][: len(prompt.answer_ids)] != prompt.answer_ids:
        return None
    n_digits = len(str(problem.answer))
    column = n_digits - 1 - int(stream("a right digit", seed, problem.a, problem.b).integers(n_digits))
    return Diagnosis(row, prompt.columns[column], column, True, RIGHT)


def _diagnosis_of_error(clean_run: CleanRun, row: int) -> Diagnosis:
    """Classes a wrong answer by what was written.

    The length is to blame only if every digit is right as far as both numbers go. The carry is to blame if the other
    carry would give the first wrong digit, or, into any column of that digit's token, the whole number.
    """
    data = clean_run.data
    prompt = data.prompts[row]
    truth = str(data.answers[row])
    text = _as_number(data, row, clean_run.answers.texts[row])
    place = next((index for index, digit in enumerate(truth) if text[index : index + 1] != digit), len(truth))
    column = len(truth) - 1 - place
    step = prompt.columns[column] if column >= 0 else len(prompt.answer_ids)

    number = _BARE_NUMBER.match(text)
    if clean_run.answers.values[row] is None or number is None:
        return Diagnosis(row, step, column, False, "not_a_number")
    if place >= min(len(number[0]), len(truth)):
        return Diagnosis(row, step, column, False, "length_wrong")
    for token_column, column_step in enumerate(prompt.columns):
        if column_step == step and _with_other_carry(data, row, token_column) == int(number[0]):
            return Diagnosis(row, step, token_column, False, "carry_wrong")
    counterfactual = _with_other_carry(data, row, column)
    is_carry = counterfactual is not None and counterfactual // 10**column % 10 == int(text[place])
    return Diagnosis(row, step, column, False, "carry_wrong" if is_carry else "sum_wrong")


def chance_of_carry(data: Dataset, diagnosis: Diagnosis) -> float:
    """Returns the chance that the carry would be blamed if any of the nine wrong digits stood at the first error."""
    has_wrong_digit = diagnosis.cause in DIGIT_CAUSES
    return 1 / 9 if has_wrong_digit and _with_other_carry(data, diagnosis.row, diagnosis.column) is not None else 0.0


def _with_other_carry(data: Dataset, row: int, column: int) -> int | None:
    """Returns the answer that the other carry into a column would give, or None if the column takes no carry."""
    slot = Slot("carry", column)
    carry = data.task.value(data.values[row], slot) if column else None
    if carry is None:
        return None
    answer = data.task.answer_if(data.values[row], slot, 1 - carry)
    return None if answer is None else int(answer)


def _as_number(data: Dataset, row: int, text: str) -> str:
    """Returns the text without the space that a tokenizer may join to the right answer's first digit."""
    right_text = Continuations(data.tokenizer).text(data.prompts[row].answer_ids)
    return text.removeprefix(" ") if right_text.startswith(" ") else text


def matched(
    probes: BestProbes, group: str, wrong_digits: Sequence[Diagnosis], diagnoses: Sequence[Diagnosis], seed: int
) -> list[tuple[Diagnosis, int]]:
    """Pairs each wrong digit with the row of another problem that has that column, and all before it, right.

    Probes err more in some columns, and so does the model. A digit with no probe, or no such problem left, is dropped.
    """
    pairs: list[tuple[Diagnosis, int]] = []
    shuffled = [diagnoses[index] for index in stream("matched digits", seed).permutation(len(diagnoses))]
    for column in {error.column for error in wrong_digits}:
        probed = [diagnosis for diagnosis in shuffled if probes.slots(group, diagnosis.row, column)]
        wrong_here = [diagnosis for diagnosis in probed if diagnosis in wrong_digits and diagnosis.column == column]
        right_here = [diagnosis.row for diagnosis in probed if diagnosis.right or diagnosis.column < column]
        pairs += zip(wrong_here, right_here, strict=False)
    return pairs


def _write_truth(
    writer: Writer, probes: BestProbes, levers: dict[str, MeanShift], diagnoses: list[Diagnosis]
) -> ExperimentResult:
    """Pushes each variable toward its true value at each diagnosed digit, and counts what is right afterwards."""
    work = writer.work
    pushes = []
    conditions = []
    for diagnosis in diagnoses:
        most_tokens = max(work.max_tokens - diagnosis.step, 1)
        for group, lever in levers.items():
            for arm, vector in _truth_vectors(writer, probes, lever, diagnosis).items():
                scaled = partial(np.multiply, lever.strength, vector)
                pushes.append(Push(diagnosis.row, diagnosis.step, lever.layer, scaled, most_tokens))
                conditions.append((diagnosis, group, arm))
    generated = run_pushes(work, "Writing the true values in", writer.data.prompts, pushes)

    outcomes = defaultdict(list)
    for (diagnosis, group, arm), tokens in zip(conditions, generated, strict=True):
        outcomes[diagnosis.cause, group, arm].append(_digit_and_answer_right(writer, diagnosis, tokens))
    result = ExperimentResult()
    for (cause, group, arm), members in outcomes.items():
        digit_right, answer_right = zip(*members, strict=True)
        verb = "kept" if cause == RIGHT else "fixed"
        metrics = {f"digit_{verb}": rate(digit_right), verb: rate(answer_right)}
        result.add("truth_written", estimate_rows(metrics, cause=cause, written=group, arm=arm, told_answer=True))
    return result


def _truth_vectors(writer: Writer, probes: BestProbes, lever: MeanShift, diagnosis: Diagnosis) -> dict[str, np.ndarray]:
    """Returns the vector from the probes' likeliest false values to the true ones, and a random one of its norm.

    There are none if the lever's variable cannot be read at the diagnosed digit.
    """
    row = diagnosis.row
    slots = probes.slots(lever.variable, row, diagnosis.column)
    if not slots:
        return {}
    vector = np.zeros(writer.work.model.d_model, dtype=np.float32)
    for slot in slots:
        true_value = writer.readings.value(slot, row)
        false_value = next(value for value in probes.ranking(slot, row) if value != true_value)
        means = writer.readings.means(slot, lever.layer)
        vector += means[true_value] - means[false_value]
    rng = stream("truth control", *seed_of(writer.data, row, slots[0], writer.seed), 2)
    return {"truth": vector, "random": noise_like(vector, rng)}


def _digit_and_answer_right(writer: Writer, diagnosis: Diagnosis, generated: tuple[int, ...]) -> tuple[bool, bool]:
    """Returns whether the diagnosed digit is right after an intervention, and whether the whole answer is."""
    data = writer.data
    prompt = data.prompts[diagnosis.row]
    answer = data.answers[diagnosis.row]
    tokens = prompt.answer_ids[: diagnosis.step] + generated
    text = _as_number(data, diagnosis.row, writer.work.stop.text(tokens))
    place = len(str(answer)) - 1 - diagnosis.column
    return text[place : place + 1] == str(answer)[place], writer.work.answer(tokens, prompt) == answer
