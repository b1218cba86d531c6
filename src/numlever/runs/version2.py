"""Opens the runs of earlier releases, whose figures stay as they are.

Verdicts that rested on too little evidence are withdrawn, and templates get real line breaks.
"""

from typing import Any

from numlever.metrics import LEVER, NO_LEVER

# How many layers a quick search tried when it could still end in "no lever", and how many windows.
_QUICK_LAYERS = 4
_QUICK_WINDOWS = 7
_OLD_SATURATION = 'its saturation check could not tell the variable from "add one"'
_COARSE_SEARCH = "its search did not cover every layer"


def with_line_breaks(prompt_settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings with a line break for each backslash and n in the template and the prefill."""
    texts = {name: prompt_settings.get(name) for name in ("template", "prefill")}
    return prompt_settings | {name: text.replace("\\n", "\n") for name, text in texts.items() if isinstance(text, str)}


def without_unsupported_verdicts(record: dict[str, Any], summary: dict[str, Any]) -> dict[str, Any]:
    """Returns the summary, in which a figure with such a verdict has none, and a `reason` that says why."""
    summary = dict(summary)
    for name, figure in list(summary.items()):
        subject = name.rpartition(".")[0]
        if _rests_on_old_saturation(subject, figure, summary):
            reason = _OLD_SATURATION
        elif figure.get("verdict") == NO_LEVER and _search_was_coarse(name, figure, record, summary):
            reason = _COARSE_SEARCH
        else:
            continue
        summary[name] = _without(figure, "verdict") | {"reason": reason}
        if gain := summary.get(f"{subject}.over_random"):  # Its setting repeats the verdict.
            summary[f"{subject}.over_random"] = _without(gain, "setting")
    return summary


def _rests_on_old_saturation(subject: str, figure: dict[str, Any], summary: dict[str, Any]) -> bool:
    """Returns whether a verdict needed the old check. One of "no better than random edits" never did."""
    had_old_check = (
        f"{subject}.saturates_over_overshoots" in summary and f"{subject}.steered_over_overshoots" not in summary
    )
    return had_old_check and (figure.get("verdict") == LEVER or "pushes the answer along" in figure.get("reason", ""))


def _search_was_coarse(name: str, figure: dict[str, Any], record: dict[str, Any], summary: dict[str, Any]) -> bool:
    """Returns whether the search behind a figure left out some layers, so that it may have missed a lever."""
    n_layers = record["model"]["layers"]
    settings = record["settings"]
    if record["command"] == "tour":  # The tour took every second layer.
        return n_layers > 1
    if settings.get("layers"):
        return len(set(settings["layers"])) < n_layers
    if settings.get("size") == "full":
        return False
    if name.endswith(".net_same_length"):
        has_users_direction = any(other.startswith("steer.own") for other in summary)
        windows = n_layers - figure.get("setting", {}).get("width", 1) + 1
        return windows > _QUICK_WINDOWS and not has_users_direction
    is_whole_answer = name.startswith(("steer.", "map.magnitude.", "map.correct."))
    return is_whole_answer and n_layers > _QUICK_LAYERS and not name.startswith("steer.own")


def _without(figure: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in figure.items() if name != key}
