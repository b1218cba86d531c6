"""Says why one of the task's variables cannot be mapped, or has few cases to be steered on."""

from collections.abc import Sequence

from numlever.experiments.map.metrics import HEADLINE_FIGURES, MapMetrics
from numlever.experiments.map.variables.interchange import Cases
from numlever.experiments.map.variables.reading import MOST_VALUES, VariableProbes, targets_of
from numlever.experiments.map.variables.writing import ARMS
from numlever.framework.result import ExperimentResult
from numlever.methods.dataset import Dataset
from numlever.methods.probes.targets import Target
from numlever.tasks import COLUMNS, Slot
from numlever.tasks.builtin.arithmetic import Arithmetic

ENOUGH_CASES = 100  # A column with fewer test cases gets a note.


def usable_targets(data: Dataset, groups: Sequence[str]) -> tuple[dict[Slot, Target], ExperimentResult]:
    """Returns the targets of the slots that can be probed, and a note for each of these groups that has none."""
    notes = ExperimentResult()
    targets = targets_of(data)
    faults = {slot: _fault(target) for slot, target in targets.items()}
    for group in groups:
        group_faults = [fault for slot, fault in faults.items() if slot.name in data.task.groups[group]]
        if None not in group_faults:
            notes.unmeasured("map", _why_not_mapped(data, group, group_faults), MapMetrics, HEADLINE_FIGURES, group)
    return {slot: target for slot, target in targets.items() if not faults[slot]}, notes


def _fault(target: Target) -> str | None:
    """Returns the reason why a slot cannot be mapped, or None if it can."""
    if len(set(target.values)) > MOST_VALUES:
        return f"it has more than {MOST_VALUES} values, too many for a mean of each; probe can read it"
    return target.fault()


def _why_not_mapped(data: Dataset, group: str, faults: Sequence[str | None]) -> str:
    """Returns the note for a group all of whose slots have these faults."""
    task = data.task
    subject = f"The {_noun(data, group)}"
    if task.variables[task.groups[group][0]].at != COLUMNS:
        return f"{subject} could not be mapped: {faults[0]}."
    if faults and not data.split_fault:
        return f"{subject} could not be mapped: it varies in no column of these problems."
    if isinstance(task, Arithmetic):
        subject = "Digits and carries"
    reason = data.split_fault or "the answers are no integers, so they have no columns"
    return f"{subject} could not be mapped: {reason}."


def no_cases_note(probes: VariableProbes, group: str, split: str, right: Cases) -> ExperimentResult:
    """Notes why a split, in which the model has the cases `right`, leaves none to steer."""
    result = ExperimentResult()
    slots = probes.slots(group)
    unit = "digit" if slots[0].column is not None and probes.data.digit_tokens else "problem"
    if count := sum(len(right[slot]) for slot in slots):
        reason = f"another value of it would change none of the {count:,} {split} {unit}s that the model has right"
    else:
        reason = f"the model has no {unit} right among those that have it in the {split} split"
    text = f"The {_noun(probes.data, group)} could not be steered: {reason}."
    result.unmeasured("map", text, MapMetrics, ARMS, group)
    return result


def few_cases_note(
    probes: VariableProbes, group: str, test_cases: int, rows: list[int], right: Cases, usable: Cases
) -> ExperimentResult:
    """Notes a shortage of test cases, with the count that is left after each condition on a case.

    Of the test `rows`, the model has the cases `right`, and another value would change the answer in the `usable` ones.
    """
    result = ExperimentResult()
    wanted = min(test_cases, ENOUGH_CASES)
    scarcest = min(probes.slots(group), key=lambda slot: len(usable[slot]))
    count = len(usable[scarcest])
    if count >= wanted:
        return result
    if scarcest.column is None:
        shortage = f"There are only {count} test problems"
    else:
        shortage = f"A column has only {count} test digits"
    having = sum(probes.has_known_value(scarcest, row) for row in rows)
    result.note(
        "map",
        f"{shortage} on which to steer the {_noun(probes.data, group)}, where {wanted} are wanted. Of {len(rows):,} "
        f"test problems, {having:,} have it, the model has {len(right[scarcest]):,} of those right, and another value "
        f"would change the answer in {count}.",
    )
    return result


def _noun(data: Dataset, group: str) -> str:
    """Returns what a sentence calls a group after "the"."""
    return group.replace("_", " ") if isinstance(data.task, Arithmetic) else f"variable {group}"
