"""Tests whether a lever moves its own variable and nothing else."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import orth

from numlever.experiments.map.metrics import MapMetrics
from numlever.experiments.map.pushes import Push, run_pushes
from numlever.experiments.map.variables.cases import Case, seed_of
from numlever.experiments.map.variables.reading import VariableProbes
from numlever.experiments.map.variables.writing import MeanShift, Writer
from numlever.methods.rng import stream
from numlever.methods.stats import mean_difference, rate
from numlever.metrics import Estimate
from numlever.tasks import Answer
from numlever.tasks.rounding import without_float_error

DONORS_TRIED = 2000


class SpecificityControl(NamedTuple):
    """The interventions of one control, and the function that turns the tokens after each into its figures."""

    pushes: list[Push]
    figures: Callable[[list[tuple[int, ...]]], MapMetrics]


def run_controls(writer: Writer, controls: dict[str, list[SpecificityControl]]) -> dict[str, MapMetrics]:
    """Returns the figures of each variable's controls. All run in one pass, in which they share their prompts."""
    pushes = [push for group in controls.values() for control in group for push in control.pushes]
    written = iter(run_pushes(writer.work, "Checking the levers", writer.data.prompts, pushes))
    metrics = {}
    for name, group in controls.items():
        figures: dict[str, Estimate] = {}
        for control in group:
            control_metrics = control.figures(list(islice(written, len(control.pushes))))
            figures |= {metric: figure for metric, figure in vars(control_metrics).items() if figure}
        metrics[name] = MapMetrics(**figures)
    return metrics


def controls_of(writer: Writer, lever: MeanShift, cases: list[Case]) -> list[SpecificityControl]:
    """Returns the controls that apply to a lever's variable."""
    controls = [donated(writer, lever, cases)]
    if has_two_values(writer, cases):
        controls.append(saturation(writer, lever, cases))
    if cases[0].by_digit:
        controls.append(others_stay(writer, lever, cases))
    return controls


def others_stay(writer: Writer, lever: MeanShift, cases: list[Case]) -> SpecificityControl:
    """Measures how often the later digits stay, among the cases in which a column's digit changes as it should."""
    work = writer.work
    data = writer.data
    above_units = [case for case in cases if case.slot.column]
    pushes = [
        replace(case.push(work, data, lever.layer, vector), tokens=(case.slot.column or 0) + 1)
        for case in above_units
        for vector in (None, partial(writer.vector, lever, case))
    ]

    def figures(written: list[tuple[int, ...]]) -> MapMetrics:
        stays = [
            steered[1:] == clean[1:]
            for case, clean, steered in zip(above_units, written[::2], written[1::2], strict=True)
            if case.wrote(work, data, steered) == case.judged(case.answer)
        ]
        return MapMetrics(others_stay=rate(stays))

    return SpecificityControl(pushes, figures)


def donated(writer: Writer, lever: MeanShift, cases: list[Case]) -> SpecificityControl:
    """Measures how often a donor's value works too, and how often the model copies the donor's answer instead.

    A donor, the source of a counterfactual activation, is a training problem that has the new value and differs in the
    other variables there. Only the part of its activation in the span of the class means is taken. If that span held
    the output and not the variable, the model would copy the donor's answer.
    """
    work = writer.work
    data = writer.data
    donations = list(_donations(writer.readings, lever.layer, cases, writer.seed))
    pushes = [
        case.push(work, data, lever.layer, partial(np.multiply, lever.strength, change))
        for case, _, change in donations
    ]

    def figures(written: list[tuple[int, ...]]) -> MapMetrics:
        works = []
        copied = []
        is_telling = []
        for (case, donor, _), tokens in zip(donations, written, strict=True):
            wrote = case.wrote(work, data, tokens)
            donor_answer = case.decisive(data, data.answers[donor])
            works.append(wrote == case.judged(case.answer))
            # Whole answers often begin alike, and there one that stays as it was is no copy.
            stays = case.slot.column is None and wrote == data.answers[case.row] != data.answers[donor]
            copied.append(case.shows(data, wrote, donor_answer) and not stays)
            is_telling.append(donor_answer != case.decisive(data, case.answer))
        result = donor_figures(works, copied, is_telling, [case.row for case, _, _ in donations])
        return replace(result, donor_over_copied=None) if has_two_values(writer, cases) else result

    return SpecificityControl(pushes, figures)


def donor_figures(works: ArrayLike, copied: ArrayLike, is_telling: ArrayLike, rows: Sequence[int]) -> MapMetrics:
    """Returns the donor control's figures. A case is telling if its donor's own answer is not the wanted one."""
    telling = np.flatnonzero(is_telling)
    telling_copied = np.asarray(copied)[telling]
    lead = _lead(np.asarray(works)[telling], telling_copied, [rows[index] for index in telling.tolist()])
    return MapMetrics(donor=rate(works), donor_copied=rate(telling_copied), donor_over_copied=lead)


def has_two_values(writer: Writer, cases: list[Case]) -> bool:
    return all(len(writer.readings.options(case.slot)) == 2 for case in cases)


def decides_the_answer(figures: MapMetrics) -> bool:
    """Returns whether the variable alone decides what is judged: there are donors, and all have the wanted answer."""
    return bool(figures.donor and figures.donor.n and figures.donor_copied and not figures.donor_copied.n)


def saturation(writer: Writer, lever: MeanShift, cases: list[Case]) -> SpecificityControl:
    """Pushes a binary variable toward the value that it already has.

    For a binary variable the class means span one dimension, which cannot carry a donor's answer, so the donor control
    cannot fail. But a carry saturates, where an edit that adds one moves the digit as often one further the other way.
    """
    work = writer.work
    data = writer.data
    reversed_cases = (replace(case, old=case.new, new=case.old) for case in cases)
    pushes = [case.push(work, data, lever.layer, partial(writer.vector, lever, case)) for case in reversed_cases]

    def figures(written: list[tuple[int, ...]]) -> MapMetrics:
        stays = []
        overshoots = []
        for case, tokens in zip(cases, written, strict=True):
            wrote = case.wrote(work, data, tokens)
            true_answer = data.answers[case.row]
            stays.append(wrote == case.judged(true_answer))
            if case.slot.column is None:
                overshoots.append(wrote in _overshot(true_answer, case.answer, data.answers))
            else:
                one_further = (2 * int(case.in_column(true_answer)) - int(case.in_column(case.answer))) % 10
                overshoots.append(case.shows(data, wrote, one_further))
        steered = writer.hits("Steering test cases", {lever: cases})[lever]
        return saturation_figures(steered, stays, overshoots, [case.row for case in cases])

    return SpecificityControl(pushes, figures)


def _overshot(true_answer: Answer, counterfactual: Answer, answers: Sequence[Answer]) -> set[Answer]:
    """Returns the answers of an edit that flips the variable whichever way it is pushed, or that adds a constant.

    Words have no known order, so any other of the task's `answers` may lie one further.
    """
    if isinstance(true_answer, str) or isinstance(counterfactual, str):
        return {counterfactual, *answers} - {true_answer}
    return {counterfactual, without_float_error(2 * true_answer - counterfactual, [true_answer, counterfactual])}


def saturation_figures(steered: ArrayLike, stays: ArrayLike, overshoots: ArrayLike, rows: Sequence[int]) -> MapMetrics:
    """Returns the saturation control's figures.

    For each case, `steered` says whether the push toward the other value worked. `stays` and `overshoots` say what
    became of the answer under the opposite push.
    """
    return MapMetrics(
        steered=rate(steered),
        saturates=rate(stays),
        overshoots=rate(overshoots),
        steered_over_overshoots=_lead(steered, overshoots, rows),
        saturates_over_overshoots=_lead(stays, overshoots, rows),
    )


def _lead(first: ArrayLike, second: ArrayLike, rows: Sequence[int]) -> Estimate:
    """Returns the first outcome's excess over the second, with whole problems resampled."""
    return mean_difference(first, second, [0] * len(rows), rows)


def _donations(
    probes: VariableProbes, layer: int, cases: list[Case], seed: int
) -> Iterator[tuple[Case, int, np.ndarray]]:
    """Yields each case that has a donor, with the donor's row and the change to the residual stream."""
    train_rows = probes.data.rows("train", DONORS_TRIED)
    for slot in dict.fromkeys(case.slot for case in cases):
        pool = [row for row in train_rows if probes.value(slot, row) is not None]
        donors = ((case, _donor(probes, case, pool, seed)) for case in cases if case.slot == slot)
        pairs = [(case, donor) for case, donor in donors if donor is not None]
        activations = probes.activations(slot, layer, [row for case, donor in pairs for row in (case.row, donor)])
        means = np.array(list(probes.means(slot, layer).values()), dtype=float)
        span = orth((means[1:] - means[0]).T)
        for case, donor in pairs:
            yield case, donor, span @ (span.T @ (activations[donor] - activations[case.row]))


def _donor(probes: VariableProbes, case: Case, pool: list[int], seed: int) -> int | None:
    """Returns a row that has the case's new value, and differs from it in the other variables at that position.

    The decisive part of its own answer is not the wanted one, unless the variable alone decides that part. It need not
    differ in a binary variable, as few donors could differ in all of those.
    """
    data = probes.data
    task = data.task
    slot = case.slot
    many_valued = {other.name for other in probes.readings if len(probes.options(other)) > 2}
    other_slots = [
        slot._replace(name=name)
        for name in many_valued - {slot.name}
        if task.variables[name].at == task.variables[slot.name].at
    ]

    def differs_elsewhere(row: int) -> bool:
        donor_values = data.values[row]
        base_values = data.values[case.row]
        return all(task.value(donor_values, other) != task.value(base_values, other) for other in other_slots)

    shuffled = stream("donors", *seed_of(data, case.row, slot, seed)).permutation(pool).tolist()
    with_new_value = [row for row in shuffled if probes.value(slot, row) == case.new]
    wanted = case.decisive(data, case.answer)
    with_other_answer = [row for row in with_new_value if case.decisive(data, data.answers[row]) != wanted]
    return next(filter(differs_elsewhere, with_other_answer or with_new_value), None)
