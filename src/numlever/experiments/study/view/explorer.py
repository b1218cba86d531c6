"""Gathers the data for the report's explorer, which `reporting/templates/explorer.js` shows.

Answers go to the page as text, because JavaScript would round a long integer.
"""

from typing import Any

import pandas as pd

from numlever.experiments.repair.view.words import BASELINES, labelled
from numlever.reporting.charts import Tables
from numlever.reporting.reported_run import ReportedRun

_CLEAN = "plain"  # The tables store the clean run under this name.


def explorer_data(run: ReportedRun) -> dict[str, Any] | None:
    """Returns the explored problems and the edits that were scored on all of them, or None if there are none."""
    tables = run.tables
    answers = _edited_answers(tables)
    if "tokens" not in tables or answers is None:
        return None
    scored_methods = dict.fromkeys(answers["method"])
    if "digit_logits" in tables:
        answers = answers[answers["method"].isin(set(tables["digit_logits"]["method"]))]

    problems = []
    for row, tokens in tables["tokens"].groupby("row", sort=False):
        # The parts of a full study draw their own problems, so a row's number alone does not identify a problem.
        problem_answers = answers[answers["row"].eq(row) & answers["problem"].eq(tokens["problem"].iloc[0])]
        if not problem_answers.empty:
            problems.append(_problem_data(run, row, tokens, problem_answers))
    methods = {name: _label(name) for name in scored_methods if all(name in problem["edits"] for problem in problems)}
    if not problems or not methods:
        return None

    absent = [name for name in _repair_methods(tables) if name not in methods]
    if "probe_predictions" in tables and not any(problem["readings"] for problem in problems):
        absent.append("the probes")
    return {
        "methods": methods,
        "heads": _edited_heads(tables),
        "problems": problems,
        "absent": absent,
        "inputs": f"{run.input_noun}s",
        "otherwise": "sign" if run.is_arithmetic else "no digit",  # It names a right token that is not a digit.
    }


def _repair_methods(tables: Tables) -> list[str]:
    """Returns the names of the run's repairs, without the baselines that they are compared with."""
    if "repair_answers" not in tables:
        return []
    return [name for name in dict.fromkeys(tables["repair_answers"]["method"]) if name not in BASELINES]


def _edited_answers(tables: Tables) -> pd.DataFrame | None:
    """Returns the answers under each repair and each steering direction, which the column `method` names."""
    answers = []
    if "repair_answers" in tables:
        repaired = tables["repair_answers"]
        answers.append(repaired[repaired["method"].isin(_repair_methods(tables))])
    if "fixing_answers" in tables:
        steered = tables["fixing_answers"].query("arm == 'direction'")
        answers.append(steered.rename(columns={"direction": "method"}))
    return pd.concat(answers) if answers else None


def _problem_data(run: ReportedRun, row: Any, tokens: pd.DataFrame, answers: pd.DataFrame) -> dict[str, Any]:
    """Returns all that the explorer shows of one problem. `answers` has a row for each edit."""
    first = answers.iloc[0]
    clean_answer = first[_CLEAN]
    return {
        "title": f"{first['problem']} {'=' if run.is_arithmetic else '→'} {first['answer']}",
        "tokens": tokens[["text", "part"]].to_numpy().tolist(),
        "clean": {
            "text": "unparsed" if pd.isna(clean_answer) else str(clean_answer),
            "right": _is_right(clean_answer, first["answer"]),
        },
        "edits": {
            edit.method: {"text": edit.text, "right": _is_right(edit.predicted, edit.answer)}
            for edit in answers.itertuples()
        },
        "readings": _probe_readings(run.tables, row, first["problem"]),
        **_digit_logits(run.tables, row),
        "looks": _attention_weights(run.tables, row),
    }


def _label(method: str) -> str:
    if method == "oracle":
        return "oracle (told the answer)"
    return labelled(method)


def _is_right(predicted: Any, answer: Any) -> bool:
    return not pd.isna(predicted) and bool(predicted == answer)


def _probe_readings(tables: Tables, row: Any, problem: str) -> list[dict[str, Any]]:
    """Returns what each magnitude probe reads, as a ratio to the true value, so that all targets fit on one axis."""
    if "probe_predictions" not in tables or "answers" not in tables or row not in tables["answers"].index:
        return []
    if tables["answers"].loc[row, "problem"] != problem:  # A full study probes other problems than it edits.
        return []
    predictions = tables["probe_predictions"]
    readings = predictions[predictions["row"].eq(row) & predictions["kind"].eq("magnitude")]
    ratios = 2 ** (readings["read"] - readings["true"]).clip(-20, 20)
    return [
        {"target": target, "layer": int(layer), "ratio": round(ratio, 4)}
        for target, layer, ratio in zip(readings["target"], readings["layer"], ratios, strict=True)
    ]


def _edited_heads(tables: Tables) -> dict[str, dict[str, str]]:
    """Returns, for each edit that changes attention, the names of its heads by their sites."""
    if "looks" not in tables:
        return {}
    edited = tables["looks"][tables["looks"]["method"] != _CLEAN]
    return {
        str(method): {site: "head " + site.replace("head[", "").rstrip("]") for site in weights["site"]}
        for method, weights in edited.groupby("method", sort=False)
    }


def _attention_weights(tables: Tables, row: Any) -> dict[str, Any]:
    """Returns one problem's attention weights in percent, by edit, head, step and token. Faint ones are not stored."""
    if "looks" not in tables:
        return {}
    weights: dict[str, Any] = {}
    for entry in tables["looks"][tables["looks"]["row"] == row].to_dict("records"):
        by_step = weights.setdefault(entry["method"], {}).setdefault(entry["site"], {})
        by_step.setdefault(entry["step"], {})[entry["index"]] = round(100 * entry["weight"])
    return weights


def _digit_logits(tables: Tables, row: Any) -> dict[str, Any]:
    """Returns one problem's logits by edit, step and digit, and the right digit at each step that has one."""
    if "digit_logits" not in tables:
        return {"logits": {}, "digits": []}
    logits = tables["digit_logits"][tables["digit_logits"]["row"] == row]
    right_digits = logits[logits["right"] & logits["method"].eq(_CLEAN)].set_index("step")["digit"]
    return {
        "logits": {
            method: method_logits["logit"].round(2).to_numpy().reshape(-1, 10).tolist()
            for method, method_logits in logits.groupby("method")
        },
        "digits": [int(right_digits[step]) if step in right_digits else None for step in sorted(set(logits["step"]))],
    }
