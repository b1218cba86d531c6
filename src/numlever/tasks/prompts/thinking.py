"""The marks between which reasoning models think."""

import re

MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel>": "<channel|>",
    "<|channel|>analysis": "<|channel|>final",
}
_OPENING, _CLOSING = (re.compile("|".join(map(re.escape, marks))) for marks in (MARKS, MARKS.values()))


def is_mark(token: str) -> bool:
    return any(mark.startswith(token) for pair in MARKS.items() for mark in pair)


def has_mark(text: str) -> bool:
    return bool(_OPENING.search(text) or _CLOSING.search(text))


def left_open(text: str) -> str:
    """The mark that opens a thought which the text does not close, if any."""
    found = _OPENING.search(_CLOSING.split(text)[-1])
    return found[0] if found else ""


def without_thinking(text: str) -> str:
    """What follows the last thought, which the prompt may have opened. Nothing, if that thought never ends."""
    return "" if left_open(text) else _CLOSING.split(text)[-1]
