"""Finds how compared runs differ other than in their models, so that a comparison can warn of it."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.view import View
from numlever.reporting.words import listed
from numlever.runs import RunResults

_NOT_COMPARED = ("revision", "ray", "workers", "n", "at")
_HASH_PREFIX = "hash of "
_PROBLEMS = "the problems"
_WEIGHTS = "weights"
# These entries of a run's identity are not hashes, and are compared in the same way.
_UNHASHED_SUBJECTS = {
    "list of end tokens": "the end tokens",
    "attention implementation": "the attention implementation",
}
# A difference in one of these is expected where the runs differ in its cause too, and is then not reported.
_CAUSES = {
    "the given problems": _PROBLEMS,
    "the true answers": _PROBLEMS,
    "the variables' values": _PROBLEMS,
    "the target's values": _PROBLEMS,
    "the tokenizer": _WEIGHTS,
    "the chat template": _WEIGHTS,
    "the end tokens": _WEIGHTS,
    "the attention implementation": _WEIGHTS,
}


def differences_between(runs: Mapping[str, RunResults], view: View) -> list[str]:
    """Returns a sentence for each difference between the runs, which come by their names."""
    sentences = [*_in_settings(runs, view), *_in_hashes(runs)]
    for differences_in_tables in view.differences:
        sentences += differences_in_tables(runs)
    return sentences


def _in_settings(runs: Mapping[str, RunResults], view: View) -> Iterator[str]:
    conditions = _by_key({name: _conditions(results, view) for name, results in runs.items()})
    for setting, value_by_run in conditions.items():
        texts = {name: _as_text(value) for name, value in value_by_run.items()}
        if len(set(texts.values())) > 1:
            values = "; ".join(f"{text} in {name}" for name, text in texts.items())
            yield f"The runs differ in {setting}: {values}."


def _conditions(results: RunResults, view: View) -> dict[str, Any]:
    """Returns a run's settings. Where a setting's default varies, it gives the value that the run came to use."""
    record = results.record
    problems = record["problems"]
    run = ReportedRun.of(results)
    conditions = {name: value for name, value in record["settings"].items() if name not in _NOT_COMPARED}
    conditions |= {"command": record["command"], "task": run.task, "dtype": record["dtype"]}
    conditions |= {"op": problems["ops"], "digits": problems["digits"]}
    if not run.draws_by_length:
        del conditions["op"], conditions["digits"]
    conditions["problems"] = "{train:,} train, {val:,} validation and {test:,} test".format(**problems)
    for conditions_of in view.conditions:
        conditions |= conditions_of(run)
    return conditions


def _as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or "none"
    return "the default" if value is None else str(value)


def _in_hashes(runs: Mapping[str, RunResults]) -> Iterator[str]:
    """Yields a sentence for the data and for each function in which the runs differ, since no setting shows those."""
    hashes = _by_key({name: _hashes(results) for name, results in runs.items()})
    for subject, hash_by_run in hashes.items():
        cause_by_run = hashes.get(_CAUSES[subject], {}) if subject in _CAUSES else {}
        is_unexplained = any(
            hash_by_run[first] != hash_by_run[second] and cause_by_run.get(first) == cause_by_run.get(second)
            for first, second in combinations(hash_by_run, 2)
        )
        if is_unexplained and subject != _WEIGHTS:
            runs_by_hash: dict[str, list[str]] = {}
            for name, value in hash_by_run.items():
                runs_by_hash.setdefault(value, []).append(name)
            yield f"The runs differ in {subject}: {' against '.join(map(listed, runs_by_hash.values()))}."
    unhashed = [name for name in runs if name not in hashes.get(_PROBLEMS, {})]
    if 0 < len(unhashed) < len(runs):
        yield (
            f"No hash of the problems is recorded for {listed(unhashed)}, "
            "so only the tables can show another problem or parser."
        )


def _hashes(results: RunResults) -> dict[str, str]:
    """Returns the hashes that the run recorded, each under the words for what it covers."""
    identity = results.record["identity"]
    hashes = {
        name.removeprefix(_HASH_PREFIX): value for name, value in identity.items() if name.startswith(_HASH_PREFIX)
    }
    hashes |= {f"the {role}": value for role, value in results.record["functions"].items()}
    hashes |= {subject: identity[name] for name, subject in _UNHASHED_SUBJECTS.items() if name in identity}
    return {subject: str(value) for subject, value in hashes.items()}


def _by_key(by_run: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Turns each run's values by key into each key's values by run."""
    by_key: dict[str, dict[str, Any]] = {}
    for name, values in by_run.items():
        for key, value in values.items():
            by_key.setdefault(key, {})[name] = value
    return by_key
