"""The data behind the report's explorer. Every number that could be long goes as text."""

from typing import Any

import pandas as pd

from numlever.experiments.repair.view.words import BASELINES, labelled
from numlever.reporting.charts import Tables
from numlever.reporting.reported_run import ReportedRun
from numlever.tasks import Problem


def explorer_data(part: ReportedRun) -> dict[str, Any] | None:
    tables, edited, repairs = part.tables, [], []
    if (table := tables.get("repair_answers")) is not None:
        repairs = [name for name in dict.fromkeys(table["method"]) if name not in BASELINES]
        edited.append(table[table["method"].isin(repairs)])
    if "fixing_answers" in tables:
        edited.append(tables["fixing_answers"].query("arm == 'direction'").rename(columns={"direction": "method"}))
    if "tokens" not in tables or not edited:
        return None
    answers = pd.concat(edited)
    logits, every = tables.get("digit_logits"), dict.fromkeys(answers["method"])
    if logits is not None:
        answers = answers[answers["method"].isin(set(logits["method"]))]
    problems = []
    for row, tokens in tables["tokens"].groupby("row", sort=False):
        own = answers[answers["row"].eq(row) & answers["problem"].eq(tokens["problem"].iloc[0])]
        if own.empty:
            continue
        first = own.iloc[0]
        problem = {
            "title": f"{first['problem']} {'=' if part.is_arithmetic else '→'} {first['answer']}",
            "tokens": tokens[["text", "part"]].to_numpy().tolist(),
            "plain": {
                "text": "unparsed" if pd.isna(first["plain"]) else str(first["plain"]),
                "right": _same(first["plain"], first["answer"]),
            },
            "edits": {e.method: {"text": e.text, "right": _same(e.predicted, e.answer)} for e in own.itertuples()},
            "readings": _readings(tables, row, first["problem"]),
        }
        problems.append(problem | _logits(logits, row) | {"looks": _looks(tables.get("looks"), row)})
    # The parts of a full study draw their own problems.
    methods = {name: _label(name) for name in every if all(name in each["edits"] for each in problems)}
    if not problems or not methods:
        return None
    absent = [name for name in repairs if name not in methods]
    absent += ["the probes"] if "probe_predictions" in tables and not any(p["readings"] for p in problems) else []
    called, otherwise = ("operands", "sign") if part.is_arithmetic else ("inputs", "no digit")
    words = {"absent": absent, "inputs": called, "otherwise": otherwise}
    return {"methods": methods, "heads": _pointed(tables.get("looks")), "problems": problems} | words


def _label(method: str) -> str:
    if method == "oracle":
        return "oracle (told the answer)"
    return labelled(method)


def _same(value: Any, answer: Any) -> bool:
    return not pd.isna(value) and bool(value == answer)


def _readings(tables: Tables, row: Any, problem: str) -> list[dict[str, Any]]:
    """As the ratio of what is read to what is true, which puts all targets on one axis."""
    if "probe_predictions" not in tables or "answers" not in tables or row not in tables["answers"].index:
        return []
    predictions, probed = tables["probe_predictions"], tables["answers"].loc[row]
    text = probed["problem"] if "problem" in probed else str(Problem(probed["a"], probed["b"], probed["op"]))
    if text != problem:  # a full study probes other problems
        return []
    own = predictions[predictions["row"].eq(row) & predictions["kind"].eq("magnitude")]
    ratios = 2 ** (own["read"] - own["true"]).clip(-20, 20)
    return [
        {"target": t, "layer": int(k), "ratio": round(r, 4)}
        for t, k, r in zip(own["target"], own["layer"], ratios, strict=True)
    ]


def _pointed(looks: pd.DataFrame | None) -> dict[str, dict[str, str]]:
    """For each edit that points heads, their sites and names."""
    edits = () if looks is None else looks[looks["method"] != "plain"].groupby("method", sort=False)
    return {
        str(method): {site: "head " + site.replace("head[", "").rstrip("]") for site in own["site"]}
        for method, own in edits
    }


def _looks(looks: pd.DataFrame | None, row: Any) -> dict[str, Any]:
    """Weights in percent, by edit, head, step and token. Faint ones are not stored."""
    found: dict[str, Any] = {}
    for each in () if looks is None else looks[looks["row"] == row].to_dict("records"):
        steps = found.setdefault(each["method"], {}).setdefault(each["site"], {})
        steps.setdefault(each["step"], {})[each["index"]] = round(100 * each["weight"])
    return found


def _logits(logits: pd.DataFrame | None, row: Any) -> dict[str, Any]:
    if logits is None:
        return {"logits": {}, "digits": []}
    own = logits[logits["row"] == row]
    right = own[own["right"] & own["method"].eq("plain")].set_index("step")["digit"]
    return {
        "logits": {
            name: each["logit"].round(2).to_numpy().reshape(-1, 10).tolist() for name, each in own.groupby("method")
        },
        "digits": [int(right[step]) if step in right else None for step in sorted(set(own["step"]))],
    }
