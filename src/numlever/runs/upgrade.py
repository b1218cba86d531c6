"""Converts what an earlier release stored into today's form, once, when a run is loaded."""

from typing import Any

import pandas as pd

from numlever.runs import early_maps, version2
from numlever.tasks import Problem

_ARITHMETIC = {"name": "arithmetic", "inputs": ["a", "b"]}  # The only task of the runs that record none.
_PROBE_TABLES = (
    "probes",
    "probe_by_length",
    "probe_predictions",
    "probe_transfer",
    "probed_arithmetic",
    "partial_numbers",
)


def upgraded(record: dict[str, Any], summary: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the contents of run.json and summary.json as reports expect them. No figure's value changes."""
    if "functions" in record:  # Only the runs of earlier releases lack this entry.
        return record, summary
    summary = version2.without_unsupported_verdicts(record, summary)
    record, summary = early_maps.with_procedures(record, summary)
    identity = dict(record.get("identity", {}))
    if "hash of problems" in identity:  # The earliest runs have one hash for both.
        identity["hash of the problems or their answers"] = identity.pop("hash of problems")
    converted = {
        "task": record.get("task", _ARITHMETIC),
        "settings": version2.with_line_breaks(record["settings"]),
        "identity": identity,
        "functions": {},
    }
    return record | converted | _early_repair_procedures(summary), summary


def _early_repair_procedures(summary: dict[str, Any]) -> dict[str, Any]:
    """Returns entries for the record that say how a repair was scored, if that was before the `restated` baseline."""
    has_repairs = any(name.startswith("repair.") for name in summary)
    if not has_repairs or "repair.restated.accuracy" in summary:
        return {}
    return {"fewshot_draws": 1, "gate_interval": "ignores that they share patterns"}


def early_circuit_procedures(tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    """Returns an entry for the record, if attention was measured before the first token's share was set apart."""
    attention = tables.get("attention")
    if attention is None or attention["input"].eq("first token").any():
        return {}
    return {"sink_credited_to_inputs": True}


def upgraded_tables(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Returns the tables with the columns that earlier releases did not store. No stored cell changes."""
    return {name: _upgraded_table(name.removeprefix("sub."), table) for name, table in tables.items()}


def _upgraded_table(name: str, table: pd.DataFrame) -> pd.DataFrame:
    if name == "answers":
        return _with_later_columns(table)
    if name in _PROBE_TABLES and "seen_values" not in table:
        return table.assign(seen_values=None)  # Whether the scored values occur in training is not known.
    return table


def _with_later_columns(answers: pd.DataFrame) -> pd.DataFrame:
    if "problem" not in answers:  # Only runs of arithmetic lack it.
        calculations = answers[["a", "b", "op"]].itertuples(index=False, name=None)
        answers = answers.assign(problem=[str(Problem(int(a), int(b), op)) for a, b, op in calculations])
    if "cut_off" not in answers:
        answers = answers.assign(cut_off=None)  # Whether the token limit ended a reply is not known.
    return answers
