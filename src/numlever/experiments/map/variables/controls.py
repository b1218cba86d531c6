"""Does a lever move its own variable and nothing else?"""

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
from numlever.experiments.map.variables.writing import Setting, Writer
from numlever.methods.rng import stream
from numlever.methods.stats import mean_difference, rate
from numlever.metrics import Estimate

DONORS_TRIED = 2000


class SpecificityControl(NamedTuple):
    """Its pushes, and its figures from the tokens after each."""

    pushes: list[Push]
    figures: Callable[[list[tuple[int, ...]]], MapMetrics]


def run_controls(writer: Writer, controls: dict[str, list[SpecificityControl]]) -> dict[str, MapMetrics]:
    """The figures for each variable. All run in one pass, in which they share their problems' prompts."""
    pushes = [push for own in controls.values() for control in own for push in control.pushes]
    written, found = iter(run_pushes(writer.work, "Checking the levers", writer.data.prompts, pushes)), {}
    for name, own in controls.items():
        parts = [control.figures(list(islice(written, len(control.pushes)))) for control in own]
        found[name] = MapMetrics(**{key: figure for part in parts for key, figure in vars(part).items() if figure})
    return found


def controls_of(writer: Writer, lever: Setting, cases: list[Case]) -> list[SpecificityControl]:
    """Those that apply to the lever's variable."""
    kinds = [donated, *[saturation] * has_two_values(writer, cases)]
    kinds += [others_stay] * cases[0].by_digit
    return [kind(writer, lever, cases) for kind in kinds]


def others_stay(writer: Writer, setting: Setting, cases: list[Case]) -> SpecificityControl:
    """Among the cases in which a column's digit changes as it should, how often the later digits stay."""
    work, data, later = writer.work, writer.data, [case for case in cases if case.slot.column]
    pushes = [
        replace(case.push(work, data, setting.layer, vector), tokens=(case.slot.column or 0) + 1)
        for case in later
        for vector in (None, partial(writer.vector, setting, case))
    ]

    def figures(written: list[tuple[int, ...]]) -> MapMetrics:
        runs = zip(later, written[::2], written[1::2], strict=True)
        changed = [(old, new) for case, old, new in runs if case.wrote(work, data, new) == case.judged(case.answer)]
        return MapMetrics(others_stay=rate([new[1:] == old[1:] for old, new in changed]))

    return SpecificityControl(pushes, figures)


def donated(writer: Writer, setting: Setting, cases: list[Case]) -> SpecificityControl:
    """How often a donor's value works too, and how often the model copies the donor's answer instead.

    A donor is a training problem with the new value that differs in the other variables there. Only the part of its
    activation that lies in the span of the class means is taken. If that span held the output rather than the
    variable, the model would copy the donor's (MIB, arXiv 2504.13151).
    """
    work = writer.work
    data = writer.data
    donations = list(_donations(writer.readings, setting.layer, cases, writer.seed))
    pushes = [
        case.push(work, data, setting.layer, partial(np.multiply, setting.strength, shift))
        for case, _, shift in donations
    ]

    def figures(written: list[tuple[int, ...]]) -> MapMetrics:
        works = []
        copied = []
        is_telling = []
        for (case, donor, _), tokens in zip(donations, written, strict=True):
            wrote = case.wrote(work, data, tokens)
            donor_answer = case.in_column(data.answers[donor])
            works.append(wrote == case.judged(case.answer))
            copied.append(case.shows(wrote, donor_answer))
            is_telling.append(donor_answer != case.in_column(case.answer))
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


def decides_the_answer(cases: list[Case]) -> bool:
    """Whether the variable is itself what is judged, so that no donor's answer could differ from the wanted one."""
    return all(case.in_column(case.answer) == case.new for case in cases)


def saturation(writer: Writer, setting: Setting, cases: list[Case]) -> SpecificityControl:
    """Pushes a variable of two values toward the one that is already there.

    For a binary variable the class means span one dimension, which cannot carry a donor's answer, so the donor control
    cannot fail. But a carry saturates, where an edit that adds one moves the digit as often one further the other way.
    """
    work = writer.work
    data = writer.data
    reversed_cases = (replace(case, old=case.new, new=case.old) for case in cases)
    pushes = [case.push(work, data, setting.layer, partial(writer.vector, setting, case)) for case in reversed_cases]

    def figures(written: list[tuple[int, ...]]) -> MapMetrics:
        stays = []
        overshoots = []
        for case, tokens in zip(cases, written, strict=True):
            wrote = case.wrote(work, data, tokens)
            true_answer = data.answers[case.row]
            stays.append(wrote == case.judged(true_answer))
            if case.slot.column is None:
                overshoots.append(wrote != true_answer)
            else:
                one_further = (2 * int(case.in_column(true_answer)) - int(case.in_column(case.answer))) % 10
                overshoots.append(case.shows(wrote, one_further))
        steered = writer.hits("Steering test cases", {setting: cases})[setting]
        return saturation_figures(steered, stays, overshoots, [case.row for case in cases])

    return SpecificityControl(pushes, figures)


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
    readings: VariableProbes, layer: int, cases: list[Case], seed: int
) -> Iterator[tuple[Case, int, np.ndarray]]:
    """Each case with its donor's row and the change of activation."""
    train = readings.plain.data.rows("train", DONORS_TRIED)
    for slot in dict.fromkeys(case.slot for case in cases):
        pool = [row for row in train if readings.value(slot, row) is not None]
        donors = ((case, _donor(readings, case, pool, seed)) for case in cases if case.slot == slot)
        pairs = [(case, donor) for case, donor in donors if donor is not None]
        found = readings.activations(slot, layer, [row for case, donor in pairs for row in (case.row, donor)])
        means = np.array(list(readings.means(slot, layer).values()), dtype=float)
        span = orth((means[1:] - means[0]).T)
        for case, donor in pairs:
            yield case, donor, span @ (span.T @ (found[donor] - found[case.row]))


def _donor(readings: VariableProbes, case: Case, pool: list[int], seed: int) -> int | None:
    """One whose own answer is not the wanted one, unless the variable alone decides the answer.

    A variable of two values is left free, as few donors could differ in all of those.
    """
    data, slot, wanted = readings.plain.data, case.slot, case.in_column(case.answer)
    many = {other.name for other in readings.readings if len(readings.options(other)) > 2} - {slot.name}
    others = [
        slot._replace(name=name) for name in many if data.task.variables[name].at == data.task.variables[slot.name].at
    ]
    order = stream("donors", *seed_of(data, case.row, slot, seed)).permutation(pool).tolist()
    having = [row for row in order if readings.value(slot, row) == case.new]
    telling = [row for row in having if case.in_column(data.answers[row]) != wanted] or having
    base, value = data.values[case.row], data.task.value
    return next((row for row in telling if all(value(data.values[row], s) != value(base, s) for s in others)), None)
