"""Converts what an earlier release stored into today's form, once, when a run is loaded."""

from typing import Any

from numlever.runs import version2

_ARITHMETIC = {"name": "arithmetic", "inputs": ["a", "b"]}  # The only task of the runs that record none.


def upgraded(record: dict[str, Any], summary: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the contents of run.json and summary.json as reports expect them. No figure's value changes."""
    if "functions" in record:  # Only the runs of earlier releases lack this entry.
        return record, summary
    summary = version2.without_unsupported_verdicts(record, summary)
    identity = dict(record.get("identity", {}))
    if "hash of problems" in identity:  # The earliest runs have one hash for both.
        identity["hash of the problems or their answers"] = identity.pop("hash of problems")
    converted = {
        "task": record.get("task", _ARITHMETIC),
        "settings": version2.with_line_breaks(record["settings"]),
        "identity": identity,
        "functions": {},
    }
    return record | converted, summary
