"""Names the probes' targets in sentences."""

from numlever.reporting.reported_run import ReportedRun

_SUBJECTS = {"output": "the answer's size", "correct": "correctness"}
_TARGETS = {"output": "The size of the model's own answer", "correct": "Whether the answer will be right"}


def target_title(part: ReportedRun, target: str) -> str:
    """Returns the words for a target at the start of a sentence."""
    if target in part.inputs:
        return f"The size of {target}" if is_read_by_size(part, target) else f"The input {target}"
    return _TARGETS.get(target, target)


def is_read_by_size(run: ReportedRun, target: str) -> bool:
    """Returns whether an input's probe reads its logarithm."""
    table = run.tables.get("probes")
    return run.is_arithmetic or (table is not None and "magnitude" in set(table["kind"][table["target"] == target]))


def probe_subject(target: str, kind: str) -> str:
    """Returns the words for what a probe of this kind reads, such as "a's digits"."""
    if target in _SUBJECTS:
        return _SUBJECTS[target]
    return target + {"digits": "'s digits", "magnitude": "'s size"}.get(kind, "")
