"""How runs that stand side by side differ, beside their models."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import pandas as pd

from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.view import View
from numlever.reporting.words import listed
from numlever.runs import RunResults

_NOT_COMPARED = ("revision", "ray", "workers", "n", "at")
_HASH = "hash of "
_PROBLEMS = "the problems"
# These differ whenever the problems do, and are named only where those are the same.
_FOLLOW_PROBLEMS = ("the given problems", "the true answers", "the variables' values", "the target's values")
# These come with a model, and are named only where the weights are the same.
_FOLLOW_WEIGHTS = ("the tokenizer", "the chat template", "the end tokens", "the attention implementation")


def differences_between(runs: Mapping[str, RunResults], view: View) -> list[str]:
    """Returns a sentence for each difference between the runs, which come by their names."""
    return [*_in_settings(runs, view), *_in_hashes(runs), *_in_answers(runs)]


def _in_settings(runs: Mapping[str, RunResults], view: View) -> Iterator[str]:
    for setting, values in _by_key({name: _conditions(run, view) for name, run in runs.items()}).items():
        texts = {name: _as_text(value) for name, value in values.items()}
        if len(set(texts.values())) > 1:
            yield f"The runs differ in {setting}: {'; '.join(f'{text} in {name}' for name, text in texts.items())}."


def _conditions(run: RunResults, view: View) -> dict[str, Any]:
    """Returns a run's settings; and where one has a default that varies, what it came to."""
    record = run.record
    problems = record["problems"]
    part = ReportedRun.of(run)
    conditions = {name: value for name, value in record["settings"].items() if name not in _NOT_COMPARED}
    conditions |= {"command": record["command"], "task": part.task, "dtype": record["dtype"]}
    conditions |= {"op": problems["ops"], "digits": problems["digits"]}
    if not part.is_arithmetic:
        del conditions["op"], conditions["digits"]
    conditions["problems"] = "{train:,} train, {val:,} validation and {test:,} test".format(**problems)
    for conditions_of in view.conditions:
        conditions |= conditions_of(part)
    return conditions


def _as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or "none"
    return "the default" if value is None else str(value)


def _in_hashes(runs: Mapping[str, RunResults]) -> Iterator[str]:
    """Names the data and the functions that differ. No setting shows those."""
    hashes = _by_key({name: _hashes(run) for name, run in runs.items()})
    for subject, by_run in hashes.items():
        cause = _PROBLEMS if subject in _FOLLOW_PROBLEMS else "weights" if subject in _FOLLOW_WEIGHTS else None
        causes = hashes.get(cause or "", {})
        is_unexplained = any(
            by_run[first] != by_run[second] and causes.get(first) == causes.get(second)
            for first, second in combinations(by_run, 2)
        )
        if is_unexplained and subject != "weights":
            alike: dict[str, list[str]] = {}
            for name, value in by_run.items():
                alike.setdefault(value, []).append(name)
            yield f"The runs differ in {subject}: {' against '.join(map(listed, alike.values()))}."
    if _PROBLEMS in hashes and len(hashes[_PROBLEMS]) < len(runs):
        older = [name for name in runs if name not in hashes[_PROBLEMS]]
        yield f"An earlier numlever made {listed(older)}, so only the tables can show another problem or parser."


def _hashes(run: RunResults) -> dict[str, str]:
    identity = run.record.get("identity", {})
    hashes = {name.removeprefix(_HASH): value for name, value in identity.items() if name.startswith(_HASH)}
    hashes |= {f"the {role}": value for role, value in run.record["functions"].items()}
    if "list of end tokens" in identity:
        hashes["the end tokens"] = identity["list of end tokens"]
        hashes["the attention implementation"] = identity["attention implementation"]
    return {subject: str(value) for subject, value in hashes.items()}


def _in_answers(runs: Mapping[str, RunResults]) -> Iterator[str]:
    """Compares the first run's answers with each other run's. That also finds what no hash of a function can."""
    tables = {name: _answers_as_text(run) for name, run in runs.items() if "answers" in run.tables}
    for name in list(tables)[1:]:
        first_name = next(iter(tables))
        first, other = tables[first_name], tables[name]
        both = first.merge(other, on="problem", suffixes=("", "_other"))
        pair = f"{first_name} and {name}"
        is_reseeded = runs[first_name].record["settings"].get("seed") != runs[name].record["settings"].get("seed")
        if len(both) < max(len(first), len(other)) and not is_reseeded:
            yield f"{pair} have {len(both):,} problems in common, of {len(first):,} and {len(other):,}."
        if count := (both["answer"] != both["answer_other"]).sum():
            yield f"{pair} have different true answers for {count:,} of the {len(both):,} problems that they share."
        alike = both[(both["text"] == both["text_other"]) & (both["cut_off"] == both["cut_off_other"])]
        if count := (alike["predicted"] != alike["predicted_other"]).sum():
            yield f"The parsers of {pair} read {count:,} of {len(alike):,} identical replies differently."


def _answers_as_text(run: RunResults) -> pd.DataFrame:
    """Returns one row for each problem, with every cell as text, so that columns of any type can be compared."""
    table = run.tables["answers"].astype(object)
    table = table.where(table.notna(), None).map(str)
    inputs = [name for name in dict.fromkeys([*ReportedRun.of(run).inputs, "op"]) if name in table]
    answers = table[["answer", "text", "predicted"]].assign(
        problem=[repr(values) for values in table[inputs].itertuples(index=False, name=None)],
        cut_off=table.get("cut_off", "False"),
    )
    return answers.drop_duplicates("problem")


def _by_key(by_run: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Turns each run's values by key into each key's values by run."""
    by_key: dict[str, dict[str, Any]] = {}
    for name, values in by_run.items():
        for key, value in values.items():
            by_key.setdefault(key, {})[name] = value
    return by_key
